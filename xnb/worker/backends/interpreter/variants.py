"""The interpreter made to do something that a correct GPU might also do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import ReduceOps, TensorHandle

from xnb.model.controls import Variant
from xnb.worker.backends.interpreter.ops import around


def is_tf32(left: Any, precision: Any) -> bool:
    return left.data.dtype == np.float32 and str(precision).endswith(".TF32")


def _worst_rounding() -> None:
    """Round as badly as the kernel's types allow."""
    random = np.random.default_rng(0)

    @around("binary_op", "unary_op")
    def arithmetic(plain: Any, *args: Any) -> Any:
        result, (*operands, operation) = plain(*args), args
        data = result.data
        if data.dtype.kind == "f":
            exact = operation(*(operand.data.astype(np.longdouble) for operand in operands))
            # GPUs approximate exp, log and division, so allow two units in the last place.
            nudged = data + np.spacing(data) * random.integers(-2, 3, data.shape).astype(data.dtype)
            result.data = np.where((exact != data) & np.isfinite(data), nudged, data)
        return result

    @around("sum", of=ReduceOps)
    def one_by_one(plain: Any, tensor: Any) -> Any:
        result, data = plain(tensor), tensor.handle.data
        if data.dtype.kind == "f":
            axis = plain.args[0].axis
            last = np.cumsum(data, axis=axis, dtype=data.dtype).take(-1, axis=axis or 0)
            result.handle.data = np.reshape(last, result.handle.data.shape)
        return result

    @around("create_dot")
    def dot(plain: Any, left: Any, right: Any, total: Any, precision: Any, *rest: Any) -> Any:
        if is_tf32(left, precision):
            left, right = (
                TensorHandle((h.data.view(np.int32) & ~0x1FFF).view(np.float32), h.dtype)
                for h in (left, right)
            )
        result = plain(left, right, total, precision, *rest)
        if result.data.dtype.kind == "f" and left.data.dtype.kind == "f":
            flipped = left.data[..., ::-1].copy(), right.data[..., ::-1, :].copy()
            result.data = total.data + np.matmul(*flipped, dtype=result.data.dtype)
        return result


def _in_float64() -> None:
    """Hold every float in float64, and round only on the way to memory."""
    plain_dtype = interpreter._get_np_dtype
    narrowed = 0  # above 0 inside an operation that needs the true width

    def dtype_of(triton_type: Any) -> Any:
        dtype = plain_dtype(triton_type)
        return np.dtype(np.float64) if dtype.kind == "f" and not narrowed else dtype

    def convert(value: Any) -> Any:
        if isinstance(value, TensorHandle) and value.data.dtype.kind == "f":
            return TensorHandle(value.data.astype(dtype_of(value.dtype)), value.dtype)
        return value

    def in_true_width(plain: Any, *args: Any) -> Any:
        nonlocal narrowed
        narrowed += 1
        try:
            result = plain(*map(convert, args))
        finally:
            narrowed -= 1
        return convert(result)

    interpreter._get_np_dtype = dtype_of
    interpreter._validate_np_data_size = lambda data, dtype: (
        data.dtype.kind == "f" or data.itemsize <= plain_dtype(dtype).itemsize
    )
    memory = ("create_masked_load", "create_masked_store", "create_atomic_rmw", "create_atomic_cas")
    around(*memory, "create_bitcast", "create_fabs", "create_fp_to_fp", "create_fma")(in_true_width)


def _garbage_in_undefined_lanes() -> None:
    """Masked-off lanes with no `other` are undefined. The plain interpreter makes them zero."""

    @around("create_masked_load")
    def load(plain: Any, pointers: Any, mask: Any, other: Any, *rest: Any) -> Any:
        result = plain(pointers, mask, other, *rest)
        if other is None:
            result.data = np.where(mask.data, result.data, result.data.dtype.type(101))
        return result


def _last_program_first() -> None:
    """Run the programs last to first."""

    @around("set_grid_idx")
    def mirror(plain: Any, *index: int) -> Any:
        return plain(*(size - 1 - at for at, size in zip(index, plain.args[0].grid_dim)))


VARIANTS: dict[Variant, Callable[[], None]] = {
    "rough": _worst_rounding,
    "wide": _in_float64,
    "garbage": _garbage_in_undefined_lanes,
    "reversed": _last_program_first,
}
