"""The code's own check, such as assert_close(out, want), as the reference of a case."""

from __future__ import annotations

import functools
import linecache
import re
import sys
from dataclasses import dataclass
from typing import Any

import torch

from xnb.worker.capture.tape import Value
from xnb.worker.compare import RTOL

# Those of allclose, assert_close and assert_allclose, as rtol and atol.
_DEFAULTS = {(1e-5, 1e-8), (1.3e-6, 1e-5), (1e-3, 1e-5), (1.6e-2, 1e-5), (1e-7, 1e-7), (1e-7, 0.0)}


@dataclass
class Check:
    got: Value
    want: Value
    result: Any  # the tensors themselves
    expected: Any
    rtol: float
    atol: float
    time: int
    is_asserted: bool  # and not only printed

    @functools.cached_property
    def passes(self) -> bool:
        return self.accepts(self.result, self.expected)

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


def read_comparison(
    function: str, args: Any, kwargs: dict[str, Any]
) -> tuple[float, float, bool] | None:
    """The rtol and atol of a torch call that is a check, and whether the code asserts it."""
    frame: Any = sys._getframe()
    in_testing = False
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("xnb.", "torch.")):
        in_testing |= frame.f_globals["__name__"].startswith("torch.testing")
        frame = frame.f_back
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    if re.search(r"\bassert not\b|\bassertFalse\b|~\s*torch\.isclose", line):
        return None
    is_asserted = in_testing or "assert" in line
    if function == "sub" and (limits := _own_allclose(frame, args)):
        return *limits, "assert" in frame.f_code.co_name
    if function == "sub":  # (out - want).abs().max() < 1e-5
        bound = re.search(r"<=?\s*(\d[\d.]*(?:e-?\d+)?)\s*(?:$|[,:)#])", line)
        is_check = (
            bound and "abs" in line and "max" in line and not re.search(r"[/*]|- .* - ", line)
        )
        return (0.0, float(bound[1]), is_asserted) if bound and is_check else None
    if function in ("eq", "__eq__"):
        return (0.0, 0.0, is_asserted) if re.search(r"\ball\(", line) else None
    if function == "equal":
        return 0.0, 0.0, is_asserted
    given = {"rtol": 1e-5, "atol": 1e-8} | dict(zip(("rtol", "atol"), args[2:])) | kwargs
    return float(given["rtol"]), float(given["atol"]), is_asserted


def _own_allclose(frame: Any, sides: Any) -> tuple[float, float] | None:
    """For a function such as Liger's assert_verbose_allclose(a, b, rtol, atol), at its a - b."""
    code, variables = frame.f_code, frame.f_locals
    if "close" not in code.co_name:
        return None
    given = [variables.get(name) for name in code.co_varnames[:2]]
    rtol, atol = variables.get("rtol"), variables.get("atol")
    is_check = {*map(id, given)} == {*map(id, sides[:2])}
    if is_check and isinstance(rtol, int | float) and isinstance(atol, int | float):
        return float(rtol), float(atol)
    return None


def to_keep(checks: list[Check]) -> list[Check]:
    """A case has one tolerance, and it must not hide a check that fails."""
    if any(check.passes for check in checks):  # then a printed False may be meant
        checks = [check for check in checks if check.passes or check.is_asserted]
    for failing in (check for check in checks if not check.passes):
        rtol, atol = failing.tolerance()
        return [c for c in checks if c.tolerance()[0] <= rtol and c.tolerance()[1] <= atol]
    return checks
