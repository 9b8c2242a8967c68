"""A probe is a case file that also says which known faults its configurations show.

Its settings, such as FAULTS and GRIDS, are read as literals, because this process may lack Triton.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import msgspec

from xnb.api.options import options_of
from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.cases.case import SIGNATURES, Case, as_case
from xnb.files import StrPath
from xnb.model.axes import ENV_PREFIX, Axes, Value, clean_axes
from xnb.model.errors import XnbError
from xnb.model.faults import Fault, FaultRow, ProbeFacts, Where
from xnb.model.vendors import MAIN_OPTIONS
from xnb.model.versions import TRITON_AXIS
from xnb.pysource.reading import top_statements
from xnb.targets.catalog import DEFAULT_FALLBACK


class Probe:
    """A ready-made sweep. Call it with a target, axes by name, and any of xnb.sweep's options.

    `probes.sum_lanes("intel-cpu", BLOCK=[1024, 32768], n=100_000, out="lanes.jsonl")`

    fallback: the target that `auto` takes where there is no GPU.
    family_name: what to call the sweeps of the family, if the file is named after one kernel.
    defaults: options of xnb.sweep.
    """

    # `kernel` and `grid` are options for scripts. In a probe they may be axes.
    OPTIONS = frozenset(options_of(sweep)) - {"axes", "target", "kernel", "grid"}

    def __init__(
        self,
        path: StrPath,
        *,
        fallback: str = DEFAULT_FALLBACK,
        family_name: str | None = None,
        **defaults: Any,
    ) -> None:
        self.path, self._fallback, self._defaults = path, fallback, defaults
        self._family_name = family_name

    def __repr__(self) -> str:
        return ast.get_docstring(ast.Module(self._statements(), [])) or str(self.path)

    def __call__(
        self,
        target: str = "auto",
        *,
        axes: Mapping[str, Any] | None = None,
        case: Case | StrPath | None = None,
        full: bool = False,
        **axes_and_options: Any,
    ) -> Sweep:
        """Sweep the probe's kernels, and return a Sweep that says which known faults are present.

        case: the user's own kernel, to sweep and judge in the probe's place.
        full: sweep the larger grids, if the probe has them.
        """
        named = {name: value for name, value in axes_and_options.items() if value is not None}
        options = self._defaults | {name: named.pop(name) for name in self.OPTIONS & named.keys()}
        given = clean_axes({**(axes or {}), **named})
        if case and full:
            raise XnbError("full is for the probe's own kernels. For your case, give the axes.")
        quick, larger = self._grids("GRIDS"), self._grids("FULL")
        if case:  # it stands in for the reported kernel, and nothing is known of what it covers
            facts = self._facts(self._reported_faults(quick))
            for fault in facts["faults"]:
                fault.pop("where", None)
                fault.pop("control", None)
            own = as_case(case).as_probe(facts | {"own_case": True})
            return sweep(own, given, target=target, **options)
        if special := self._setting("GRIDS_ON", {}).get(target):
            quick = larger = _as_grids(special)
        grids = _choose_grids(given, quick, larger, self._reported_words(), full=full)
        faults = self.faults if grids else self._reported_faults(quick)
        facts = self._family_facts(faults, is_family=bool(grids and quick))
        for form in facts.get("risky", {}).keys() & set(given.get("form", ())):
            facts["risky"][str(form)] = []  # it was asked for
        probe = as_case(self.path).as_probe(facts, grids)
        if grids:  # they hold the given axes now
            given = {name: given[name] for name in given if name in (TRITON_AXIS, *MAIN_OPTIONS)}
            probe = probe.named(self._family_name) if self._family_name else probe
        return sweep(probe, given, target=target, **options)

    def small(self, target: str, skipped: list[FaultRow], options: Mapping[str, Any]) -> Sweep:
        """Run the probe's part of a checkup. `skipped` is stored, so that the file has the table."""
        facts = self._family_facts(self.faults, is_family=bool(self._grids("GRIDS")))
        probe = as_case(self.path).as_probe(facts | {"skipped": skipped}, self._grids("CHECKUP"))
        return sweep(probe, target=target, **{**self._defaults, "repeats": 1, **options})

    @property
    def faults(self) -> list[Fault]:
        return [self._checked(fault) for fault in self._setting("FAULTS", [])]

    def _checked(self, given: Any) -> Fault:
        try:
            fault = msgspec.convert(given, Fault)
            if unknown := [key for key in given if key not in fault and given[key] is not None]:
                raise msgspec.ValidationError(f"it has the key {unknown[0]!r}")
        except msgspec.ValidationError as error:
            raise XnbError(
                f"{self.path}: {given!r} is not a fault: {error}. Each is a dict with id and "
                f"title, and may have {', '.join(sorted(Fault.__optional_keys__))}."
            ) from None
        return fault

    def _reported_words(self) -> set[object]:
        """Return the axis values that ask for the reported kernel, and not for its family."""
        values = filter(None, map(self._value_of, ("SPACE", "REPLAY")))
        return {n.value for value in values for n in ast.walk(value) if isinstance(n, ast.Constant)}

    def _reported_faults(self, grids: list[Axes]) -> list[Fault]:
        """Return the faults that the reported kernel can show without its family."""
        family = _words(grids).difference(self._reported_words())
        return [
            fault
            for fault in self.faults
            if not any(map(family.issuperset, clean_axes(fault.get("where", {})).values()))
        ]

    def _facts(self, faults: list[Fault]) -> ProbeFacts:
        metric = self._setting("METRIC", "status")
        return {"faults": faults, "metric": metric, "fallback": self._fallback}

    def _family_facts(self, faults: list[Fault], *, is_family: bool) -> ProbeFacts:
        """Return the facts, with what the probe's own kernels cover and which of them are risky."""
        facts = self._facts(faults)
        try:
            covers = msgspec.convert(self._setting("COVERS", {}), dict[str, Where | None])
        except msgspec.ValidationError as error:
            raise XnbError(
                f"{self.path}: COVERS maps a few words to axis values, or to None: {error}."
            ) from None
        if covers or self._grids("GRIDS"):
            implied = {  # the defaults of make_inputs and launch
                arg.arg: default.value
                for node in self._statements()
                if isinstance(node, ast.FunctionDef) and node.name in SIGNATURES
                for arg, default in zip(reversed(node.args.args), reversed(node.args.defaults))
                if isinstance(default, ast.Constant) and isinstance(default.value, Value)
            }
            facts |= {"covers": covers, "implied": implied}
        if risky := self._setting("RISKY", {}):
            facts["risky"] = {str(form): [*map(str, on)] for form, on in risky.items()}
        if is_family:
            facts["family"] = True
        return facts

    def _grids(self, name: str) -> list[Axes]:
        node = self._value_of(name)
        if isinstance(node, ast.Constant):  # the case's own constant, such as FULL = 255
            return []
        return _as_grids(self._setting(name, [] if isinstance(node, ast.List) else {}))

    def _setting(self, name: str, default: object) -> Any:
        """Return a literal of the file, which must be of the default's type."""
        node = self._value_of(name)
        try:
            value = default if node is None else ast.literal_eval(node)
        except ValueError:
            value = None
        if not isinstance(value, type(default)):
            kind = type(default).__name__
            raise XnbError(f"{self.path}: write {name} as a plain {kind}, with no names in it.")
        return value

    def _value_of(self, name: str) -> ast.expr | None:
        assigned = (node for node in self._statements() if isinstance(node, ast.Assign))
        return next((node.value for node in assigned if ast.unparse(node.targets[0]) == name), None)

    def _statements(self) -> list[ast.stmt]:
        return top_statements(as_case(self.path).source)


