"""Make the interpreter do something that a correct GPU might also do."""

from __future__ import annotations

from typing import Any

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import ReduceOps, TensorHandle

from xnb.worker.backends import memory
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
