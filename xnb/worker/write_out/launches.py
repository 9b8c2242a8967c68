"""Tells of each launch just before Triton gets it, since it may end the process."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, KernelInterface

from xnb.model.axes import is_int
from xnb.worker.capture.formula import Function, formula, with_cdiv
from xnb.worker.capture.recorder import layers

_META = r"meta\['(\w+)'\]"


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

    @property
    def arguments(self) -> dict[str, Any]:
        """As a grid function gets them."""
        parameters = inspect.signature(self.kernel.fn).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty} | self.final

    @property
    def settings(self) -> dict[str, Any]:
        return {k: v for k, v in self.final.items() if isinstance(v, int | float | str)}

    def has(self, name: str, value: Any) -> bool:
        return name in self.settings and self.settings[name] == value

    def can_be_made_plain(self, names: dict[str, Any]) -> bool:
        """If it is in the text with these globals, and no hook of a tuner changes its tensors."""
        tuners = [layer for layer in self.layers if isinstance(layer, Autotuner)]
        hooked = any(
            getattr(tuner, "reset_to_zero", None)
            or getattr(tuner, "reset_idx", None)  # before 3.2
            or getattr(tuner, "user_defined_pre_hook", None)
            or any(config.pre_hook for config in tuner.configs)
            for tuner in tuners
        )
        return not hooked and bool(self.stack) and self.stack[0][0].f_globals is names

    def formula(self, function: Function, texts: dict[str, str]) -> str | None:
        """A heuristic or a grid's side, in the texts of those arguments that are whole numbers."""
        numbers = {name: self.final[name] for name in texts if is_int(self.final.get(name))}
        found = with_cdiv(formula(function, self.arguments, numbers) or "")
        if not re.search(_META, found):
            return None
        return ast.unparse(ast.parse(re.sub(_META, lambda each: f"({texts[each[1]]})", found)))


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
