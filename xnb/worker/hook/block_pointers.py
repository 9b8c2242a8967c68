"""Block pointers for the interpreter of a Triton that has removed them. FlagGems still uses them."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

import triton.language as tl


@dataclasses.dataclass
class BlockPointer:
    base: Any
    shape: Any
    strides: Any
    offsets: Any
    block_shape: Any
    order: Any

    @property
    def type(self) -> Any:
        return self.base.type

    dtype = type

    def advance(self, offsets: Any) -> BlockPointer:
        moved = [start + step for start, step in zip(_listed(self.offsets), _listed(offsets))]
        return dataclasses.replace(self, offsets=moved)

    def pointers_and_mask(self, checked: Any) -> tuple[Any, Any]:
        sizes = _listed(self.block_shape)
        pointers, mask = self.base, tl.full(sizes, 1, tl.int1)
        for axis, size in enumerate(sizes):
            along = [size if other == axis else 1 for other in range(len(sizes))]
            at = tl.reshape(tl.arange(0, size), along).to(tl.int64) + _listed(self.offsets)[axis]
            pointers = pointers + at * _listed(self.strides)[axis]
            if axis in _listed(checked):
                mask = mask & (at >= 0) & (at < _listed(self.shape)[axis])
        return pointers, mask


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, int | tl.tensor | tl.constexpr) else list(value)


def are_removed() -> bool:
    make = getattr(tl, "make_block_ptr", None)
    return make is None or "NotImplementedError" in inspect.getsource(make)


def put_back() -> None:
    """Only for a process that ends after the launch."""
    plain_load, plain_store = tl.load, tl.store

    def load(pointer: Any, *args: Any, **how: Any) -> Any:
        if not isinstance(pointer, BlockPointer):
            return plain_load(pointer, *args, **how)
        other = float("nan") if how.get("padding_option") == "nan" else 0.0
        return plain_load(*pointer.pointers_and_mask(how.get("boundary_check", ())), other)

    def store(pointer: Any, value: Any, *args: Any, **how: Any) -> Any:
        if not isinstance(pointer, BlockPointer):
            return plain_store(pointer, value, *args, **how)
        pointers, mask = pointer.pointers_and_mask(how.get("boundary_check", ()))
        return plain_store(pointers, value, mask)

    vars(tl).update(
        load=load, store=store, make_block_ptr=BlockPointer, advance=BlockPointer.advance
    )
