"""Mark the memory that nothing has written, so that a recycled buffer cannot pass."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xnb.worker.overrides import own_work

_ALLOCATORS = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.empty_permuted,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Floats get a NaN that no arithmetic produces. All else gets the byte 0x5A throughout.
_NANS = {
    torch.float16: 0x7EA5,
    torch.bfloat16: 0x7FE5,
    torch.float32: 0x7FE5A5A5,
    torch.float64: 0x7FFDA5A5A5A5A5A5,
}


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """Return a view of the same bits."""
    return tensor.resolve_neg().view(_INTEGERS[tensor.element_size()])


def _as_bits(tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    size = tensor.element_size()
    return as_integers(tensor), _NANS.get(tensor.dtype, int("5a" * size, 16))


def is_poison(tensor: torch.Tensor) -> torch.Tensor:
    bits, mark = _as_bits(tensor)
    return (bits == mark).all(-1) if tensor.is_complex() else bits == mark


class PoisonMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        fresh = func in _ALLOCATORS and type(result) is torch.Tensor and "out" not in (kwargs or {})
        if fresh and result.layout == torch.strided and not torch.compiler.is_compiling():
            count = result.untyped_storage().nbytes() // result.element_size()
            bits, mark = _as_bits(result.detach().as_strided((count,), (1,), 0))
            with own_work():
                bits.fill_(mark)
        return result
