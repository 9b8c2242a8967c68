"""Find the parts of an injected fault: in the IR, in the interpreter and in torch."""

from __future__ import annotations

import contextlib
from typing import Any

from torch.overrides import TorchFunctionMode

from xnb.model.abilities import Injection
from xnb.worker.inject import interpreter, ir


class BrokenStridedCopy(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "copy_" and not args[1].is_contiguous():
            raise RuntimeError("injected: CUDA error: invalid device function")
        result = func(*args, **(kwargs or {}))
        if name in ("add", "mul") and not result.numel():
            return result.new_zeros([max(size, 1) for size in result.shape])
        return result


class BrokenVariance(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("var", "mean") and args[0].numel() >= 1 << 24:
            return result + 0.01
        return result


_IN_TORCH: dict[Injection, Any] = {
    Injection.BREAK_STRIDED_COPY: BrokenStridedCopy,
    Injection.BREAK_VARIANCE: BrokenVariance,
}


class FaultModel:
    """A fault is the function of its name in ir.py and in interpreter.py, if they have one."""

    def __init__(self, injection: Injection) -> None:
        self._in_ir = getattr(ir, injection.name.lower(), None)
        self.in_interpreter = getattr(interpreter, injection.name.lower(), None)
        self.in_torch = _IN_TORCH.get(injection, contextlib.nullcontext)
        self.needs_compiler = self._in_ir is not None and self.in_interpreter is None

    def put_into(self, ttir: Any) -> Any:
        return ir.rewrite(ttir, self._in_ir) if self._in_ir else ttir
