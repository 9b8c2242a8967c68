"""Reports each Triton launch before it happens. With no GPU, it runs in the interpreter."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import mmap
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import _disable_current_modes
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

from xnb.files import PACKAGE
from xnb.model.axes import Config
from xnb.model.jobs import Setup
from xnb.notes import say
from xnb.worker.backends.intel import Keywords
from xnb.worker.backends.interpreter import backend as interpreter
from xnb.worker.fork_server import fork
from xnb.worker.hook import block_pointers
from xnb.worker.no_gpu import kunlunxin
from xnb.worker.no_gpu.card import Uncompiled
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.overrides import own_work

_TOOLCHAIN = {"torch", "triton", "numpy", "xnb", "pytest", "_pytest", "pluggy"}
_TOOLCHAIN |= sys.stdlib_module_names
INTERPRETER_SECONDS = 20
_TOO_SLOW = f"over {INTERPRETER_SECONDS} s"


@dataclass
class Launch:
    """A launch as the bare kernel sees it, once autotune and heuristics have had their say."""

    kernel: Any
    grid: Any
    arguments: Keywords = field(default_factory=dict)  # those of run time
    constants: Keywords = field(default_factory=dict)  # constexprs and launch options
    heuristics: Keywords = field(default_factory=dict)
    tuned: dict[str, list[Any]] = field(default_factory=dict)
    made_from_tile: list[str] = field(default_factory=list)  # tensors whose size may follow one
    caller: FrameType | None = None
    outermost: Any = None  # the kernel with its wrappers
    is_warmup: bool = False


Handler = Callable[[Launch, Callable[[], Any]], Any]


def has_device() -> bool:
    return torch.cuda.is_available() or torch.xpu.is_available()


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """Return that frame and its callers, less those of torch, Triton, pytest, Python and xnb."""
    frames = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    return [each for each in frames if not _is_toolchain(each)]


def _is_toolchain(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    if module == "__main__":
        return frame.f_code.co_filename.startswith(str(PACKAGE))
    return module.partition(".")[0] in _TOOLCHAIN and not module.startswith("torch.sparse.")


def layers(value: Any) -> list[Any]:
    """A kernel's wrappers, outermost first, then the kernel. Empty for anything else."""
    found = []
    while type(value).__name__ == "ConstexprFunction" or isinstance(
        value, KernelInterface | InterpretedFunction
    ):
        found.append(value)
        value = getattr(value, "fn", None)
    return found


def source_of(kernel: Any) -> str:
    """With Triton's own decorator and no other."""
    if not isinstance(kernel, KernelInterface | InterpretedFunction):
        return f"@triton.constexpr_function\n{kernel.src}"
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    values = {name: getattr(kernel, name, None) for name in names}  # versions differ
    options = ", ".join(f"{name}={value!r}" for name, value in values.items() if value)
    decorator = f"@triton.jit({options})" if options else "@triton.jit"
    return f"{decorator}\n{compilable(kernel).src}"


def unpack(value: Any) -> tuple[str, list[Any]] | None:
    """For Triton's wrappers of a tensor: the class's dotted name, and the arguments to it."""
    name = type(value).__name__
    fields = {
        "TensorWrapper": ("base", "dtype"),
        "TensorDescriptor": ("base", "shape", "strides", "block_shape", "padding"),
    }.get(name)
    parts = [getattr(value, each) for each in fields or () if hasattr(value, each)]
    return (f"{type(value).__module__}.{name}", parts) if fields else None


def tensors_in(value: Any) -> list[Any]:
    parts = value if isinstance(value, tuple | list) else (unpack(value) or ("", []))[1]
    return [value] if torch.is_tensor(value) else [t for part in parts for t in tensors_in(part)]


def compilable(kernel: Any) -> Any:
    return JITFunction(kernel.fn) if isinstance(kernel, InterpretedFunction) else kernel


