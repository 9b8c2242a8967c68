"""Put guard zones before and after the tensors of a launch, which show a stray access.

The kernel gets a copy of each storage, between two guards, and the copy is written back afterwards.
Only contiguous bytes are copied on the device, since Kunlunxin can do little else.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xnb.model.axes import is_int, is_tile_name
from xnb.model.strays import Access, Stray
from xnb.worker import tensors
from xnb.worker.overrides import own_work

MIN_GUARD_BYTES, MAX_GUARD_BYTES = 64 << 10, 4 << 20
MAX_COPIED_BYTES = 2 << 30  # for one launch; tensors beyond that stay where they are
_ALIGNMENT = 512  # of torch's GPU allocators, which is more than any compiler assumes
_SHOWN = 64  # stray elements that a record keeps
_PATTERNS = 24
_INFINITY = {
    torch.float16: 0x7C00,
    torch.bfloat16: 0x7F80,
    torch.float32: 0x7F800000,
    torch.float64: 0x7FF << 52,
}


@dataclass
class Zone:
    """One storage that a kernel may use. `tensors` are its views, by their names in the kernel."""

    storage: Any
    tensors: dict[str, torch.Tensor]
    copy: Any = None  # which the kernel gets; None if the storage stays where it is
    guards: Sequence[Any] = ()  # before and after that
    pattern: torch.Tensor | None = None  # the bytes that each guard should hold

    @property
    def span(self) -> tuple[int, int]:
        """The first address as the kernel sees it, and the one past the last."""
        start = (self.storage if self.copy is None else self.copy).data_ptr()
        return start, start + self.storage.nbytes()

    def stray(self, kernel: str, access: Access, addresses: np.ndarray) -> Stray:
        """Describe these ascending addresses outside it, from the view that is nearest to them."""
        start, end = self.span
        is_after = addresses[-1] >= end
        addresses = addresses[addresses >= start] if is_after else addresses[::-1]
        nearest = max if is_after else min
        name, tensor = nearest(self.tensors.items(), key=lambda item: item[1].data_ptr())
        size, offset = tensor.element_size(), tensor.storage_offset()
        offsets = list(dict.fromkeys(((addresses - start) // size - offset).tolist()))
        return {
            "kernel": kernel,
            "access": access,
            "tensor": name,
            "memory": (-offset, (end - start) // size - offset),
            "count": len(offsets),
            "offsets": offsets[:_SHOWN],
            "farthest": offsets[-1],
        }


class Guards:
    """Moves the tensors among a kernel's arguments. `arguments` is what the kernel then gets."""

    def __init__(self, kernel: str, arguments: Mapping[str, Any]) -> None:
        self.kernel = kernel
        tile = max((v for k, v in arguments.items() if is_tile_name(k) and is_int(v)), default=1)
        with own_work():
            self.zones = _zones_of(arguments)
            held = tensors.addresses_in(list(arguments.values()))
            spans, room = [zone.span for zone in self.zones], MAX_COPIED_BYTES
            for number, (zone, (start, end)) in enumerate(zip(self.zones, spans)):
                # A copy would hide what the kernel does through a table or another storage.
                is_in_table = ((held >= start) & (held < end)).any()
                overlaps = sum(first < end and start < last for first, last in spans) > 1
                if end - start <= room and not (is_in_table or overlaps):
                    _enclose(zone, tile, number)
                    room -= end - start
            self._moved = [zone for zone in self.zones if zone.copy is not None]
            self.arguments = tensors.map_leaves(dict(arguments), self._move)

    @property
    def unguarded(self) -> int:
        return len(self.zones) - len(self._moved)

    def _move(self, leaf: Any) -> Any:
        """Point a tensor at its copy. Move an address too, as in FlagGems' StridedBuffer."""
        address = leaf.untyped_storage().data_ptr() if tensors.is_dense(leaf) else leaf
        for zone in self._moved if is_int(address) else ():
            start = zone.storage.data_ptr()
            if is_int(leaf) and start <= leaf < start + zone.storage.nbytes():
                return leaf - start + zone.copy.data_ptr()
            if address == start and not is_int(leaf):
                view = torch.empty(0, dtype=leaf.dtype, device=leaf.device)
                return view.set_(zone.copy, leaf.storage_offset(), leaf.shape, leaf.stride())
        return leaf

    def finish(self) -> Stray | None:
        """Write the copies back, and return the first write into a guard."""
        found = None
        with own_work():
            for zone in self._moved:
                zone.storage.copy_(zone.copy)
                found = found or self._stray_write(zone)
        return found

    def _stray_write(self, zone: Zone) -> Stray | None:
        assert zone.pattern is not None
        for guard in reversed(zone.guards):
            found = torch.empty(0, dtype=torch.uint8).set_(guard.cpu())
            if torch.equal(found.view(torch.int64), zone.pattern.view(torch.int64)):
                continue
            changed = np.flatnonzero((found != zone.pattern).numpy())
            stray = zone.stray(self.kernel, "write", guard.data_ptr() + changed)
            tensor = zone.tensors[stray["tensor"]]
            first = (guard.data_ptr() - zone.span[0]) // tensor.element_size()
            at = torch.tensor(stray["offsets"]) + tensor.storage_offset() - first
            written = found.view(-1, tensor.element_size())[at].view(tensor.dtype).flatten()
            stray["values"] = list(map(tensors.as_number, written.tolist()))
            to_far_end = len(found) - changed[-1] if guard is zone.guards[1] else changed[0]
            stray["may_go_on"] = bool(to_far_end <= _row_bytes(tensor))
            return stray
        return None


