"""Watch a kernel's loops, to tell one that never ends from one that is only slow."""

from __future__ import annotations

import time
from typing import Any

import triton.language as tl

from xnb.model.controls import TraceFacts
from xnb.worker.backends.interpreter import places
from xnb.worker.backends.interpreter.language import ControlFlow
from xnb.worker.backends.interpreter.ops import around


class Loops:
    """It ends the launch with a TimeoutError at `deadline`, or once a loop is known to be stuck."""

    def __init__(self, facts: TraceFacts) -> None:
        self.deadline = float("inf")
        self.stopped = False
        self._facts = facts
        self._last_turn: object = None
        self._writes = 0  # and reads of what another program may change meanwhile

        @around("turn", of=ControlFlow)
        def turn(_: Any, count: int, variables: dict[str, Any] | None) -> None:
            if variables is not None:
                self._open_ended_turn(count, variables)
            self._check_time()

        @around("set_grid_idx")
        def next_program(plain: Any, *args: Any) -> Any:
            self._check_time()
            return plain(*args)

        @around("create_masked_store", "create_atomic_rmw", "create_atomic_cas")
        def write(plain: Any, *args: Any, **more: Any) -> Any:
            self._writes += 1
            return plain(*args, **more)

        @around("create_masked_load")
        def read(plain: Any, *args: Any, **more: Any) -> Any:
            self._writes += bool(more.get("is_volatile", args[-1]))
            return plain(*args, **more)

    def _open_ended_turn(self, count: int, variables: dict[str, Any]) -> None:
        if count >= self._facts.get("turns", 0):
            self._facts["turns"], self._facts["loop"] = count + 1, places.here()
        state = [_state(value) for value in variables.values()]
        if self._last_turn == (count - 1, self._writes, state):
            self._facts["stuck"], self._facts["loop"] = True, places.here()
            self.deadline = 0
        self._last_turn = (count, self._writes, state)

    def _check_time(self) -> None:
        if time.process_time() > self.deadline:
            self.stopped = True
            raise TimeoutError("xnb stopped the kernel")


def _state(value: Any) -> object:
    if isinstance(value, tl.tensor) and hasattr(value.handle, "data"):
        return value.handle.data.tobytes()
    is_simple = value is None or isinstance(value, int | float | str | tl.dtype | tl.constexpr)
    return repr(value) if is_simple or callable(value) else object()  # which equals nothing
