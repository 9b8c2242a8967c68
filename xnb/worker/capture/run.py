"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from xnb.model.captured import Captured
from xnb.model.files import numbered, write_new
from xnb.model.notes import say
from xnb.worker.capture import recorder, recorder_inductor, recorder_ir
from xnb.worker.capture.check import Check, read_comparison
from xnb.worker.capture.draft import Draft
from xnb.worker.capture.family import Family, Member, layout_of, settings_of
from xnb.worker.capture.no_gpu.blame import fault_of_stand_in
from xnb.worker.capture.no_gpu.device import Device
from xnb.worker.capture.parts import Parts
from xnb.worker.capture.tape import Step, Tape, history, is_plain

MAX_CASES_OF_A_KERNEL = 16
MAX_LAUNCHES_OF_A_KERNEL = 128  # different ones, since many can share a case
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
        stand_in: Device | None = None,
    ) -> None:
        self.folder, self.report, self.asked = folder, report, asked
        self.is_users = asked is not None
        self.grid = grid_function(grid) if isinstance(grid, str) else grid
        self.seen: dict[Any, set[str]] = defaultdict(set)
        self.tape = Tape(self._compared)
        self.stand_in = stand_in or Device()
        self.on_device = recorder.has_device() and not self.is_users
        self.recent: deque[tuple[Draft, Member, Family]] = deque(maxlen=RECENT_CASES)
        self.parts: dict[Path, Parts] = {}  # kept only for a notebook's cell
        self.has_compared = False
        self._families: dict[Any, list[Family]] = defaultdict(list)  # by kernel
        self._by_key: dict[tuple[Any, str], Family] = {}
        self._told: set[str] = set()
        self._repeats = 0
        self.written: dict[Any, set[str]] = {}  # by kernel, the arguments that it changed

    def watch(self, fn: Callable[[], Any]) -> None:
        with (
            recorder.recording(self._launch, self.on_device, self.stand_in),
            recorder_inductor.recording(self._generated, self.on_device),
            recorder_ir.recording(self.report, self.on_device),
            self.tape,
        ):
            self.stand_in.mode.operators.modes.append(self.tape)
            try:
                fn()
            except Exception as error:
                self.failed(error)
                raise
            finally:
                with torch._C.DisableTorchFunction():
                    self._part_strays()

    def failed(self, error: BaseException) -> None:
        fault = None if self.on_device else fault_of_stand_in(error, self.stand_in.too_slow)
        self.report(Captured("stand_in", fault) if fault else Captured("error", repr(error)[:2000]))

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
        name, seen, key = launch.kernel.__name__, self.seen[launch.kernel], _key(launch)
        families = self._families[launch.kernel]
        if key in seen:
            return self._draft_again(launch, key)
        too_many = f"Only the first {MAX_CASES_OF_A_KERNEL} cases of {name} are kept."
        if len(seen) >= MAX_LAUNCHES_OF_A_KERNEL:
            self._say(f"Only the first {len(seen)} different launches of {name} are looked at.")
            return None
        is_full, layout = len(families) >= MAX_CASES_OF_A_KERNEL, layout_of(launch)
        if is_full and all(each.members[0].layout != layout for each in families):
            self._say(too_many)
            return None
        seen.add(key)
        try:
            draft = Draft(launch, self.grid, self.tape, self.asked)
            member = Member(draft)
            family = next((f for f in families if not self.is_users and f.takes(member)), None)
            if family:
                family.members.append(member)
                self._rewrite(family)
            elif is_full:
                self._say(too_many)
                return None
            else:
                family = self._found(launch.kernel, member)
        except Exception as error:  # the user's code goes on, and so may the next capture
            say(f"{name} was not captured: {error}. Write its case by hand.")
            return None
        self.recent.append((draft, member, family))
        self._by_key[launch.kernel, key] = family
        return draft

    def _draft_again(self, launch: recorder.Launch, key: str) -> Draft | None:
        """The code may check a later launch than its first."""
        for draft, _, _ in self.recent:
            if draft.is_repeated_by(launch, self.tape):
                return draft
        family = self._by_key.get((launch.kernel, key))
        if not (family and self.is_users):
            return None
        if family.lead.parts.expected or self._repeats >= MAX_REPEATS:
            return None
        self._repeats += 1
        draft = Draft(launch, self.grid, self.tape, self.asked)
        self.recent.append((draft, family.lead, family))
        return draft

    def _found(self, kernel: Any, member: Member) -> Family:
        family = Family(self._write(kernel.__name__, member.parts.text()), [member])
        self._families[kernel].append(family)
        self._tell(family.path, member.parts)
        return family

    def _rewrite(self, family: Family) -> None:
        parts = family.parts()
        family.path.write_text(parts.text(), encoding="utf-8")
        self._tell(family.path, parts)

    def _part_strays(self) -> None:
        for kernel, families in self._families.items():
            for family in list(families):
                strays = family.drop_strays()
                if strays:
                    self._rewrite(family)
                for member in strays:
                    self._found(kernel, member)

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
        for draft, member, family in reversed(self.recent):
            from_kernel = [draft.step in past for past in pasts]
            if from_kernel.count(True) != 1:
                continue
            got, want = (0, 1) if from_kernel[0] else (1, 0)
            tensors = sides[got].detach(), sides[want].detach()
            draft.add(Check(values[got], values[want], *tensors, rtol, atol, now, is_asserted))
            member.parts = draft.parts
            self._rewrite(family)

    def _tell(self, path: Path, parts: Parts) -> None:
        if self.is_users:  # the magic shows the notes of the one case that it sweeps
            self.parts[path] = parts
            return
        for note in parts.notes:
            self._say(f"{path.name}: {note}")

    def _say(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            say(note)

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
    settings = {k: v for k, v in settings_of(launch).items() if k not in launch.heuristics}
    return repr((layout_of(launch), settings, None if callable(launch.grid) else launch.grid))


def grid_function(text: str) -> Callable[[dict[str, Any]], Any]:
    def grid(meta: dict[str, Any]) -> Any:
        found = eval(text.strip(), {"triton": triton, "cdiv": triton.cdiv, "meta": meta, **meta})
        return found(meta) if callable(found) else found

    return grid
