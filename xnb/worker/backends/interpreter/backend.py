"""interpreter: Triton's own, in NumPy. It shows what the source means."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from xnb.model.errors import XnbError
from xnb.model.statuses import Phase, Status
from xnb.worker.backends import intel
from xnb.worker.backends.interpreter.fixes import apply_fixes
from xnb.worker.backends.interpreter.launch import launch, use_rewritten_functions
from xnb.worker.backends.standin import StandIn

# It ignores launch options, so it takes those of the usual back ends.
_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "grf_mode", "enable_fp_fusion"}
_UNSUPPORTED = re.compile(r"NotImplementedError|not supported in interpreter")
_FRONT_END = re.compile(r"^\W*(InterpreterError\W+)*(Name|Attribute|Type|Value|UnboundLocal)Error")


class Interpreter(StandIn):
    target = GPUTarget("cuda", 80, 32)  # for launch code that asks
    on_launch: Callable[[list[Any]], None] | None = None

    def option_names(self) -> set[str]:
        return {*_OPTIONS, *intel.WARP_SIZE_NAMES}

    def install(self) -> None:
        if self.fault and self.fault.needs_compiler:
            name = self.setup.inject
            raise XnbError(
                f"{name} breaks a compiler, and the interpreter has none. Use intel-cpu."
            )
        self.stand_in()
        apply_fixes()
        use_rewritten_functions()
        if self.fault and self.fault.in_interpreter:
            self.fault.in_interpreter()

        def call(executor: Any, *args: Any, **options: Any) -> None:
            if options.get("warmup"):
                return
            self.watch.begin_kernel(executor.fn.__name__, _source(executor.fn))
            self.watch.kernel_is(executor.fn)
            self.watch.launches += 1
            if self.on_launch:
                self.on_launch([*args, *options.values()])
            self.watch.ran_for(self.timed(lambda: launch(executor, args, options)))

        interpreter.GridExecutor.__call__ = call

    def classify(self, error: Exception, phase: Phase | None) -> tuple[Status, str | None]:
        if type(error).__name__ == "InterpreterError":
            frame, inner = None, error.__cause__
            while inner is not None:
                frame, inner = inner.__traceback__, inner.__cause__
            while frame is not None and frame.tb_next is not None:
                frame = frame.tb_next
            if frame is not None and "static_assert" in frame.tb_frame.f_code.co_name:
                return "invalid", "ruled_out"
            if _UNSUPPORTED.search(str(error)):
                return "invalid", "unsupported"
            if _FRONT_END.search(str(error).replace("\\", "")):  # a compiler would refuse it
                return "compile_error", None
        return super().classify(error, phase)


@functools.cache
def _source(function: Any) -> str:
    with contextlib.suppress(OSError, SyntaxError):
        return inspect.getsource(function)
    return ""
