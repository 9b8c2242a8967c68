"""A probe is a case file that also says which known faults its cells show."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.cases.case import Case, as_case
from xnb.model.errors import XnbError
from xnb.model.faults import Fault, FaultRow, ProbeFacts
from xnb.model.files import StrPath
from xnb.targets.catalog import DEFAULT_FALLBACK

Setting = TypeVar("Setting", str, list[Any], dict[str, Any])


class Probe:
    """Call it with a target, axes by name, and any of xnb.sweep's options.

    `probes.sum_lanes("intel-cpu", BLOCK=[1024, 32768], n=100_000, out="lanes.jsonl")`
    """

    OPTIONS = frozenset(inspect.signature(sweep).parameters) - {"case", "axes", "target"}

    def __init__(self, path: StrPath, *, fallback: str = DEFAULT_FALLBACK, **defaults: Any) -> None:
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
        probe = as_case(case or self.path).as_probe(self._facts())
        return sweep(probe, {**(axes or {}), **given}, target=target, **self._defaults | options)

    def small(self, target: str, skipped: list[FaultRow], options: Mapping[str, Any]) -> Sweep:
        """Its part of a checkup. `skipped` is stored, so that the file alone gives the table."""
        probe = as_case(self.path).as_probe(self._facts() | {"skipped": skipped})
        options = {**self._defaults, "repeats": 1, **options}
        return sweep(probe, self._setting("CHECKUP", {}), target=target, **options)

    def _facts(self) -> ProbeFacts:
        metric = self._setting("METRIC", "status")
        return {"faults": self.faults, "metric": metric, "fallback": self._fallback}

    @property
    def faults(self) -> list[Fault]:
        return [self._checked(fault) for fault in self._setting("FAULTS", [])]

    def _checked(self, given: Any) -> Fault:
        try:
            fault = msgspec.convert(given, Fault)
            unknown = [key for key in given if key not in fault and given[key] is not None]
            problem = f"it has the key {unknown[0]!r}" if unknown else None
        except msgspec.ValidationError as error:
            problem = str(error)
        if problem:
            raise XnbError(
                f"{self.path}: {given!r} is not a fault: {problem}. Each is a dict with id and "
                f"title, and may have {', '.join(sorted(Fault.__optional_keys__))}."
            )
        return fault

    def _setting(self, name: str, default: Setting) -> Setting:
        for node in ast.parse(as_case(self.path).source).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                try:
                    value = ast.literal_eval(node.value)
                except ValueError:
                    value = None
                if not isinstance(value, type(default)):
                    kind = type(default).__name__
                    raise XnbError(
                        f"{self.path}: write {name} as a plain {kind}, with no names in it."
                    )
                return value
        return default

    def __repr__(self) -> str:
        return ast.get_docstring(ast.parse(as_case(self.path).source)) or str(self.path)
