"""Close the ways round JITFunction.run that vendors and libraries add to make launches cheaper.

They keep kernels under a key with no launch options, and call the kernel's launcher themselves.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import triton
from triton.runtime.jit import JITFunction, KernelInterface

from xnb.worker.backends.watch import Watch
from xnb.worker.patching import around

Launch = Callable[[Sequence[Any]], Any]  # starts a kernel with these arguments


def full_run() -> Callable[..., Any]:
    """Return the `run` that heeds `warmup`. In Kunlunxin's 3.0 the usual one may launch."""
    return getattr(JITFunction, "default_run", JITFunction.run)


def on_indexing(watch: Watch) -> None:
    """Send each `kernel[grid]` through `run`, which Kunlunxin's 3.6 does not do."""

    @around(KernelInterface, "__getitem__")
    def index(plain: Any, kernel: Any, grid: Any) -> Any:
        start_afresh(kernel, watch)
        return plain(kernel, grid)

    JITFunction.__getitem__ = KernelInterface.__getitem__


def start_afresh(kernel: Any, watch: Watch) -> None:
    """Empty the caches that could hand a cell the kernel of another one, once in each cell."""
    if id(kernel) in watch.emptied:
        return
    watch.emptied.add(id(kernel))
    while isinstance(kernel, KernelInterface):
        caches = vars(kernel).get("kernel_cache")  # FlagGems' libentry has one for each device
        for cache in caches if isinstance(caches, tuple) else ():
            cache.clear()
        if hasattr(type(kernel), "default_run"):  # it compiles for a grid, which its key lacks
            kernel.cache.clear()
        kernel = getattr(kernel, "fn", None)


class GridFunction(functools.partial[Any]):
    """A grid whose text has no address in it, since Kunlunxin puts that text into its cache key.

    It stays a function, since that compiler treats the same grid differently as a tuple.
    """

    def __repr__(self) -> str:
        return "<grid function>"


class _Launcher:
    def __init__(self, plain: Any, launch: Callable[[Launch, Any], None]) -> None:
        self._plain, self._launch = plain, launch

    def __call__(self, *args: Any, **named: Any) -> None:
        self._launch(lambda given: self._plain(*given, **named), args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


def parameters_of(kernel: Any) -> list[str]:
    """Return the names of a launcher's last arguments. Triton 3.0 only numbers them."""
    names = getattr(getattr(kernel.src, "fn", None), "arg_names", None)
    keys = getattr(kernel.src, "signature", ()) if names else ()
    return [names[key] if names and isinstance(key, int) else key for key in keys]


def around_launchers(launch: Callable[[Any, Launch, Any], None]) -> None:
    """Send each launcher's calls to `launch`, with the kernel, its start and the arguments."""

    @around(triton.compiler.CompiledKernel, "_init_handles")
    def init_handles(plain: Any, kernel: Any) -> None:
        plain(kernel)
        held = vars(kernel)
        name = "_run" if "_run" in held else "run"  # it moved in Triton 3.5
        if held.get(name) is not None and not isinstance(held[name], _Launcher):
            held[name] = _Launcher(held[name], functools.partial(launch, kernel))
