"""Which tiles of a captured launch may change, how far, and what must follow them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xnb.model.axes import is_int, is_pow2, is_tile_name
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function, formula, inputs_of, with_cdiv
from xnb.worker.tiles.reader import PROGRAM_IDS, Term

if TYPE_CHECKING:
    from xnb.worker.hook.recorder import Launch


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


LARGEST_TILE = 2**20  # Triton's limit
USUAL_TILE = 1024
NUM_WARPS = (1, 4, 16)
WHOLE = "no loop or grid would cover the rest."
LAYOUT = "a buffer seems to have one entry for each tile."
SLOTS = "a buffer has one slot for each program."


def dimensions(grid: Any, meta: dict[str, Any]) -> tuple[Any, ...]:
    found = grid(meta) if callable(grid) else grid
    found = found if isinstance(found, tuple | list) else (found,)
    return (*(int(n) if hasattr(n, "__int__") else n for n in found), 1, 1, 1)[:3]


def _around(value: int, steps: tuple[int, ...]) -> set[int]:
    """A large tile is the likely fault, so the values reach down to a usual one, and barely up."""
    far = {value // step for step in (8, 32, 128, 512) if value // step >= USUAL_TILE}
    up = steps[:2] if far else steps
    return far | {value // step for step in steps} | {value * step for step in up}


class Space:
    def __init__(self, launch: Launch, flow: KernelFlow, grid: Function | None) -> None:
        self.launch, self.flow = launch, flow
        self.tiles: list[str] = []
        self.guessed: list[int] = []  # the grid axes that were numbers
        self.captured = {"num_warps": 4} | launch.constants
        self.axes: dict[str, list[int]] = {}
        self.limits: dict[str, tuple[int, int]] = {}
        self.derived: dict[str, str] = {}
        self.notes: list[str] = []
        self.follows: dict[str, list[str]] = {}  # by heuristic or grid axis: what moves it

        for name, heuristic in launch.heuristics.items():
            text = self._follow(name, heuristic) if name != "num_warps" else None
            if text:
                self.derived[name] = text
        self.flow = KernelFlow(launch.kernel, self._never_changing())
        self.sizes = dimensions(launch.grid, launch.arguments | self.captured)
        self.grid_is_given = grid is not None and self._fits(grid)
        self.grid = [
            self._follow(
                f"grid[{axis}]", self._along(grid if self.grid_is_given else launch.grid, axis)
            )
            or str(size)
            for axis, size in enumerate(self.sizes)
        ]
        self._offer()

    def _never_changing(self) -> dict[str, Any]:
        changing = {*self.follows, *self.launch.tuned, *self.flow.lanes}
        return {name: None for name, value in self.launch.arguments.items() if value is None} | {
            name: value
            for name, value in self.launch.constants.items()
            if name not in changing and not (is_int(value) and is_tile_name(name))
        }

    @staticmethod
    def _along(grid: Any, axis: int) -> Function:
        return lambda meta: dimensions(grid, meta)[axis]

    def _fits(self, grid: Callable[..., Any]) -> bool:
        try:
            sizes: object = dimensions(grid, self.launch.arguments | self.captured)
        except Exception as error:  # it may be meant for another kernel
            sizes = type(error).__name__
        if sizes != self.sizes:
            self.notes.append(
                f"The grid you gave is not used: it gives {sizes}, and the launch had {self.sizes}. "
                f"It may name {', '.join(self.launch.kernel.arg_names)}."
            )
        return sizes == self.sizes

    def _follow(self, what: str, function: Function) -> str | None:
        names = inputs_of(function, self.launch.arguments, self.captured)
        if not names:
            return None
        names += [root for name in names for root in self.follows.get(name, ())]
        self.follows[what] = names
        text = formula(function, self.launch.arguments, self.captured)
        if not text:
            self.limits |= {name: (self.captured[name],) * 2 for name in names}
            subject = what.partition("[")[0]
            fix = " Give a grid in plain arithmetic." if subject == "grid" else ""
            self.notes.append(
                f"{', '.join(names)} stays fixed: {subject} depends on it by a rule that xnb "
                f"cannot write down.{fix}"
            )
        return text and with_cdiv(text)

    def _offer(self) -> None:
        tuned = {n: sorted(set(v)) for n, v in self.launch.tuned.items() if all(map(is_int, v))}
        sizes = [
            name
            for name in self.launch.kernel.arg_names
            if is_int(self.captured.get(name)) and name not in {*self.derived, *self.limits}
        ]
        wide = [name for name in sizes if self.flow.sizes_lanes(name)]
        tiles = [name for name in sizes if is_tile_name(name) and name in self.flow.used]
        tiles += [n for n in wide if n not in tiles and (n in tuned or self.moves(n))]
        self.tiles = tiles = tiles or wide
        self._grids = Grids(self.flow, tiles, self.sizes, self.launch.arguments | self.captured)
        for name in tiles:
            value = self.captured[name]
            low, high = self.limits[name] = self._range(name, tuned.get(name, [value]))
            if len(tuned.get(name, ())) > 1:
                self.axes[name] = [each for each in tuned[name] if low <= each <= high]
                continue
            low = max(low, min(value, 16))  # tl.dot takes nothing narrower
            near = _around(value, (1, 2, 4) if len(tiles) == 1 else (1, 2))
            self.axes[name] = sorted(each for each in near if low <= each <= high)
        warps = {self.captured["num_warps"], *tuned.get("num_warps", ())}
        more = NUM_WARPS if len(warps) == 1 and "num_warps" not in self.limits else ()
        self.axes["num_warps"] = sorted(warps.union(more))

    def moves(self, tile: str) -> list[int]:
        return [axis for axis in range(3) if tile in self.follows.get(f"grid[{axis}]", ())]

    def _guess(self, tile: str) -> list[int]:
        """Recompute the axis of the grid that follows the tile, if there is one."""
        axis, text, tiles = self._grids.recomputed(tile) or (0, "", [])
        if not text or not (self.grid[axis].isdigit() or self.grid[axis] == text):
            return []
        if any(len(set(self.launch.tuned.get(name, ()))) > 1 for name in tiles):
            return []
        self.grid[axis] = text
        self.guessed += [axis] * (axis not in self.guessed)
        return [axis]

    def _ask_for_grid(self) -> str:
        hint = self._grids.hint()
        how = (
            f"--grid '{hint}', if that is how the grid is computed"
            if hint
            else "--grid and an expression in the kernel's parameters"
        )
        return (
            f"the grid {self.sizes} may have been computed from it, and a stale grid would look "
            f"like a miscompile. To sweep it, capture again with {how}. In Python it is grid=."
        )

    def _range(self, tile: str, vouched: list[int]) -> tuple[int, int]:
        """The values that give the same answer. The author vouches for those of autotune."""
        flow, value, axes = self.flow, self.captured[tile], self.moves(tile)
        low, high = min(vouched), max(vouched)
        stays = f"{tile} stays at {value}" if low == high else f"{tile} stays in autotune's range"
        if not is_pow2(value):
            self.notes.append(f"{stays}: it is no power of two, so it is taken for a shape.")
            return low, high
        if any(hasattr(each, "block_shape") for each in self.launch.arguments.values()):
            self.notes.append(f"{tile} stays at {value}: a tensor descriptor may repeat it.")
            return value, value
        followers = [name for name in self.derived if tile in self.follows[name]]
        if flow.indexes_by(tile):
            self.notes.append(f"{stays}: {LAYOUT}")
            return low, high
        is_shared_out = flow.strides_the_grid(tile)
        if not (axes or self.grid_is_given or is_shared_out) and (
            flow.places_data(tile) or not flow.sizes_lanes(tile)
        ):
            axes = self._guess(tile) if low == high else []  # a tuner keeps a stale grid
            if not axes:
                self.notes.append(f"{stays}: {self._ask_for_grid()}")
                return low, high
        if not self.grid_is_given and any(
            flow.loads_by_program(tile, followers, axis) for axis in axes
        ):
            self.notes.append(f"{stays}: {LAYOUT}")
            return low, high
        if any(flow.stored_by_program(tile, axis) for axis in axes):
            self.notes.append(f"{tile} is at least {low}: {SLOTS}")
        elif any(flow.nested(tile, other) for other in self.tiles):
            self.notes.append(f"{tile} is at least {low}: a loop steps through it by another tile.")
        elif any(self.sizes[axis] == 1 and flow.needs_one_program(tile, axis) for axis in axes):
            self.notes.append(f"{tile} is at least {low}: the kernel may rely on one program.")
        elif axes or is_shared_out or flow.steps_a_loop(tile, followers):
            low = 1
        else:
            self.notes.append(f"{tile} is at least {low}: {WHOLE}")
        switched = any(isinstance(self.captured[name], bool) for name in followers)  # as by EVEN_K
        if any(flow.nested(other, tile) for other in self.tiles):
            self.notes.append(f"{tile} is at most {high}: it steps through another tile.")
        elif (
            flow.is_masked(tile, is_parallel=bool(axes) or is_shared_out)
            or switched
            or (axes and not flow.sizes_lanes(tile) and tile in flow.compared)
        ):
            high = max(high, LARGEST_TILE)
        else:
            self.notes.append(f"{tile} is at most {high}: the kernel does not mask every access.")
        return low, high
