"""Make masked-off lanes neutral wherever they meet loaded data in a sum, a maximum or a dot.

If a wrong kernel is then right, those lanes were its fault. A value has a `state` for each lane.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.model.controls import TraceFacts
from xnb.model.strays import Place
from xnb.worker.backends.interpreter.language import unwrap
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import LOAD, as_handle, handle_of, replaces, values_of
from xnb.worker.patching import around

CONSTANT, LIVE, DEAD = 0, 1, 2  # computed from no loaded tile; from its data; from its `other`
_RESHAPES = ("create_expand_dims", "create_broadcast", "create_reshape", "create_trans")
_NEUTRAL = {"add": 0.0, "max": -np.inf, "min": np.inf}
_JOINS = {
    "add": ("create_fadd", "create_add"),
    "max": ("create_maxnumf", "create_maximumf", "create_maxsi", "create_maxui"),
    "min": ("create_minnumf", "create_minimumf", "create_minsi", "create_minui"),
}
_REDUCTIONS = {"_sum_combine": "add", "_elementwise_max": "max", "_elementwise_min": "min"}
_OWN = {*_RESHAPES, LOAD, "create_load", "create_select", "create_dot"}


def _state(handle: Any) -> np.ndarray:
    return np.broadcast_to(getattr(handle, "state", CONSTANT), handle.data.shape)


def _has_dead_values(handle: Any) -> bool:
    return values_of(handle)[_state(handle) == DEAD].any()


def _neutral(kind: str, handle: Any) -> Any:
    if handle.dtype.scalar.is_floating() or kind == "add":
        return _NEUTRAL[kind]
    limits = np.iinfo(handle.data.dtype) if handle.data.dtype != bool else None
    return (limits.min if limits else 0) if kind == "max" else (limits.max if limits else 1)


def _marks(handle: Any) -> dict[str, Place]:
    """Return where its own dead lanes got their values (born), and those it took in (spoilt)."""
    return {name: vars(handle)[name] for name in ("born", "spoilt") if name in vars(handle)}


def _follow_values() -> None:
    joins = {name: kind for kind, names in _JOINS.items() for name in names}
    for name in dir(InterpreterBuilder):
        if name.startswith("create_") and name not in _OWN:
            _follow_elementwise(name, joins.get(name))

    @replaces(LOAD)
    def load(plain: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
        result = plain(pointers, mask, *rest, **more)
        if result.data.size > 1:
            result.state, result.born = np.where(as_handle(mask).data, LIVE, DEAD), here()
        return result

    @replaces(*_RESHAPES)
    def reshape(plain: Any, value: Any, *rest: Any) -> Any:
        result = plain(value, *rest)
        if hasattr(value, "state"):
            state = plain(TensorHandle(_state(value).astype(np.int8), tl.int8), *rest).data
            vars(result).update(_marks(value), state=state)
        return result

    @replaces("create_select")
    def select(plain: Any, condition: Any, one: Any, other: Any) -> Any:
        result = plain(condition, one, other)
        state = np.where(condition.data, _state(one), _state(other))
        vars(result).update(_marks(other) | _marks(one), state=state)
        return result


def _follow_elementwise(name: str, kind: str | None) -> None:
    @replaces(name)
    def operate(plain: Any, *args: Any, **more: Any) -> Any:
        marked = [each for each in args if isinstance(each, TensorHandle) and _marks(each)]
        if not marked:
            return plain(*args, **more)
        if kind and args[0].data.shape == args[1].data.shape:
            args = tuple(_without(a, _state(b) == LIVE, kind) for a, b in (args, args[::-1]))
        result = plain(*args, **more)
        operands = [each for each in args if isinstance(each, TensorHandle)]
        if not isinstance(result, TensorHandle) or result.dtype.scalar.is_ptr():
            return result
        if any(each.data.shape != result.data.shape for each in operands):
            return result
        for each in operands:
            vars(result).update(_marks(each))
        state = np.maximum.reduce(list(map(_state, operands)))
        if values_of(result)[state == DEAD].any() and not any(map(_has_dead_values, operands)):
            vars(result)["born"] = here()  # they were all 0 until now
        vars(result)["state"] = state
        return result


def _without(handle: Any, beside_data: np.ndarray, kind: str) -> Any:
    """Return the value with its dead lanes neutral, where they are about to join live ones."""
    lanes = (_state(handle) == DEAD) & beside_data
    if not lanes.any():
        return handle
    neutral = handle_of(np.array([_neutral(kind, handle)]), handle.dtype.scalar).data
    cleaned = TensorHandle(np.where(lanes, neutral, handle.data), handle.dtype)
    vars(cleaned).update(_marks(handle), state=np.where(lanes, CONSTANT, _state(handle)))
    if (values_of(cleaned) != values_of(handle))[lanes].any():
        vars(cleaned).setdefault("spoilt", handle.born)
    return cleaned


def neutralise_dead_lanes() -> TraceFacts:
    """Return facts that will tell where such lanes got their values, and what reduces them."""
    facts: TraceFacts = {}
    _follow_values()

    def reduced(handle: Any, axis: int | None, kind: str) -> Any:
        cleaned = _without(handle, (_state(handle) == LIVE).any(axis, keepdims=True), kind)
        if "spoilt" in vars(cleaned) and not facts:
            facts["dead_lanes"], facts["reduced"] = cleaned.spoilt, here()
        return cleaned

    @around(tl.core, "reduce")
    def reduce(plain: Any, input: Any, axis: Any, combine_fn: Any, *rest: Any, **more: Any) -> Any:
        kind = _REDUCTIONS.get(getattr(getattr(combine_fn, "fn", None), "__name__", ""))
        if isinstance(input, tl.tensor) and kind:
            input = tl.tensor(reduced(input.handle, unwrap(axis), kind), input.type)
        return plain(input, axis, combine_fn, *rest, **more)

    @replaces("create_dot")
    def dot(plain: Any, left: Any, right: Any, *rest: Any) -> Any:
        # A dead lane does no harm while the other side has 0 for it.
        if any(map(_has_dead_values, (left, right))):
            left, right = reduced(left, -1, "add"), reduced(right, -2, "add")
        return plain(left, right, *rest)

    tl.reduce = tl.core.reduce
    return facts
