"""Sweep around the configuration that failed, in each case that may be the reporter's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.findings import known_errors
from xnb.importers.logs import Explanation
from xnb.model.axes import Axes, ordered, tile_axis
from xnb.model.records import Record
from xnb.triaging.material import setting
from xnb.triaging.stack import Stack

_SLOW_S = 10  # after a build this slow, only the edge is traced


def as_reported(result: Sweep, explanation: Explanation) -> list[Record]:
    """The failures that can be the reported one. With no known error in the report, none is."""
    causes = [match.cause for match in explanation.matches]
    return [
        record
        for record in result.records
        if record.failed and any(known_errors.explains(record.cause or "", each) for each in causes)
    ]


@dataclass
class Search:
    explanation: Explanation
    stack: Stack
    axes: Axes  # the user's
    out: Path
    options: dict[str, Any]

    def sweeps(self, cases: list[Path]) -> Iterator[Sweep]:
        """The caller stops at the first that will do."""
        launches = [case for case in cases if setting(case, "CAPTURED")]
        tried = {}
        for case in launches:  # one configuration tells which of a script's launches fails
            tried[case] = self._sweep(case, self._as_launched(case))
            if self.is_it(tried[case]):
                yield self._around(case, tried[case])
        failing = [case for case in launches if tried[case].failed]
        for case in [case for case in cases if case not in launches] + (failing or launches)[:1]:
            yield self._around(case, tried.get(case))

    def is_it(self, result: Sweep) -> bool:
        if self.explanation.matches:
            return bool(as_reported(result, self.explanation))
        return result.failed

    def _failing(self, case: Path) -> dict[str, Any]:
        space, captured = setting(case, "SPACE"), setting(case, "CAPTURED")
        named = self.explanation.reported.config | setting(case, "FAILING")
        return {k: v for k, v in captured.items() if k in space} | {
            name: value for name, value in named.items() if name in space or name in captured
        }

    def _as_launched(self, case: Path) -> Axes:
        failing = {name: [value] for name, value in self._failing(case).items()}
        return failing | {
            name: failing[name] if failing.get(name, [None])[0] in values else values[-1:]
            for name, values in self.axes.items()
        }

    def _around(self, case: Path, tried: Sweep | None) -> Sweep:
        space = setting(case, "SPACE")
        axes = {k: ordered([*space.get(k, []), v]) for k, v in self._failing(case).items()}
        axes |= self.axes
        is_slow = tried and any(r.metrics.get("compile_s", 0) > _SLOW_S for r in tried.records)
        traces = is_slow and tried and tried.failed and not self.axes and tile_axis(axes)
        return self._sweep(case, axes, search="boundary" if traces else "full")

    def _sweep(self, case: Path, axes: Axes, **more: Any) -> Sweep:
        file, tritons = self.out / "results.jsonl", self.stack.tritons or None
        return sweep(
            case, axes, target=self.stack.target, triton=tritons, out=file, **self.options, **more
        )
