"""A probe is a case file that also says which known faults its cells show."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import Any

from xnb import schema
from xnb.case import Case
from xnb.errors import XnbError
from xnb.files import StrPath
from xnb.records import Json
from xnb.results import Sweep
from xnb.sweeping import as_case, sweep


class Probe:
    """Call it with a target, axes by name, and any of xnb.sweep's options.

    `probes.sum_lanes("intel-cpu", BLOCK=[1024, 32768], n=100_000, out="lanes.jsonl")`
    """

    OPTIONS = frozenset(inspect.signature(sweep).parameters) - {"case", "axes", "target", "_probe"}

    def __init__(self, path: StrPath, *, fallback: str = "intel-cpu", **defaults: Any) -> None:
        """`fallback` is what `auto` takes with no live device, and `defaults` are options."""
        self.path, self._fallback, self._defaults = path, fallback, defaults

    def __call__(
        self,
        target: str = "auto",
        *,
        axes: Mapping[str, Any] | None = None,
        case: Case | StrPath | None = None,
        **axes_and_options: Any,
    ) -> Sweep:
        """With `case`, the user's own kernel is swept and judged in the probe's place."""
        given = {name: value for name, value in axes_and_options.items() if value is not None}
        options = {name: given.pop(name) for name in self.OPTIONS & given.keys()}
        return self._sweep(case or self.path, target, {**(axes or {}), **given}, options, {})

    def small(self, target: str, skipped: list[Json], options: Json) -> Sweep:
        """Its part of a checkup. `skipped` is stored, so that the file alone gives the table."""
        axes = self._setting("CHECKUP", {})
        return self._sweep(self.path, target, axes, {"repeats": 1} | options, {"skipped": skipped})

    def _sweep(
        self, case: Case | StrPath, target: str, axes: Json, options: Json, more: Json
    ) -> Sweep:
        about = {"faults": self.faults, "metric": self._setting("METRIC", "status")}
        about |= {"fallback": self._fallback, **more}
        return sweep(case, axes, target=target, _probe=about, **self._defaults | options)

    @property
    def faults(self) -> list[Json]:
        faults = self._setting("FAULTS", [])
        for fault in faults:
            if schema.misfit(fault, schema.FAULT | {"*": type(None)}) is not None:
                raise XnbError(
                    f"{self.path}: {fault!r} is not a fault. Each is a dict with these keys, "
                    f"where ? marks an optional one: {', '.join(schema.FAULT)}."
                )
        return faults

    def _setting(self, name: str, default: Any) -> Any:
        for node in ast.parse(as_case(self.path).source).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                try:
                    value = ast.literal_eval(node.value)
                except ValueError:
                    value = None
                if type(value) is not type(default):
                    kind = type(default).__name__
                    raise XnbError(
                        f"{self.path}: write {name} as a plain {kind}, with no names in it."
                    )
                return value
        return default

    def __repr__(self) -> str:
        return ast.get_docstring(ast.parse(as_case(self.path).source)) or str(self.path)
