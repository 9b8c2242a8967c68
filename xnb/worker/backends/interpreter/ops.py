"""The interpreter's values, and the two ways to change or watch its operations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.worker.patching import Function, around

LOAD, STORE = "create_masked_load", "create_masked_store"  # the unmasked ones call these
UPDATE, SWAP = "create_atomic_rmw", "create_atomic_cas"
WRITES = (STORE, UPDATE, SWAP)
# Where the pointers and the mask are among the arguments.
_OPERANDS = {LOAD: (0, 1), STORE: (0, 2), UPDATE: (1, 3), SWAP: (0, None)}
# The interpreter holds these floats as the integers that have their bits.
PACKED = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def replaces(*names: str) -> Callable[[Function], None]:
    """Decorate `f(plain, *arguments)` to stand in for those operations that this Triton has."""

    def install(replacement: Function) -> None:
        @around(InterpreterBuilder, *(name for name in names if hasattr(InterpreterBuilder, name)))
        def operation(plain: Function, builder: Any, *args: Any, **named: Any) -> Any:
            return replacement(functools.partial(plain, builder), *args, **named)

    return install


def before(*accesses: str) -> Callable[[Function], None]:
    """Decorate `f(pointers, mask, access)` to be called before these accesses to memory."""

    def install(notice: Function) -> None:
        def call(access: str, plain: Function, *args: Any, **named: Any) -> Any:
            pointers, mask = _OPERANDS[access]
            notice(args[pointers], True if mask is None else as_handle(args[mask]).data, access)
            return plain(*args, **named)

        for access in accesses:
            replaces(access)(functools.partial(call, access))

    return install


def tensor_of(data: np.ndarray, dtype: Any, *, is_block: bool = True) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
    return tl.tensor(TensorHandle(data, dtype), kind)


def as_handle(mask: Any) -> Any:
    """Wrap the bare array that block pointers and descriptors give in some versions."""
    return TensorHandle(mask, tl.int1) if isinstance(mask, np.ndarray) else mask


def element_size(pointers: Any) -> int:
    return max(1, pointers.get_element_ty().primitive_bitwidth // 8)


def is_packed(value: Any) -> bool:
    is_bits = isinstance(value, TensorHandle) and value.data.dtype.kind == "u"
    return is_bits and value.dtype.scalar.name in PACKED


def values_of(handle: Any) -> np.ndarray:
    if not is_packed(handle):
        return handle.data
    bits = torch.from_numpy(np.array(handle.data).view(f"i{handle.data.itemsize}"))
    return bits.view(PACKED[handle.dtype.scalar.name]).float().numpy()


def handle_of(values: np.ndarray, dtype: Any) -> Any:
    """Return the values in that type, rounded to the nearest as the compiler does."""
    held_as = interpreter._get_np_dtype(dtype)
    if dtype.name not in PACKED or held_as.kind == "f":
        return TensorHandle(values.astype(held_as), dtype)
    wide, narrow = torch.from_numpy(np.array(values, np.float32)), PACKED[dtype.name]
    if dtype.is_fp8():  # it saturates
        wide = wide.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    bits = wide.to(narrow).view(torch.int8 if dtype.is_fp8() else torch.int16)
    return TensorHandle(bits.numpy().view(held_as), dtype)
