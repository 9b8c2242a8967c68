"""The target `interpreter`, which is Triton's own, in NumPy. It shows what the source means."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import GridExecutor
from triton.runtime.jit import JITFunction

from xnb.model.axes import is_pow2
from xnb.model.errors import XnbError
from xnb.model.statuses import Phase, Status
from xnb.model.strays import Access, Stray
from xnb.model.vendors import KUNLUNXIN
from xnb.worker.backends import intel
from xnb.worker.backends.interpreter.fixes import apply_fixes
from xnb.worker.backends.interpreter.launch import here, launch, use_rewritten_functions
from xnb.worker.backends.interpreter.ops import (
    LOAD,
    STORE,
    UPDATE,
    WRITES,
    before,
    element_size,
    replaces,
)
from xnb.worker.backends.standin import StandIn
from xnb.worker.backends.watch import Watch
from xnb.worker.guards import MAX_GUARD_BYTES, Guards
from xnb.worker.refusal import Refusal

# It ignores launch options, so it takes those of the usual back ends.
_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "grf_mode", "enable_fp_fusion"}
# A compiler's front end would raise these too.
_FRONT_END = (NameError, AttributeError, TypeError, ValueError, ZeroDivisionError, KeyError)


class Bounds:
    """Ends a launch at its first stray access, before that touches any memory."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._forges = watch, False
        self.begin(Guards("", {}))
        before(LOAD, *WRITES)(self._check)

        @replaces("create_int_to_ptr")
        def forge(plain: Any, *args: Any) -> Any:
            if not self._forges:  # such an address may be in a tensor that is no argument
                self._forges = True
                alive = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
                held = [each.untyped_storage() for each in alive if each.layout == torch.strided]
                self._allow([(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in held])
            return plain(*args)

    def begin(self, guards: Guards) -> None:
        self.guards, self._forges = guards, False
        self._allow([])

    def _allow(self, more: list[tuple[int, int]]) -> None:
        spans = sorted({(0, 0), *more, *(zone.span for zone in self.guards.zones)})
        self._starts, ends = np.array(spans, dtype=np.int64).T
        self._ends = np.maximum.accumulate(ends)  # one storage may lie inside another

    def locate(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where the storage below each address starts, and whether it is outside that."""
        below = np.searchsorted(self._starts, addresses, side="right") - 1
        return self._starts[below], (below < 0) | (addresses + size > self._ends[below])

    def _check(self, pointers: Any, mask: np.ndarray, operation: str) -> None:
        addresses, size = pointers.data.view(np.int64), element_size(pointers)
        starts, outside = self.locate(np.array([addresses.min(), addresses.max()]), size)
        if starts[0] == starts[1] and not outside.any():
            return
        addresses = addresses[np.broadcast_to(mask, addresses.shape)]
        _, outside = self.locate(addresses, size)
        if outside.any():
            access: Access = "read" if operation == LOAD else "write"
            stray = self._describe(np.unique(addresses[outside]), access)
            self._watch.went_astray(stray | {"place": here()})

    def _describe(self, addresses: np.ndarray, access: Access) -> Stray:
        def distance(span: tuple[int, int]) -> int:
            return int(np.abs(addresses[:, None] - span).min())

        kernel, zones = self.guards.kernel, self.guards.zones
        zone = min(zones, key=lambda zone: distance(zone.span), default=None)
        if zone and distance(zone.span) <= MAX_GUARD_BYTES:
            return zone.stray(kernel, access, addresses)
        return Stray(
            kernel=kernel,
            access=access,
            tensor="",
            memory=(0, 0),
            count=len(addresses),
            offsets=[],
            farthest=0,
        )


class Interpreter(StandIn):
    target = GPUTarget("cuda", 80, 32)  # for launch code that asks
    on_launch: Callable[[], None] | None = None

    def guard(self, kernel: str, arguments: intel.Keywords) -> Guards:
        guards = super().guard(kernel, arguments)
        self.bounds.begin(guards)
        if self.on_launch:
            self.on_launch()
        return guards

    def option_names(self) -> set[str]:
        return {*_OPTIONS, *intel.WARP_SIZE_NAMES}

    def install(self) -> None:
        if self.fault and self.fault.needs_compiler:
            said = f"{self.setup.inject} breaks a compiler, and the interpreter has none."
            raise XnbError(f"{said} Use intel-cpu.")
        interpret(self._call)
        self.stand_in()
        self.bounds = Bounds(self.watch)  # below a fault, whose stray accesses it must see
        if self.fault and self.fault.in_interpreter:
            self.fault.in_interpreter()

        @before(STORE, UPDATE)
        def note_store(pointers: Any, *_: Any) -> None:
            self.watch.current.stores.add((8 * element_size(pointers), pointers.data.shape))

    def _call(self, executor: Any, args: Sequence[Any], options: intel.Keywords) -> None:
        _check_options(options)
        if options.get("warmup"):
            return
        name, parameters = executor.fn.__name__, list(inspect.signature(executor.fn).parameters)
        self.watch.begin_kernel(name, _source(executor.fn))
        self.watch.kernel_is(executor.fn)

        def start(given: Sequence[Any]) -> None:
            launch(executor, given[: len(args)], dict(zip(options, given[len(args) :])))

        names, given = [*parameters[: len(args)], *options], [*args, *options.values()]
        kernel = JITFunction(executor.fn) if self.recording else None
        with self.frozen(kernel, executor.grid, dict(zip(names, given))):
            self.launch(name, start, names, given)

    def classify(self, error: Exception, phase: Phase | None) -> tuple[Status, str | None]:
        if type(error).__name__ == "InterpreterError":
            root: BaseException = error
            while root.__cause__ is not None:
                root = root.__cause__
            frames = traceback.extract_tb(root.__traceback__)
            if frames and "static_assert" in frames[-1].name:
                return "invalid", "ruled_out"
            raised, is_refused = error.__cause__, "not supported in interpreter" in str(error)
            if is_refused or isinstance(raised, NotImplementedError):  # those words are Triton's
                return "invalid", "unsupported"
            if isinstance(raised, _FRONT_END):
                return "compile_error", None
        return super().classify(error, phase)


def interpret(call: Callable[[Any, Sequence[Any], intel.Keywords], None] = launch) -> None:
    """Give Triton's interpreter the compiler's meaning, and send each launch to `call`."""
    apply_fixes()
    use_rewritten_functions()
    GridExecutor.__call__ = lambda executor, /, *args, **options: call(executor, args, options)


def _check_options(options: intel.Keywords) -> None:
    """Refuse what Intel's and NVIDIA's compilers both refuse."""
    if KUNLUNXIN.triton_backend in triton.backends.backends:  # it has no warps, and may take any
        return
    for name in ("num_warps", "num_ctas", "num_stages"):
        value = options.get(name)
        if value is None:
            continue
        if not hasattr(value, "__index__"):
            message = f"{name} must be a whole number, and it is {value!r}."
            raise Refusal("bad_option", message, "compile_error")
        if name != "num_stages" and not is_pow2(int(value)):
            message = f"{name} must be a power of 2, and it is {value}."
            raise Refusal("not_power_of_two", message, "compile_error")


@functools.cache
def _source(function: Any) -> str:
    with contextlib.suppress(OSError, SyntaxError):
        return inspect.getsource(function)
    return ""
