"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton

from xnb.capturing import inductor, ir
from xnb.capturing.groups import LaunchGroup, Member, layout_of, settings_of
from xnb.files import numbered, write_new
from xnb.model.jobs import Captured
from xnb.notes import say
from xnb.worker.hook import recorder
from xnb.worker.no_gpu.card import fault_of_stand_in
from xnb.worker.no_gpu.device import ShownDevice

MAX_CASES_OF_A_KERNEL = 16
MAX_LAUNCHES_OF_A_KERNEL = 128  # different ones, since many can share a case


class Collector:
    """`report` hears of each thing as it is found, since the next launch may kill the process."""

    def __init__(
        self,
        folder: Path,
        grid: Any,
        report: Callable[[Captured], None],
        stand_in: ShownDevice | None = None,
    ) -> None:
        self.folder, self.report = folder, report
        self.grid = grid_function(grid) if isinstance(grid, str) else grid
        self.seen: dict[Any, set[str]] = defaultdict(set)
        self.stand_in = stand_in or ShownDevice()
        self.on_device = recorder.has_device()
        self._families: dict[Any, list[LaunchGroup]] = defaultdict(list)  # by kernel
        self._told: set[str] = set()

    def watch(self, fn: Callable[[], Any]) -> None:
        with (
            recorder.recording(self._launch, self.on_device, self.stand_in),
            inductor.recording(self._generated, self.on_device),
            ir.recording(self.report, self.on_device),
        ):
            try:
                fn()
            except Exception as error:
                self.failed(error)
                raise

    def failed(self, error: BaseException) -> None:
        fault = None if self.on_device else fault_of_stand_in(error, self.stand_in.too_slow)
        self.report(Captured("stand_in", fault) if fault else Captured("error", repr(error)[:2000]))

    def _launch(self, launch: recorder.Launch, start: Callable[[], Any]) -> Any:
        name, seen, key = launch.kernel.__name__, self.seen[launch.kernel], _key(launch)
        if len(seen) >= MAX_LAUNCHES_OF_A_KERNEL:
            self._say(f"Only the first {len(seen)} different launches of {name} are looked at.")
        elif key not in seen:
            seen.add(key)
            try:
                self._add(launch)
            except Exception as error:  # the user's code goes on, and so may the next capture
                say(f"{name} was not captured: {error}. Write its case by hand.")
        return start()

    def _add(self, launch: recorder.Launch) -> None:
        name, families, layout = (
            launch.kernel.__name__,
            self._families[launch.kernel],
            layout_of(launch),
        )
        is_full = len(families) >= MAX_CASES_OF_A_KERNEL
        alike = [each for each in families if each.members[0].layout == layout]
        member = Member(launch, self.grid) if alike or not is_full else None
        family = next((each for each in alike if member and each.takes(member)), None)
        if member and family:
            family.members.append(member)
            family.path.write_text(family.parts().text(), encoding="utf-8")
        elif member and not is_full:
            family = LaunchGroup(self._write(name, member.parts.text()), [member])
            families.append(family)
        else:
            self._say(f"Only the first {MAX_CASES_OF_A_KERNEL} cases of {name} are kept.")
            return
        for note in family.parts().notes:
            self._say(f"{family.path.name}: {note}")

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
