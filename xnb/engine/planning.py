"""Decide which configurations to measure: whole grids, or searches that follow an edge."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from xnb.findings.edges import edges_along
from xnb.model.abilities import Abilities
from xnb.model.axes import (
    ENV_PREFIX,
    Axes,
    Config,
    check_size,
    grid,
    is_int,
    is_pow2,
    is_tile_name,
    ordered,
    tile_axis,
)
from xnb.model.errors import UnknownAxis, XnbError, suggest
from xnb.model.faults import ProbeFacts
from xnb.model.header import CaseHeader
from xnb.model.records import Record, Run
from xnb.model.versions import TRITON_AXIS
from xnb.targets.target import Target


def plans_for(
    case: CaseHeader, given: Axes, target: Target, probe: ProbeFacts | None, grids: Sequence[Axes]
) -> list[Axes]:
    """Return one grid, or one for each of autotune's configurations and of a probe's `grids`."""
    if problem := case.get("unknown", {}).get("kernel"):
        raise XnbError(problem)
    plans: list[Axes] = []
    for config in case.get("tuned_configs", [{}]):
        for part in grids or [{}]:
            _check_names(case, part | given, target.name)
            plan = {name: [value] for name, value in config.items()} | case["space"] | part | given
            if plan not in plans:
                plans.append(plan)
    odd = {name for plan in plans for name in plan.keys() ^ plans[0].keys()}
    if grids and odd:
        raise XnbError(f"Only some grids of {case['name']} have {min(odd)}. Give it in each.")
    size = [] if "compile_only" in case or "program" in case else ["n"]
    for name in (*size, *case["required"]):
        if name not in plans[0]:
            where = "SIZES" if name == "n" else "SPACE"
            raise XnbError(
                f"The case {case['name']} needs values for {name}. Add them to its {where}, "
                "or give them as an axis."
            )
    check_size(plans[0], len(plans))
    if probe and not probe.get("own_case"):
        return _for_vendor(plans, given, target.abilities, probe)
    return plans


def _for_vendor(
    plans: list[Axes], given: Axes, abilities: Abilities, probe: ProbeFacts
) -> list[Axes]:
    """Fit a probe's grids to the target. What the call itself names stays."""
    option, values = abilities.main_option
    vendor = abilities.vendor.name if abilities.vendor and abilities.on_device else ""
    unsafe = {form for form, known_on in probe.get("risky", {}).items() if vendor in known_on}
    fitted = []
    for plan in map(dict, plans):
        if option not in plan and "num_warps" in plan.keys() - given.keys():
            plan[option] = [*values]
        if option != "num_warps" and "num_warps" not in given:
            plan.pop("num_warps", None)
        if "form" in plan:
            plan["form"] = [form for form in plan["form"] if form not in unsafe]
        if all(plan.values()) and plan not in fitted:
            fitted.append(plan)
    return fitted


def axes_of(plans: list[Axes]) -> Axes:
    return {name: ordered(value for plan in plans for value in plan[name]) for name in plans[0]}


def _check_names(case: CaseHeader, given: Axes, target: str) -> None:
    if TRITON_AXIS in case["space"] and TRITON_AXIS not in given:
        raise XnbError(
            f"The SPACE of {case['name']} has triton, but a case is loaded by the Triton that was "
            "chosen. Take it out, and pass triton= (--triton)."
        )
    for name in given:
        if name in case.get("unknown", {}):
            raise UnknownAxis(case["unknown"][name])
        if name not in (*case["accepted"], TRITON_AXIS) and not name.startswith(ENV_PREFIX):
            raise UnknownAxis(
                f"The case {case['name']} takes no axis {name!r} on {target}."
                f"{suggest(name, case['accepted'])} Its default axes are "
                f"{', '.join(case['space']) or 'none'}. If launch does use {name}, add it to SPACE."
            )


# A search yields configurations, and looks their records up once the caller has measured them.
Search = Iterator[list[Config]]
Lookup = Callable[[Config], Record]
_FIRST_STRIDE = 3  # the first row climbs from the quick end: bisecting would start slow
_SLOW_S = 2.0  # after a cell this slow, a leap upwards could cost more than all the steps


def _together(searches: Iterable[Search]) -> Search:
    for batches in itertools.zip_longest(*searches, fillvalue=[]):
        yield [config for batch in batches for config in batch]


