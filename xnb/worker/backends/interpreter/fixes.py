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
from xnb.worker.backends.interpreter import combiners, language
from xnb.worker.backends.interpreter.ops import PACKED, handle_of, is_packed, replaces, values_of

_ATOMICS: dict[str, Callable[..., np.ndarray]] = {
    **{"ADD": np.add, "AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor},
    **{"MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum, "UMAX": np.maximum},
    "XCHG": lambda old, new: new,
}
_HINTS = ("multiple_of", "max_contiguous", "max_constancy")


def apply_fixes() -> None:
    np.seterr(all="ignore")
    _patch_language_once()
    _replace_memory()
    _fix_integers()
    _fix_nan()
    _fix_packed_floats()
    combiners.use_trees()


def _patch_language_once() -> None:
    """Patch `tl` for good. Triton does it at each call of a helper, which is most of its time."""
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
        """Mend Triton 3.0, which writes `if not mask` for `mask is None` and so drops a False."""
        return sys._getframe(1).f_globals["__name__"].endswith(".semantic") or plain_bool(tensor)

    plain_bool, tl.tensor.__bool__ = tl.tensor.__bool__, is_true
    tl.tensor.__index__ = language.number
    for owner in (tl, tl.core):
        owner.range = language.run_time_range
        for name in _HINTS:
            setattr(owner, name, functools.partial(hint, name))


def _replace_memory() -> None:
    """Use xnb's own loads, stores and atomics. Triton's atomics lack some types."""
    native = vars(interpreter._interpreter)
    interpreter._interpreter = types.SimpleNamespace(
        **native | {"load": memory.load, "store": memory.store}
    )

    def update(_: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        name, dtype = str(how).rpartition(".")[2], value.dtype.scalar

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            pair = old, value.data.flat[lanes]
            if name == "FADD":
                left, right = (values_of(TensorHandle(each, dtype)) for each in pair)
                return handle_of(left + right, dtype).data
            kind = "i" if name in ("MIN", "MAX") else "u"
            new = _ATOMICS[name](*(each.view(f"{kind}{old.itemsize}") for each in pair))
            return new.view(old.dtype)

        old = memory.update(pointers.data, mask.data, value.data.dtype, change)
        return TensorHandle(old, dtype)

    def swap(_: Any, pointers: Any, expected: Any, new: Any, *rest: Any) -> Any:
        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            bits = f"u{old.itemsize}"
            is_expected = old.view(bits) == expected.data.flat[lanes].view(bits)
            return np.where(is_expected, new.data.flat[lanes], old)

        old = memory.update(pointers.data, np.array(True), new.data.dtype, change)
        return TensorHandle(old, new.dtype.scalar)

    InterpreterBuilder.create_atomic_rmw, InterpreterBuilder.create_atomic_cas = update, swap


def _fix_integers() -> None:
    InterpreterBuilder.get_int1_ty = lambda _: tl.int1

    @replaces("binary_op")
    def binary(plain: Any, left: Any, right: Any, operation: Any) -> Any:
        if left.data.dtype == bool == right.data.dtype:  # True + True is False
            wide = operation(left.data.astype(np.int8), right.data.astype(np.int8))
            return TensorHandle((wide & 1).astype(bool), tl.int1)
        result = plain(left, right, operation)
        if result.data.dtype == bool:  # it would keep the type of what was compared
            result.dtype = tl.int1
        return result

    @replaces("create_ashr")
    def shift(_: Any, value: Any, amount: Any) -> Any:
        signed = f"i{value.data.itemsize}"
        shifted = value.data.view(signed) >> amount.data.astype(signed)
        return TensorHandle(shifted.view(value.data.dtype), value.dtype.scalar)

    @replaces("create_umulhi")
    def high_half(plain: Any, *operands: Any) -> Any:
        signed = operands[0]
        unsigned = f"u{signed.data.itemsize}"
        result = plain(*(TensorHandle(each.data.view(unsigned), each.dtype) for each in operands))
        return TensorHandle(result.data.view(signed.data.dtype), signed.dtype.scalar)

    @replaces("create_histogram")
    def histogram(_: Any, values: Any, bins: int, mask: Any = None) -> Any:
        counted = (values.data >= 0) & (values.data < bins) & (True if mask is None else mask.data)
        counts = np.bincount(values.data[counted].astype(np.int64), minlength=bins)
        return TensorHandle(counts.astype(np.int32), tl.int32)

    @replaces("get_all_ones_value")
    def all_ones(_: Any, dtype: Any) -> Any:
        return TensorHandle(~np.zeros(1, interpreter._get_np_dtype(dtype)), dtype.scalar)


def _fix_nan() -> None:
    """Leave NaN out of a minimum or a maximum, unless the kernel asks for it to spread."""
    InterpreterBuilder.create_minnumf = lambda self, a, b: self.binary_op(a, b, np.fmin)
    InterpreterBuilder.create_maxnumf = lambda self, a, b: self.binary_op(a, b, np.fmax)

    @replaces("create_clampf")
    def clamp(plain: Any, value: Any, low: Any, high: Any, nan: Any) -> Any:
        if not str(nan).endswith("NONE"):
            return plain(value, low, high, nan)
        builder = interpreter.interpreter_builder
        return builder.create_minnumf(builder.create_maxnumf(value, low), high)


def _widened(value: Any) -> Any:
    return TensorHandle(values_of(value), tl.float32) if is_packed(value) else value


def _fix_packed_floats() -> None:
    """Compute on the values of bfloat16 and float8, and not on their bits."""
    InterpreterBuilder.get_bf16 = lambda _, value: handle_of(np.array([value]), tl.bfloat16)

    @replaces("binary_op", "unary_op", "ternary_op", "create_dot", "create_fma")
    def arithmetic(plain: Any, *args: Any) -> Any:
        if not any(map(is_packed, args)) or args[-1] is np.where:
            return plain(*args)
        result = plain(*map(_widened, args))
        last = [arg for arg in args if isinstance(arg, TensorHandle)][-1]  # a dot's accumulator
        if is_packed(last) and result.data.dtype != bool:
            return handle_of(result.data, last.dtype.scalar)
        return result

    @replaces("cast_impl")
    def cast(plain: Any, source: Any, to: Any) -> Any:
        if source.dtype.scalar.name in PACKED or to.scalar.name in PACKED:
            return handle_of(values_of(source), to.scalar)
        return plain(source, to)

    @replaces("create_fp_to_fp")
    def convert(plain: Any, source: Any, to: Any, rounding: Any) -> Any:
        known = is_packed(source) or source.data.dtype.kind == "f"
        if not known or (to.scalar.is_fp8() and to.scalar.name not in PACKED):
            return plain(source, to, rounding)
        values = values_of(source)
        result = handle_of(values, to.scalar)
        if str(rounding).endswith("RTZ"):  # one less in the bits is one step towards zero
            bits = result.data.view(f"u{result.data.itemsize}")
            bits -= np.abs(values_of(result)) > np.abs(values)
        return result
