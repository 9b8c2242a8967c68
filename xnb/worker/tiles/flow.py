"""What a kernel's source shows of how it uses its tiles and its pointers."""

from __future__ import annotations

from xnb.worker.tiles.reader import PROGRAM_IDS, Origins, Reader, Term


def _is_sized(term: Term, tile: str) -> bool:
    """A number made from the tile's size, as opposed to its lanes."""
    return bool(term.origins & {tile, f"/{tile}"}) and not term.origins & {"@", "^", *_lanes(tile)}


def _lanes(tile: str) -> set[str]:
    return {f"|{tile}", f"%{tile}", f"@{tile}"}


class KernelFlow(Reader):
    def _addresses(self, *kinds: str) -> list[Origins]:
        return [access.address for access in self.accesses if access.kind in kinds]

    def written(self) -> set[str]:
        return self.handed_on.union(*self._addresses("store", "atomic"))

    def only_written(self) -> set[str]:
        return self.written() - self.handed_on.union(*self._addresses("load", "atomic"))

    def sizes_lanes(self, tile: str) -> bool:
        return tile in self.lanes

    def is_masked(self, tile: str, is_parallel: bool) -> bool:
        """Lanes that wrap read twice. That is harmless where each lane has a result of its own."""
        by_lanes = [access for access in self.accesses if access.address & _lanes(tile)]
        unmasked = [access for access in by_lanes if f"<{tile}" not in access.mask]
        if f"|{tile}" in self.handed_on or len(unmasked) == len(by_lanes):
            return False
        return not unmasked or (
            is_parallel
            and all(a.kind == "load" and a.address & _lanes(tile) == {f"%{tile}"} for a in unmasked)
            and all(f"|{tile}" in address for address in self._addresses("store", "atomic"))
        )

    def steps_a_loop(self, tile: str, followers: list[str]) -> bool:
        counts = {f"/{tile}", *followers}
        return any(
            step.origins & {tile, *followers} or counts & (start.origins | end.origins)
            for start, end, step in self.loops
        )

    def places_data(self, tile: str) -> bool:
        """Whether where a program works may depend on the tile."""
        pairs = [*self.products, *self.divisions, *((b, a) for a, b in self.divisions)]
        return tile in self.handed_on or any(
            _is_sized(one, tile) and other.origins & {"@", *PROGRAM_IDS} for one, other in pairs
        )

    def indexes_by(self, tile: str) -> bool:
        """Whether a buffer has an entry for each turn of the tile's loop, as a page table does."""
        return any(
            tile not in address
            and (f"^{tile}" in address or (f"/{tile}" in address and not address & PROGRAM_IDS))
            for address in self._addresses("load", "store", "atomic")
        )

    def stored_by_program(self, tile: str, axis: int) -> set[str]:
        """As partial sums are: the caller then sized a buffer by the grid."""
        marks = {tile, *_lanes(tile)}
        places = self._addresses("store", "atomic")
        return set().union(*(at for at in places if f"#{axis}" in at and not marks & at))

    def loads_by_program(self, tile: str, followers: list[str], axis: int) -> bool:
        """As the partial sums of an earlier kernel are loaded."""
        marks = {tile, *_lanes(tile), *(f"/{name}" for name in [tile, *followers])}
        return any(f"#{axis}" in at and not at & marks for at in self._addresses("load"))

    def needs_one_program(self, tile: str, axis: int) -> bool:
        """For a launch that had one: whether more would share a place, or split a reduction."""
        is_shared = any(not at & {f"#{axis}", f"+#{axis}"} for at in self._addresses("store"))
        return is_shared or (tile in self.combined and not self._addresses("atomic"))

    def nested(self, outer: str, inner: str) -> bool:
        """Whether a loop starts at a multiple of one tile and steps by another, which must fit."""
        return any(
            outer in start.origins - step.origins and inner in step.origins
            for start, _, step in self.loops
        )

    def indices(self, tile: str) -> list[Term]:
        """What the tile is multiplied by to place a program."""
        return [b for a, b in self.products if a.name == tile and b.origins & PROGRAM_IDS]

    def axis_of(self, tile: str) -> int | None:
        """The grid axis whose program id is used for `program_id * tile`, and for nothing else."""
        ids = {index.name for index in self.indices(tile)}
        if len(ids) != 1 or not ids <= PROGRAM_IDS - self.plain_ids - {"#?"}:
            return None
        factors = {other.name for one, other in self.products if one.name in ids}
        is_plain = factors == {tile} and tile not in self.handed_on and "$" not in self.used
        return int(min(ids)[1]) if is_plain else None

    def strides_the_grid(self, tile: str) -> bool:
        """Whether the programs share out the tiles in a loop, so that any grid covers them."""
        indices = self.indices(tile)
        loops = [
            (a, b, c) for a, b, c in self.loops if a.origins & PROGRAM_IDS and "$" in c.origins
        ]
        by_count = all("^" in index.origins for index in indices)
        return bool(indices) and any(
            (by_count and f"/{tile}" in end.origins) or tile in start.origins & step.origins
            for start, end, step in loops
        )
