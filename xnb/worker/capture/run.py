"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import json
import runpy
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton

from xnb.model.captured import Captured
from xnb.model.files import numbered, write_new
from xnb.model.notes import say
from xnb.worker.capture import recorder, recorder_inductor
from xnb.worker.capture.check import Check, read_comparison
from xnb.worker.capture.draft import Draft
from xnb.worker.capture.parts import Parts
from xnb.worker.capture.tape import Step, Tape, history, is_plain

MAX_CASES_OF_A_KERNEL = 16
MAX_REPEATS = 8
RECENT_CASES = 4  # that a check may still be for. Their tensors stay in memory


class Collector:
    """`report` hears of each thing as it is found, since the next launch may kill the process.

    `asked` names the axes of a notebook's cell. A cell never launches on a GPU, where a fault could
    take the notebook along, and its case is made to be read.
    """

    def __init__(
        self,
        folder: Path,
        grid: Any,
        report: Callable[[Captured], None],
        asked: list[str] | None = None,
    ) -> None:
        self.folder, self.report, self.asked = folder, report, asked
        self.is_users = asked is not None
        self.grid = _grid_function(grid) if isinstance(grid, str) else grid
        self.seen: dict[Any, set[str]] = defaultdict(set)
        self.tape = Tape(self._compared)
        self.recent: deque[tuple[Draft, Path]] = deque(maxlen=RECENT_CASES)
        self.parts: dict[Path, Parts] = {}  # kept only for a notebook's cell
        self.has_compared = False
        self._paths: dict[tuple[Any, str], Path] = {}
        self._repeats = 0
        self.written: dict[Any, set[str]] = {}  # by kernel, the arguments that it changed

    def watch(self, fn: Callable[[], Any]) -> None:
        on_device = recorder.has_device() and not self.is_users
        with (
            recorder.recording(self._launch, on_device),
            recorder_inductor.recording(self._generated, on_device),
            self.tape,
        ):
            fn()

    def _launch(self, launch: recorder.Launch, start: Callable[[], Any]) -> Any:
        draft = self._draft(launch)
        step = draft.step if draft else Step(self.tape.now())
        result = start()
        if draft:
            self.written[launch.kernel] = draft.changed()
        for name in self.written.get(launch.kernel, launch.arguments):
            for tensor in filter(is_plain, recorder.tensors_in(launch.arguments.get(name))):
                self.tape.note_write(self.tape.value_of(tensor), step)
        return result

    def _draft(self, launch: recorder.Launch) -> Draft | None:
        name, seen = launch.kernel.__name__, self.seen[launch.kernel]
        if len(seen) > MAX_CASES_OF_A_KERNEL:
            return None
        key = _key(launch)
        if key in seen:
            return self._draft_again(launch, key)
        seen.add(key)
        if len(seen) > MAX_CASES_OF_A_KERNEL:
            say(f"Only the first {MAX_CASES_OF_A_KERNEL} launches of {name} are kept.")
            return None
        try:
            draft = Draft(launch, self.grid, self.tape, self.asked)
            path = self._write(name, draft.parts.text())
        except Exception as error:  # the user's code goes on, and so may the next capture
            say(f"{name} was not captured: {error}. Write its case by hand.")
            return None
        self._tell(path, draft.parts, [])
        self.recent.append((draft, path))
        self._paths[launch.kernel, key] = path
        return draft

    def _draft_again(self, launch: recorder.Launch, key: str) -> Draft | None:
        """The code may check a later launch than its first."""
        for draft, _ in self.recent:
            if draft.is_repeated_by(launch, self.tape):
                return draft
        path = self._paths.get((launch.kernel, key))
        if (
            path is None
            or path not in self.parts
            or self.parts[path].expected
            or self._repeats >= MAX_REPEATS
        ):
            return None
        self._repeats += 1
        draft = Draft(launch, self.grid, self.tape, self.asked)
        self.recent.append((draft, path))
        return draft

    def _compared(self, function: str, args: Any, kwargs: dict[str, Any]) -> None:
        sides = [each for each in args[:2] if is_plain(each)]
        if len(sides) < 2 or sides[0].shape != sides[1].shape or not self.recent:
            return
        how = read_comparison(function, args, kwargs)
        if how is None:
            return
        self.has_compared = True
        rtol, atol, is_asserted = how
        now, values = self.tape.now(), [self.tape.value_of(each) for each in sides]
        pasts = [history([value], now) for value in values]
        for draft, path in reversed(self.recent):
            from_kernel = [draft.step in past for past in pasts]
            if from_kernel.count(True) != 1:
                continue
            got, want = (0, 1) if from_kernel[0] else (1, 0)
            notes, tensors = draft.parts.notes, (sides[got].detach(), sides[want].detach())
            draft.add(Check(values[got], values[want], *tensors, rtol, atol, now, is_asserted))
            path.write_text(draft.parts.text(), encoding="utf-8")
            self._tell(path, draft.parts, notes)

    def _tell(self, path: Path, parts: Parts, told: list[str]) -> None:
        if self.is_users:  # the magic shows the notes of the one case that it sweeps
            self.parts[path] = parts
            return
        for note in dict.fromkeys(parts.notes):
            if note not in told:
                say(f"{path.name}: {note}")

    def _generated(self, code: str) -> None:
        if "@triton.jit" not in code or code in self.seen["inductor"]:
            return
        self.seen["inductor"].add(code)
        self.report(Captured("graph", code))

    def _write(self, name: str, text: str) -> Path:
        stem = name.strip("_") or "kernel"
        if stem in sys.stdlib_module_names or stem in sys.modules:  # the file would shadow it
            stem += "_case"
        path = write_new(numbered(self.folder, stem), text)
        self.report(Captured("case", str(path)))
        return path


def _key(launch: recorder.Launch) -> str:
    """Launches that differ only in their data, or in what autotune chose, are one case."""
    tensors = recorder.tensors_in([*launch.arguments.values()])
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    forms = [(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in tensors]
    whole = {k: v for k, v in launch.arguments.items() if isinstance(v, int | None)}
    chosen = {*launch.tuned, *launch.heuristics}
    constants = {k: v for k, v in launch.constants.items() if k not in chosen}
    grid = None if callable(launch.grid) else launch.grid
    return repr((forms, [storages.index(each) for each in storages], whole, constants, grid))


def _grid_function(text: str) -> Callable[[dict[str, Any]], Any]:
    def grid(meta: dict[str, Any]) -> Any:
        found = eval(text.strip(), {"triton": triton, "cdiv": triton.cdiv, "meta": meta, **meta})
        return found(meta) if callable(found) else found

    return grid


def run_script(folder: str, listing: str, grid: str, *argv: str) -> None:
    """The file `listing` is made once the script starts, and gets a line for each thing found."""
    script = Path(argv[0]).absolute()

    def report(found: Captured) -> None:
        with open(listing, "a", encoding="utf-8") as lines:
            print(json.dumps(found), file=lines)

    def run() -> None:
        Path(listing).touch()
        runpy.run_path(str(script), run_name="__main__")

    sys.argv = list(argv)
    sys.path.insert(0, str(script.parent))
    Collector(Path(folder), grid or None, report).watch(run)
