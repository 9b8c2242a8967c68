"""Run the user's benchmarks once where there is no GPU, and make up their times."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch._inductor.utils
import triton.testing
from torch._inductor.runtime.benchmarking import benchmarker

from xnb.notes import say

MILLISECONDS = 1.0  # code divides by it and rounds it, so it cannot be 0 or NaN


class Timing:
    def __init__(self) -> None:
        self.has_launched = False
        self._say = functools.cache(say)  # each note once

    def made_up(self) -> float:
        self._say(
            f"With no GPU nothing is timed. The code is told {MILLISECONDS:g} ms each time, so no "
            "time or speed that it prints is a measurement."
        )
        return MILLISECONDS

    def bench(
        self, fn: Any, warmup: Any = 0, rep: Any = 0, grad_to_none: Any = None, *_: Any, **how: Any
    ) -> Any:
        fn()
        if how.get("quantiles"):
            times = [self.made_up()] * len(how["quantiles"])
            return times if times[1:] else times[0]
        return [self.made_up()] if how.get("return_mode") == "all" else self.made_up()

    def report(self, mark: Any, **given: Any) -> None:
        """Stand in for perf_report's run. This makes no table and no plot."""
        self._say(
            "With no GPU, a perf_report runs only at its first size, and only if nothing was "
            "launched before it. To capture another size, call the function at that size."
        )
        if self.has_launched:
            return
        ours = ("show_plots", "print_data", "save_path", "return_df", "diff_col", "save_precision")
        given = {name: value for name, value in given.items() if name not in ours}
        benches = mark.benchmarks
        for bench in [benches] if isinstance(benches, triton.testing.Benchmark) else benches[:1]:
            first = next(iter(bench.x_vals))
            values = first if isinstance(first, list | tuple) else [first] * len(bench.x_names)
            sizes = dict(zip(bench.x_names, values))
            for line in bench.line_vals:
                mark.fn(**sizes, **{bench.line_arg: line}, **bench.args, **given)

    def install(self, stack: contextlib.ExitStack) -> None:
        def bench_for_inductor(
            fn: Any, fn_args: Any = None, fn_kwargs: Any = None, **_: Any
        ) -> Any:
            return self.bench(lambda: fn(*fn_args or (), **fn_kwargs or {}))

        patches: list[tuple[Any, str, Callable[..., Any]]] = [
            (triton.testing, "do_bench", self.bench),
            (triton.testing, "do_bench_cudagraph", self.bench),
            (triton.testing.Mark, "run", lambda mark, *_, **given: self.report(mark, **given)),
            (benchmarker, "benchmark", bench_for_inductor),
            (benchmarker, "benchmark_gpu", self.bench),
            (torch._inductor.utils, "print_performance", lambda f, *_, **__: self.bench(f) / 1e3),
        ]
        for place, name, function in patches:
            stack.enter_context(patch.object(place, name, function))
