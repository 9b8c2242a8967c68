"""Conflicts among the accesses of one launch to one tensor."""

from __future__ import annotations

import numpy as np

# The rows of a table with a column for each access. Programs are numbered in the order they ran.
ADDRESS, PROGRAM, EPOCH, LANE, ACTION, BITS, RELEASES, ACQUIRED, PLACE = ROWS = range(9)
READ, WRITE, ATOMIC = range(3)
_CONFLICTING = [(WRITE, READ), (WRITE, WRITE), (WRITE, ATOMIC), (ATOMIC, READ)]
_NEVER = np.iinfo(np.int64).max


class _Groups:
    """Accesses that agree in some rows."""

    def __init__(self, table: np.ndarray, together: list[int]) -> None:
        self.table = table = table[:, np.lexsort(table[together])]
        self._starts = np.flatnonzero(np.r_[True, np.diff(table[together], axis=1).any(axis=0)])
        only_writes = ~np.logical_or.reduceat(table[ACTION] != WRITE, self._starts)
        self.harmless = only_writes & (self.least(BITS, True) == self.most(BITS, True))

    def least(self, row: int, among: np.ndarray | bool) -> np.ndarray:
        return np.minimum.reduceat(np.where(among, self.table[row], _NEVER), self._starts)

    def most(self, row: int, among: np.ndarray | bool) -> np.ndarray:
        return np.maximum.reduceat(np.where(among, self.table[row], -_NEVER), self._starts)

    def racing(self, row: int, earlier: np.ndarray | bool, later: np.ndarray | bool) -> set[int]:
        """The places whose values depend on a conflict: a read's, or else a write's.

        The conflict is of an access among `earlier` with one among `later` that is greater in `row`.
        """
        action, places = self.table[ACTION], set()
        sizes = np.diff(np.r_[self._starts, len(action)])
        for pair in _CONFLICTING:
            for first, second in {pair, pair[::-1]}:
                low = self.least(row, earlier & (action == first))
                clash = (low < self.most(row, later & (action == second))) & ~self.harmless
                affected = np.repeat(clash, sizes) & (action == min(pair))
                places |= set(np.unique(self.table[PLACE, affected]).tolist())
        return places


def between_lanes(table: np.ndarray) -> set[int]:
    """Of one program, with no barrier between."""
    return _Groups(table, [ADDRESS, PROGRAM, EPOCH]).racing(LANE, True, True)


def between_programs(table: np.ndarray, releases: np.ndarray) -> set[int]:
    """Unless the first then releases with an atomic, and the second has waited on one.

    `releases` has the count of them that each program made in all.
    """
    groups = _Groups(table, [ADDRESS])
    table = groups.table
    released = (table[RELEASES] < releases[table[PROGRAM]]) | (table[ACTION] == ATOMIC)
    acquired = table[ACQUIRED] == 1
    return groups.racing(PROGRAM, ~released, True) | groups.racing(PROGRAM, True, ~acquired)
