"""Find where good and failing cells meet."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xnb.model.axes import ENV_PREFIX, Axes, Key, Value, is_number, is_tile_name, key_of, tile_axis
from xnb.model.records import Record, Run
from xnb.model.statuses import GOOD
from xnb.model.vendors import MAIN_OPTIONS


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
    """Yield the judged cells that differ only in a numeric axis, in ascending order."""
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


def cap_axis(run: Run, about: Iterable[str] = ()) -> str | None:
    """Return the tile axis that a user can lower. A problem's size is not theirs to choose."""
    knobs = {
        name: values
        for name, values in run.axes.items()
        if name not in MAIN_OPTIONS
        and not name.startswith(ENV_PREFIX)
        and not is_problem(run, name)
    }
    return tile_axis({name: knobs[name] for name in about if name in knobs}) or tile_axis(knobs)


def is_problem(run: Run, axis: str) -> bool:
    """Return whether the axis changes the inputs, and not only how they are worked on."""
    shapes_inputs = axis in run.header["case"].get("input_axes", ())
    return axis == "n" or (shapes_inputs and not is_tile_name(axis) and axis != "num_warps")


def fails_at_build(record: Record) -> bool:
    return record.phase == "compile" or record.status in ("compile_error", "out_of_resources")


class Proof:
    """What a tile must have done to be called safe: got as far as the failures, at their sizes."""

    def __init__(self, run: Run, records: Iterable[Record]) -> None:
        failing = [record for record in records if record.failed]
        self.statuses = GOOD if all(map(fails_at_build, failing)) else ("pass",)
        sizes = {record.number("n") for record in failing if is_number(record.config.get("n"))}
        # Refining adds sizes for failing tiles only, so those between planned ones are not asked.
        planned = {size for plan in run.plans for size in plan.get("n", ())}
        self.sizes = {size for size in sizes if size in planned or size == max(sizes)}


def safe_range(records: list[Record], tile: str, proof: Proof) -> tuple[float | None, float | None]:
    """Return the largest proven tile with no failure at or below it, and the smallest that fails."""
    first_failing = min((r.number(tile) for r in records if r.failed), default=None)
    good_at: dict[float, set[Value | None]] = {}
    for record in records:
        if record.status in proof.statuses:
            good_at.setdefault(record.number(tile), set()).add(record.config.get("n"))
    proven = [size for size, ran in good_at.items() if proof.sizes <= ran]
    below = [size for size in proven if first_failing is None or size < first_failing]
    return max(below, default=None), first_failing


def size_of(record: Record) -> float:
    """Return a measure that orders cells from the smallest reproducer up."""
    return sum(math.log2(1 + abs(value)) for value in record.config.values() if is_number(value))


def nearest_passing(run: Run, record: Record, axes: Axes | None = None) -> Record | None:
    """Return the good cell with the fewest and smallest changes. A smaller tile wins a tie."""
    rank = {name: {v: i for i, v in enumerate(vs)} for name, vs in (axes or run.axes).items()}

    def distance(other: Record) -> tuple[int, int, int, float]:
        changed = [name for name, value in record.config.items() if other.config[name] != value]
        words = sum(not is_number(record.config[name]) for name in changed)
        steps = sum(abs(rank[a][other.config[a]] - rank[a][record.config[a]]) for a in changed)
        return len(changed), words, steps, size_of(other)

    return min((other for other in run.cells.values() if other.good), key=distance, default=None)