def _zones_of(arguments: Mapping[str, Any]) -> list[Zone]:
    """List the storages, smallest first, so that as many as possible fit in the room for copies."""
    named = [(k, leaf) for k, value in arguments.items() for leaf in tensors.leaves(value)]
    zones: dict[tuple[int, int], Zone] = {}
    for name, tensor in named:
        if tensors.is_dense(tensor) and (storage := tensor.untyped_storage()).nbytes():
            zone = zones.setdefault((storage.data_ptr(), storage.nbytes()), Zone(storage, {}))
            zone.tensors[name] = tensor
    return sorted(zones.values(), key=lambda zone: zone.storage.nbytes())


def _row_bytes(tensor: torch.Tensor) -> int:
    return tensor.element_size() * max([1, *tensor.stride()[-2:]])


def _enclose(zone: Zone, tile: int, number: int) -> None:
    """Copy a zone between guards that hold a tile of rows each, if there is memory for that."""
    storage, tensor = zone.storage, next(iter(zone.tensors.values()))
    wanted = min(max(tile * _row_bytes(tensor), MIN_GUARD_BYTES), MAX_GUARD_BYTES)
    guard, size = _ALIGNMENT * math.ceil(wanted / _ALIGNMENT), storage.nbytes()
    try:
        whole = _memory_beside(tensor, size + 2 * guard + _ALIGNMENT)
    except (RuntimeError, MemoryError):
        return
    memory = whole.untyped_storage()
    start = guard + (storage.data_ptr() - memory.data_ptr()) % _ALIGNMENT
    end = start + size
    zone.copy = memory[start:end].copy_(storage)
    zone.pattern = _pattern(tensor.dtype, number % _PATTERNS, guard)
    pattern = zone.pattern.untyped_storage()
    zone.guards = [memory[at : at + guard].copy_(pattern) for at in (start - guard, end)]


def _memory_beside(tensor: torch.Tensor, size: int) -> torch.Tensor:
    if tensor.is_cpu and not tensor.is_pinned():  # NumPy asks for huge pages, which fill faster
        return torch.from_numpy(np.empty(size, np.uint8))
    return torch.empty(size, dtype=torch.uint8, device=tensor.device, pin_memory=tensor.is_cpu)


def _pattern(dtype: torch.dtype, number: int, length: int) -> torch.Tensor:
    """Return values that spoil a sum, a maximum and a minimum.

    Each tensor has its own, so that a copy from one guard into another shows. The NaN is a
    signalling one, which any arithmetic changes, so that an update in place shows too.
    """
    size = torch.empty(0, dtype=dtype).element_size()
    if infinity := _INFINITY.get(dtype):
        nan, huge, sign = infinity + 1 + number, infinity - 1 - number, 1 << 8 * size - 1
        cycle = np.array([nan, huge, sign | huge - _PATTERNS, nan], f"u{size}").view(np.uint8)
    else:
        high, low = 0x61 + number, 0x81 + number
        cycle = np.array([high, low, high, high], np.uint8).repeat(size)
    return torch.from_numpy(np.tile(cycle, length // len(cycle)))
