"""For a control: the lanes that a masked load skips are zero, as they are in the interpreter."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import triton.language as tl


def define_masked_lanes() -> None:
    plain = tl.load

    @functools.wraps(plain)  # which also keeps the mark of a builtin
    def load(*args: Any, **named: Any) -> Any:
        given = inspect.signature(plain).bind(*args, **named).arguments
        unwrapped = {k: v.value if isinstance(v, tl.constexpr) else v for k, v in given.items()}
        has = {name for name, value in unwrapped.items() if value is not None}
        if "mask" in has and "other" not in has:
            given["other"] = 0.0
        if "boundary_check" in has and not unwrapped.get("padding_option"):
            given["padding_option"] = "zero"
        return plain(**given)

    tl.load = tl.core.load = load
