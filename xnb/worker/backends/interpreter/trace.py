"""Watch a kernel's memory accesses in the interpreter, for races and stray addresses."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from xnb.model.controls import TraceFacts
from xnb.worker.backends.interpreter.ops import around
from xnb.worker.backends.interpreter.variants import is_tf32

MAX_ACCESSES = 4_000_000  # for each tensor
_ADDRESS, _PROGRAM, _EPOCH, _LANE, _WRITES, _BITS = range(6)


class Trace:
    def __init__(self, backend: Any) -> None:
        self.facts: TraceFacts = {"launches": 0}
        self._program = self._epoch = 0
        self._forged_pointers = False
        self._begin([])
        backend.on_launch = self._next_launch

        @around("set_grid_idx")
        def next_program(plain: Any, *args: Any) -> Any:
            self._program += 1
            return plain(*args)

        @around("create_barrier")
        def barrier(plain: Any, *args: Any) -> Any:
            self._epoch += 1
            return plain(*args)

        @around("create_masked_load")
        def load(plain: Any, pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
            if other is None and not mask.data.all():
                self.facts["undefined_lanes"] = True
            self._note(pointers.data, mask.data, None)
            return plain(pointers, mask, other, *rest)

        @around("create_masked_store")
        def store(plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
            self._note(pointers.data, mask.data, value.data)
            return plain(pointers, value, mask, *rest)

        @around("create_atomic_rmw", "create_atomic_cas")
        def atomic(plain: Any, *args: Any) -> Any:
            self.facts["atomics"] = True
            return plain(*args)

        @around("create_int_to_ptr")
        def forge(plain: Any, *args: Any) -> Any:
            self._forged_pointers = True  # they may point into tensors that are no arguments
            return plain(*args)

        @around("binary_op", "unary_op", "create_dot")
        def arithmetic(plain: Any, left: Any, *rest: Any) -> Any:
            if left.dtype.scalar.is_bf16():
                self.facts["bf16"] = True
            if len(rest) > 2 and is_tf32(left, rest[2]):
                self.facts["tf32"] = True
            return plain(left, *rest)

    def _begin(self, arguments: list[Any]) -> None:
        spans = set()
        while arguments:
            argument = arguments.pop()
            if isinstance(argument, tuple):
                arguments += argument
            tensor = getattr(argument, "base", argument)  # of Triton's wrappers
            if hasattr(tensor, "untyped_storage"):
                storage = tensor.untyped_storage()
                spans.add((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        self._starts, self._ends = np.array(sorted({(0, 0), *spans}), dtype=np.int64).T
        self._accesses: dict[int, list[np.ndarray]] = defaultdict(list)
        self._counts: dict[int, int] = defaultdict(int)
        self._written: set[int] = set()

    def _next_launch(self, arguments: list[Any]) -> None:
        self.finish()
        self.facts["launches"] += 1
        self._begin(arguments)

    def _note(self, pointers: np.ndarray, mask: np.ndarray, values: np.ndarray | None) -> None:
        lanes = np.flatnonzero(np.broadcast_to(mask, pointers.shape))
        if not len(lanes):
            return
        addresses = pointers.reshape(-1)[lanes].astype(np.int64)
        owners = np.searchsorted(self._starts, addresses, side="right") - 1
        if ((owners < 0) | (addresses >= self._ends[owners])).any() and not self._forged_pointers:
            self.facts["out_of_bounds"] = True
            raise MemoryError("an address outside every tensor")
        owner = int(owners[0])
        self._counts[owner] += len(lanes)
        if values is not None:
            self._written.add(owner)
        if self._counts[owner] > MAX_ACCESSES:
            return
        rows = np.zeros((6, len(lanes)), np.int64)
        rows[_ADDRESS], rows[_PROGRAM], rows[_EPOCH] = addresses, self._program, self._epoch
        # Every thread reads a scalar and one writes it, so those two are never the same lane.
        shape = (pointers.shape, pointers.size == 1 and values is None)
        rows[_LANE] = lanes + (hash(shape) % 2**30 << 32)
        if values is not None:
            stored = np.broadcast_to(values, pointers.shape).reshape(-1)[lanes]
            rows[_WRITES], rows[_BITS] = 1, stored.view(f"i{stored.itemsize}")
        self._accesses[owner].append(rows)

    def finish(self) -> TraceFacts:
        for owner in self._written:
            if self._counts[owner] > MAX_ACCESSES:
                self.facts["incomplete"] = True
            if not self._accesses[owner]:
                continue
            rows = np.concatenate(self._accesses[owner], axis=1)
            if _conflict(rows, [_ADDRESS, _PROGRAM, _EPOCH], _LANE):
                self.facts["between_lanes"] = True
                self.facts["hazard"] = "One lane writes what another uses, with no barrier between"
            if _conflict(rows, [_ADDRESS], _PROGRAM):
                self.facts["between_programs"] = True
                self.facts["hazard"] = "One program writes what another uses, with no atomic"
        return self.facts


def _conflict(rows: np.ndarray, together: list[int], actor: int) -> bool:
    """Among accesses that agree in `together`: two actors, a write, and an order that matters."""
    rows = rows[:, np.lexsort(rows[together])]
    starts = np.flatnonzero(np.r_[True, np.diff(rows[together], axis=1).any(axis=0)])
    least, most = np.minimum.reduceat(rows, starts, 1), np.maximum.reduceat(rows, starts, 1)
    harmless = (least[_WRITES] == 1) & (least[_BITS] == most[_BITS])  # all write the same
    return bool(((least[actor] != most[actor]) & (most[_WRITES] == 1) & ~harmless).any())
