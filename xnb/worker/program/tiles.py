"""Change a constexpr that a launch spells out, with the grid and the arguments that came from it."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import triton

from xnb.model.axes import Config, is_int, is_tile_name
from xnb.worker.hook.recorder import Launch, users_frames
from xnb.worker.program.variables import like
from xnb.worker.tiles.call_site import follow_tiles
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function, inputs_of
from xnb.worker.tiles.space import Grids, dimensions


@functools.lru_cache(maxsize=64)
def _flow(kernel: Any) -> KernelFlow:
    return KernelFlow(kernel, {})


class Followed:
    """A launch whose grid is a function of its tiles, as far as its source shows one."""

    def __init__(self, launch: Launch) -> None:
        self._as_written = launch
        self.launch = launch = replace(
            launch,
            arguments=dict(launch.arguments),
            constants=dict(launch.constants),
            heuristics=dict(launch.heuristics),
            made_from_tile=[],
        )
        self.flow = flow = _flow(launch.kernel)
        for frame in users_frames(launch.caller)[:1]:
            follow_tiles(launch, flow, frame)
        self.given = given = launch.arguments | launch.constants
        whole = [n for n in launch.kernel.arg_names if is_int(launch.constants.get(n))]
        self.tiles = [name for name in whole if is_tile_name(name) or flow.sizes_lanes(name)]
        self.sizes = dimensions(launch.grid, given)
        self._grids = Grids(flow, self.tiles, self.sizes, given)

    def moves(self, tile: str) -> list[int]:
        """Return the sides of the grid that the code itself computes from the tile."""

        def side(axis: int) -> Function:
            return lambda meta: dimensions(self.launch.grid, meta)[axis]

        return [at for at in range(3) if inputs_of(side(at), self.given, {tile: self.given[tile]})]

    def recomputed(self, tile: str) -> tuple[int, str, list[str]] | None:
        """For a grid of numbers: the side that covers the same range with another tile."""
        return None if self.moves(tile) else self._grids.recomputed(tile)

    def is_free(self, tile: str) -> bool:
        """Whether a grid or a loop covers the same data with any value of it."""
        is_covered = self.moves(tile) or self.recomputed(tile) or self.flow.steps_a_loop(tile, [])
        is_masked = self.flow.is_masked(tile, is_parallel=True)
        return bool(is_covered) and is_masked and tile not in self.doubts()

    def leads(self) -> set[str]:
        """Return the tiles that more than the launch's own argument must change with."""
        derives = self.launch.heuristics.keys() != self._as_written.heuristics.keys()
        is_numbers = not callable(self._as_written.grid)
        regrids = (t for t in self.tiles if is_numbers and (self.moves(t) or self.recomputed(t)))
        return {*self.launch.heuristics, *(self.tiles if derives else regrids)}

    def doubts(self) -> dict[str, str]:
        """For each tile, say what would not follow it."""
        flow, name, found = self.flow, self.launch.kernel.__name__, {}
        for tile in self.tiles:
            recomputed = self.recomputed(tile)
            sides = [recomputed[0]] if recomputed else self.moves(tile)
            sizes_a_buffer = self.launch.made_from_tile and tile not in self.launch.tuned
            if not sides and flow.places_data(tile) and not flow.strides_the_grid(tile):
                found[tile] = f"The grid of {name} cannot follow {tile}"
            elif sizes_a_buffer or any(flow.stored_by_program(tile, s) for s in sides):
                found[tile] = f"A buffer of {name} seems to be sized by {tile} and cannot follow it"
        advice = "so a failure at another value may be no fault of the kernel. Make it a variable."
        return {tile: f"{said}, {advice}" for tile, said in found.items()}


def with_constants(launch: Launch, new: Config, grid: Function | None) -> Launch:
    """`grid` is the user's own word on how it follows."""
    typed = {name: like(launch.constants[name], value) for name, value in new.items()}
    changed = {name for name, value in typed.items() if launch.constants[name] != value}
    if not changed:
        return launch
    followed = Followed(launch)
    meta, result = followed.given | typed, followed.launch
    for name, rule in result.heuristics.items():
        meta[name] = meta[name] if name in new else rule(meta)
    sizes = list(dimensions(grid or result.grid, meta))
    for tile in changed.intersection(followed.tiles) if grid is None else ():
        if found := followed.recomputed(tile):
            sizes[found[0]] = eval(found[1], {"triton": triton, "meta": meta})
    stays_a_function = callable(launch.grid) and tuple(sizes) == dimensions(launch.grid, meta)
    return replace(
        launch,
        grid=launch.grid if stays_a_function else tuple(sizes),
        arguments={name: meta[name] for name in launch.arguments},
        constants={name: meta[name] for name in launch.constants},
    )
