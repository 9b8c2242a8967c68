"""Keep xnb's own tensor work away from a library that replaces torch's operators.

Under `flag_gems.use_gems()` a copy is a Triton launch. The copies that guard a launch would then be
guarded themselves, and would wait for a lock that the first one holds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

own_work = torch._C.DisableTorchFunction  # no mode sees it, and no replaced operator
_KEYS = torch._C.DispatchKey


def _is_own_work() -> bool:
    all_disabled = getattr(torch._C, "_is_torch_function_all_disabled", None)  # from torch 2.5
    return bool(all_disabled() if all_disabled else not torch._C._is_torch_function_enabled())


def spare_own_work(device: str) -> None:
    """From here on, an operator that is replaced for this device stays torch's in `own_work`."""
    plain = torch.library.Library.impl

    def impl(library: Any, name: Any, function: Any, dispatch_key: str = "", **how: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_torchs = str(getattr(function, "__module__", "")).startswith("torch.")
        if library.ns == "aten" and key.lower() == device and not is_torchs:
            function = _either(function, _torchs_own(name, key), int(how.get("with_keyset", False)))
        plain(library, name, function, dispatch_key, **how)

    vars(torch.library)["Library"].impl = impl


def _either(theirs: Any, torchs: Callable[..., Any] | None, extra: int) -> Any:
    def call(*args: Any, **named: Any) -> Any:
        if torchs and _is_own_work():
            return torchs(*args[extra:], **named)
        return theirs(*args, **named)

    return call


def _torchs_own(name: Any, key: str) -> Callable[..., Any] | None:
    """Return torch's kernel for that operator, if it can still be called once it is replaced."""
    try:
        packet, _, overload = (
            str(getattr(name, "__name__", name)).removeprefix("aten::").partition(".")
        )
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if not operator.has_kernel_for_dispatch_key(getattr(_KEYS, key)):  # as for every copy
            keys = torch._C.DispatchKeySet(_KEYS.CompositeExplicitAutograd)
            is_composite = operator.has_kernel_for_dispatch_key(_KEYS.CompositeExplicitAutograd)
            return functools.partial(operator.redispatch, keys) if is_composite else None
        kernel = torch.library.get_kernel(operator, key)  # from torch 2.9
        return functools.partial(kernel.call_boxed, torch._C.DispatchKeySet(getattr(_KEYS, key)))
    except (AttributeError, RuntimeError):
        return None
