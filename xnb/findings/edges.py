"""Where good and failing cells meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xnb.model.axes import Axes, Key, is_number, key_of
from xnb.model.records import Record, Run


@dataclass(frozen=True)
class Edge:
    """Two cells that differ in one axis, with no measured value between them."""

    axis: str
    passing: Record
    failing: Record

    @property
    def values(self) -> tuple[float, float]:
        return self.passing.number(self.axis), self.failing.number(self.axis)


def lines_along(records: Iterable[Record], axis: str) -> Iterator[list[Record]]:
    """The judged cells with all other axes fixed, ascending along a numeric axis."""
    lines: dict[Key, list[Record]] = {}
    for record in records:
        if record.status != "invalid" and is_number(record.config[axis]):
            lines.setdefault(key_of(record.config, axis), []).append(record)
    return (sorted(line, key=lambda record: record.number(axis)) for line in lines.values())


def edges_along(run: Run, axis: str) -> list[Edge]:
    return [
        Edge(axis, *((low, high) if low.good else (high, low)))
        for line in lines_along(run.cells.values(), axis)
        for low, high in zip(line, line[1:])
        if low.good != high.good
    ]


def safe_range(records: list[Record], tile: str) -> tuple[float | None, float | None]:
    """The largest good tile with no failure at or below it, and the smallest failing one."""
    first_failing = min((r.number(tile) for r in records if r.failed), default=None)
    good = [record.number(tile) for record in records if record.good]
    below = [size for size in good if first_failing is None or size < first_failing]
    return max(below, default=None), first_failing


def size_of(record: Record) -> float:
    """Orders cells from the smallest reproducer up."""
    return sum(math.log2(1 + abs(value)) for value in record.config.values() if is_number(value))


def nearest_passing(run: Run, record: Record, axes: Axes | None = None) -> Record | None:
    """The good cell with the fewest axes changed, and those the least; a smaller tile first."""
    rank = {name: {v: i for i, v in enumerate(vs)} for name, vs in (axes or run.axes).items()}

    def distance(other: Record) -> tuple[int, int, int, float]:
        changed = [name for name, value in record.config.items() if other.config[name] != value]
        words = sum(not is_number(record.config[name]) for name in changed)
        steps = sum(abs(rank[a][other.config[a]] - rank[a][record.config[a]]) for a in changed)
        return len(changed), words, steps, size_of(other)

    return min((other for other in run.cells.values() if other.good), key=distance, default=None)
