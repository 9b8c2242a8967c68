"""How a grid that was given as numbers follows the tiles, going by the kernel's use of its ids."""

from __future__ import annotations

import math
from typing import Any

from xnb.model.axes import is_int
from xnb.worker.capture.flow import KernelFlow
from xnb.worker.capture.reader import PROGRAM_IDS, Term


class Grids:
    def __init__(
        self, flow: KernelFlow, tiles: list[str], sizes: tuple[Any, ...], given: dict[str, Any]
    ) -> None:
        self.flow, self.tiles, self.sizes, self.given = flow, tiles, sizes, given

    def recomputed(self, tile: str) -> tuple[int, str, list[str]] | None:
        """The axis that follows the tile, a formula in `meta` for it, and all the tiles in that."""
        if (axis := self.flow.axis_of(tile)) is not None:
            return axis, _cdiv(self.sizes[axis] * self.given[tile], tile), [tile]
        axis = self._axis(tile)
        if axis is None:
            return None
        tiles, divisors = self._placed_by(axis), self._divisors(axis)
        counted = {t: self._one(self.flow.counted[t]) for t in tiles if _divides(t, divisors)}
        rest = [each for each in tiles if each not in counted]
        if not counted or None in counted.values() or rest[1:]:
            return None
        known = {*tiles, *counted.values(), *self._constants()}
        if any(not _names(index) <= known for t in tiles for index in self.flow.indices(t)):
            return None
        extents = {t: self.given[str(name)] for t, name in counted.items()}
        count = math.prod(-(-extent // self.given[t]) for t, extent in extents.items())
        if not count or self.sizes[axis] % count:
            return None
        factors, left = [_cdiv(n, t) for t, n in extents.items()], self.sizes[axis] // count
        if rest:  # what the counts leave of the id is its index
            exact = {f"cdiv({name}, {t})" for t, name in counted.items()}
            if self._wraps(rest[0]) or any(divisor.name not in exact for divisor in divisors):
                return None
            factors.insert(0, _cdiv(left * self.given[rest[0]], rest[0]))
        elif left > 1:
            factors.insert(0, str(left))
        return axis, " * ".join(factors), tiles

    def hint(self) -> str | None:
        """A grid for the user to confirm, if the masks show one that gives the captured numbers."""
        texts = [str(size) for size in self.sizes]
        for tile in filter(self.flow.places_data, self.tiles):
            axis, extent = self._axis(tile), self._one(self.flow.extents[tile])
            if axis is None or extent is None or self._placed_by(axis) != [tile]:
                return None
            divisors = self._divisors(axis)
            factors = {d.name or str(d.constant) for d in divisors}
            factor = self._one(factors or {"1"})
            if factor is None or self._wraps(tile) or tile in factors:
                return None
            if any(not _names(index) <= {factor} for index in self.flow.indices(tile)):
                return None
            blocks = -(-self._value(extent) // self.given[tile])
            if self._value(factor) * blocks != self.sizes[axis]:
                return None
            texts[axis] = f"{factor} * " * bool(divisors) + f"cdiv({extent}, {tile})"
        while texts[1:] and texts[-1] == "1":
            texts.pop()
        text = f"({', '.join(texts)}{',' * (len(texts) == 1)})"
        return text if "cdiv" in text else None

    def _axis(self, tile: str) -> int | None:
        origins = set().union(*(index.origins for index in self.flow.indices(tile)))
        ids = origins & PROGRAM_IDS
        is_hidden = origins & {"#?", "@", "^"} or "$" in self.flow.used
        return (
            None if len(ids) != 1 or is_hidden or tile in self.flow.handed_on else int(min(ids)[1])
        )

    def _placed_by(self, axis: int) -> list[str]:
        return [t for t in self.tiles if any(f"#{axis}" in i.origins for i in self.flow.indices(t))]

    def _divisors(self, axis: int) -> list[Term]:
        """Those that take the id apart, before any tile scales it."""
        return [
            divisor
            for left, divisor in self.flow.divisions
            if f"#{axis}" in left.origins and not left.parameters & {*self.tiles}
        ]

    def _wraps(self, tile: str) -> bool:
        return any("~" in index.origins for index in self.flow.indices(tile))

    def _constants(self) -> set[str]:
        """Such as GROUP_M, which orders the programs."""
        return {name for name in self.given if name.upper().startswith("GROUP")}

    def _one(self, names: set[str]) -> str | None:
        name = min(names) if len(names) == 1 else ""
        return name if name.isdigit() or is_int(self.given.get(name)) else None

    def _value(self, name: str) -> int:
        return int(self.given.get(name, name))


def _cdiv(extent: int, tile: str) -> str:
    return f"triton.cdiv({extent}, meta[{tile!r}])"


def _divides(tile: str, divisors: list[Term]) -> bool:
    return any(f"/{tile}" in divisor.origins for divisor in divisors)


def _names(term: Term) -> set[str]:
    return term.parameters | term.marked("/")
