"""Tell the failures of the code's own checks from other errors, and see the values they compare."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import traceback
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xnb.model.program import MAIN
from xnb.pysource.reading import is_jit
from xnb.worker import compare, tensors
from xnb.worker.hook.recorder import users_frames
from xnb.worker.patching import around

Comparison = tuple[Any, Any, dict[str, float]]  # two tensors and a tolerance
_TOLERANT = (torch.isclose, torch.allclose, torch.Tensor.isclose, torch.Tensor.allclose)
_EXACT = (torch.equal, torch.Tensor.equal)


def is_check(error: BaseException) -> bool:
    """Return whether the script or a test raised the error on purpose."""
    if isinstance(error, AssertionError | SystemExit) or type(error).__name__ == "Failed":
        return True
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    is_own = module == MAIN or module.rpartition(".")[2].startswith("test_")
    return is_own and "raise " in linecache.getline(frame.f_code.co_filename, line)


def _wants_true() -> bool:
    """Return whether the script itself makes this comparison, and does not assert the opposite."""
    for frame in users_frames(sys._getframe())[:1]:
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return frame.f_globals.get("__name__") == MAIN and "assert not" not in line
    return False


class Checks(TorchFunctionMode):
    """Watches the comparisons that the code makes.

    While `is_lenient`, a check that fails is only counted, so that the later launches are seen.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_lenient, self.failures = False, 0
        self.last: Comparison | None = None
        self.unheeded: Comparison | None = None  # the first that failed
        vars(builtins)["_xnb_forgive"] = self._forgive

        @around(torch.testing, "assert_close")
        def assert_close(plain: Any, *args: Any, **named: Any) -> None:
            try:
                plain(*args, **named)
            except AssertionError:
                if not self._forgive():
                    raise

    def _forgive(self) -> bool:
        self.failures += self.is_lenient
        self.unheeded = None if self.is_lenient else self.unheeded or self.last
        return self.is_lenient

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TOLERANT and len(args) >= 2:
            given = dict(zip(("rtol", "atol"), args[2:])) | (kwargs or {})
            tolerance = {"rtol": given.get("rtol", 1e-5), "atol": given.get("atol", 1e-8)}
            self.last = args[0], args[1], tolerance
        elif func in _EXACT and len(args) == 2:
            self.last = args[0], args[1], {"rtol": 0.0, "atol": 0.0}
        result = func(*args, **(kwargs or {}))
        if result is False and func in (torch.allclose, torch.Tensor.allclose) and _wants_true():
            self._forgive()  # many scripts only print it
        return result

    def difference(self, written: set[int]) -> compare.Difference | None:
        """Return what the last comparison found. `written` has the storages that kernels were given."""
        if self.last is None:
            return None
        *sides, tol = self.last
        if any(each.layout != torch.strided or each.is_quantized for each in sides):
            return None
        sides.sort(key=lambda each: each.untyped_storage().data_ptr() not in written)
        got, want = ({"output": each.detach()} for each in tensors.to_host(sides))
        if compare.mismatch_in_form(got, want):
            return None
        return next((each for each in compare.differences(got, want, tol) if each.count), None)


def forgiving(tree: ast.Module) -> ast.Module:
    """Let `Checks` see the script's assert statements."""
    in_kernels = {node for kernel in filter(is_jit, ast.walk(tree)) for node in ast.walk(kernel)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and node not in in_kernels:
            forgiven = ast.Call(ast.Name("_xnb_forgive", ast.Load()), [], [])
            node.test = ast.BoolOp(ast.Or(), [node.test, forgiven])
    return ast.fix_missing_locations(tree)
