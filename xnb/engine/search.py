"""Choosing which cells to measure, when not all of them are wanted.

A search is a generator: it yields a batch of configurations, and is resumed once they
have records. So it knows nothing of workers, and several searches can share them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator

from xnb.findings.edges import edges_along
from xnb.model.axes import Axes, Config, grid, is_int, is_pow2, is_tile_name, ordered, tile_axis
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run

Search = Iterator[list[Config]]
Lookup = Callable[[Config], Record]
_FIRST_STRIDE = 3  # the first row climbs from the quick end: bisecting would start slow
_SLOW_S = 2.0  # after a cell this slow, a leap upwards could cost more than all the steps


def together(searches: Iterable[Search]) -> Search:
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

    return together([_follow(rows(fixed), record_of) for fixed in slices])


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
    """Whether the low side fails, and the index at which the other side starts."""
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
    return together([bisect(axis, e.passing.config, e.failing.config, record_of) for e in found])


def bisect(axis: str, passing: Config, failing: Config, record_of: Lookup) -> Search:
    """Close in on adjacent values. Where there are several edges, this finds one of them."""
    good, bad = passing[axis], failing[axis]
    assert is_int(good) and is_int(bad)
    powers_only = (is_tile_name(axis) or axis == "num_warps") and is_pow2(good) and is_pow2(bad)
    while True:
        value = _between(min(good, bad), max(good, bad), powers_only)
        if value is None:
            return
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
