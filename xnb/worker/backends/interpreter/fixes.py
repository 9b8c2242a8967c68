"""Fixes for gaps in Triton's interpreter that would make a correct kernel look wrong."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import ReduceOps, TensorHandle

from xnb.worker.backends.interpreter.ops import around


def apply_fixes() -> None:
    _fix_index()
    _fix_grid()
    _fix_float_arguments()
    _fix_bfloat16()
    _supply_libdevice()


def _fix_grid() -> None:
    """It takes only a tuple, and torch's sparse kernels pass a list."""

    @around("__init__", of=interpreter.GridExecutor)
    def create(plain: Any, function: Any, names: Any, grid: Any, *rest: Any, **more: Any) -> None:
        sizes = (lambda meta: tuple(grid(meta))) if callable(grid) else tuple(grid)
        plain(function, names, sizes, *rest, **more)


def _fix_float_arguments() -> None:
    """It leaves them as Python floats, which have no `.to`."""
    plain = interpreter._implicit_cvt

    def convert(argument: Any) -> Any:
        if type(argument) is not float:
            return plain(argument)
        return tl.tensor(TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)

    interpreter._implicit_cvt = convert


def _fix_bfloat16() -> None:
    """It holds bfloat16 as uint16, and would do integer arithmetic on the bits."""

    def is_bf16(value: Any) -> bool:
        return isinstance(value, TensorHandle) and value.dtype.scalar.is_bf16()

    def widen(value: Any) -> Any:
        if not is_bf16(value):
            return value
        return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrow(data: np.ndarray) -> Any:
        bits = torch.from_numpy(np.array(data, np.float32)).bfloat16().view(torch.int16)
        return TensorHandle(bits.numpy().view(np.uint16), tl.bfloat16)

    @around("binary_op", "unary_op", "create_dot", "create_fma")
    def arithmetic(plain: Any, *args: Any) -> Any:
        result = plain(*map(widen, args))
        handles = [arg for arg in args if isinstance(arg, TensorHandle)]
        if not all(map(is_bf16, handles)):  # a dot has its accumulator's type
            return result
        return (
            TensorHandle(result.data, tl.int1) if result.data.dtype == bool else narrow(result.data)
        )

    @around("cast_impl")
    def cast(plain: Any, source: Any, to: Any) -> Any:
        return narrow(widen(source).data) if to.scalar.is_bf16() else plain(widen(source), to)

    @around("sum", of=ReduceOps)
    def total(plain: Any, tensor: Any) -> Any:
        if not is_bf16(tensor.handle):
            return plain(tensor)
        wide = plain(tl.tensor(widen(tensor.handle), tl.block_type(tl.float32, tensor.type.shape)))
        kind = tl.block_type(tl.bfloat16, wide.type.shape) if wide.type.is_block() else tl.bfloat16
        return tl.tensor(narrow(wide.handle.data), kind)


def _fix_index() -> None:
    """Before Triton 3.7, a loop with a run-time bound fails under NumPy 2.4."""
    plain_patch = interpreter._patch_lang_tensor

    def patch(tensor: Any, *scope: Any) -> None:
        plain_patch(tensor, *scope)
        tl.tensor.__index__ = lambda value: int(value.handle.data.item())

    interpreter._patch_lang_tensor = patch


def _supply_libdevice() -> None:
    """The interpreter's libdevice is empty stubs, which would fail as if the kernel were wrong."""
    renamed = {"nearbyint": "round", "rint": "round", "fast_expf": "exp", "fast_dividef": "div"}
    renamed |= {"isfinited": "isfinite", "finitef": "isfinite", "div_rn": "div", "sqrt_rn": "sqrt"}
    unlike_torch = ("round", "remainder", "ldexp", "min", "max")

    def supply(name: str) -> Callable[..., Any]:
        def call(*args: Any, **_: Any) -> Any:
            function = (
                None if name in unlike_torch else getattr(torch, renamed.get(name, name), None)
            )
            like = next((arg for arg in args if isinstance(arg, tl.tensor)), None)
            if function is None or like is None or like.dtype.is_bf16():
                raise NotImplementedError(f"libdevice.{name} is not supported in the interpreter")
            values = [
                np.array(a.handle.data if isinstance(a, tl.tensor) else getattr(a, "value", a))
                for a in args
            ]
            data = function(*map(torch.from_numpy, values)).numpy()
            dtype = tl.int1 if data.dtype == bool else like.dtype
            data = data if data.dtype == bool else data.astype(like.handle.data.dtype)
            scalar = data.size == 1 and not like.type.is_block()
            kind = dtype if scalar else tl.block_type(dtype, list(data.shape))
            return tl.tensor(TensorHandle(data, dtype), kind)

        return call

    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):
        setattr(libdevice, name, supply(name))
