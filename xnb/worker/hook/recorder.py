"""Hand each Triton launch of the user's code to a function, in place of making it."""

from __future__ import annotations

import contextlib
import functools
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
from xnb.worker.no_gpu import kunlunxin
from xnb.worker.no_gpu.card import Uncompiled
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.overrides import own_work

Meta = dict[str, Any]  # a launch's arguments by name, as a grid function gets them
_TOOLCHAIN = {"torch", "triton", "numpy", "xnb", "pytest", "_pytest", "pluggy"}
_TOOLCHAIN |= sys.stdlib_module_names
_WRAPPER_FIELDS = {
    "TensorWrapper": ("base", "dtype"),
    "TensorDescriptor": ("base", "shape", "strides", "block_shape", "padding"),
}


@dataclass
class Launch:
    """A launch as the bare kernel sees it, after autotune and heuristics."""

    kernel: Any
    grid: Any
    outermost: Any  # the kernel with its wrappers
    arguments: Meta = field(default_factory=dict)  # those of run time
    constants: Meta = field(default_factory=dict)  # constexprs and launch options
    heuristics: Meta = field(default_factory=dict)
    tuned: dict[str, list[Any]] = field(default_factory=dict)
    has_buffer_from_tile: bool = False  # the caller computed a tensor's size from a tile
    caller: FrameType | None = None
    is_warmup: bool = False

    @property
    def given(self) -> Meta:
        return self.arguments | self.constants

    @property
    def tensors(self) -> list[Any]:
        return tensors_in([*self.arguments.values()])

    def in_order(self) -> tuple[list[Any], Meta]:
        """Return the arguments by position, since one may be called `self`, and the options."""
        options = self.given
        return [options.pop(name) for name in self.kernel.arg_names], options


def has_device() -> bool:
    return torch.cuda.is_available() or torch.xpu.is_available()


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """Return that frame and its callers, without those of the toolchain."""
    return [each for each, _ in traceback.walk_stack(frame) if is_users(each)] if frame else []


def is_users(frame: FrameType) -> bool:
    """Return whether the frame is of neither torch, Triton, pytest, Python nor xnb."""
    module = str(frame.f_globals.get("__name__"))
    if module == "__main__":
        return not frame.f_code.co_filename.startswith(str(PACKAGE))
    return module.partition(".")[0] not in _TOOLCHAIN or module.startswith("torch.sparse.")


def layers(value: Any) -> list[Any]:
    """Return a kernel's wrappers, outermost first, and then the kernel. Other values have none."""
    found = []
    while type(value).__name__ == "ConstexprFunction" or isinstance(
        value, KernelInterface | InterpretedFunction
    ):
        found.append(value)
        value = getattr(value, "fn", None)
    return found


def is_tritons(kernel: Any) -> bool:
    return kernel.fn.__module__.partition(".")[0] == "triton"


def source_of(kernel: Any) -> str:
    """Return a bare kernel's source, with Triton's own decorator and no other."""
    if not isinstance(kernel, KernelInterface | InterpretedFunction):
        return f"@triton.constexpr_function\n{kernel.src}"
    names = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    values = {name: getattr(kernel, name, None) for name in names}  # versions differ
    options = ", ".join(f"{name}={value!r}" for name, value in values.items() if value)
    decorator = f"@triton.jit({options})" if options else "@triton.jit"
    return f"{decorator}\n{compilable(kernel).src}"


def wrapper_arguments(value: Any) -> list[Any]:
    """Return the arguments that made one of Triton's wrappers of a tensor. Other values have none."""
    fields = _WRAPPER_FIELDS.get(type(value).__name__, ())
    return [getattr(value, each) for each in fields if hasattr(value, each)]


def tensors_in(value: Any) -> list[Any]:
    parts = value if isinstance(value, tuple | list) else wrapper_arguments(value)
    return [value] if torch.is_tensor(value) else [t for part in parts for t in tensors_in(part)]


def compilable(kernel: Any) -> Any:
    return JITFunction(kernel.fn) if isinstance(kernel, InterpretedFunction) else kernel


def as_tensor(value: Any) -> Any:
    """Return a view for what only acts as a tensor, such as the StridedBuffer of FlagGems."""
    if torch.is_tensor(value) or not hasattr(value, "untyped_storage"):
        return value
    storage = value.untyped_storage()
    flat = torch.empty(0, dtype=value.dtype, device=storage.device).set_(storage)
    start = (value.data_ptr() - storage.data_ptr()) // flat.element_size()
    backwards = min(value.stride(), default=0) < 0  # torch has no such view
    return flat[start:] if backwards else flat.as_strided(value.shape, value.stride(), start)


