"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import itertools
import json
import runpy
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton

from xnb.files import write_new
from xnb.importers.capture.case import case_text
from xnb.importers.inductor import import_inductor
from xnb.targets.backends import recorder, recorder_inductor

MAX_CASES_OF_A_KERNEL = 16


def say(text: str) -> None:
    print(f"xnb: {text}", file=sys.stderr, flush=True)


class Collector:
    def __init__(self, folder: Path, grid: Any, listing: Path | None = None) -> None:
        self.folder, self.listing = folder, listing
        self.grid = _grid_function(grid) if isinstance(grid, str) else grid
        self.paths: list[Path] = []
        self.seen: dict[Any, set[str]] = defaultdict(set)

    def watch(self, fn: Callable[[], Any]) -> None:
        with (
            recorder.recording(self._launch, say) as on_device,
            recorder_inductor.recording(self._generated, on_device),
        ):
            fn()

    def _launch(self, launch: recorder.Launch) -> None:
        name, seen = launch.kernel.__name__, self.seen[launch.kernel]
        if len(seen) > MAX_CASES_OF_A_KERNEL or (key := _key(launch)) in seen:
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
        with tempfile.TemporaryDirectory() as scratch:
            (file := Path(scratch) / "output_code.py").write_text(code, encoding="utf-8")
            try:
                for path in import_inductor(file, Path(scratch) / "cases"):
                    self._write(path.stem, path.read_text(encoding="utf-8"))
            except Exception as error:
                say(f"A graph of torch.compile was not captured: {error}")

    def _write(self, name: str, text: str) -> Path:
        stem = name.strip("_") or "kernel"
        if stem in sys.stdlib_module_names or stem in sys.modules:  # the file would shadow it
            stem += "_case"
        endings = itertools.chain([""], (f"_{count}" for count in itertools.count(2)))
        path = write_new((self.folder / f"{stem}{ending}.py" for ending in endings), text)
        if path not in self.paths:
            self.paths.append(path)
        if self.listing:
            self.listing.write_text(json.dumps([str(each) for each in self.paths]))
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
    sys.argv = list(argv)
    sys.path.insert(0, str(Path(argv[0]).absolute().parent))
    collector = Collector(Path(folder), grid or None, Path(listing))
    collector.watch(lambda: runpy.run_path(str(Path(argv[0]).absolute()), run_name="__main__"))
