"""Where good and failing cells meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xnb.axes import Axes, Key, is_number, key_of
from xnb.records import Record, Run


@dataclass(frozen=True)
class Edge:
    """Two cells that differ in one axis, with no measured value between them."""

    axis: str
    passing: Record
    failing: Record

    @property
    def values(self) -> tuple[float, float]:
        return self.passing.config[self.axis], self.failing.config[self.axis]


def lines_along(records: Iterable[Record], axis: str) -> Iterator[list[Record]]:
    """The judged cells with all other axes fixed, ascending along a numeric axis."""
    lines: dict[Key, list[Record]] = {}
    for record in records:
        if record.status != "invalid" and is_number(record.config[axis]):
            lines.setdefault(key_of(record.config, axis), []).append(record)
    return (sorted(line, key=lambda record: record.config[axis]) for line in lines.values())


def edges_along(run: Run, axis: str) -> list[Edge]:
    return [
        Edge(axis, *((low, high) if low.good else (high, low)))
        for line in lines_along(run.cells.values(), axis)
        for low, high in zip(line, line[1:])
        if low.good != high.good
    ]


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
