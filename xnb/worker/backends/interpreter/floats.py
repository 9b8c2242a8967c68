"""bfloat16 and float8. The interpreter holds them as integers, and would compute on the bits."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.worker.backends.interpreter.ops import around

_IN_TORCH = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def is_packed(value: Any) -> bool:
    """Whether it is a float that is held as its bits."""
    return (
        isinstance(value, TensorHandle)
        and value.data.dtype.kind == "u"
        and value.dtype.scalar.name in _IN_TORCH
    )


def values_of(handle: Any) -> np.ndarray:
    if not is_packed(handle):
        return handle.data
    bits = torch.from_numpy(np.array(handle.data).view(f"i{handle.data.itemsize}"))
    return bits.view(_IN_TORCH[handle.dtype.scalar.name]).float().numpy()


def handle_of(values: np.ndarray, dtype: Any) -> Any:
    """Rounded to the nearest, as the compiler does."""
    held_as = interpreter._get_np_dtype(dtype)
    if dtype.name not in _IN_TORCH or held_as.kind == "f":
        return TensorHandle(values.astype(held_as), dtype)
    wide, narrow = torch.from_numpy(np.array(values, np.float32)), _IN_TORCH[dtype.name]
    if dtype.is_fp8():  # it saturates
        wide = wide.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    bits = wide.to(narrow).view(torch.int8 if dtype.is_fp8() else torch.int16)
    return TensorHandle(bits.numpy().view(held_as), dtype)


def _widened(value: Any) -> Any:
    return TensorHandle(values_of(value), tl.float32) if is_packed(value) else value


def compute_with_packed_floats() -> None:
    InterpreterBuilder.get_bf16 = lambda _, value: handle_of(np.array([value]), tl.bfloat16)

    @around("binary_op", "unary_op", "ternary_op", "create_dot", "create_fma")
    def arithmetic(plain: Any, *args: Any) -> Any:
        if not any(map(is_packed, args)) or args[-1] is np.where:
            return plain(*args)
        result = plain(*map(_widened, args))
        last = [arg for arg in args if isinstance(arg, TensorHandle)][-1]  # a dot's accumulator
        if is_packed(last) and result.data.dtype != bool:
            return handle_of(result.data, last.dtype.scalar)
        return result

    @around("cast_impl")
    def cast(plain: Any, source: Any, to: Any) -> Any:
        if source.dtype.scalar.name in _IN_TORCH or to.scalar.name in _IN_TORCH:
            return handle_of(values_of(source), to.scalar)
        return plain(source, to)

    @around("create_fp_to_fp")
    def convert(plain: Any, source: Any, to: Any, rounding: Any) -> Any:
        known = is_packed(source) or source.data.dtype.kind == "f"
        if not known or (to.scalar.is_fp8() and to.scalar.name not in _IN_TORCH):
            return plain(source, to, rounding)
        values = values_of(source)
        result = handle_of(values, to.scalar)
        if str(rounding).endswith("RTZ"):  # one less in the bits is one step towards zero
            bits = result.data.view(f"u{result.data.itemsize}")
            bits -= np.abs(values_of(result)) > np.abs(values)
        return result
