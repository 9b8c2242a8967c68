"""Sweep around the configuration that failed, in each case that may be the reporter's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.cases.settings import setting
from xnb.findings import known_errors
from xnb.findings.known_errors import Match
from xnb.importers.logs import Explanation
from xnb.model.axes import Axes, Config, is_int, is_tile_name, ordered
from xnb.model.notes import say
from xnb.model.records import Record
from xnb.triaging.stack import Stack

_SLOW_S = 10  # after a build this slow, nothing harder is built
_MAX_WARPS = 32
_INDUCTORS_ELEMENTS = 1024  # for a warp. Its heuristics choose no larger tile


@dataclass
class Attempt:
    sweep: Sweep
    config: Config  # the reporter's, as far as it is known
    errors: list[Match]  # the report's

    @property
    def causes(self) -> list[str]:
        return [error.cause for error in self.errors]

    @property
    def alike(self) -> list[Record]:
        """The failures that can cause the reported error."""
        failed = [record for record in self.sweep.records if record.failed]
        return [r for r in failed if any(_can_cause(r, error) for error in self.errors)]

    @property
    def reproduces(self) -> bool:
        """Any kernel overflows at some tile, so another configuration's failure does not count."""
        return any(self.config.items() <= record.config.items() for record in self.alike)

    @property
    def can_show_it(self) -> bool:
        """The interpreter builds nothing, and a target that only compiles runs nothing."""
        abilities = self.sweep.run.abilities
        reached = {
            "pass": abilities.compiles,
            "build": abilities.builds_for_gpu,
            "run": abilities.runs,
        }
        stages = [known_errors.stage_of(cause) or "" for cause in self.causes]
        return not stages or any(reached.get(stage, True) for stage in stages)

    @property
    def settles_it(self) -> bool:
        return self.reproduces if self.causes else self.sweep.failed


@dataclass
class Search:
    explanation: Explanation
    stack: Stack
    axes: Axes  # the user's
    out: Path
    options: dict[str, Any]

    def attempts(self, cases: list[Path]) -> Iterator[Attempt]:
        """The caller stops at the first that settles it."""
        launches = [case for case in cases if setting(case, "CAPTURED", {})]
        tried = {}
        for case in launches:  # one configuration tells which of a script's launches fails
            tried[case] = self._attempt(case, self._as_launched(case))
            if tried[case].settles_it:
                yield self._attempt(case, self._around(case, tried[case].sweep))
        for case in (case for case in cases if case not in launches):
            yield self._attempt(case, self._around(case, None))
        for case in sorted(launches, key=lambda case: not tried[case].sweep.failed)[:1]:
            yield self._attempt(case, self._around(case, tried[case].sweep))

    def _failing(self, case: Path) -> Config:
        space, captured = setting(case, "SPACE", {}), setting(case, "CAPTURED", {})
        named = self.explanation.reported.config | setting(case, "FAILING", {})
        launched = {name: value for name, value in captured.items() if name in space}
        return launched | {k: v for k, v in named.items() if k in space or k in captured}

    def _as_launched(self, case: Path) -> Axes:
        axes: Axes = {name: [value] for name, value in self._failing(case).items()}
        for name, values in self.axes.items():
            if axes.get(name, [None])[0] not in values:
                axes[name] = values[-1:]
        return axes

    def _around(self, case: Path, tried: Sweep | None) -> Axes:
        space, failing = setting(case, "SPACE", {}), self._failing(case)
        axes = space | {k: ordered([*space.get(k, []), v]) for k, v in failing.items()}
        if tried and any(record.metrics.get("compile_s", 0) > _SLOW_S for record in tried.records):
            axes = _no_harder(axes, failing)
        elif not failing and "XBLOCK" in axes:
            axes = _as_inductor_would(axes)
        if size := setting(case, "FULL_SIZE", 0):  # a part may lack the fault, and builds no sooner
            axes["n"] = [size]
            say(f"Triage takes all {size:,} elements of {case.stem}.")
        return axes | self.axes

    def _attempt(self, case: Path, axes: Axes) -> Attempt:
        file, tritons = self.out / "results.jsonl", self.stack.tritons or None
        found = sweep(
            case, axes, target=self.stack.target, triton=tritons, out=file, **self.options
        )
        # Where the user's axes leave the reporter's value out, theirs stand for it.
        config = {k: v for k, v in self._failing(case).items() if v in self.axes.get(k, [v])}
        return Attempt(found, config, self.explanation.matches)


def _can_cause(record: Record, error: Match) -> bool:
    """Two assertions are one cause to the table, but in different files they are two faults."""
    text = f"{record.message}\n{record.log}"
    details = {key: str(error.figures.get(key, "")) for key in ("place", "pass", "name")}
    detail = details["place"].partition(":")[0] or details["pass"] or details["name"]
    is_same = record.status in ("wrong", "flaky") or record.cause != error.cause or detail in text
    return is_same and known_errors.explains(record.cause or "", error.cause)


def _tiles(axes: dict[str, Any]) -> list[str]:
    return [name for name in axes if is_tile_name(name) and all(map(is_int, axes[name]))]


def _no_harder(axes: dict[str, Any], failing: dict[str, Any]) -> Axes:
    """Smaller tiles and more warps. The edge is on that side, and the other takes minutes."""
    smaller = {k: [v for v in axes[k] if v <= failing[k]] for k in _tiles(axes) if k in failing}
    if "num_warps" in failing and len(axes["num_warps"]) > 1:
        more = (failing["num_warps"] * factor for factor in (1, 4))
        smaller["num_warps"] = ordered(
            min(warps, max(_MAX_WARPS, failing["num_warps"])) for warps in more
        )
    return axes | smaller


def _as_inductor_would(axes: dict[str, Any]) -> Axes:
    """A tile that Inductor never chooses would fail for a reason of its own."""
    axes = dict(axes)
    if "num_warps" in axes:
        axes["num_warps"] = [warps for warps in axes["num_warps"] if warps >= 4] or axes[
            "num_warps"
        ]
    limit = _INDUCTORS_ELEMENTS * min(axes.get("num_warps", [4]))
    while math.prod(max(axes[tile]) for tile in _tiles(axes)) > limit:
        free = [tile for tile in _tiles(axes) if len(axes[tile]) > 1]
        if not free:
            break
        largest = max(free, key=lambda tile: max(axes[tile]))
        axes[largest] = sorted(axes[largest])[:-1]
    return axes
