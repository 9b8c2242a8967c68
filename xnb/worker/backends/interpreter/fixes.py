"""Fixes for operations that some version of Triton's interpreter computes unlike the compiler."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.worker.backends import memory
from xnb.worker.backends.interpreter import combiners, floats, language
from xnb.worker.backends.interpreter.ops import around

_ATOMICS: dict[str, Callable[..., np.ndarray]] = {
    **{"ADD": np.add, "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor},
    **{"MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum, "UMAX": np.maximum},
    "XCHG": lambda old, new: new,
}
HINTS = ("multiple_of", "max_contiguous", "max_constancy")


def apply_fixes() -> None:
    np.seterr(all="ignore")
    _patch_language_once()
    _replace_memory()
    _fix_integers()
    _fix_nan()
    floats.compute_with_packed_floats()
    combiners.use_trees()


def _patch_language_once() -> None:
    """Triton does so at each call of a helper, which is most of the time that it takes."""
    for module in (tl, tl.core):
        interpreter._patch_lang(types.SimpleNamespace(__globals__={"language": module}))
    builder = interpreter.interpreter_builder
    if hasattr(builder.options, "sanitize_overflow"):  # its check is compiled in only to debug
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    InterpreterBuilder.hint = lambda *_: None  # for a trace to check
    InterpreterBuilder.approximate = lambda _, data, *rest: data  # for bad rounding to change
    InterpreterBuilder.create_assume = lambda *_: None

    def hint(name: str, input: Any, values: Any) -> Any:
        if isinstance(input, tl.tensor):
            values = language.unwrap(values)
            sizes = values if hasattr(values, "__len__") else [values]
            builder.hint(name, input, [language.number(size) for size in sizes])
        return input

    def is_true(tensor: Any) -> bool:
        """Triton 3.0 writes `if not mask` for `mask is None`, and so drops a scalar False."""
        return sys._getframe(1).f_globals["__name__"].endswith(".semantic") or plain_bool(tensor)

    plain_bool, tl.tensor.__bool__ = tl.tensor.__bool__, is_true
    tl.tensor.__index__ = language.number
    for owner in (tl, tl.core):
        owner.range = language.run_time_range
        for name in HINTS:
            setattr(owner, name, functools.partial(hint, name))


def _replace_memory() -> None:
    """Its atomics also lack some types."""
    native = vars(interpreter._interpreter)
    interpreter._interpreter = types.SimpleNamespace(
        **native | {"load": memory.load, "store": memory.store}
    )

    def update(_: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        name, dtype = str(how).rpartition(".")[2], value.dtype.scalar

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            pair = old, value.data.flat[lanes]
            if name == "FADD":
                left, right = (floats.values_of(TensorHandle(each, dtype)) for each in pair)
                return floats.handle_of(left + right, dtype).data
            kind = "i" if name in ("MIN", "MAX") else "u"
            return _ATOMICS[name](*(each.view(f"{kind}{old.itemsize}") for each in pair)).view(
                old.dtype
            )

        return TensorHandle(
            memory.update(pointers.data, mask.data, value.data.dtype, change), dtype
        )

    def swap(_: Any, pointers: Any, expected: Any, new: Any, *rest: Any) -> Any:
        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            bits = f"u{old.itemsize}"
            return np.where(
                old.view(bits) == expected.data.flat[lanes].view(bits), new.data.flat[lanes], old
            )

        old = memory.update(pointers.data, np.array(True), new.data.dtype, change)
        return TensorHandle(old, new.dtype.scalar)

    InterpreterBuilder.create_atomic_rmw, InterpreterBuilder.create_atomic_cas = update, swap


def _fix_integers() -> None:
    InterpreterBuilder.get_int1_ty = lambda _: tl.int1

    @around("binary_op")
    def binary(plain: Any, left: Any, right: Any, operation: Any) -> Any:
        if left.data.dtype == bool == right.data.dtype:  # True + True is False
            wide = operation(left.data.astype(np.int8), right.data.astype(np.int8))
            return TensorHandle((wide & 1).astype(bool), tl.int1)
        result = plain(left, right, operation)
        if result.data.dtype == bool:  # it would keep the type of what was compared
            result.dtype = tl.int1
        return result

    @around("create_ashr")
    def shift(_: Any, value: Any, amount: Any) -> Any:
        signed = f"i{value.data.itemsize}"
        shifted = value.data.view(signed) >> amount.data.astype(signed)
        return TensorHandle(shifted.view(value.data.dtype), value.dtype.scalar)

    @around("create_umulhi")
    def high_half(plain: Any, *operands: Any) -> Any:
        signed = operands[0]
        unsigned = f"u{signed.data.itemsize}"
        result = plain(*(TensorHandle(each.data.view(unsigned), each.dtype) for each in operands))
        return TensorHandle(result.data.view(signed.data.dtype), signed.dtype.scalar)

    @around("create_histogram")
    def histogram(_: Any, values: Any, bins: int, mask: Any = None) -> Any:
        counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
        counts = np.bincount(values.data[counted].astype(np.int64), minlength=bins)
        return TensorHandle(counts.astype(np.int32), tl.int32)

    @around("get_all_ones_value")
    def all_ones(_: Any, dtype: Any) -> Any:
        return TensorHandle(~np.zeros(1, interpreter._get_np_dtype(dtype)), dtype.scalar)


def _fix_nan() -> None:
    """Unless the kernel asks for it to spread, a minimum or maximum leaves NaN out."""
    InterpreterBuilder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    InterpreterBuilder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)

    @around("create_clampf")
    def clamp(plain: Any, value: Any, low: Any, high: Any, nan: Any) -> Any:
        if not str(nan).endswith("NONE"):
            return plain(value, low, high, nan)
        builder = interpreter.interpreter_builder
        return builder.create_minnumf(builder.create_maxnumf(value, low), high)
