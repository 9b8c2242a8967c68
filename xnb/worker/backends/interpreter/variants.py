"""Change how the interpreter computes, to see whether a wrong result comes or goes with that."""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle

from xnb.model.controls import TraceFacts
from xnb.model.strays import Place
from xnb.worker.backends import memory
from xnb.worker.backends.interpreter.language import unwrap
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import (
    LOAD,
    UPDATE,
    WRITES,
    as_handle,
    handle_of,
    replaces,
    values_of,
)
from xnb.worker.patching import around

_TF32_DROPS = 0x1FFF  # the low bits of a float32
_APPROXIMATE = (np.divide, np.sqrt, np.exp, np.log)  # even where the result could be exact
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


def is_tf32(left: Any, precision: Any) -> bool:
    return left.data.dtype == np.float32 and str(precision).endswith(".TF32")


class RoundingVariant:
    """Round as badly as the kernel's types allow: at random, or by `bias` steps."""

    def __init__(self) -> None:
        self.bias = 0
        self._random = np.random.default_rng(0)

        @replaces("binary_op", "unary_op")
        def arithmetic(plain: Any, *args: Any) -> Any:
            result, (*operands, operation) = plain(*args), args
            if result.dtype.scalar.is_floating():
                values, dtype = values_of(result), result.dtype.scalar
                exact = operation(*(values_of(each).astype(np.longdouble) for each in operands))
                inexact = (exact != values) | (operation in _APPROXIMATE)
                return handle_of(self._nudged(values, inexact, dtype), dtype)
            return result

        @replaces("create_erf", "create_rsqrt")
        def function(plain: Any, argument: Any) -> Any:
            result = plain(argument)
            return TensorHandle(self._nudged(result.data, True, result.dtype), result.dtype)

        @replaces("approximate")
        def library(_: Any, values: np.ndarray, inexact: np.ndarray, dtype: Any) -> np.ndarray:
            return self._nudged(values, inexact, dtype)

        @replaces(UPDATE)
        def add(plain: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
            if str(how).endswith("FADD"):
                dtype, zero = value.dtype.scalar, np.zeros_like(value.data)
                held = memory.load(pointers.data, mask.data, zero, zero.dtype)
                so_far, amount = values_of(TensorHandle(held, dtype)), values_of(value)
                inexact = so_far + amount != so_far.astype(np.longdouble) + amount
                value = handle_of(amount + inexact * self._error(so_far + amount, dtype), dtype)
            return plain(how, pointers, value, mask, *rest)

        @around(ReduceOps, "sum")
        def one_by_one(plain: Any, reduction: Any, tensor: Any) -> Any:
            result, data, axis = plain(reduction, tensor), tensor.handle.data, reduction.axis
            if data.dtype.kind == "f":
                last = np.cumsum(data, axis=axis, dtype=data.dtype).take(-1, axis=axis or 0)
                result.handle.data = np.reshape(last, result.handle.data.shape)
            return result

        @replaces("create_dot")
        def dot(plain: Any, left: Any, right: Any, total: Any, precision: Any, *rest: Any) -> Any:
            if is_tf32(left, precision):
                left, right = (
                    TensorHandle((h.data.view(np.int32) & ~_TF32_DROPS).view(np.float32), h.dtype)
                    for h in (left, right)
                )
            result = plain(left, right, total, precision, *rest)
            if result.data.dtype.kind == "f" and left.data.dtype.kind == "f":
                flipped = left.data[..., ::-1].copy(), right.data[..., ::-1, :].copy()
                result.data = total.data + np.matmul(*flipped, dtype=result.data.dtype)
            return result

    def _nudged(self, values: np.ndarray, inexact: np.ndarray | bool, dtype: Any) -> np.ndarray:
        nudged = (values + self._error(values, dtype)).astype(values.dtype)
        return np.where(inexact & np.isfinite(values), nudged, values)

    def _error(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        """Return an error of up to two units in the last place, as GPUs have in exp and log."""
        unit = np.abs(np.spacing(values)) * (2**16 if dtype.is_bf16() else 1) * (values != 0)
        return unit * (self.bias or self._random.integers(-2, 3, values.shape))


def hold_floats_in_float64() -> None:
    """Hold every float in float64, and round only on the way to memory."""
    plain_dtype = interpreter._get_np_dtype
    narrowed = 0  # above 0 inside an operation that needs the true width

    def dtype_of(triton_type: Any) -> Any:
        dtype = plain_dtype(triton_type)
        is_float = dtype.kind == "f" or triton_type.scalar.is_bf16()
        return np.dtype(np.float64) if is_float and not narrowed else dtype

    def convert(value: Any) -> Any:
        if isinstance(value, TensorHandle) and value.dtype.scalar.is_standard_floating():
            return handle_of(values_of(value), value.dtype.scalar)
        return value

    @replaces(LOAD, *WRITES, "create_bitcast", "create_fabs", "create_fp_to_fp", "create_fma")
    def in_true_width(plain: Any, *args: Any, **more: Any) -> Any:
        nonlocal narrowed
        narrowed += 1
        try:
            result = plain(*map(convert, args), **more)
        finally:
            narrowed -= 1
        return convert(result)

    interpreter._get_np_dtype = dtype_of
    interpreter._validate_np_data_size = lambda data, dtype: (
        data.dtype.kind == "f" or data.itemsize <= plain_dtype(dtype).itemsize
    )


def run_last_program_first() -> None:
    """Run the programs last to first, and the lanes of each store and atomic too."""

    def flipped(value: Any) -> Any:
        value = as_handle(value)
        is_data = isinstance(value, TensorHandle)
        return TensorHandle(np.flip(value.data).copy(), value.dtype) if is_data else value

    @replaces(*WRITES)
    def write(plain: Any, *args: Any, **more: Any) -> Any:
        return flipped(plain(*map(flipped, args), **more))

    @replaces("set_grid_idx")
    def mirror(plain: Any, *index: int) -> Any:
        sizes = interpreter.interpreter_builder.grid_dim
        return plain(*(size - 1 - at for at, size in zip(index, sizes)))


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
    """Make masked-off lanes neutral wherever they meet loaded data in a sum, a maximum or a dot.

    If a wrong kernel is then right, those lanes were its fault. Each lane of a value has a `state`.
    The result will tell where such lanes got their values, and which line reduces them.
    """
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
