"""Watch a kernel's memory accesses in the interpreter, for races and stray addresses."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

from xnb.model.controls import TraceFacts
from xnb.model.strays import Place
from xnb.worker.backends.interpreter import language
from xnb.worker.backends.interpreter.backend import Bounds
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import (
    LOAD,
    STORE,
    SWAP,
    UPDATE,
    as_handle,
    element_size,
    replaces,
)
from xnb.worker.backends.interpreter.undefined import UndefinedResults
from xnb.worker.backends.interpreter.variants import is_tf32
from xnb.worker.patching import around

# The rows of a table with a column for each access. Programs are numbered in the order they ran.
ADDRESS, PROGRAM, EPOCH, LANE, ACTION, BITS, RELEASES, ACQUIRED, PLACE = ROWS = range(9)
READ, WRITE, ATOMIC = range(3)
_CONFLICTING = [(WRITE, READ), (WRITE, WRITE), (WRITE, ATOMIC), (ATOMIC, READ)]
_NEVER = np.iinfo(np.int64).max
MAX_ACCESSES = 4_000_000  # for each tensor
_NO_OTHER = "gives a masked load no other= value, so the lanes that it skips are undefined"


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
        """Return the places whose values depend on a conflict: a read's, or else a write's.

        An access among `earlier` conflicts with one among `later` that is greater in `row`.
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
    """Return the places where lanes of one program race, with no barrier between."""
    return _Groups(table, [ADDRESS, PROGRAM, EPOCH]).racing(LANE, True, True)


def between_programs(table: np.ndarray, releases: np.ndarray) -> set[int]:
    """Return the places where programs race, unless one releases an atomic that the other awaits.

    `releases` has the count of them that each program made in all.
    """
    groups = _Groups(table, [ADDRESS])
    table = groups.table
    released = (table[RELEASES] < releases[table[PROGRAM]]) | (table[ACTION] == ATOMIC)
    acquired = table[ACQUIRED] == 1
    return groups.racing(PROGRAM, ~released, True) | groups.racing(PROGRAM, True, ~acquired)