def _resolve(wrapped: list[Any], args: Any, grid: Any, options: Meta, forced: Config) -> Launch:
    """Do the work of a kernel's wrappers, with no timing.

    `forced` replaces launch options, and constexprs that the call itself does not give.
    """
    launch = Launch(wrapped[-1], grid, outermost=wrapped[0])
    parameters, names = compilable(wrapped[-1]).params, launch.kernel.arg_names
    defaults = {p.name: p.default for p in parameters if p.has_default}
    derived = [name for each in wrapped if isinstance(each, Heuristics) for name in each.values]
    named = dict(zip(names, args))
    given = named | options
    forced = {k: v for k, v in forced.items() if k not in given or k not in names}
    for layer in wrapped:
        if isinstance(layer, Autotuner):
            unset = [name for name in names if name not in {*defaults, *given, *derived}]
            kunlunxin.generate_configs(layer, named, unset)
            with patch.object(layer, "nargs", named, create=True):
                configs = layer.prune_configs({k: v for k, v in given.items() if k not in named})
            is_first = getattr(layer, "best_config", None) is None
            layer.best_config = best = max(configs, key=lambda c: _agreements(c, forced))
            given |= best.all_kwargs() | forced
            for name, value in best.all_kwargs().items():
                launch.tuned[name] = [each.all_kwargs().get(name, value) for each in configs]
            if is_first and len(layer.configs) > 1:  # tuning leaves reset_to_zero at 0
                layer.pre_hook(given, reset_only=True)
            if best.pre_hook:
                best.pre_hook(given)
        elif isinstance(layer, Heuristics):
            launch.heuristics |= layer.values
            for name, heuristic in layer.values.items():
                given[name] = forced[name] if name in forced else heuristic(given | forced)
    run_time = {p.name for p in parameters if not p.is_constexpr} - {*launch.tuned, *derived}
    for name, value in (defaults | given | forced).items():
        (launch.arguments if name in run_time else launch.constants)[name] = as_tensor(value)
    return launch


def _agreements(config: Any, forced: Config) -> int:
    return sum(forced.get(name) == value for name, value in config.all_kwargs().items())


@contextlib.contextmanager
def recording(
    handle: Callable[[Launch, Callable[[], Any]], Any],
    on_device: bool,
    stand_in: ShownDevice | None = None,
    forced: Callable[[str], Config] | None = None,
) -> Iterator[None]:
    """Give each launch to `handle`, with a function that makes it as written on a real GPU.

    `forced` gives the axes for a kernel's name. With it, `handle` also gets the warm-ups.
    Every patch is undone at the end.
    """
    stand_in, busy = stand_in or ShownDevice(), threading.local()

    def hooked(plain: Callable[..., Any]) -> Callable[..., Any]:
        @torch.compiler.disable
        def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool = False, **options: Any) -> Any:
            wrapped, is_nested = layers(kernel), getattr(busy, "now", False)
            is_kernel = isinstance(wrapped[-1], JITFunction | InterpretedFunction)
            is_wanted = forced or not warmup
            with patch.object(busy, "now", True, create=True):
                start = functools.partial(plain, kernel, *args, grid=grid, warmup=warmup, **options)
                if is_nested or not is_kernel or (on_device and not is_wanted):
                    return start()
                axes = forced(wrapped[-1].__name__) if forced else {}
                launch = _resolve(wrapped, args, grid, options, axes)
                launch.caller = vars(busy).pop("caller", None) or sys._getframe()
                launch.is_warmup = warmup
                stand_in.timing.has_launched |= not warmup
                with own_work(), _disable_current_modes():
                    built = handle(launch, start) if is_wanted else None
                if on_device and built is not None:
                    return built
                return Uncompiled(launch.kernel, launch.constants, built)

        return run

    # Other libraries' wrappers may go round JITFunction.run, but not round kernel[grid].
    outermost = hooked(lambda kernel, /, *args, **options: kernel.run(*args, **options))

    def index(kernel: Any, grid: Any) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            if is_active:  # the code may keep this function for later
                busy.caller = sys._getframe(1)
            run = outermost if is_active else type(kernel).run
            return run(kernel, *args, grid=grid, warmup=False, **options)

        return call

    is_active = True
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
            is_active = False