def trace_boundary(axes: Axes, record_of: Lookup) -> Search:
    """Follow one edge along the tile axis, row by row, in each slice of the other axes."""
    along = tile_axis(axes)
    if along is None:
        raise XnbError(
            'search="boundary" needs a numeric axis with several values, such as BLOCK. '
            "Add one, or leave `search` out."
        )
    others = {name: ordered(values) for name, values in axes.items() if name != along}
    across = max(others, key=lambda name: (name != "n", len(others[name])), default=None)
    slices = grid({name: values for name, values in others.items() if name != across})

    def rows(fixed: Config) -> Iterator[list[Config]]:
        for row in grid({across: others[across]} if across else {}):
            cells = ({**fixed, **row, along: value} for value in ordered(axes[along]))
            yield [{name: cell[name] for name in axes} for cell in cells]

    return _together([_follow(rows(fixed), record_of) for fixed in slices])


def _follow(rows: Iterator[list[Config]], record_of: Lookup) -> Search:
    low_fails: bool | None = None  # which side fails, once an edge has been seen
    edges: list[int] = []
    for row in rows:
        guess = None
        if edges:  # an edge usually goes on as it came
            drift = edges[-1] - edges[-2] if len(edges) > 1 else 0
            guess = edges[-1] + max(-2, min(2, drift))
        side, edge = yield from _find_edge(row, record_of, low_fails, guess)
        if low_fails is not None or 0 < edge < len(row):
            low_fails = side
        edges.append(edge)


def _find_edge(
    row: list[Config], record_of: Lookup, low_fails: bool | None, guess: int | None
) -> Generator[list[Config], None, tuple[bool | None, int]]:
    """Search one row. Return whether its low side fails, and the index of the other side."""
    seen: dict[int, bool] = {}
    was_slow = False
    open_cells = list(range(len(row)))
    batch = {0} if low_fails is None else set()
    if guess is not None:
        batch |= {min(max(index, 0), len(row) - 1) for index in (guess - 1, guess)}
    for step in itertools.count():
        yield [row[index] for index in sorted(batch)]
        for index in batch:
            open_cells.remove(index)
            record = record_of(row[index])
            was_slow |= record.metrics.get("cell_s", 0) > _SLOW_S
            if record.status != "invalid":
                seen[index] = record.failed
        if low_fails is None and seen:
            low_fails = seen[min(seen)]
        high = min((i for i in seen if seen[i] != low_fails), default=len(row))
        low = max((i for i in seen if seen[i] == low_fails and i < high), default=-1)
        between = [index for index in open_cells if low < index < high]
        if not between:
            break
        leap = _FIRST_STRIDE if guess is None else 2 ** max(0, step - 1)
        stride = min(len(between), leap) if seen else 1
        if high == len(row) and low_fails and guess is None:
            batch = {between[-1]}
        elif high == len(row):
            batch = {between[0 if was_slow else stride - 1]}
        elif low == -1 or (guess is not None and low == 0 and step < 2):
            batch = {between[-stride]}
        else:
            batch = {between[(len(between) - 1) // 2]}
    return low_fails, high


def refine_edges(run: Run, axis: str, record_of: Lookup) -> Search:
    found = edges_along(run, axis)
    return _together([bisect(axis, e.passing.config, e.failing.config, record_of) for e in found])


def bisect(axis: str, passing: Config, failing: Config, record_of: Lookup) -> Search:
    """Close in on adjacent values. Where there are several edges, this finds one of them."""
    good, bad = passing[axis], failing[axis]
    assert is_int(good) and is_int(bad)
    powers_only = (is_tile_name(axis) or axis == "num_warps") and is_pow2(good) and is_pow2(bad)
    while (value := _between(min(good, bad), max(good, bad), powers_only)) is not None:
        config = passing | {axis: value}
        yield [config]
        record = record_of(config)
        if record.status == "invalid":  # the case takes only rounder values
            return
        good, bad = (value, bad) if record.good else (good, value)


def _between(low: int, high: int, powers_only: bool) -> int | None:
    if powers_only:
        return 1 << (low.bit_length() + high.bit_length() - 2) // 2 if high > 2 * low else None
    if high - low < 2:
        return None
    if low < 0:
        return (low + high) // 2
    # The roundest number: edges tend to be round, and round sizes share a compiled kernel.
    shift = (low ^ (high - 1)).bit_length() - 1
    return (high - 1) >> shift << shift
