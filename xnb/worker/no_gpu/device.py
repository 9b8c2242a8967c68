"""Put the stand-in GPU in place of Triton's driver, torch.cuda, torch.xpu and torch.accelerator."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch._inductor.runtime import triton_helpers

from xnb.model.jobs import Setup
from xnb.worker.backends.standin import StandIn
from xnb.worker.no_gpu import kunlunxin, tensors
from xnb.worker.no_gpu.card import KINDS, Card, Facts, NeedsGpu, asked_by_torch
from xnb.worker.no_gpu.timing import Timing
from xnb.worker.patching import around


class ShownDevice(StandIn):
    """Triton's driver for the stand-in GPU.

    `vendor` is None if the code is to choose. `is_lenient` is as for DeviceMode.
    `behind` is a target that has no GPU. It builds and runs what the code compiles by itself.
    """

    def __init__(
        self, vendor: str | None = None, is_lenient: bool = True, behind: Any = None
    ) -> None:
        super().__init__(Setup("interpreter", "interpreter"))
        self._compiler = behind if behind and behind.abilities.compiles else None
        if self._compiler:
            vars(self).update(launcher_cls=behind.launcher_cls, load_binary=behind.load_binary)
        self.card, self.timing = Card(vendor), Timing()
        self.mode = tensors.DeviceMode(self.card, is_lenient)

    def enter(self, stack: contextlib.ExitStack) -> None:
        """Show the GPU until the stack is closed."""
        sparse = importlib.import_module("torch.sparse._triton_ops")
        patched = (torch, torch.cuda, torch.xpu, torch.utils._triton, triton.runtime.driver)
        places = [vars(each) for each in patched]
        before = [dict(place) for place in places]
        self.stand_in()
        for place, old in zip(places, before):
            for name in (name for name in old if place[name] is not old[name]):
                stack.callback(place.__setitem__, name, old[name])
        stack.enter_context(patch.dict(vars(sparse)))
        self.adopt(importlib.reload(sparse))  # it defines its kernels only if it sees a GPU
        stack.callback(setattr, self.card, "is_active", False)
        _answer_for_torch(stack, self.card, self.timing)
        self.timing.install(stack)
        tensors.note_registrations(stack)
        tensors.prepare_flag_gems(stack, self.card)
        kunlunxin.stand_in(stack)
        for name in ("set_driver_to_gpu", "set_driver_to_cpu"):
            stack.enter_context(patch.object(triton_helpers, name, lambda: None, create=True))
        stack.enter_context(self.mode)

        @around(torch.autograd, "_engine_run_backward", undo=stack)
        def backward(plain: Any, *args: Any, **named: Any) -> Any:
            # torch leaves a mode for the length of a call, and a backward pass runs users' code.
            with self.mode, self.mode.operators.dispatching():
                return plain(*args, **named)

    def get_current_target(self) -> Any:
        if self._compiler:
            return self._compiler.get_current_target()
        if asked_by_torch():  # it hashes the back end, which must be one that this Triton has
            return Card("cuda").target()
        return self.card.target()

    def get_active_torch_device(self) -> torch.device:
        return self.card.device

    def get_device_interface(self) -> Any:
        return getattr(torch, self.card.kind)

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return self.card.driver_properties()

    def get_device_capability(self, device: Any = None) -> Any:
        return self.card.capability(self.card.kind)

    def get_benchmarker(self) -> Callable[..., Any]:
        return self.timing.bench

    def __getattr__(self, name: str) -> Any:
        raise NeedsGpu(f"the stand-in for Triton's driver has no {name}")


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


def _common(card: Card, kind: str | None) -> Answers:
    def memory(*_: Any, **__: Any) -> tuple[int, ...]:
        return (card.properties(kind or card.kind).total_memory,) * 2

    return {
        **{name: _always(None) for name in _IDLE.split()},
        **{name: _always(0) for name in _ZERO.split()},
        **{name: _always(_Queue()) for name in ("current_stream", "default_stream", "stream")},
        **dict.fromkeys(("mem_get_info", "get_memory_info"), memory),
        "memory_stats": _always(collections.defaultdict(int)),
    }


def _of_vendor(card: Card, kind: str, generator: _Philox) -> Answers:
    return _common(card, kind) | {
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
    """Give the user's code these answers from the module, and torch the true ones."""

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


def _answer_for_torch(stack: contextlib.ExitStack, card: Card, timing: Timing) -> None:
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
    answers = _common(card, None) | {
        "is_available": _always(True),
        "device_count": _always(1),
        "current_accelerator": lambda *_, **__: torch.device(card.kind),
    }
    _answer(stack, card, getattr(torch, "accelerator", Facts()), answers)


def _empty(kind: str, size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device=kind)
