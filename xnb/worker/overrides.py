"""Keep xnb's own tensor work away from a library that replaces torch's operators.

Under `flag_gems.use_gems()` a copy is a Triton launch. The copies that guard a launch would then be
guarded themselves, and would wait for a lock that the first one holds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from xnb.worker.patching import around

own_work = torch._C.DisableTorchFunction  # no mode sees it, and no replaced operator
_KEYS = torch._C.DispatchKey


def _is_own_work() -> bool:
    all_disabled = getattr(torch._C, "_is_torch_function_all_disabled", None)  # from torch 2.5
    return bool(all_disabled() if all_disabled else not torch._C._is_torch_function_enabled())


def spare_own_work(device: str) -> None:
    """Keep torch's own operators for `own_work`, whatever is registered for this device later."""

    @around(torch.library.Library, "impl")
    def impl(
        plain: Any, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **how: Any
    ) -> None:
        key = dispatch_key or library.dispatch_key
        is_torchs = str(getattr(fn, "__module__", "")).startswith("torch.")
        is_replaced = library.ns == "aten" and key.lower() == device and not is_torchs
        torchs = (
            _torchs_own(str(getattr(op_name, "__name__", op_name)), key) if is_replaced else None
        )

        def either(*args: Any, **named: Any) -> Any:
            if torchs and _is_own_work():
                return torchs(*(args[1:] if how.get("with_keyset") else args), **named)
            return fn(*args, **named)

        plain(library, op_name, either if is_replaced else fn, dispatch_key, **how)


def _torchs_own(name: str, key: str) -> Callable[..., Any] | None:
    """Return torch's kernel for that operator, if it can still be called once it is replaced."""
    try:
        packet, _, overload = name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if not operator.has_kernel_for_dispatch_key(getattr(_KEYS, key)):  # as for every copy
            keys = torch._C.DispatchKeySet(_KEYS.CompositeExplicitAutograd)
            is_composite = operator.has_kernel_for_dispatch_key(_KEYS.CompositeExplicitAutograd)
            return functools.partial(operator.redispatch, keys) if is_composite else None
        kernel = torch.library.get_kernel(operator, key)  # from torch 2.9
        return functools.partial(kernel.call_boxed, torch._C.DispatchKeySet(getattr(_KEYS, key)))
    except (AttributeError, RuntimeError):
        return None
