"""Which grids a call of a probe sweeps. A family is a list of them, since few axes suit every form."""

from __future__ import annotations

from collections.abc import Collection

from xnb.model.axes import ENV_PREFIX, Axes, clean_axes
from xnb.model.faults import Fault
from xnb.model.versions import TRITON_AXIS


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
