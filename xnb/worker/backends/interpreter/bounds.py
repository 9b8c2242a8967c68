"""Check each access of an interpreted kernel against the memory of its tensors."""

from __future__ import annotations

import gc
from typing import Any

import numpy as np
import torch

from xnb.model.strays import Access, Stray
from xnb.worker.backends.interpreter import places
from xnb.worker.backends.interpreter.ops import around, as_handle
from xnb.worker.backends.watch import Watch
from xnb.worker.guards import MAX_GUARD_BYTES, Guards


def element_size(pointers: Any) -> int:
    return max(1, pointers.get_element_ty().primitive_bitwidth // 8)


class Bounds:
    """Ends a launch at its first stray access, before that touches any memory."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._forges = watch, False
        self.begin(Guards("", {}))

        @around("create_masked_load")
        def load(plain: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
            self._check(pointers, as_handle(mask).data, "read")
            return plain(pointers, mask, *rest, **more)

        @around("create_masked_store")
        def store(plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
            self._check(pointers, as_handle(mask).data, "write")
            return plain(pointers, value, mask, *rest, **more)

        @around("create_atomic_rmw")
        def update(plain: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
            self._check(pointers, mask.data, "write")
            return plain(how, pointers, value, mask, *rest)

        @around("create_atomic_cas")
        def swap(plain: Any, pointers: Any, *rest: Any) -> Any:
            self._check(pointers, np.array(True), "write")
            return plain(pointers, *rest)

        @around("create_int_to_ptr")
        def forge(plain: Any, *args: Any) -> Any:
            if not self._forges:  # such an address may be in a tensor that is no argument
                self._forges = True
                alive = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
                storages = [
                    each.untyped_storage() for each in alive if each.layout == torch.strided
                ]
                self._allow(
                    [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
                )
            return plain(*args)

    def begin(self, guards: Guards) -> None:
        self._guards, self._forges = guards, False
        self._allow([])

    def _allow(self, more: list[tuple[int, int]]) -> None:
        spans = sorted({(0, 0), *more, *(zone.span for zone in self._guards.zones)})
        self._starts, ends = np.array(spans, dtype=np.int64).T
        self._ends = np.maximum.accumulate(ends)  # one storage may lie inside another

    def locate(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """For each address: where the storage below it starts, and whether it is outside that."""
        below = np.searchsorted(self._starts, addresses, side="right") - 1
        return self._starts[below], (below < 0) | (addresses + size > self._ends[below])

    def _check(self, pointers: Any, mask: np.ndarray, access: Access) -> None:
        addresses, size = pointers.data.view(np.int64), element_size(pointers)
        starts, outside = self.locate(np.array([addresses.min(), addresses.max()]), size)
        if starts[0] == starts[1] and not outside.any():
            return
        addresses = addresses[np.broadcast_to(mask, addresses.shape)]
        _, outside = self.locate(addresses, size)
        if outside.any():
            stray = self._describe(np.unique(addresses[outside]), access)
            self._watch.went_astray(stray | {"place": places.here()})

    def _describe(self, addresses: np.ndarray, access: Access) -> Stray:
        def distance(span: tuple[int, int]) -> int:
            return int(np.abs(addresses[:, None] - span).min())

        kernel, zones = self._guards.kernel, self._guards.zones
        zone = min(zones, key=lambda zone: distance(zone.span), default=None)
        if zone and distance(zone.span) <= MAX_GUARD_BYTES:
            return zone.stray(kernel, access, addresses)
        return Stray(
            kernel=kernel,
            access=access,
            tensor="",
            memory=(0, 0),
            count=len(addresses),
            offsets=[],
            farthest=0,
        )
