"""The ways round JITFunction.run that vendors and libraries add, to make launches cheaper.

They keep kernels under a key with no launch options, and call the kernel's launcher themselves.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.runtime.jit import JITFunction, KernelInterface

Launch = Callable[[Sequence[Any]], Any]  # starts a kernel with these arguments


def full_run() -> Callable[..., Any]:
    """Kunlunxin's 3.0 has a `run` that launches on every hit of its cache, even for a warm-up."""
    return getattr(JITFunction, "default_run", JITFunction.run)


def on_indexing(notice: Callable[[Any], None]) -> None:
    """Tell of each `kernel[grid]`, and send it through `run`, which Kunlunxin's 3.6 does not."""
    plain = KernelInterface.__getitem__

    def index(kernel: Any, grid: Any) -> Any:
        notice(kernel)
        return plain(kernel, grid)

    KernelInterface.__getitem__ = JITFunction.__getitem__ = index


def forget_kernels(kernel: Any) -> None:
    """Empty the caches that could hand a cell the kernel of another configuration."""
    while isinstance(kernel, KernelInterface):
        caches = vars(kernel).get("kernel_cache")  # FlagGems' libentry has one for each device
        for cache in caches if isinstance(caches, tuple) else ():
            cache.clear()
        if hasattr(type(kernel), "default_run"):  # it compiles for a grid, which its key lacks
            kernel.cache.clear()
        kernel = getattr(kernel, "fn", None)


class GridFunction(functools.partial[Any]):
    """Kunlunxin puts the grid's text into its cache key, and a function's text has its address.

    It stays a function, since that compiler treats the same grid differently as a tuple.
    """

    def __repr__(self) -> str:
        return "<grid function>"


class _Launcher:
    def __init__(self, plain: Any, around: Callable[[Launch, Any], None]) -> None:
        self._plain, self._around = plain, around

    def __call__(self, *args: Any, **named: Any) -> None:
        self._around(lambda given: self._plain(*given, **named), args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


def parameters_of(kernel: Any) -> list[str]:
    """Return the names of a launcher's last arguments. Triton 3.0 only numbers them."""
    names = getattr(getattr(kernel.src, "fn", None), "arg_names", None)
    keys = getattr(kernel.src, "signature", ()) if names else ()
    return [names[key] if names and isinstance(key, int) else key for key in keys]


def around_launchers(around: Callable[[Any, Launch, Any], None]) -> None:
    """Every launch ends in a launcher. `around` gets the kernel, the launch and its arguments."""
    plain = triton.compiler.CompiledKernel._init_handles

    @functools.wraps(plain)
    def init_handles(kernel: Any) -> None:
        plain(kernel)
        held = vars(kernel)
        name = "_run" if "_run" in held else "run"  # it moved in Triton 3.5
        if held.get(name) is not None and not isinstance(held[name], _Launcher):
            held[name] = _Launcher(held[name], functools.partial(around, kernel))

    triton.compiler.CompiledKernel._init_handles = init_handles