class Trace:
    """Collects facts from here on. If `forgiving`, it drops strays and looks for no races."""

    def __init__(self, backend: Any, *, forgiving: bool = False) -> None:
        self.facts: TraceFacts = {"launches": 0}
        self.undefined = UndefinedResults()
        self.forgiving = forgiving
        self._epoch = 0  # the number of barriers so far
        self._bounds: Bounds = backend.bounds
        self._places: list[Place] = []
        self._begin()
        backend.on_launch = self._next_launch
        self._watch_accesses()
        self._watch_atomics()

        @replaces("set_grid_idx")
        def next_program(plain: Any, *args: Any) -> Any:
            self._releases.append(0)
            self._begin_program()
            return plain(*args)

        @replaces("create_barrier")
        def barrier(plain: Any, *args: Any) -> Any:
            self._epoch += 1
            return plain(*args)

        @replaces("binary_op", "unary_op", "create_dot")
        def arithmetic(plain: Any, left: Any, *rest: Any) -> Any:
            if left.dtype.scalar.is_bf16():
                self.facts["bf16"] = True
            if len(rest) > 2 and is_tf32(left, rest[2]):
                self.facts["tf32"] = True
            return plain(left, *rest)

    def _begin(self) -> None:
        self._accesses: dict[int, list[np.ndarray]] = defaultdict(list)
        self._counts: dict[int, int] = defaultdict(int)
        self._actions: dict[int, set[int]] = defaultdict(set)
        self._releases = [0]  # how many each program has made
        self._begin_program()

    def _begin_program(self) -> None:
        self._waited_on: np.ndarray | None = None
        self._locks: set[int] = set()
        self._acquired = False

    def _watch_accesses(self) -> None:
        @replaces(LOAD)
        def load(plain: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
            mask = as_handle(mask)
            is_volatile = more.get("is_volatile", rest and rest[-1])
            polls = is_volatile and pointers.data.size == 1
            if polls:
                self._waited_on = pointers.data
            allowed = self._note(pointers, mask, ATOMIC if polls else READ)
            result = plain(pointers, allowed, other, *rest, **more)
            if allowed is not mask:
                stray = mask.data & ~allowed.data
                result.data = np.where(stray, self.undefined.garbage(result), result.data)
            result = self._raced(result)
            if other is None and not mask.data.all():
                return self.undefined.open_lanes(result, ~mask.data, "lanes", _NO_OTHER)
            return result

        @replaces(STORE)
        def store(plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
            mask = as_handle(mask)
            unlocks = pointers.data.size == 1 and pointers.data.item() in self._locks
            self._releases[-1] += unlocks
            allowed = self._note(pointers, mask, ATOMIC if unlocks else WRITE, value)
            return plain(pointers, self._raced(value), allowed, *rest, **more)

    def _raced(self, value: Any) -> Any:
        """Return another value, if an earlier trace found a race in this line."""
        return self.undefined.open_lanes(value, True, "race", "") if self.forgiving else value

    def _watch_atomics(self) -> None:
        def atomic(pointers: Any, mask: Any, order: Any) -> Any:
            self.facts["atomics"] = True
            allowed = self._note(pointers, mask, ATOMIC)
            self._releases[-1] += "RELEASE" in str(order)
            self._waited_on = pointers.data if "ACQUIRE" in str(order) else None
            return allowed

        @replaces(UPDATE)
        def update(plain: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
            return plain(how, pointers, value, atomic(pointers, mask, rest[0]), *rest)

        @replaces(SWAP)
        def swap(plain: Any, pointers: Any, old: Any, new: Any, *rest: Any) -> Any:
            everywhere = TensorHandle(np.ones(pointers.data.shape, bool), old.dtype)
            if atomic(pointers, everywhere, rest[0]) is not everywhere:
                raise MemoryError("an address outside every tensor")
            return plain(pointers, old, new, *rest)

        @around(language, "on_branch")
        def branch(_: Any) -> None:
            """Take the lock: an atomic orders what follows only if its result is acted on."""
            if self._waited_on is not None:
                self._acquired = True
                self._locks.add(int(self._waited_on.flat[0]))

    def _next_launch(self) -> None:
        self.finish()
        self.facts["launches"] += 1
        self._begin()

    def _note(self, pointers: Any, mask: Any, action: int, value: Any = None) -> Any:
        """Note an access, and return its mask. That is less any stray lanes if it is forgiving."""
        shape = pointers.data.shape
        lanes = np.flatnonzero(np.broadcast_to(mask.data, shape))
        if not len(lanes):
            return mask
        addresses = pointers.data.reshape(-1)[lanes].astype(np.int64)
        size = element_size(pointers)
        owners, outside = self._bounds.locate(addresses, size)
        if (addresses % size).any() and not self.forgiving:
            self.facts.setdefault("misaligned", here())
        if outside.any():
            self.facts["out_of_bounds"] = True
            self.facts.setdefault("stray", here())
            if not self.forgiving:
                return mask  # for Bounds to end the launch
            inside = np.zeros(shape, bool)
            inside.flat[lanes[~outside]] = True
            return TensorHandle(inside, mask.dtype)
        if not self.forgiving:
            self._keep(int(owners[0]), shape, lanes, addresses, action, value)
        return mask

    def _keep(
        self, owner: int, shape: Any, lanes: np.ndarray, at: np.ndarray, action: int, value: Any
    ) -> None:
        if action != ATOMIC:
            self._waited_on = None
        self._counts[owner] += len(lanes)
        self._actions[owner].add(action)
        if self._counts[owner] > MAX_ACCESSES:
            return
        table = np.zeros((len(ROWS), len(lanes)), np.int64)
        table[ADDRESS], table[ACTION] = at, action
        table[PROGRAM], table[EPOCH] = len(self._releases) - 1, self._epoch
        if (place := here()) not in self._places:
            self._places.append(place)
        table[PLACE] = self._places.index(place)
        table[RELEASES], table[ACQUIRED] = self._releases[-1], self._acquired
        # Every thread reads a scalar and one writes it, so those two are never the same lane.
        threads = (shape, np.prod(shape) == 1 and action == READ)
        table[LANE] = lanes + (hash(threads) % 2**30 << 32)
        if value is not None:
            stored = np.broadcast_to(value.data, shape).reshape(-1)[lanes]
            table[BITS] = stored.view(f"i{stored.itemsize}")
        self._accesses[owner].append(table)

    def finish(self) -> TraceFacts:
        for owner, actions in self._actions.items():
            if actions in ({READ}, {ATOMIC}):
                continue
            if self._counts[owner] > MAX_ACCESSES:
                self.facts["incomplete"] = True
            if not self._accesses[owner]:
                continue
            table = np.concatenate(self._accesses[owner], axis=1)
            if racing := between_lanes(table):
                self.facts["between_lanes"] = True
                self._hazard("One lane writes what another uses, with no barrier between", racing)
            if racing := between_programs(table, np.array(self._releases)):
                self.facts["between_programs"] = True
                self._hazard("One program writes what another uses, with no lock", racing)
        self.facts["undefined"] = list(self.undefined.found.values())
        return self.facts

    def _hazard(self, words: str, racing: set[int]) -> None:
        self.facts["hazard"] = words
        for number in sorted(racing):
            self.undefined.note("race", words, self._places[number])
