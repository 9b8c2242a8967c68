"""What torch.cuda, torch.xpu and torch.accelerator answer."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import torch._inductor.utils
import triton.testing
from torch._inductor.runtime.benchmarking import benchmarker

from xnb.notes import say
from xnb.worker.no_gpu.card import KINDS, Card, Facts, asked_by_torch

MILLISECONDS = 1.0  # code divides by it and rounds it, so it cannot be 0 or NaN


class Timing:
    def __init__(self) -> None:
        self.has_launched = False
        self._told: set[str] = set()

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
        """In place of perf_report's run. It makes no table and no plot."""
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
        def inductors(fn: Any, fn_args: Any = None, fn_kwargs: Any = None, **_: Any) -> Any:
            return self.bench(lambda: fn(*fn_args or (), **fn_kwargs or {}))

        patches: list[tuple[Any, str, Callable[..., Any]]] = [
            (triton.testing, "do_bench", self.bench),
            (triton.testing, "do_bench_cudagraph", self.bench),
            (triton.testing.Mark, "run", lambda mark, *_, **given: self.report(mark, **given)),
            (benchmarker, "benchmark", inductors),
            (benchmarker, "benchmark_gpu", self.bench),
            (torch._inductor.utils, "print_performance", lambda f, *_, **__: self.bench(f) / 1e3),
        ]
        for place, name, function in patches:
            stack.enter_context(patch.object(place, name, function))

    def _say(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            say(note)


_IDLE = (
    "init empty_cache set_stream set_device_index synchronize reset_peak_memory_stats "
    "reset_max_memory_allocated reset_accumulated_memory_stats"
)
_ZERO = (
    "current_device_index memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
)
Answers = dict[str, Callable[..., Any]]


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


class _Queue(contextlib.nullcontext[None]):
    """A stream, an event or a guard. All work is done by the time its call returns."""

    cuda_stream = sycl_queue = 0
    synchronize = record = wait = wait_stream = wait_event = _always(None)
    query = _always(True)

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


class _Philox:
    """A GPU's generator, whose seed and offset kernels take."""

    def __init__(self) -> None:
        self.offset = 0

    def manual_seed(self, seed: int) -> None:
        self.offset = 0
        torch.default_generator.manual_seed(seed)

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_state(self) -> torch.Tensor:
        return torch.tensor([self.initial_seed() % 2**63, self.offset]).view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self.offset = int(state.view(torch.int64)[1])


def _common(card: Card, kind: Callable[[], str]) -> Answers:
    return {
        **{name: _always(None) for name in _IDLE.split()},
        **{name: _always(0) for name in _ZERO.split()},
        **{name: _always(_Queue()) for name in ("current_stream", "default_stream", "stream")},
        **dict.fromkeys(
            ("mem_get_info", "get_memory_info"),
            lambda *_, **__: (card.properties(kind()).total_memory,) * 2,
        ),
        "memory_stats": _always(collections.defaultdict(int)),
    }


def _of_vendor(card: Card, kind: str, generator: _Philox) -> Answers:
    return _common(card, lambda: kind) | {
        "is_available": lambda: card.is_a(kind),
        "device_count": lambda: int(card.is_a(kind)),
        "is_bf16_supported": _always(True),
        "is_current_stream_capturing": _always(False),
        "get_device_name": lambda *_, **__: card.properties(kind).name,
        "get_device_properties": lambda *_, **__: card.properties(kind),
        "get_device_capability": lambda *_, **__: card.capability(kind),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda *_, **__: torch.get_rng_state(),
        "set_rng_state": lambda state, *_, **__: torch.set_rng_state(state),
    }


def _answer(stack: contextlib.ExitStack, card: Card, module: Any, answers: Answers) -> None:
    def for_users(plain: Any, answer: Any) -> Any:
        @functools.wraps(plain)
        def ask(*args: Any, **named: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it cannot trace a look at the stack
                return answer(*args, **named)
            is_true = asked_by_torch() or not card.is_active
            return (plain if is_true else answer)(*args, **named)

        return ask

    for name in answers.keys() & vars(module).keys():  # versions differ
        ask = for_users(getattr(module, name), answers[name])
        stack.enter_context(patch.object(module, name, ask))


def install(stack: contextlib.ExitStack, card: Card, timing: Timing) -> None:
    class Event(_Queue):
        def elapsed_time(self, end: Any) -> float:
            return timing.made_up()

    class Stream(_Queue):
        record_event = _always(Event())

    def put(place: Any, name: str, value: Any) -> None:
        stack.enter_context(patch.object(place, name, value, create=True))

    generator = _Philox()
    for kind in KINDS:
        module = getattr(torch, kind)
        answers = _of_vendor(card, kind, generator)
        answers |= {name: _always(Stream()) for name in ("current_stream", "default_stream")}
        _answer(stack, card, module, answers)
        put(module, "default_generators", (generator,))
        for name, base in {"Event": Event, "Stream": Stream, "_DeviceGuard": _Queue}.items():
            put(module, name, type(name, (base,), {}))
        # Inductor's output takes these from torch's C++, which a build for the CPU lacks.
        put(torch._C, f"_{kind}_getCurrentRawStream", _always(0))
        put(torch._C._dynamo.guards, f"_empty_strided_{kind}", functools.partial(_empty, kind))
    for name in ("range_push", "range_pop", "mark"):
        put(torch.cuda.nvtx, name, _always(None))
    answers = _common(card, lambda: card.kind) | {
        "is_available": _always(True),
        "device_count": _always(1),
        "current_accelerator": lambda *_, **__: torch.device(card.kind),
    }
    _answer(stack, card, getattr(torch, "accelerator", Facts()), answers)


def _empty(kind: str, size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device=kind)
