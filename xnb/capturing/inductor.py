"""Report the code that torch.compile generates, whose kernels have a launcher of their own."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch._inductor import compile_fx, config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import PyCodeCache
from torch._inductor.graph import GraphLowering
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._inductor.select_algorithm import AlgorithmSelectorCache, TritonTemplateCaller

from xnb.notes import say
from xnb.worker.patching import around

_UNTIMED = {"benchmark_epilogue_fusion": False, "benchmark_fusion": False, "shape_padding": False}


class _Generated(BaseException):
    """Stops Inductor before it compiles for a device that is not there."""


def _load(compiler: Any, kernel_name: str, source_code: str, *_: Any, **__: Any) -> Any:
    """Load a kernel of a script that is Inductor's output, without compiling it."""
    return getattr(PyCodeCache.load(source_code), kernel_name)


def _launch(tuner: Any, /, *args: Any, **_: Any) -> None:
    """Turn a call of Inductor's launcher into a plain Triton launch, which the recorder sees."""
    kernel, meta, configs = tuner.fn, tuner.inductor_meta, tuner.configs
    extra = [*meta.get("extra_launcher_args", ())]
    names = [name for name in kernel.arg_names if name not in configs[0].kwargs]
    constants = {k: v for k, v in tuner.triton_meta["constants"].items() if k in names}
    if len(names) + len(extra) > len(args):
        names = [name for name in names if name not in constants]
    given = dict(zip(names + extra, args))
    of_grid = {name: given.pop(name) for name in extra}
    tiles = {name: name for name in configs[0].kwargs}
    is_table = meta["grid_type"] == "PrecomputedGrid"
    formulas = triton_heuristics.GridExpr.from_meta(meta, configs[0] if is_table else tiles)
    tuned = triton.autotune(configs[:1] if is_table else configs, key=[])(kernel)
    arguments = constants | given
    tuned[lambda known: formulas.eval_slow({**known, **of_grid})](**arguments)


@contextlib.contextmanager
def recording(report: Callable[[str], None], on_device: bool) -> Iterator[None]:
    def generated(code: str) -> None:
        report(code)
        if not on_device:
            raise _Generated

    with contextlib.ExitStack() as stack:

        @around(CompiledFxGraph, "__call__", undo=stack)
        def call(plain: Any, graph: Any, inputs: Any) -> Any:
            report(graph.source_code)  # it may have been compiled before the capture
            return plain(graph, inputs)

        stack.enter_context(patch.object(GraphLowering, "save_output_code", generated))
        if not on_device:
            _generate_for_the_cpu(stack)
        yield


def _generate_for_the_cpu(stack: contextlib.ExitStack) -> None:
    graphs: list[Any] = []
    stack.enter_context(config.patch(cpu_backend="triton", fx_graph_cache=False))
    stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
    stack.enter_context(patch.object(AsyncCompile, "triton", _load))
    stack.enter_context(patch.object(CachingAutotuner, "run", _launch))
    stack.callback(lambda: graphs and torch._dynamo.reset())  # or they would stay eager

    @around(AlgorithmSelectorCache, "__call__", undo=stack)
    def select(plain: Any, cache: Any, name: str, choices: Any, *args: Any, **how: Any) -> Any:
        """Take the first Triton template, where max-autotune would time them all."""
        templates = [each for each in choices if isinstance(each, TritonTemplateCaller)]
        return plain(cache, name, (templates or choices)[:1], *args, **how)

    @around(compile_fx, "_compile_fx_inner", undo=stack)
    def generate_then_run_eagerly(plain: Any, graph: Any, *args: Any, **how: Any) -> Any:
        graphs.append(graph)
        try:
            with contextlib.suppress(_Generated), config.patch(_UNTIMED):
                plain(copy.deepcopy(graph), *args, **how)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            say(
                "A graph of torch.compile was not captured. Inductor failed on the CPU, which "
                f"stands in for the GPU and may be the cause: {reason}"
            )
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)
