"""Find which tiles of a launch may change, how far, and what must follow them.

`FollowedLaunch` serves a sweep of the user's own code, and `Space` a captured case.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import triton

from xnb.model.axes import is_int, is_pow2, is_tile_name
from xnb.pysource.writing import tuple_text
from xnb.worker.hook.recorder import Launch, Meta, users_frames
from xnb.worker.tiles.call_site import following_tiles
from xnb.worker.tiles.flow import PROGRAM_IDS, KernelFlow, Term
from xnb.worker.tiles.formula import Function, evaluated, formula, inputs_of

LARGEST_TILE = 2**20  # Triton's limit
_USUAL_TILE = 1024
_NARROWEST_DOT = 16
_NUM_WARPS = (1, 4, 16)
_ONE_FOR_EACH_TILE = "a buffer seems to have one entry for each tile."


def dimensions(grid: Any, meta: Meta) -> tuple[Any, ...]:
    """Return the three sides of a grid, which may be a function."""
    found = grid(meta) if callable(grid) else grid
    found = found if isinstance(found, tuple | list) else (found,)
    return (*(int(n) if hasattr(n, "__int__") else n for n in found), 1, 1, 1)[:3]


def _side(grid: Any, axis: int) -> Function:
    return lambda meta: dimensions(grid, meta)[axis]


def grid_function(text: str) -> Function:
    """Return the function for a grid that the user wrote in the kernel's parameters."""

    def grid(meta: Meta) -> Any:
        found = eval(text.strip(), {"triton": triton, "cdiv": triton.cdiv, "meta": meta, **meta})
        return found(meta) if callable(found) else found

    return grid


def grid_text(sides: list[str]) -> str:
    return grid_text(sides[:-1]) if sides[1:] and sides[-1] == "1" else tuple_text(sides)


class _Grid:
    """Works out from the kernel alone how a grid of numbers was computed from the tiles."""

    def __init__(self, launch: Launch, flow: KernelFlow) -> None:
        self.launch, self.flow, self.given = launch, flow, launch.given
        self.sizes = dimensions(launch.grid, self.given)
        self.tiles: list[str] = []

    def recomputed(self, tile: str) -> tuple[int, str, list[str]] | None:
        """Return the axis that follows the tile, its formula in `meta`, and the tiles in that."""
        if (axis := self.flow.axis_of(tile)) is not None:
            return axis, _cdiv(self.sizes[axis] * self.given[tile], tile), [tile]
        axis = self._axis(tile)
        if axis is None:
            return None
        tiles, divisors = self._placed_by(axis), self._divisors(axis)
        dividing = set().union(*(divisor.marked("/") for divisor in divisors))
        counted = {t: self._one(self.flow.counted[t]) for t in tiles if t in dividing}
        rest = [each for each in tiles if each not in counted]
        if not counted or None in counted.values() or rest[1:]:
            return None
        orders = (name for name in self.given if name.upper().startswith("GROUP"))  # as GROUP_M
        known = {*tiles, *counted.values(), *orders}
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
        """Return a grid for the user to confirm, if the masks show one with these numbers."""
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
            count = f"cdiv({extent}, {tile})"
            texts[axis] = f"{factor} * {count}" if divisors else count
        return grid_text(texts) if texts != [*map(str, self.sizes)] else None

    def _axis(self, tile: str) -> int | None:
        origins = set().union(*(index.origins for index in self.flow.indices(tile)))
        ids = origins & PROGRAM_IDS
        is_hidden = origins & {"#?", "@", "^"} or "$" in self.flow.used
        if len(ids) != 1 or is_hidden or tile in self.flow.handed_on:
            return None
        return int(min(ids)[1])

    def _placed_by(self, axis: int) -> list[str]:
        return [t for t in self.tiles if any(f"#{axis}" in i.origins for i in self.flow.indices(t))]

    def _divisors(self, axis: int) -> list[Term]:
        """Return the divisors that take the program id apart, before any tile scales it."""
        return [
            divisor
            for left, divisor in self.flow.divisions
            if f"#{axis}" in left.origins and not left.parameters & {*self.tiles}
        ]

    def _wraps(self, tile: str) -> bool:
        return any("~" in index.origins for index in self.flow.indices(tile))

    def _one(self, names: set[str]) -> str | None:
        name = min(names) if len(names) == 1 else ""
        return name if name.isdigit() or is_int(self.given.get(name)) else None

    def _value(self, name: str) -> int:
        return int(self.given.get(name, name))


