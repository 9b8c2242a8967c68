"""Read register spills and scratch memory from records, for the grids and the pictures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xnb.model.records import Record

ESTIMATED = "Some numbers are estimates, from the compiler's warning on spilled registers."


@dataclass(frozen=True)
class Spill:
    """The bytes that one thread spills. Intel's driver may build a kernel again, with large GRF."""

    first: float | None  # None if that build failed, or a live driver did not report it
    second: float | None
    private: float  # other use of scratch memory
    limit: float | None
    estimated: bool

    @property
    def size(self) -> float:
        return (self.second or 0) if self.first is None else self.first

    @property
    def occurs(self) -> bool:
        return self.size > 0 or self.second is not None

    @property
    def share(self) -> str:
        """Its share of the limit. Rounding never makes it 0% or 100%."""
        if not (self.limit and self.size):
            return ""
        percent = 100 * (self.size + self.private) / self.limit
        if percent < 1:
            return "<1%"
        if 99 < percent < 101 and percent != 100:
            return ">99%" if percent < 100 else ">100%"
        return f"{percent:.0f}%"


def spill_of(record: Record | None) -> Spill | None:
    """Return a record's spills, or None if they were not measured."""
    metrics = record.metrics if record else {}
    first, second = metrics.get("spill_bytes"), metrics.get("rebuilt_spill_bytes")
    if first is None and second is None:
        return None
    private, headroom = metrics.get("private_bytes", 0), metrics.get("scratch_headroom_bytes")
    limit = None if first is None or headroom is None else first + private + headroom
    if second is not None and "n_spills" in metrics:  # a live driver reports only what it kept
        first = None
    estimated = bool(metrics.get("spill_estimated"))
    return Spill(first, second, private, limit if limit and limit > 0 else None, estimated)


def limits_of(spills: Sequence[Spill]) -> list[float]:
    return sorted({spill.limit for spill in spills if spill.limit})


def grid_note(spills: Sequence[Spill]) -> str:
    """Say what the figures in a grid are."""
    note = "Numbers are register spills, in bytes per thread"
    if limits := limits_of([spill for spill in spills if spill.size]):
        sizes = " or ".join(f"{limit:,.0f}" for limit in limits)
        note += f", and as a share of the scratch limit ({sizes} bytes)"
        if any(spill.private and spill.size for spill in spills):
            note += ". The share includes private memory"
    first_shown = {spill.first is not None for spill in spills if spill.second is not None}
    if first_shown == {True}:
        note += ". With ↻ they are from the first build"
    elif first_shown == {False}:
        note += ". With ↻ they are from the second build"
    elif first_shown:
        note += ". With ↻ they are from the first build if it gave a number, or else the second"
    return f"{note}. {ESTIMATED}" if any(spill.estimated for spill in spills) else f"{note}."
