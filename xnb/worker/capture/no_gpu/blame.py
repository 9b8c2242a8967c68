"""Tells an error of the stand-in from one of the user's code."""

from __future__ import annotations

import re
import traceback

from xnb.worker.capture.no_gpu.card import NeedsGpu

_DRIVERS = re.compile(
    r"torch\.(cuda|xpu|accelerator)\b|triton\.(backends|runtime\.driver|profiler)\b"
    r"|xnb\.worker\.(capture\.no_gpu|backends\.standin)\b"
)
_WORDS = re.compile(
    r"not (compiled|linked) with (support for )?(CUDA|XPU)|from the '\w*(CUDA|XPU)' backend"
    r"|no NVIDIA driver|No (CUDA GPUs|XPU devices)|dummy base class|active (GPU backend|drivers)"
    r"|0 compatible backends|Cannot access accelerator|ATen_(cuda|xpu)|_(cuda|xpu)_\w+'"
    r"|(CUDA|XPU) (is )?not available|from the '\w*CPU' backend"
    r"|No module named 'triton\.(backends|language\.extra)\.",
    re.IGNORECASE,
)


def fault_of_stand_in(error: BaseException, too_slow: str | None) -> str | None:
    """The error in a line, if a real GPU would not have raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = frames[-1].f_globals.get("__name__", "") if frames else ""
    line = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, NeedsGpu):
        return line
    if too_slow and isinstance(error, AssertionError):
        return f"the interpreter did not finish {too_slow}, so a check saw no result"
    is_passed_on = module.endswith((".tensors", ".operators", ".timing"))  # the user's own call
    if _WORDS.search(line) or (_DRIVERS.match(module) and not is_passed_on):
        return f"{type(error).__name__}: {line}"
    return None
