"""The code's own check, such as assert_close(out, want), as the reference of a case."""

from __future__ import annotations

import linecache
import re
import sys
from dataclasses import dataclass
from typing import Any

import torch

from xnb.worker.capture.tape import Value
from xnb.worker.compare import RTOL

# Those of allclose and of assert_close, as rtol and atol.
_DEFAULTS = {(1e-5, 1e-8), (1.3e-6, 1e-5), (1e-3, 1e-5), (1.6e-2, 1e-5), (1e-7, 1e-7)}


@dataclass
class Check:
    got: Value
    want: Value
    result: Any  # the tensors themselves
    expected: Any
    rtol: float
    atol: float
    time: int

    def accepts(self, a: Any, b: Any) -> bool:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        rtol, atol = self.tolerance()
        a, b = (each.cpu().float() if each.itemsize == 1 else each.cpu() for each in (a, b))
        return torch.allclose(a, b, rtol, atol, equal_nan=True)

    def tolerance(self) -> tuple[float, float]:
        """Torch's defaults are too tight for a sum in another order, so xnb's own also count."""
        if (self.rtol, self.atol) not in _DEFAULTS or self.expected.dtype not in RTOL:
            return self.rtol, self.atol
        rtol, sizes = RTOL[self.expected.dtype], self.expected.abs().flatten().float()
        sizes = sizes[sizes.isfinite()]
        typical = float(sizes.median()) if len(sizes) else 0.0
        return max(self.rtol, rtol), max(self.atol, float(f"{rtol * typical:.1e}"))


def tolerances(function: str, args: Any, kwargs: dict[str, Any]) -> tuple[float, float]:
    if function == "equal":
        return 0.0, 0.0
    given = {"rtol": 1e-5, "atol": 1e-8} | dict(zip(("rtol", "atol"), args[2:])) | kwargs
    return float(given["rtol"]), float(given["atol"])


def expects_a_difference() -> bool:
    """As in `assert not torch.equal(out, x)`."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("xnb.", "torch.")):
        frame = frame.f_back
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return bool(re.search(r"\bassert not\b|\bassertFalse\b|~\s*torch\.isclose", line))
