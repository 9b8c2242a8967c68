"""Make masked-off lanes neutral wherever they meet loaded data in a sum, a maximum or a dot.

If a wrong kernel is then right, those lanes were its fault. A value carries a `state` for each lane.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.model.controls import TraceFacts
from xnb.model.strays import Place
from xnb.worker.backends.interpreter import places
from xnb.worker.backends.interpreter.floats import handle_of, values_of
from xnb.worker.backends.interpreter.ops import around, as_handle

CONSTANT, LIVE, DEAD = 0, 1, 2  # computed from no loaded tile; from its data; from its `other`
_RESHAPES = ("create_expand_dims", "create_broadcast", "create_reshape", "create_trans")
_NEUTRAL = {"add": 0.0, "max": -np.inf, "min": np.inf}
_JOINS = {
    "add": ("create_fadd", "create_add"),
    "max": ("create_maxnumf", "create_maximumf", "create_maxsi", "create_maxui"),
    "min": ("create_minnumf", "create_minimumf", "create_minsi", "create_minui"),
}
_OWN = {*_RESHAPES, "create_masked_load", "create_load", "create_select", "create_dot"}


def _state(handle: Any) -> np.ndarray:
    return np.broadcast_to(getattr(handle, "state", CONSTANT), handle.data.shape)


def _neutral(kind: str, handle: Any) -> Any:
    if handle.dtype.scalar.is_floating() or kind == "add":
        return _NEUTRAL[kind]
    limits = np.iinfo(handle.data.dtype) if handle.data.dtype != bool else None
    return (limits.min if limits else 0) if kind == "max" else (limits.max if limits else 1)


class DeadLanes:
    """`facts` gets the line where such lanes got their values, and the line that reduces them."""

    def __init__(self) -> None:
        self.facts: TraceFacts = {}
        self._follow_values()
        self._watch_reductions()

    def _follow_values(self) -> None:
        joins = {name: kind for kind, names in _JOINS.items() for name in names}
        for name in dir(InterpreterBuilder):
            if name.startswith("create_") and name not in _OWN:
                self._follow_elementwise(name, joins.get(name))

        @around("create_masked_load")
        def load(plain: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
            result = plain(pointers, mask, *rest, **more)
            if result.data.size > 1:
                result.state, result.born = (
                    np.where(as_handle(mask).data, LIVE, DEAD),
                    places.here(),
                )
            return result

        @around(*_RESHAPES)
        def reshape(plain: Any, value: Any, *rest: Any) -> Any:
            result = plain(value, *rest)
            if hasattr(value, "state"):
                state = plain(TensorHandle(_state(value).astype(np.int8), tl.int8), *rest).data
                vars(result).update(self._marks(value), state=state)
            return result

        @around("create_select")
        def select(plain: Any, condition: Any, one: Any, other: Any) -> Any:
            result = plain(condition, one, other)
            state = np.where(condition.data, _state(one), _state(other))
            vars(result).update(self._marks(other) | self._marks(one), state=state)
            return result

    @staticmethod
    def _marks(handle: Any) -> dict[str, Place]:
        """`born` is where its dead lanes got their values; `spoilt` the same for those it took in."""
        return {name: vars(handle)[name] for name in ("born", "spoilt") if name in vars(handle)}

    def _follow_elementwise(self, name: str, kind: str | None) -> None:
        @around(name)
        def operate(plain: Any, *args: Any, **more: Any) -> Any:
            marked = [each for each in args if isinstance(each, TensorHandle) and self._marks(each)]
            if not marked:
                return plain(*args, **more)
            if kind and args[0].data.shape == args[1].data.shape:
                args = tuple(
                    self._without(a, _state(b) == LIVE, kind) for a, b in (args, args[::-1])
                )
            result = plain(*args, **more)
            operands = [each for each in args if isinstance(each, TensorHandle)]
            if not isinstance(result, TensorHandle) or result.dtype.scalar.is_ptr():
                return result
            if any(each.data.shape != result.data.shape for each in operands):
                return result
            for each in operands:
                vars(result).update(self._marks(each))
            dead = (state := np.maximum.reduce(list(map(_state, operands)))) == DEAD
            before = (values_of(each)[_state(each) == DEAD] for each in operands)
            if values_of(result)[dead].any() and not any(each.any() for each in before):
                vars(result)["born"] = places.here()  # they were all 0 until now
            vars(result)["state"] = state
            return result

    def _without(self, handle: Any, beside_data: np.ndarray, kind: str) -> Any:
        """Return the value with its dead lanes neutral, where they are about to join live ones."""
        lanes = (_state(handle) == DEAD) & beside_data
        if not lanes.any():
            return handle
        neutral = handle_of(np.array([_neutral(kind, handle)]), handle.dtype.scalar).data
        cleaned = TensorHandle(np.where(lanes, neutral, handle.data), handle.dtype)
        vars(cleaned).update(self._marks(handle), state=np.where(lanes, CONSTANT, _state(handle)))
        if (values_of(cleaned) != values_of(handle))[lanes].any():
            vars(cleaned).setdefault("spoilt", handle.born)
        return cleaned

    def _reduced(self, handle: Any, axis: int | None, kind: str) -> Any:
        has_data = (_state(handle) == LIVE).any(axis, keepdims=True)
        cleaned = self._without(handle, has_data, kind)
        if "spoilt" in vars(cleaned) and "dead_lanes" not in self.facts:
            self.facts["dead_lanes"], self.facts["reduced"] = cleaned.spoilt, places.here()
        return cleaned

    def _watch_reductions(self) -> None:
        plain_reduce = tl.core.reduce

        def reduce(input: Any, axis: Any, combine_fn: Any, *rest: Any, **more: Any) -> Any:
            name = getattr(getattr(combine_fn, "fn", None), "__name__", "")
            words = {"_sum_combine": "add", "_elementwise_max": "max", "_elementwise_min": "min"}
            if isinstance(input, tl.tensor) and name in words:
                along = getattr(axis, "value", axis)
                input = tl.tensor(self._reduced(input.handle, along, words[name]), input.type)
            return plain_reduce(input, axis, combine_fn, *rest, **more)

        tl.reduce = tl.core.reduce = reduce

        @around("create_dot")
        def dot(plain: Any, left: Any, right: Any, *rest: Any) -> Any:
            # A dead lane does no harm while the other side has 0 for it.
            if (
                values_of(left)[_state(left) == DEAD].any()
                or values_of(right)[_state(right) == DEAD].any()
            ):
                left, right = self._reduced(left, -1, "add"), self._reduced(right, -2, "add")
            return plain(left, right, *rest)
