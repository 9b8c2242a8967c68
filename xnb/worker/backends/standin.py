"""A Triton driver with no GPU behind it, and a torch that keeps "GPU" tensors on the host."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.utils._triton
import triton

from xnb.worker.backends.base import Backend
from xnb.worker.poison import PoisonMode

_GPUS = ("cuda", "xpu")


def _on_host(value: Any) -> Any:
    names_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] in _GPUS
    return "cpu" if names_gpu else value


class HostMode(PoisonMode):
    """Lets code that was written for a GPU run unchanged."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.xpu):
            return args[0]
        if getattr(func, "__self__", None) in (torch.Tensor.is_cuda, torch.Tensor.is_xpu):
            frame = sys._getframe(1)
            while frame.f_code.co_name == "__torch_function__" and frame.f_back:  # repro.py's mode
                frame = frame.f_back
            caller = frame.f_globals.get("__name__", "")
            return not caller.startswith("torch.")  # torch itself must know the truth
        if func is torch.Tensor.to:
            args = tuple(map(_on_host, args))
        if kwargs and "device" in kwargs:
            kwargs = {**kwargs, "device": _on_host(kwargs["device"])}
        return super().__torch_function__(func, types, args, kwargs)


class _AnyDevice(contextlib.nullcontext[None]):
    def __init__(self, device: Any = None) -> None:
        super().__init__()


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_on_host(device))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)


class _HostGenerator(torch.Generator, metaclass=_AnyGenerator):
    """A generator that is always on the host. HostMode never sees a constructor's device."""


@functools.cache
def _loader_takes_thread_limit() -> bool:
    return "n_max_threads" in inspect.getsource(triton.compiler.CompiledKernel._init_handles)


class StandIn(Backend):
    """A back end that is also Triton's active driver. Subclasses give `target` and `build`."""

    target: Any
    shared_limit = sys.maxsize
    thread_limit = 1024

    def install(self) -> None:
        super().install()
        self.stand_in()

    def stand_in(self) -> None:
        self.utils = self
        triton.runtime.driver.set_active(self)
        torch.utils._triton.has_triton = lambda: True  # torch's own kernels ask before they exist
        torch.Generator = _HostGenerator
        for gpu in (torch.cuda, torch.xpu):
            # Separate objects: torch._dynamo does not import if two of these are one.
            gpu.synchronize = lambda device=None: None
            gpu.set_device = lambda device: None
            gpu.current_device = lambda: 0
            gpu.device = type("device", (_AnyDevice,), {})

    def adopt(self, case: ModuleType) -> None:
        if sparse := sys.modules.get("torch.sparse._triton_ops"):
            vars(sparse)["check_device"] = lambda *args: None

    def tensor_mode(self) -> Any:
        return HostMode()

    def build(self, name: str, binary: bytes, metadata: Any) -> Any:
        """Do what a driver does on loading a kernel. The result is kept as `kernel.function`."""
        return name

    def start(self, function: Any, grid: tuple[int, ...], types: list[Any], values: Any) -> None:
        """Run a built kernel, if this target runs anything."""

    # Triton's driver interface.

    def get_current_target(self) -> Any:
        return self.target

    def get_current_target_inside(self) -> Any:  # Kunlunxin's 3.6 asks this instead
        return self.get_current_target()

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": self.shared_limit, "multiprocessor_count": 1}

    def get_benchmarker(self) -> Callable[..., Any]:
        def benchmark(call: Callable[[], Any], *, quantiles: Any = None, **_: Any) -> Any:
            milliseconds = self.timed(call)
            return [milliseconds] * len(quantiles) if quantiles else milliseconds

        return benchmark

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        self._loading = metadata  # load_binary comes next, and is not given it

        def launch(x: int, y: int, z: int, stream: int, function: Any, *rest: Any) -> None:
            # Two kinds of metadata and two hooks come before the kernel's arguments.
            self.start(function, (x, y, z), list(source.signature.values()), rest[4:])

        return launch

    def load_binary(self, name: str, binary: bytes, *rest: Any) -> tuple[Any, ...]:
        built = self.build(name, binary, self._loading)
        handles = (built, built, 0, 0)  # a module, a function, registers and spills
        return (*handles, self.thread_limit) if _loader_takes_thread_limit() else handles

    def unload_module(self, module: Any) -> None:
        """Free nothing, since nothing is held on a device."""
