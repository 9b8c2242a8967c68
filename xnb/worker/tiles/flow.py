"""Tell from a kernel's source how it uses its tiles and its pointers."""

from __future__ import annotations

from collections.abc import Collection

from xnb.model.axes import is_int, is_tile_name
from xnb.worker.hook.recorder import Meta
from xnb.worker.tiles.reader import PROGRAM_IDS, Origins, Reader, Term


def _is_sized(term: Term, tile: str) -> bool:
    """Return whether it is a number made from the tile's size, and not from its lanes."""
    return bool(term.origins & {tile, f"/{tile}"}) and not term.origins & {"@", "^", *_lanes(tile)}


def _lanes(tile: str) -> set[str]:
    return {f"|{tile}", f"%{tile}", f"@{tile}"}


class KernelFlow(Reader):
    def _addresses(self, *kinds: str) -> list[Origins]:
        return [address for kind, address, _ in self.accesses if kind in kinds]

    def written(self) -> set[str]:
        return self.handed_on.union(*self._addresses("store", "atomic"))

    def only_written(self) -> set[str]:
        return self.written() - self.handed_on.union(*self._addresses("load", "atomic"))

    def outputs(self, tensors: Collection[str], parameters: Collection[str]) -> list[str]:
        """Return the tensors that the kernel may write, or else all of them."""
        found = [name for name in tensors if name in self.written() or name not in parameters]
        return found or list(tensors)

    def is_tile(self, name: str, constants: Meta) -> bool:
        return is_int(constants.get(name)) and (is_tile_name(name) or name in self.lanes)

    def is_masked(self, tile: str, is_parallel: bool) -> bool:
        """Return whether a mask bounds the tile in every access.

        Lanes that wrap read twice. That is harmless where each lane has a result of its own.
        """
        by_lanes = [(kind, at & _lanes(tile), mask) for kind, at, mask in self.accesses]
        unmasked = [(kind, at) for kind, at, mask in by_lanes if at and f"<{tile}" not in mask]
        if f"|{tile}" in self.handed_on or len(unmasked) == sum(bool(at) for _, at, _ in by_lanes):
            return False
        return not unmasked or (
            is_parallel
            and all(kind == "load" and at == {f"%{tile}"} for kind, at in unmasked)
            and all(f"|{tile}" in address for address in self._addresses("store", "atomic"))
        )

    def steps_a_loop(self, tile: str, followers: list[str]) -> bool:
        counts = {f"/{tile}", *followers}
        return any(
            step.origins & {tile, *followers} or counts & (start.origins | end.origins)
            for start, end, step in self.loops
        )

    def places_data(self, tile: str) -> bool:
        """Return whether the place where a program works may depend on the tile."""
        pairs = [*self.products, *self.divisions, *((b, a) for a, b in self.divisions)]
        return tile in self.handed_on or any(
            _is_sized(one, tile) and other.origins & {"@", *PROGRAM_IDS} for one, other in pairs
        )

    def indexes_by(self, tile: str) -> bool:
        """Return whether a buffer, such as a page table, has an entry for each tile."""
        return any(
            tile not in address
            and (f"^{tile}" in address or (f"/{tile}" in address and not address & PROGRAM_IDS))
            for address in self._addresses("load", "store", "atomic")
        )

    def stores_by_program(self, tile: str, axis: int) -> bool:
        """Return whether each program stores one value, so that the grid sizes a buffer."""
        marks = {tile, *_lanes(tile)}
        return any(f"#{axis}" in at and not at & marks for at in self._addresses("store", "atomic"))

    def loads_by_program(self, tile: str, followers: list[str], axis: int) -> bool:
        """Return whether each program loads one value, such as an earlier kernel's partial sum."""
        marks = {tile, *_lanes(tile), *(f"/{name}" for name in [tile, *followers])}
        return any(f"#{axis}" in at and not at & marks for at in self._addresses("load"))

    def needs_one_program(self, tile: str, axis: int) -> bool:
        """Return whether a second program would share a place, or split a reduction."""
        is_shared = any(not at & {f"#{axis}", f"+#{axis}"} for at in self._addresses("store"))
        return is_shared or (tile in self.combined and not self._addresses("atomic"))

    def nested(self, outer: str, inner: str) -> bool:
        """Return whether a loop starts at a multiple of one tile, and steps by the other."""
        return any(
            outer in start.origins - step.origins and inner in step.origins
            for start, _, step in self.loops
        )

    def indices(self, tile: str) -> list[Term]:
        """Return what the tile is multiplied by to place a program."""
        return [b for a, b in self.products if a.name == tile and b.origins & PROGRAM_IDS]

    def axis_of(self, tile: str) -> int | None:
        """Return the grid axis whose program id is used only as `program_id * tile`."""
        ids = {index.name for index in self.indices(tile)}
        if len(ids) != 1 or not ids <= PROGRAM_IDS - self.plain_ids - {"#?"}:
            return None
        factors = {other.name for one, other in self.products if one.name in ids}
        is_plain = factors == {tile} and tile not in self.handed_on and "$" not in self.used
        return int(min(ids)[1]) if is_plain else None

    def strides_the_grid(self, tile: str) -> bool:
        """Return whether the programs share out the tiles in a loop, so that any grid will do."""
        indices = self.indices(tile)
        by_count = all("^" in index.origins for index in indices)
        return bool(indices) and any(
            (by_count and f"/{tile}" in end.origins) or tile in start.origins & step.origins
            for start, end, step in self.loops
            if start.origins & PROGRAM_IDS and "$" in step.origins
        )
