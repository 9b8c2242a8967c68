"""The SPIR-V operations that only compute, on arrays with one row for each lane."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Operation = Callable[..., Any]


def signed(value: np.ndarray) -> np.ndarray:
    return value.view(f"i{value.itemsize}")


def _on_signed(operation: Operation) -> Operation:
    return lambda *values: operation(*map(signed, values))


def _same(value: np.ndarray) -> np.ndarray:
    return value  # the caller casts each result to its type


def _quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return (top - np.fmod(top, bottom)) // bottom


def _high_half(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left.astype(object) * right.astype(object) >> 8 * left.itemsize


def _reverse_bits(value: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(value.byteswap()[..., None].view(np.uint8), -1)
    return np.packbits(bits, -1, bitorder="little").view(value.dtype)[..., 0]


def _in_torch(name: str) -> Operation:
    return lambda value: getattr(torch, name)(torch.tensor(value, dtype=torch.float64)).numpy()


def _numbered(first: int, *operations: Operation) -> dict[int, Operation]:
    return dict(enumerate(operations, first))


CORE: dict[int, Operation] = {
    **dict.fromkeys((83, 109, 112, 113, 115, 117, 120, 121, 122), _same),
    110: lambda value: value.astype(np.int64),
    **dict.fromkeys((111, 114), signed),
    **_numbered(126, np.negative, np.negative, np.add, np.add, np.subtract, np.subtract),
    **_numbered(132, np.multiply, np.multiply, np.floor_divide, _on_signed(_quotient), np.divide),
    **_numbered(137, np.fmod, _on_signed(np.fmod), _on_signed(np.mod), np.fmod, np.mod),
    **_numbered(154, lambda v: v.any(1), lambda v: v.all(1), np.isnan, np.isinf, np.isfinite),
    160: np.signbit,
    162: lambda a, b: (a == a) & (b == b),
    163: lambda a, b: (a != a) | (b != b),
    **_numbered(164, np.equal, np.not_equal, np.logical_or, np.logical_and, np.logical_not),
    169: lambda which, a, b: np.where(which.T, a.T, b.T).T,
    **_numbered(170, np.equal, np.not_equal),
    **_numbered(172, operator.gt, _on_signed(operator.gt), operator.ge, _on_signed(operator.ge)),
    **_numbered(176, operator.lt, _on_signed(operator.lt), operator.le, _on_signed(operator.le)),
    # Floats: each comparison that is false for NaN, and then the one that is true.
    **_numbered(180, np.equal, lambda a, b: ~((a < b) | (a > b))),
    **_numbered(182, lambda a, b: (a < b) | (a > b), np.not_equal),
    **_numbered(184, np.less, lambda a, b: ~(a >= b), np.greater, lambda a, b: ~(a <= b)),
    **_numbered(188, np.less_equal, lambda a, b: ~(a > b), np.greater_equal, lambda a, b: ~(a < b)),
    **_numbered(194, np.right_shift, _on_signed(np.right_shift), np.left_shift),
    **_numbered(197, np.bitwise_or, np.bitwise_xor, np.bitwise_and, np.invert),
    **_numbered(401, np.equal, np.not_equal),
    204: _reverse_bits,
    205: np.vectorize(lambda value: int(value).bit_count()),
}

OPENCL: dict[int, Operation] = {
    **_numbered(0, np.arccos, np.arccosh),
    **_numbered(3, np.arcsin, np.arcsinh),
    **_numbered(6, np.arctan, np.arctan2, np.arctanh),
    **_numbered(11, np.cbrt, np.ceil, np.copysign, np.cos, np.cosh),
    **_numbered(17, _in_torch("erfc"), _in_torch("erf"), np.exp, np.exp2),
    **_numbered(22, np.expm1, np.abs),
    **_numbered(25, np.floor, lambda a, b, c: a.astype(np.longdouble) * b + c),
    **_numbered(27, np.fmax, np.fmin, np.fmod),
    **_numbered(37, np.log, np.log2, np.log10, np.log1p),
    42: lambda a, b, c: a.astype(np.longdouble) * b + c,
    **_numbered(47, np.nextafter, np.power),
    53: np.rint,
    **_numbered(56, lambda value: 1 / np.sqrt(value), np.sin),
    59: np.sinh,
    **_numbered(61, np.sqrt, np.tan, np.tanh),
    66: np.trunc,
    141: _on_signed(np.abs),
    **_numbered(156, _on_signed(np.maximum), np.maximum, _on_signed(np.minimum), np.minimum),
    201: _same,
    203: _high_half,
}

_EXTREMES = (_on_signed(np.minimum), np.minimum, _on_signed(np.maximum), np.maximum)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
# From the old value and the operands to the new one.
ATOMIC: dict[int, Operation] = {
    227: _same,
    229: lambda old, new: new,
    230: lambda old, new, expected: np.where(old == expected, new, old),
    **_numbered(234, np.add, np.subtract, *_EXTREMES, *_BITWISE),
    6035: np.add,
}
ACROSS_LANES: dict[int, Operation] = {
    **_numbered(349, np.add, np.add, np.multiply, np.multiply),
    **_numbered(353, *_EXTREMES[:2], np.fmin, *_EXTREMES[2:], np.fmax, *_BITWISE, *_BITWISE),
}
# From a lane and the operand to the lane that it reads.
SHUFFLES: dict[int, Operation] = {
    **dict.fromkeys((337, 345), lambda lane, other: other),
    **_numbered(346, np.bitwise_xor, np.subtract, np.add),
}