def _cdiv(extent: int, tile: str) -> str:
    return f"triton.cdiv({extent}, meta[{tile!r}])"


def _names(term: Term) -> set[str]:
    return term.parameters | term.marked("/")


@functools.lru_cache(maxsize=64)
def _whole_flow(kernel: Any) -> KernelFlow:
    return KernelFlow(kernel, {})


class FollowedLaunch(_Grid):
    """A launch whose grid and arguments are functions of its tiles, as far as the source shows."""

    def __init__(self, launch: Launch) -> None:
        flow, caller = _whole_flow(launch.kernel), next(iter(users_frames(launch.caller)), None)
        super().__init__(following_tiles(launch, flow, caller), flow)
        self._as_written = launch
        self.tiles = [n for n in launch.kernel.arg_names if flow.is_tile(n, self.launch.constants)]

    def _moves(self, tile: str) -> list[int]:
        """Return the axes of the grid that the code itself computes from the tile."""
        sides = (_side(self.launch.grid, axis) for axis in range(3))
        value = {tile: self.given[tile]}
        return [axis for axis, side in enumerate(sides) if inputs_of(side, self.given, value)]

    def _axes(self, tile: str) -> list[int]:
        """Return the axes of the grid that follow the tile in any way."""
        axes = self._moves(tile)
        return [found[0]] if not axes and (found := self.recomputed(tile)) else axes

    def is_free(self, tile: str) -> bool:
        """Return whether a grid or a loop covers the same data with any value of the tile."""
        is_covered = bool(self._axes(tile)) or self.flow.steps_a_loop(tile, [])
        return is_covered and self.flow.is_masked(tile, is_parallel=True) and not self.doubt(tile)

    def leads(self) -> set[str]:
        """Return the constexprs that cannot change without the grid or another argument."""
        derives = self.launch.heuristics.keys() != self._as_written.heuristics.keys()
        is_numbers = not callable(self._as_written.grid)
        tiles = (tile for tile in self.tiles if derives or (is_numbers and self._axes(tile)))
        return {*self.launch.heuristics, *tiles}

    def doubt(self, tile: str) -> str | None:
        """Say what would not follow the tile, if anything."""
        flow, name, axes = self.flow, self.launch.kernel.__name__, self._axes(tile)
        advice = "so a failure at another value may be no fault of the kernel. Make it a variable."
        if not axes and flow.places_data(tile) and not flow.strides_the_grid(tile):
            return f"The grid of {name} cannot follow {tile}, {advice}"
        sizes_a_buffer = self.launch.has_buffer_from_tile and tile not in self.launch.tuned
        if sizes_a_buffer or any(flow.stores_by_program(tile, axis) for axis in axes):
            return f"A buffer of {name} seems to be sized by {tile} and cannot follow it, {advice}"
        return None

    def with_constants(self, new: Meta, users_grid: str | None) -> Launch:
        """Return the launch with these constexprs, and with all that follows them."""
        launch, meta = self._as_written, self.given | new
        for name, rule in self.launch.heuristics.items():
            meta[name] = meta[name] if name in new else rule(meta)
        sizes = [*dimensions(grid_function(users_grid) if users_grid else self.launch.grid, meta)]
        for tile in (each for each in self.tiles if each in new and new[each] != self.given[each]):
            if not (users_grid or self._moves(tile)) and (found := self.recomputed(tile)):
                sizes[found[0]] = evaluated(found[1], meta)
        stays_a_function = callable(launch.grid) and tuple(sizes) == dimensions(launch.grid, meta)
        return replace(
            launch,
            grid=launch.grid if stays_a_function else tuple(sizes),
            arguments={name: meta[name] for name in launch.arguments},
            constants={name: meta[name] for name in launch.constants},
        )


