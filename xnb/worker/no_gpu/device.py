"""Puts the stand-in GPU in place, in a way that can be undone."""

from __future__ import annotations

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
from xnb.worker.no_gpu import kunlunxin, modules
from xnb.worker.no_gpu import tensors as operators
from xnb.worker.no_gpu.card import Card, NoSuchFact, asked_by_torch
from xnb.worker.no_gpu.modules import Timing
from xnb.worker.no_gpu.tensors import DeviceMode


class ShownDevice(StandIn):
    """Triton's driver. `vendor` is None if the code is to choose, and `is_lenient` is DeviceMode's.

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
        self.too_slow: str | None = None  # a kernel that the interpreter gave up on
        self.mode = DeviceMode(self.card, is_lenient)

    def enter(self, stack: contextlib.ExitStack) -> None:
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
        modules.install(stack, self.card, self.timing)
        self.timing.install(stack)
        operators.note_registrations(stack)
        operators.prepare_flag_gems(stack, self.card)
        kunlunxin.stand_in(stack)
        for name in ("set_driver_to_gpu", "set_driver_to_cpu"):
            stack.enter_context(patch.object(triton_helpers, name, lambda: None, create=True))
        backward = functools.partial(self._in_mode, torch.autograd._engine_run_backward)
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(self.mode)

    def _in_mode(self, function: Callable[..., Any], *args: Any, **named: Any) -> Any:
        """torch leaves a mode for the length of a call, and a backward pass runs users' code."""
        with self.mode, self.mode.operators.dispatching():
            return function(*args, **named)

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
        raise NoSuchFact(f"the stand-in for Triton's driver has no {name}")
