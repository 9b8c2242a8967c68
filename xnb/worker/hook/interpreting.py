"""Run a hooked launch in the interpreter, although its kernel was defined for a compiler."""

from __future__ import annotations

import dataclasses
from typing import Any

import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction


@dataclasses.dataclass
class BlockPointer:
    """Stands in on a Triton that has removed block pointers. FlagGems still uses them."""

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


def _lacks_block_pointers() -> bool:
    try:
        tl.make_block_ptr(*[None] * len(dataclasses.fields(BlockPointer)))
    except Exception as error:  # a Triton that has them objects to the arguments
        return isinstance(error, NotImplementedError) or not hasattr(tl, "make_block_ptr")
    return False


def allow_compiled_kernels() -> None:
    """Let the interpreter, once it is set up, call any helper and use block pointers, for good."""
    JITFunction.__call__ = lambda f, /, *args, **named: InterpretedFunction(f.fn)(*args, **named)
    if not _lacks_block_pointers():
        return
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
