"""Operators that a library registers for the GPU, as `flag_gems.use_gems()` does."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import weakref
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from xnb.model.vendors import KUNLUNXIN
from xnb.worker.capture.no_gpu.card import KINDS, Card

# By library, then by operator. It outlasts a capture, as the registration does.
_registered: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class Operators(TorchDispatchMode):
    """torch would never call them for tensors on the host."""

    def __init__(self, card: Card, mode: Any) -> None:
        super().__init__()
        self.card, self.mode = card, mode  # torch leaves that mode for the length of a call

    def dispatching(self) -> contextlib.AbstractContextManager[Any]:
        return self if any(library.m for library in _registered) else contextlib.nullcontext()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        tables = [table for library, table in _registered.items() if library.m]
        function = next((t[func.name()] for t in reversed(tables) if func.name() in t), None)
        if function is None:
            return func(*args, **kwargs)
        if kwargs.get("device"):
            kwargs["device"] = self.card.device
        with torch._C._EnableTorchFunction(), self.mode:
            return function(*args, **kwargs)


def note_registrations(stack: contextlib.ExitStack) -> None:
    plain = torch.library.Library.impl

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **how: Any) -> None:
        plain(library, op_name, fn, dispatch_key, **how)
        is_torchs = library.ns == "aten" and str(getattr(fn, "__module__", "")).startswith("torch.")
        if (dispatch_key or library.dispatch_key).lower() in KINDS and not is_torchs:
            name = op_name if isinstance(op_name, str) else op_name.name()
            name = name.rpartition("::")[2].removesuffix(".default")
            _registered.setdefault(library, {})[f"{library.ns}::{name}"] = fn

    stack.enter_context(patch.object(torch.library.Library, "impl", impl))


def prepare_flag_gems(stack: contextlib.ExitStack, card: Card) -> None:
    """It refuses to import until it knows a vendor, and then takes that vendor's libdevice."""
    if "GEMS_VENDOR" not in os.environ:
        os.environ["GEMS_VENDOR"] = card.vendor if card.vendor == KUNLUNXIN.name else "nvidia"
        stack.callback(os.environ.pop, "GEMS_VENDOR", None)
    plain = importlib.import_module

    def import_module(name: str, package: str | None = None) -> Any:
        is_gems = sys._getframe(1).f_globals.get("__name__", "").startswith("flag_gems.")
        if is_gems and name == "triton.language.extra.cuda.libdevice":
            name = "triton.language.extra.libdevice"  # each compiler puts its own in its place
        return plain(name, package)

    stack.enter_context(patch.object(importlib, "import_module", import_module))
