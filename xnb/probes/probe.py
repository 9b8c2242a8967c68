"""A probe is a case file that also says which known faults its cells show."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from xnb.api.options import options_of
from xnb.api.results import Sweep
from xnb.api.sweeping import sweep
from xnb.cases.case import SIGNATURES, Case, as_case
from xnb.files import StrPath
from xnb.model.axes import ENV_PREFIX, Axes, Config, Value, clean_axes
from xnb.model.errors import XnbError
from xnb.model.faults import Fault, FaultRow, ProbeFacts, Where
from xnb.model.vendors import MAIN_OPTIONS
from xnb.model.versions import TRITON_AXIS
from xnb.targets.catalog import DEFAULT_FALLBACK


def grids_for(
    given: Axes, quick: list[Axes], larger: list[Axes], replay: Collection[object], *, full: bool
) -> list[Axes]:
    """No grid means SPACE: the reported kernel alone, whose words are `replay`."""
    chosen = {k: v for k, v in given.items() if not k.startswith(ENV_PREFIX) and k != TRITON_AXIS}
    new_words = (_words([chosen]) & _words(quick + larger)).difference(replay)
    if chosen and not new_words and not full:
        return []
    grids = larger if larger and (full or new_words - _words(quick)) else quick
    if not grids:
        return []
    # A kernel that is named is swept, whichever other words are given.
    first = next(iter(grids[0]))
    calls = [given | {first: [value]} for value in given[first]] if first in given else [given]
    return [grid for call in calls for grid in _with_every_value(grids, call)]


def of_reported_kernel(fault: Fault, grids: list[Axes], replay: Collection[object]) -> bool:
    others = _words(grids).difference(replay)
    return not any(others.issuperset(each) for each in clean_axes(fault.get("where", {})).values())


def _with_every_value(grids: list[Axes], given: Axes) -> list[Axes]:
    """One word must not push out another, as a transpose would a shape whose grid lacks it."""
    narrowed = _narrowed(grids, given)
    for name, values in given.items():
        for value in values:
            if not any(value in grid[name] for grid in narrowed):
                narrowed += _narrowed(grids, given | {name: [value]})
    return narrowed


def _words(grids: list[Axes]) -> set[str]:
    return {v for grid in grids for values in grid.values() for v in values if isinstance(v, str)}


def _narrowed(grids: list[Axes], given: Axes) -> list[Axes]:
    """A word picks the grids that list it. A number, or a word that none lists, goes into all."""
    for name in dict.fromkeys([*(name for name in grids[0] if name in given), *given]):
        listed = {v for grid in grids for v in grid.get(name, ()) if isinstance(v, str)}
        grids = [
            grid | {name: [v for v in given[name] if v not in listed or v in grid.get(name, ())]}
            for grid in grids
        ]
        grids = [grid for grid in grids if grid[name]]
    return grids


Setting = TypeVar("Setting", str, list[Any], dict[str, Any])


def _as_grids(setting: list[Any] | dict[str, Any]) -> list[Axes]:
    grids = setting if isinstance(setting, list) else [setting]
    return [clean_axes(grid) for grid in grids if grid]


class Probe:
    """Call it with a target, axes by name, and any of xnb.sweep's options.

    `probes.sum_lanes("intel-cpu", BLOCK=[1024, 32768], n=100_000, out="lanes.jsonl")`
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
        """`fallback` is what `auto` takes with no live device, and `defaults` are options.

        `family_name` names the sweeps of the family, if the file is named after one kernel.
        """
        self._family_name = family_name
        self.path, self._fallback, self._defaults = path, fallback, defaults

    def __call__(
        self,
        target: str = "auto",
        *,
        axes: Mapping[str, Any] | None = None,
        case: Case | StrPath | None = None,
        full: bool = False,
        **axes_and_options: Any,
    ) -> Sweep:
        """With `case`, the user's own kernel is swept and judged in the probe's place.

        `full` sweeps the larger grid, if the probe has one.
        """
        named = {name: value for name, value in axes_and_options.items() if value is not None}
        options = self._defaults | {name: named.pop(name) for name in self.OPTIONS & named.keys()}
        given = clean_axes({**(axes or {}), **named})
        if case:
            if full:
                raise XnbError("full is for the probe's own kernels. For your case, give the axes.")
            own = as_case(case).as_probe(self._facts_for_own_case())
            return sweep(own, given, target=target, **options)
        quick, larger = self._grids("GRIDS"), self._grids("FULL")
        if special := self._setting("GRIDS_ON", {}).get(target):
            quick = larger = _as_grids(special)
        replay = self._replay_words()
        grids = grids_for(given, quick, larger, replay, full=full)
        facts = self._facts(is_family=bool(grids and quick))
        for form in facts.get("risky", {}).keys() & set(given.get("form", ())):
            facts["risky"][str(form)] = []  # it was asked for
        if grids:  # they hold the given axes now
            given = {
                name: values
                for name, values in given.items()
                if name in (TRITON_AXIS, *MAIN_OPTIONS)
            }
        else:
            known = facts["faults"]
            facts["faults"] = [f for f in known if of_reported_kernel(f, quick, replay)]
        probe = as_case(self.path).as_probe(facts, grids)
        if grids and self._family_name:
            probe = probe.named(self._family_name)
        return sweep(probe, given, target=target, **options)

    def small(self, target: str, skipped: list[FaultRow], options: Mapping[str, Any]) -> Sweep:
        """Its part of a checkup. `skipped` is stored, so that the file alone gives the table."""
        facts = self._facts(is_family=bool(self._grids("GRIDS"))) | {"skipped": skipped}
        probe = as_case(self.path).as_probe(facts, self._grids("CHECKUP"))
        return sweep(probe, target=target, **{**self._defaults, "repeats": 1, **options})

    def _facts(self, *, is_family: bool = False) -> ProbeFacts:
        metric = self._setting("METRIC", "status")
        facts: ProbeFacts = {"faults": self.faults, "metric": metric, "fallback": self._fallback}
        try:
            covers = msgspec.convert(self._setting("COVERS", {}), dict[str, Where | None])
        except msgspec.ValidationError as error:
            raise XnbError(
                f"{self.path}: COVERS maps a few words to axis values, or to None: {error}."
            ) from None
        if covers or self._grids("GRIDS"):
            facts |= {"covers": covers, "implied": self._implied()}
        if risky := self._setting("RISKY", {}):
            facts["risky"] = {str(form): [*map(str, on)] for form, on in risky.items()}
        if is_family:
            facts["family"] = True
        return facts

    def _facts_for_own_case(self) -> ProbeFacts:
        """The user's kernel stands in for the reported ones. Nothing is known of what it covers."""
        quick, replay = self._grids("GRIDS"), self._replay_words()
        faults = [fault for fault in self.faults if of_reported_kernel(fault, quick, replay)]
        for fault in faults:
            fault.pop("where", None)
            fault.pop("control", None)
        metric = self._setting("METRIC", "status")
        return {"faults": faults, "metric": metric, "fallback": self._fallback, "own_case": True}

    def _implied(self) -> Config:
        """The defaults of make_inputs and launch."""
        found: Config = {}
        for node in self._statements():
            if isinstance(node, ast.FunctionDef) and node.name in SIGNATURES:
                for arg, default in zip(reversed(node.args.args), reversed(node.args.defaults)):
                    if isinstance(default, ast.Constant) and isinstance(default.value, Value):
                        found[arg.arg] = default.value
        return found

    def _replay_words(self) -> set[object]:
        values = filter(None, map(self._value_of, ("SPACE", "REPLAY")))
        return {n.value for value in values for n in ast.walk(value) if isinstance(n, ast.Constant)}

    def _grids(self, name: str) -> list[Axes]:
        node = self._value_of(name)
        if isinstance(node, ast.Constant):  # the case's own constant, such as FULL = 255
            return []
        if isinstance(node, ast.List):
            return _as_grids(self._setting(name, []))
        return _as_grids(self._setting(name, {}))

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

    def _statements(self) -> list[ast.stmt]:
        return ast.parse(as_case(self.path).source).body

    def _value_of(self, name: str) -> ast.expr | None:
        for node in self._statements():
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                return node.value
        return None

    def _setting(self, name: str, default: Setting) -> Setting:
        node = self._value_of(name)
        if node is None:
            return default
        try:
            value = ast.literal_eval(node)
        except ValueError:
            value = None
        if not isinstance(value, type(default)):
            kind = type(default).__name__
            raise XnbError(f"{self.path}: write {name} as a plain {kind}, with no names in it.")
        return value

    def __repr__(self) -> str:
        return ast.get_docstring(ast.parse(as_case(self.path).source)) or str(self.path)
