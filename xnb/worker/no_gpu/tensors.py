"""Keep tensors on the host, and have them say that they are on the GPU."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import weakref
from typing import Any

import torch
from torch.utils import _device
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from xnb.model.vendors import KUNLUNXIN
from xnb.worker.backends.standin import HostMode
from xnb.worker.no_gpu.card import KINDS, Card, asked_by_torch
from xnb.worker.patching import around
from xnb.worker.poison import PoisonMode

# By library, then by operator. It outlasts a capture, as the registration does.
_registered: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class Operators(TorchDispatchMode):
    """Calls the operators that a library registered for the GPU. torch would not, on the host."""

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
    @around(torch.library.Library, "impl", undo=stack)
    def impl(
        plain: Any, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **how: Any
    ) -> None:
        plain(library, op_name, fn, dispatch_key, **how)
        is_torchs = library.ns == "aten" and str(getattr(fn, "__module__", "")).startswith("torch.")
        if (dispatch_key or library.dispatch_key).lower() in KINDS and not is_torchs:
            name = op_name if isinstance(op_name, str) else op_name.name()
            name = name.rpartition("::")[2].removesuffix(".default")
            _registered.setdefault(library, {})[f"{library.ns}::{name}"] = fn


def prepare_flag_gems(stack: contextlib.ExitStack, card: Card) -> None:
    """Name a vendor, without which FlagGems does not import, and give it the common libdevice."""
    if "GEMS_VENDOR" not in os.environ:
        os.environ["GEMS_VENDOR"] = card.vendor if card.vendor == KUNLUNXIN.name else "nvidia"
        stack.callback(os.environ.pop, "GEMS_VENDOR", None)

    @around(importlib, "import_module", undo=stack)
    def import_module(plain: Any, name: str, package: str | None = None) -> Any:
        is_gems = sys._getframe(2).f_globals.get("__name__", "").startswith("flag_gems.")
        if is_gems and name == "triton.language.extra.cuda.libdevice":
            name = "triton.language.extra.libdevice"  # each compiler puts its own in its place
        return plain(name, package)


_MOVES = {torch.Tensor.cuda: "cuda", torch.Tensor.xpu: "xpu", torch.Tensor.cpu: "cpu"}
_WHERE = ("device", "is_cuda", "is_xpu", "is_cpu", "get_device")


def _owner(tensor: Any) -> Any:
    """Return what stands for a tensor and all its views."""
    has_storage = tensor.layout == torch.strided and torch._C._has_storage(tensor)
    return tensor.untyped_storage() if has_storage else tensor


class DeviceMode(HostMode):
    """Keeps track of which tensors the code takes to be on the GPU.

    One whose making it did not see, such as a gradient, is there once any other is. With
    `is_lenient` every tensor passes `is_cuda`, since a notebook's other cells saw no GPU.
    """

    def __init__(self, card: Card, is_lenient: bool) -> None:
        super().__init__()
        self.card, self.is_lenient = card, is_lenient
        self.operators = Operators(card, self)
        self._on_gpu = WeakIdKeyDictionary()
        self._is_used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():
            return super().__torch_function__(func, types, args, kwargs)
        return self._call(func, types, args, dict(kwargs or {}), asked_by_torch())

    @torch.compiler.disable
    def _call(
        self, func: Any, types: Any, args: Any, kwargs: dict[str, Any], by_torch: bool
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in _WHERE and args and torch.is_tensor(args[0]):
            truth = func(*args, **kwargs)
            return truth if by_torch or args[0].is_meta else self._where(args[0], name)
        if name == "pin_memory":
            return args[0]
        kwargs.pop("pin_memory", None)
        if func in _MOVES:
            func, args = torch.Tensor.to, (args[0], _MOVES[func])
            kwargs = {k: v for k, v in kwargs.items() if k == "memory_format"}
            by_torch = False  # as in Module.cpu, which means it
        is_move = func is torch.Tensor.to
        if (
            is_move
            and args[1:]
            and (isinstance(args[1], str | torch.device) or type(args[1]) is int)
        ):
            kwargs |= dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:]))
            args = args[:1]
        elif kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE  # of torch.set_default_device
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        place = self._place(tensors[1:] if is_move and tensors[1:] else tensors)
        if kwargs.get("device") is not None:
            if self._names_gpu(kwargs["device"]):
                kwargs["device"], place = "cpu", True
            elif not by_torch:  # torch says cpu for what is on the GPU too
                place = False
            elif not tensors:
                place = None
        if is_move and place is not None and place != self._place(args[:1]):
            kwargs["copy"] = True
        is_op = not is_move and "empty" not in name and self._is_shown(place)
        with self.operators.dispatching() if is_op else contextlib.nullcontext():
            result = PoisonMode.__torch_function__(self, func, types, args, kwargs)
        if place is not None and name != "_parse_to":
            known = [_owner(each) for each in tensors]
            for owner in (_owner(each) for each in tree_leaves(result) if torch.is_tensor(each)):
                if not any(owner is each for each in known):
                    self._on_gpu.setdefault(owner, place)
        return result

    def _names_gpu(self, device: Any) -> bool:
        kind = self.card.kind if type(device) is int else str(device).partition(":")[0]
        if kind in KINDS:
            self.card.chosen, self._is_used = kind, True
        return kind in KINDS

    def _place(self, tensors: list[Any]) -> bool | None:
        """Return whether a result of these is on the GPU, or None if that is not known."""
        places = {self._on_gpu.get(_owner(each)) for each in tensors}
        return True in places or (None if None in places else False)

    def _is_shown(self, place: bool | None) -> bool:
        return self._is_used if place is None else place

    def _where(self, tensor: Any, question: str) -> Any:
        on_gpu = self._is_shown(self._place([tensor]))
        if question == "device":
            return self.card.device if on_gpu else torch.device("cpu")
        if question == "get_device":
            return 0 if on_gpu else -1
        if question == "is_cpu":
            return not on_gpu
        kind = question.removeprefix("is_")
        return self.card.kind == kind if on_gpu else self.is_lenient
