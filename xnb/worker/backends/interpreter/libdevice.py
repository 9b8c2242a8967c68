"""Compute each vendor's libdevice with torch, since the interpreter has none."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from xnb.worker.backends.interpreter.ops import tensor_of

# Only names whose meaning was checked: torch has others, such as `round`, that mean another thing.
_AS_IN_TORCH = (
    "abs acos acosh add asin asinh atan atan2 atanh ceil copysign cos cosh div erf erfc erfinv exp "
    "exp2 expm1 floor fmod hypot isinf isnan lgamma log log10 log1p log2 mul nextafter pow rsqrt "
    "signbit sin sinh sqrt sub tan tanh trunc"
)
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _AS_IN_TORCH.split()},
    **dict.fromkeys(("rint", "nearbyint", "llrint"), torch.round),
    **dict.fromkeys(
        ("round", "llround"), lambda x: x.trunc() + (2 * x.frac()).trunc().nan_to_num()
    ),
    **dict.fromkeys(("isfinited", "finitef"), torch.isfinite),
    **{name: getattr(torch.special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "cospi": lambda x: torch.cos(x * math.pi),
    "cyl_bessel_i0": torch.special.i0,
    "cyl_bessel_i1": torch.special.i1,
    "divide": torch.div,
    "erfcx": torch.special.erfcx,
    "exp10": lambda x: 10**x,
    "fma": lambda a, b, c: a * b + c,
    "ldexp": lambda x, exponent: x * 2.0 ** exponent.double(),
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "rcp": torch.reciprocal,
    "saturatef": lambda x: x.nan_to_num().clamp(0, 1),
    "sinpi": lambda x: torch.sin(x * math.pi),
    "tgamma": lambda x: x.lgamma().exp() * torch.where(x > 0, 1, torch.sin(x * math.pi).sign()),
}
# From the bits of each integer, the highest first.
_COUNTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "popc": lambda bits: bits.sum(-1),
    "clz": lambda bits: (bits.cumsum(-1) == 0).sum(-1),
    "ffs": lambda bits: (bits[..., ::-1].argmax(-1) + 1) * bits.any(-1),
}
_TO_INTEGER = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}
_SPELLING = re.compile(r"fast_(\w+)f|(\w+)_r([nzdu])")  # the last letter says how it rounds


@functools.cache
def on_host(name: str) -> Callable[..., Any]:
    if name in _COUNTS or re.fullmatch(r"(float|double)2int_r[nzdu]", name):
        return functools.partial(_as_int32, name)
    spelt = _SPELLING.fullmatch(name)
    function = _FUNCTIONS.get(spelt[1] or spelt[2] if spelt else name)

    def call(*args: Any, **_: Any) -> Any:
        tensors = [arg for arg in args if isinstance(arg, tl.tensor)]
        dtype = next((t.dtype for t in tensors if t.dtype.is_floating()), None)
        dtype = dtype or (tensors[0].dtype if name == "abs" else tl.float32)
        if function is None or dtype.is_bf16() or dtype.is_fp8():
            raise NotImplementedError(f"libdevice.{name} is not supported in the interpreter")
        wide = torch.float32 if name == "nextafter" and dtype.is_fp32() else torch.float64
        exact = function(*(_in_torch(arg, wide) for arg in args)).numpy()
        if exact.dtype == bool or name.startswith("ll"):
            dtype = tl.int1 if exact.dtype == bool else tl.int64
        data = exact.astype(interpreter._get_np_dtype(dtype))
        if spelt and spelt[3] not in (None, "n"):
            data = _rounded_towards(spelt[3], data, exact)
        elif data.dtype.kind == "f":
            data = interpreter.interpreter_builder.approximate(data, data != exact, dtype)
        return tensor_of(data, dtype, is_block=any(each.type.is_block() for each in tensors))

    return call


def _as_int32(name: str, value: Any) -> Any:
    data = value.handle.data
    if name in _COUNTS:
        places = np.arange(8 * data.itemsize, dtype=data.dtype)[::-1]
        result = _COUNTS[name](data[..., None] >> places & 1)
    else:
        result = np.nan_to_num(_TO_INTEGER[name[-1]](data.astype(float))).clip(-(2**31), 2**31 - 1)
    return tensor_of(result.astype(np.int32), tl.int32, is_block=value.type.is_block())


def _in_torch(value: Any, floats: torch.dtype) -> torch.Tensor:
    data = value.handle.data if isinstance(value, tl.tensor) else [getattr(value, "value", value)]
    tensor = torch.from_numpy(np.array(data))
    return tensor.to(floats) if tensor.is_floating_point() else tensor


def _rounded_towards(direction: str, nearest: np.ndarray, exact: np.ndarray) -> np.ndarray:
    goal = nearest.dtype.type({"z": 0, "d": -np.inf, "u": np.inf}[direction])
    too_high, too_low = (nearest > exact) & (goal < exact), (nearest < exact) & (goal > exact)
    return np.where(too_high | too_low, np.nextafter(nearest, goal), nearest)