def _around(value: int, steps: tuple[int, ...]) -> set[int]:
    """Return tiles near the value. A large one is the likely fault, so they mostly go down."""
    far = {value // step for step in (8, 32, 128, 512) if value // step >= _USUAL_TILE}
    up = steps[:2] if far else steps
    return far | {value // step for step in steps} | {value * step for step in up}


class Space(_Grid):
    """The axes of a captured launch, their limits, and formulas for all that follows them."""

    def __init__(self, launch: Launch, flow: KernelFlow, users_grid: Function | None) -> None:
        launch = replace(launch, constants={"num_warps": 4} | launch.constants)
        super().__init__(launch, flow)
        self.captured = launch.constants
        self.axes: dict[str, list[int]] = {}
        self.limits: dict[str, tuple[int, int]] = {}
        self.derived: dict[str, str] = {}
        self.notes: list[str] = []
        self.guessed: set[int] = set()  # the grid axes that were numbers
        self._follows: dict[str, list[str]] = {}  # by heuristic or grid axis: what moves it
        for name, heuristic in launch.heuristics.items():
            if name != "num_warps" and (text := self._formula(name, heuristic)):
                self.derived[name] = text
        self.flow = KernelFlow(launch.kernel, self._never_changing())
        self._has_users_grid = users_grid is not None and self._fits(users_grid)
        grid = users_grid if self._has_users_grid else launch.grid
        self.grid = [
            self._formula(f"grid[{axis}]", _side(grid, axis)) or str(size)
            for axis, size in enumerate(self.sizes)
        ]
        self._choose_axes()
        del self.launch, self.given  # a space outlives its launch, and must not keep its tensors

    def _never_changing(self) -> Meta:
        changing = {*self._follows, *self.launch.tuned, *self.flow.lanes}
        changing |= {name for name in self.captured if self.flow.is_tile(name, self.captured)}
        absent = {name: None for name, value in self.launch.arguments.items() if value is None}
        return absent | {k: v for k, v in self.captured.items() if k not in changing}

    def _fits(self, grid: Function) -> bool:
        try:
            sizes: object = dimensions(grid, self.given)
        except Exception as error:  # it may be meant for another kernel
            sizes = type(error).__name__
        if sizes != self.sizes:
            self.notes.append(
                f"The grid you gave is not used: it gives {sizes}, and the launch had {self.sizes}. "
                f"It may name {', '.join(self.launch.kernel.arg_names)}."
            )
        return sizes == self.sizes

    def _formula(self, what: str, function: Function) -> str | None:
        """Write a heuristic or a side of the grid as a formula, or else fix all that moves it."""
        names = inputs_of(function, self.launch.arguments, self.captured)
        if not names:
            return None
        names += [root for name in names for root in self._follows.get(name, ())]
        self._follows[what] = names
        text = formula(function, self.launch.arguments, self.captured)
        if not text:
            self.limits |= {name: (self.captured[name],) * 2 for name in names}
            subject = what.partition("[")[0]
            fix = " Give a grid in plain arithmetic." if subject == "grid" else ""
            self.notes.append(
                f"{', '.join(names)} stays fixed: {subject} depends on it by a rule that xnb "
                f"cannot write down.{fix}"
            )
        return text

    def _choose_axes(self) -> None:
        tuned = {n: sorted(set(v)) for n, v in self.launch.tuned.items() if all(map(is_int, v))}
        names = (n for n in self.launch.kernel.arg_names if n not in {*self.derived, *self.limits})
        sizes = [name for name in names if is_int(self.captured.get(name))]
        wide = [name for name in sizes if name in self.flow.lanes]
        tiles = [name for name in sizes if is_tile_name(name) and name in self.flow.used]
        tiles += [n for n in wide if n not in tiles and (n in tuned or self._moves(n))]
        self.tiles = tiles or wide
        for name in self.tiles:
            value = self.captured[name]
            values = tuned.get(name, [value])
            low, high = self.limits[name] = self._range(name, min(values), max(values))
            if len(values) == 1:
                low = max(low, min(value, _NARROWEST_DOT))
                values = sorted(_around(value, (1, 2) if self.tiles[1:] else (1, 2, 4)))
            self.axes[name] = [each for each in values if low <= each <= high]
        warps = {self.captured["num_warps"], *tuned.get("num_warps", ())}
        more = _NUM_WARPS if len(warps) == 1 and "num_warps" not in self.limits else ()
        self.axes["num_warps"] = sorted(warps.union(more))

    def _moves(self, tile: str) -> list[int]:
        return [axis for axis in range(3) if tile in self._follows.get(f"grid[{axis}]", ())]

    def _guess(self, tile: str) -> list[int]:
        """Recompute the axis of the grid that follows the tile, if there is one."""
        axis, text, tiles = self.recomputed(tile) or (0, "", [])
        is_tuned = any(len(set(self.launch.tuned.get(name, ()))) > 1 for name in tiles)
        if not text or is_tuned or not (self.grid[axis].isdigit() or self.grid[axis] == text):
            return []
        self.grid[axis] = text
        self.guessed.add(axis)
        return [axis]

    def _ask_for_grid(self) -> str:
        how = "--grid and an expression in the kernel's parameters"
        if hint := self.hint():
            how = f"--grid '{hint}', if that is how the grid is computed"
        return (
            f"the grid {self.sizes} may have been computed from it, and a stale grid would look "
            f"like a miscompile. To sweep it, capture again with {how}. In Python it is grid=."
        )

    def _range(self, tile: str, low: int, high: int) -> tuple[int, int]:
        """Widen the range that the code itself uses, as far as the answer stays the same."""
        flow, value, axes = self.flow, self.captured[tile], self._moves(tile)
        followers = [name for name in self.derived if tile in self._follows[name]]
        is_shared_out = flow.strides_the_grid(tile)
        is_covered = axes or self._has_users_grid or is_shared_out
        needs_grid = not is_covered and (flow.places_data(tile) or tile not in flow.lanes)
        why = None
        if not is_pow2(value):
            why = "it is no power of two, so it is taken for a shape."
        elif any(hasattr(each, "block_shape") for each in self.launch.arguments.values()):
            why, low, high = "a tensor descriptor may repeat it.", value, value
        elif flow.indexes_by(tile):
            why = _ONE_FOR_EACH_TILE
        elif needs_grid and not (low == high and (axes := self._guess(tile))):
            why = self._ask_for_grid()  # also for a tuner, which keeps a stale grid
        elif not self._has_users_grid and any(
            flow.loads_by_program(tile, followers, a) for a in axes
        ):
            why = _ONE_FOR_EACH_TILE
        if why:
            where = f"at {value}" if low == high else "in autotune's range"
            self.notes.append(f"{tile} stays {where}: {why}")
            return low, high
        at_least, at_most = f"{tile} is at least {low}", f"{tile} is at most {high}"
        if any(flow.stores_by_program(tile, axis) for axis in axes):
            self.notes.append(f"{at_least}: a buffer has one slot for each program.")
        elif any(flow.nested(tile, other) for other in self.tiles):
            self.notes.append(f"{at_least}: a loop steps through it by another tile.")
        elif any(self.sizes[axis] == 1 and flow.needs_one_program(tile, axis) for axis in axes):
            self.notes.append(f"{at_least}: the kernel may rely on one program.")
        elif axes or is_shared_out or flow.steps_a_loop(tile, followers):
            low = 1
        else:
            self.notes.append(f"{at_least}: no loop or grid would cover the rest.")
        is_switched = any(isinstance(self.captured[name], bool) for name in followers)  # by EVEN_K
        is_bounded = axes and tile not in flow.lanes and tile in flow.compared
        if any(flow.nested(other, tile) for other in self.tiles):
            self.notes.append(f"{at_most}: it steps through another tile.")
        elif is_switched or is_bounded or flow.is_masked(tile, bool(axes) or is_shared_out):
            high = max(high, LARGEST_TILE)
        else:
            self.notes.append(f"{at_most}: the kernel does not mask every access.")
        return low, high
