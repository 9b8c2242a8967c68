"""Check each access of an interpreted kernel against the memory of its tensors."""

from __future__ import annotations

import gc
from typing import Any

import numpy as np
import torch

from xnb.model.strays import Access, Stray
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import LOAD, WRITES, before, element_size, replaces
from xnb.worker.backends.watch import Watch
from xnb.worker.guards import MAX_GUARD_BYTES, Guards


class Bounds:
    """Ends a launch at its first stray access, before that touches any memory."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._forges = watch, False
        self.begin(Guards("", {}))
        before(LOAD, *WRITES)(self._check)

        @replaces("create_int_to_ptr")
        def forge(plain: Any, *args: Any) -> Any:
            if not self._forges:  # such an address may be in a tensor that is no argument
                self._forges = True
                alive = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
                held = [each.untyped_storage() for each in alive if each.layout == torch.strided]
                self._allow([(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in held])
            return plain(*args)

    def begin(self, guards: Guards) -> None:
        self.guards, self._forges = guards, False
        self._allow([])

    def _allow(self, more: list[tuple[int, int]]) -> None:
        spans = sorted({(0, 0), *more, *(zone.span for zone in self.guards.zones)})
        self._starts, ends = np.array(spans, dtype=np.int64).T
        self._ends = np.maximum.accumulate(ends)  # one storage may lie inside another

    def locate(self, addresses: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where the storage below each address starts, and whether it is outside that."""
        below = np.searchsorted(self._starts, addresses, side="right") - 1
        return self._starts[below], (below < 0) | (addresses + size > self._ends[below])

    def _check(self, pointers: Any, mask: np.ndarray, operation: str) -> None:
        addresses, size = pointers.data.view(np.int64), element_size(pointers)
        starts, outside = self.locate(np.array([addresses.min(), addresses.max()]), size)
        if starts[0] == starts[1] and not outside.any():
            return
        addresses = addresses[np.broadcast_to(mask, addresses.shape)]
        _, outside = self.locate(addresses, size)
        if outside.any():
            access: Access = "read" if operation == LOAD else "write"
            stray = self._describe(np.unique(addresses[outside]), access)
            self._watch.went_astray(stray | {"place": here()})

    def _describe(self, addresses: np.ndarray, access: Access) -> Stray:
        def distance(span: tuple[int, int]) -> int:
            return int(np.abs(addresses[:, None] - span).min())

        kernel, zones = self.guards.kernel, self.guards.zones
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
