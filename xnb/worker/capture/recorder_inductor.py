"""Reports the code that torch.compile generates, whose kernels have a launcher of their own."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph


class _Generated(BaseException):
    """Stops Inductor before it compiles for a device that is not there."""


@contextlib.contextmanager
def recording(report: Callable[[str], None], on_device: bool) -> Iterator[None]:
    plain_call, plain_compile = CompiledFxGraph.__call__, compile_fx._compile_fx_inner
    faked = []

    def generated(code: str) -> None:
        report(code)
        if not on_device:
            raise _Generated

    def call(graph: Any, inputs: Any) -> Any:  # it may have been compiled before the capture
        report(graph.source_code)
        return plain_call(graph, inputs)

    def generate_then_run_eagerly(graph: Any, *args: Any, **options: Any) -> Any:
        faked.append(graph)
        with contextlib.suppress(_Generated):
            plain_compile(copy.deepcopy(graph), *args, **options)
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.object(GraphLowering, "save_output_code", generated))
        stack.enter_context(patch.object(CompiledFxGraph, "__call__", call))
        if not on_device:
            stack.enter_context(config.patch(cpu_backend="triton", fx_graph_cache=False))
            stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
            stack.enter_context(
                patch.object(compile_fx, "_compile_fx_inner", generate_then_run_eagerly)
            )
            stack.callback(lambda: faked and torch._dynamo.reset())  # or they would stay eager
        yield