def _as_grids(setting: list[Any] | dict[str, Any]) -> list[Axes]:
    grids = setting if isinstance(setting, list) else [setting]
    return [clean_axes(grid) for grid in grids if grid]


def _words(grids: list[Axes]) -> set[str]:
    return {v for grid in grids for values in grid.values() for v in values if isinstance(v, str)}


def _choose_grids(
    given: Axes, quick: list[Axes], larger: list[Axes], reported: set[object], *, full: bool
) -> list[Axes]:
    """Return the grids that the given axes ask for. No grid means SPACE: the reported kernel alone.

    reported: the words that ask for that kernel.
    """
    chosen = {k: v for k, v in given.items() if not k.startswith(ENV_PREFIX) and k != TRITON_AXIS}
    new_words = (_words([chosen]) & _words(quick + larger)).difference(reported)
    grids = larger if larger and (full or new_words - _words(quick)) else quick
    if not grids or (chosen and not new_words and not full):
        return []
    # A kernel that is named is swept, whichever other words are given.
    first = next(iter(grids[0]))
    calls = [given | {first: [value]} for value in given[first]] if first in given else [given]
    return [grid for call in calls for grid in _with_every_value(grids, call)]


def _with_every_value(grids: list[Axes], given: Axes) -> list[Axes]:
    """Narrow the grids, but keep each given value, such as a shape whose grid lacks a transpose."""
    narrowed = _narrowed(grids, given)
    for name, values in given.items():
        for value in values:
            if not any(value in grid[name] for grid in narrowed):
                narrowed += _narrowed(grids, given | {name: [value]})
    return narrowed


def _narrowed(grids: list[Axes], given: Axes) -> list[Axes]:
    """Put the given axes into the grids.

    A word picks the grids that list it. A number, or a word that none lists, goes into all.
    """
    for name in dict.fromkeys([*(name for name in grids[0] if name in given), *given]):
        listed = {v for grid in grids for v in grid.get(name, ()) if isinstance(v, str)}
        grids = [
            grid | {name: [v for v in given[name] if v not in listed or v in grid.get(name, ())]}
            for grid in grids
        ]
        grids = [grid for grid in grids if grid[name]]
    return grids