def as_tensor(value: Any) -> Any:
    """Triton takes anything with a data_ptr, such as the StridedBuffer of FlagGems."""
    if torch.is_tensor(value) or not hasattr(value, "untyped_storage"):
        return value
    storage = value.untyped_storage()
    flat = torch.empty(0, dtype=value.dtype, device=storage.device).set_(storage)
    start = (value.data_ptr() - storage.data_ptr()) // flat.element_size()
    backwards = min(value.stride(), default=0) < 0  # torch has no such view
    return flat[start:] if backwards else flat.as_strided(value.shape, value.stride(), start)


def _resolve(wrapped: list[Any], args: Any, grid: Any, options: Keywords, forced: Config) -> Launch:
    """`forced` replaces options, and constexprs that the call itself does not give."""
    launch = Launch(wrapped[-1], grid, outermost=wrapped[0])
    parameters, names = compilable(wrapped[-1]).params, launch.kernel.arg_names
    named = dict(zip(names, args))
    given = named | options
    forced = {k: v for k, v in forced.items() if k not in given or k not in names}
    for layer in wrapped:
        if isinstance(layer, Autotuner):
            derived = [n for each in wrapped if isinstance(each, Heuristics) for n in each.values]
            unset = [
                p.name for p in parameters if not (p.has_default or p.name in {*given, *derived})
            ]
            kunlunxin.generate_configs(layer, named, unset)
            with patch.object(layer, "nargs", named, create=True):
                configs = layer.prune_configs({k: v for k, v in given.items() if k not in named})
            last: Any = getattr(layer, "best_config", None)
            layer.best_config = best = max(configs, key=lambda c: _fit(c, forced))
            given |= best.all_kwargs() | forced
            for name, value in best.all_kwargs().items():
                launch.tuned[name] = [each.all_kwargs().get(name, value) for each in configs]
            if last is None and len(layer.configs) > 1:  # tuning leaves reset_to_zero at 0
                layer.pre_hook(given, reset_only=True)
            if best.pre_hook:
                best.pre_hook(given)
        elif isinstance(layer, Heuristics):
            launch.heuristics |= layer.values
            for name, heuristic in layer.values.items():
                given[name] = forced[name] if name in forced else heuristic(given | forced)
    given = {p.name: p.default for p in parameters if p.has_default} | given | forced
    run_time = {p.name for p in parameters if not p.is_constexpr} - {
        *launch.tuned,
        *launch.heuristics,
    }
    for name, value in given.items():
        (launch.arguments if name in run_time else launch.constants)[name] = as_tensor(value)
    return launch


def _fit(config: Any, forced: Config) -> int:
    return sum(forced.get(name) == value for name, value in config.all_kwargs().items())


