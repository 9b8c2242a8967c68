"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import json
import runpy
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton

from xnb.model.captured import Captured, say
from xnb.model.files import numbered, write_new
from xnb.worker.capture import recorder, recorder_inductor
from xnb.worker.capture.case import case_text

MAX_CASES_OF_A_KERNEL = 16


class Collector:
    """`report` hears of each thing as it is found, since the next launch may kill the process."""

    def __init__(self, folder: Path, grid: Any, report: Callable[[Captured], None]) -> None:
        self.folder, self.report = folder, report
        self.grid = _grid_function(grid) if isinstance(grid, str) else grid
        self.seen: dict[Any, set[str]] = defaultdict(set)

    def watch(self, fn: Callable[[], Any]) -> None:
        with (
            recorder.recording(self._launch, say) as on_device,
            recorder_inductor.recording(self._generated, on_device),
        ):
            fn()

    def _launch(self, launch: recorder.Launch) -> None:
        name, seen = launch.kernel.__name__, self.seen[launch.kernel]
        if len(seen) > MAX_CASES_OF_A_KERNEL:
            return
        key = _key(launch)
        if key in seen:
            return
        seen.add(key)
        if len(seen) > MAX_CASES_OF_A_KERNEL:
            return say(f"Only the first {MAX_CASES_OF_A_KERNEL} launches of {name} are kept.")
        try:
            text, notes = case_text(launch, self.grid)
            path = self._write(name, text)
        except Exception as error:  # the user's code goes on, and so may the next capture
            return say(f"{name} was not captured: {error}. Write its case by hand.")
        for note in notes:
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
