"""Tells of each launch just before Triton gets it, since it may end the process."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

from xnb.worker.capture.recorder import layers


@dataclass(frozen=True)
class Seen:
    layers: list[Any]  # the wrappers, and then the kernel
    stack: list[tuple[Any, int]]  # frames and their lines, from `kernel[grid]` outwards
    grid: Any
    given: dict[str, Any]  # by the caller
    final: dict[str, Any]  # once the wrappers have had their say

    @property
    def kernel(self) -> Any:
        return self.layers[-1]


@contextlib.contextmanager
def watching(tell: Callable[[Seen], None], run_kernels: bool) -> Iterator[None]:
    under_way: list[Seen] = []

    def hook_index(plain: Any) -> Any:
        def index(kernel: Any, grid: Any) -> Any:
            start, stack = plain(kernel, grid), list(traceback.walk_stack(sys._getframe(1)))

            def call(*args: Any, **options: Any) -> Any:
                if under_way:
                    return start(*args, **options)
                given = dict(zip(layers(kernel)[-1].arg_names, args)) | options
                under_way.append(Seen(layers(kernel), stack, grid, given, given))
                try:
                    if not hasattr(kernel, "run"):  # 3.3's interpreter
                        tell(under_way[0])
                    return start(*args, **options)
                finally:
                    under_way.clear()

            return call

        return index

    def hook_run(plain: Any) -> Any:
        def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
            final = dict(zip(kernel.arg_names, args)) | options
            if under_way and under_way[0].kernel is kernel:
                tell(replace(under_way[0], grid=grid, final=final))
            else:
                tell(Seen([kernel], [], grid, final, final))
            return (
                plain(kernel, *args, grid=grid, warmup=warmup, **options) if run_kernels else None
            )

        return run

    with contextlib.ExitStack() as stack:
        for kind in (KernelInterface, JITFunction, InterpretedFunction):
            for name, hook in (("__getitem__", hook_index), ("run", hook_run)):
                if name in vars(kind):
                    stack.enter_context(patch.object(kind, name, hook(vars(kind)[name])))
        yield