@contextlib.contextmanager
def recording(
    handle: Handler,
    on_device: bool,
    stand_in: ShownDevice | None = None,
    forced: Callable[[str], Config] | None = None,
) -> Iterator[None]:
    """`handle` gets each launch, and a function that makes it. Every patch is undone at the end.

    With `forced`, which gives a kernel's axes, `handle` makes the launches itself, warm-ups too.
    """
    stand_in = stand_in or ShownDevice()
    busy, given_up = threading.local(), set()

    def interpret(launch: Launch) -> None:
        problem = "" if launch.kernel in given_up else _interpret(launch)
        if problem:
            given_up.add(launch.kernel)
            if problem == _TOO_SLOW:
                stand_in.too_slow = launch.kernel.__name__
            say(
                f"{launch.kernel.__name__} did not run in the interpreter ({problem}). "
                "Its case stands, but later code sees its outputs unwritten."
            )

    def hooked(plain: Callable[..., Any]) -> Callable[..., Any]:
        @torch.compiler.disable
        def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool = False, **options: Any) -> Any:
            wrapped, outer = layers(kernel), getattr(busy, "now", False)
            ours = isinstance(wrapped[-1], JITFunction | InterpretedFunction)
            with patch.object(busy, "now", True, create=True):
                start = functools.partial(plain, kernel, *args, grid=grid, warmup=warmup, **options)
                if outer or not ours or (warmup and on_device and not forced):
                    return start()
                axes = forced(wrapped[-1].__name__) if forced else {}
                launch = _resolve(wrapped, args, grid, options, axes)
                launch.caller = vars(busy).pop("caller", None) or sys._getframe()
                launch.is_warmup, built = warmup, None
                with own_work(), _disable_current_modes():
                    if on_device:
                        built = handle(launch, start)
                    elif forced or not warmup:
                        stand_in.timing.has_launched |= not warmup
                        built = handle(launch, lambda: interpret(launch))
                if on_device and built is not None:
                    return built
                return Uncompiled(launch.kernel, dict(launch.constants), built)

        return run

    # Other libraries' wrappers may go round JITFunction.run, but not round kernel[grid].
    outermost = hooked(lambda kernel, /, *args, **options: kernel.run(*args, **options))

    def index(kernel: Any, grid: Any) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            if active:
                busy.caller = sys._getframe(1)
            run = outermost if active else type(kernel).run
            return run(kernel, *args, grid=grid, warmup=False, **options)

        return call

    active = True
    with contextlib.ExitStack() as stack:
        for kind in (JITFunction, KernelInterface):  # Kunlunxin's JITFunction has its own
            stack.enter_context(patch.object(kind, "__getitem__", index))
        for kind in (JITFunction, InterpretedFunction, Autotuner, Heuristics):
            if hasattr(kind, "run"):  # 3.3's InterpretedFunction has none
                stack.enter_context(patch.object(kind, "run", hooked(kind.run)))
        if not on_device:
            stand_in.enter(stack)
        try:
            yield
        finally:
            active = False


def _interpret(launch: Launch) -> str:
    """Run it for the sake of later launches, and say what went wrong, if anything.

    It runs in a fork: a broken kernel may crash or hang, and the interpreter patches Triton.
    """
    if sys.platform == "win32":
        return "Windows cannot fork"
    storages = [t.untyped_storage() for t in tensors_in([*launch.arguments.values()])]
    if any(storage.device.type != "cpu" for storage in storages):
        return "one of its tensors was made earlier, on the GPU"
    sizes = {each.data_ptr(): each.nbytes() for each in storages if each.nbytes()}
    shared, problem = {at: mmap.mmap(-1, size) for at, size in sizes.items()}, mmap.mmap(-1, 200)
    pid = fork()
    if pid == 0:
        try:
            faulthandler.disable()
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, INTERPRETER_SECONDS)  # fair on a busy machine
            signal.alarm(6 * INTERPRETER_SECONDS)
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
            lacks_block_pointers = block_pointers.are_removed()
            interpreter.Interpreter(Setup("interpreter", "interpreter")).stand_in()
            interpreter.interpret()  # with no guards, since the script would go on on a GPU too
            if lacks_block_pointers:
                block_pointers.put_back()
            JITFunction.__call__ = lambda f, /, *a, **k: InterpretedFunction(f.fn)(*a, **k)
            bare = InterpretedFunction(launch.kernel.fn)
            named = launch.arguments | launch.constants
            grid = launch.grid(named) if callable(launch.grid) else launch.grid
            in_order = [named.pop(name) for name in launch.kernel.arg_names]  # one may be `self`
            bare[tuple(grid)](*in_order, **named)
            for at, size in sizes.items():
                shared[at].write((ctypes.c_char * size).from_address(at))
            os._exit(0)
        except Exception as error:
            problem.write(str(error).encode()[:200])
        finally:
            os._exit(1)
    if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        died = _TOO_SLOW if -code in (signal.SIGPROF, signal.SIGALRM) else "it crashed"
        return problem[:].rstrip(b"\0").decode(errors="replace") or died
    for at, size in sizes.items():
        ctypes.memmove(at, shared[at][:], size)
    return ""
