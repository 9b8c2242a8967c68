"""Conflicts among the accesses of one launch to one tensor."""

from __future__ import annotations

import numpy as np

# The rows of a table with a column for each access. Programs are numbered in the order they ran.
ADDRESS, PROGRAM, EPOCH, LANE, ACTION, BITS, RELEASES, ACQUIRED = ROWS = range(8)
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

    def conflict(self, row: int, earlier: np.ndarray | bool, later: np.ndarray | bool) -> bool:
        """Is an access among `earlier` in conflict with one among `later`, which is greater in `row`?"""
        action = self.table[ACTION]
        for pair in _CONFLICTING:
            for first, second in {pair, pair[::-1]}:
                low = self.least(row, earlier & (action == first))
                if ((low < self.most(row, later & (action == second))) & ~self.harmless).any():
                    return True
        return False


def between_lanes(table: np.ndarray) -> bool:
    """Of one program, with no barrier between."""
    plain = table[:, table[ACTION] != ATOMIC]
    return plain.size > 0 and _Groups(plain, [ADDRESS, PROGRAM, EPOCH]).conflict(LANE, True, True)


def between_programs(table: np.ndarray, releases: np.ndarray) -> bool:
    """Unless the first then releases with an atomic, and the second has waited on one.

    `releases` has the count of them that each program made in all.
    """
    groups = _Groups(table, [ADDRESS])
    table = groups.table
    released = (table[RELEASES] < releases[table[PROGRAM]]) | (table[ACTION] == ATOMIC)
    acquired = table[ACQUIRED] == 1
    return groups.conflict(PROGRAM, ~released, True) or groups.conflict(PROGRAM, True, ~acquired)
