"""Copy inputs and outputs to the host, with their strides, slack and aliasing.

Whole storages are copied, since Kunlunxin cannot copy from a strided source.
"""

from __future__ import annotations

import copy
import ctypes
import math
import numbers
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy
import torch

from xnb.model.lanes import Number

_MAX_TABLE_BYTES = 1 << 19


def is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [map_leaves(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    holds_tensors = hasattr(value, "__dict__") and not isinstance(value, torch.Tensor)
    if holds_tensors and any(isinstance(v, torch.Tensor) for v in vars(value).values()):
        value = copy.copy(value)
        vars(value).update(map_leaves(vars(value), change))
        return value
    return change(value)


def to_host(value: Any, *, fresh: bool = False) -> Any:
    """Move tensors to the host. `fresh` also copies those that are there, for code that writes."""
    storages: dict[int, Any] = {}

    def move(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or (leaf.device.type == "cpu" and not fresh):
            return leaf
        if leaf.layout != torch.strided:
            return leaf.detach().to("cpu", copy=True)
        storage = leaf.untyped_storage()
        if storage.data_ptr() not in storages:
            on_host = leaf.device.type == "cpu"
            storages[storage.data_ptr()] = storage.clone() if on_host else storage.cpu()
        view = (storages[storage.data_ptr()], leaf.storage_offset(), leaf.shape, leaf.stride())
        return torch.empty(0, dtype=leaf.dtype).set_(*view).requires_grad_(leaf.requires_grad)

    return map_leaves(value, move)


class _Bytes:
    """A tensor, to be saved as a view of bytes."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return _view_of, (memory, tensor.dtype, layout, tensor.requires_grad)


def _view_of(memory: torch.Tensor, dtype: Any, layout: Any, requires_grad: bool) -> torch.Tensor:
    view = torch.empty(0, dtype=dtype).set_(memory.untyped_storage(), *layout)
    return view.requires_grad_(requires_grad)


def save(value: Any, file: Any) -> None:
    """Save for torch.load, also two dtypes that share their memory, which torch.save refuses."""

    def as_bytes(leaf: Any) -> Any:
        is_plain = type(leaf) is torch.Tensor and is_dense(leaf)
        return _Bytes(leaf.resolve_conj().resolve_neg()) if is_plain else leaf

    torch.save(map_leaves(value, as_bytes), file)


def portable(value: Any) -> Any:
    """Return a copy on the host that torch.save takes, and that any torch can load.

    The case's own classes are not there, so their objects become tuples, namespaces or text.
    """
    dtypes: dict[int, Any] = {}  # torch.save allows each storage only one

    def plain(item: Any) -> Any:
        if isinstance(item, numpy.ndarray | numpy.generic) and item.dtype.kind in "biufc":
            return torch.tensor(item.copy()) if isinstance(item, numpy.ndarray) else item.item()
        if isinstance(item, torch.Tensor):
            tensor = item.detach()
            if tensor.layout != torch.strided:
                return tensor
            first = dtypes.setdefault(tensor.untyped_storage().data_ptr(), tensor.dtype)
            return (tensor if first == tensor.dtype else tensor.clone()).as_subclass(torch.Tensor)
        if isinstance(item, dict):
            return {plain(key): plain(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            items = [plain(each) for each in item]
            return items if isinstance(item, list) else tuple(items)
        if item is None or type(item) in (bool, int, float, complex, str, bytes, torch.dtype):
            return item
        fields = getattr(item, "__dict__", {})
        if any(isinstance(each, torch.Tensor) for each in fields.values()):
            return types.SimpleNamespace(**plain(dict(fields)))
        return repr(item)

    return plain(to_host(value))


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return found


def addresses_in(value: Any) -> numpy.ndarray:
    """Return the numbers in those tensors that could be tables of pointers."""
    wide = [t for t in leaves(value) if is_dense(t) and t.dtype in (torch.int64, torch.uint64)]
    tables = to_host([t for t in wide if 0 < t.untyped_storage().nbytes() <= _MAX_TABLE_BYTES])
    held = [table.view(torch.int64).numpy().ravel() for table in tables]
    return numpy.concatenate([numpy.zeros(0, numpy.int64), *held])


def holds_addresses(value: Any) -> bool:
    """Tell whether a tensor is a table of pointers to the others, which no copy can follow."""
    starts = [t.data_ptr() for t in leaves(value) if is_dense(t) and t.numel()]
    return bool(numpy.isin(starts, addresses_in(value)).any())


def as_number(value: float) -> Number:
    """Return a number for JSON, in which NaN and infinity must be text."""
    return value if math.isfinite(value) else str(value)


def checksum(value: Any) -> int:
    """Return a checksum of values on the host."""
    total = 0
    for leaf in leaves(value):
        if isinstance(leaf, torch.Tensor):
            dense = leaf if leaf.layout == torch.strided else leaf.to_dense()
            storage = dense.untyped_storage()
            data = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
            total = zlib.crc32(data, total) if storage.nbytes() else total
            leaf = (dense.dtype, dense.shape, dense.stride(), dense.storage_offset())
        elif not isinstance(leaf, numbers.Number | str | torch.dtype):
            leaf = type(leaf)
        total = zlib.crc32(repr(leaf).encode(), total)
    return total


def named_outputs(value: Any, name: str = "") -> dict[str, torch.Tensor]:
    """Return what `launch` or `reference` gave, as dense host tensors by name."""
    if value is None:
        return {}
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            inner: tensor
            for key, item in items
            for inner, tensor in named_outputs(item, f"{name}[{key}]" if name else str(key)).items()
        }
    tensor = to_host(torch.as_tensor(value)).detach()
    return {name or "output": tensor if tensor.layout == torch.strided else tensor.to_dense()}
