"""The code's own checks: telling their errors from others, and seeing the values that they compare."""

from __future__ import annotations

import ast
import builtins
import functools
import linecache
import sys
import traceback
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xnb.model.program import MAIN
from xnb.model.source import is_jit
from xnb.worker import compare, tensors
from xnb.worker.hook.recorder import users_frames
from xnb.worker.poison import PoisonMode

_GPUS = ("cuda", "xpu")
_TOLERANT = (torch.isclose, torch.allclose, torch.Tensor.isclose, torch.Tensor.allclose)
_EXACT = (torch.equal, torch.Tensor.equal)


def is_check(error: BaseException, own_modules: set[str]) -> bool:
    """Whether the code raised it on purpose."""
    if isinstance(error, AssertionError | SystemExit) or type(error).__name__ == "Failed":
        return True
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    source = linecache.getline(frame.f_code.co_filename, line)
    return frame.f_globals.get("__name__") in own_modules and "raise " in source


def _wants_true() -> bool:
    """Whether the script itself makes this comparison, and does not assert the opposite."""
    for frame in users_frames(sys._getframe())[:1]:
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        return frame.f_globals.get("__name__") == MAIN and "assert not" not in line
    return False


class Checks(TorchFunctionMode):
    """While `is_lenient`, a check that fails is only counted, so that the later launches are seen."""

    def __init__(self) -> None:
        super().__init__()
        self.is_lenient, self.failures = False, 0
        self.last: tuple[Any, Any, dict[str, float]] | None = None  # comparison
        self.unheeded: tuple[Any, Any, dict[str, float]] | None = None  # one that failed
        vars(builtins)["_xnb_forgive"] = self._forgive
        plain = torch.testing.assert_close

        @functools.wraps(plain)
        def assert_close(*args: Any, **named: Any) -> None:
            try:
                plain(*args, **named)
            except AssertionError:
                if not self._forgive():
                    raise

        torch.testing.assert_close = assert_close

    def _forgive(self) -> bool:
        self.failures += self.is_lenient
        self.unheeded = None if self.is_lenient else self.unheeded or self.last
        return self.is_lenient

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TOLERANT and len(args) >= 2:
            given = dict(zip(("rtol", "atol"), args[2:])) | (kwargs or {})
            self.last = (
                args[0],
                args[1],
                {"rtol": given.get("rtol", 1e-5), "atol": given.get("atol", 1e-8)},
            )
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

    class Asserts(ast.NodeTransformer):
        def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
            return node if is_jit(node) else self.generic_visit(node)

        def visit_Assert(self, node: ast.Assert) -> ast.AST:
            forgiven = ast.Call(ast.Name("_xnb_forgive", ast.Load()), [], [])
            node.test = ast.BoolOp(ast.Or(), [node.test, forgiven])
            return node

    return ast.fix_missing_locations(Asserts().visit(tree))


class OnThisGpu(PoisonMode):
    """Lets code that names another vendor's GPU run on the one that is here."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        for other in (getattr(torch, name) for name in _GPUS if name != device):
            other.synchronize = getattr(torch, device).synchronize

    def _here(self, value: Any) -> Any:
        kind = str(value).partition(":")[0] if isinstance(value, str | torch.device) else None
        return self._device if kind in _GPUS and kind != self._device else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.xpu):
            func = getattr(torch.Tensor, self._device)
        elif func is torch.Tensor.to:
            args = tuple(map(self._here, args))
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": self._here(kwargs["device"])}
        return super().__torch_function__(func, types, args, kwargs)
