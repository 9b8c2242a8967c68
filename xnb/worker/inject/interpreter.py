"""The faults of ir.py, put into the interpreter's operations."""

from __future__ import annotations

from typing import Any

import numpy as np
from triton.runtime.interpreter import ReduceOps, TensorHandle

from xnb.worker.backends.interpreter.ops import (
    LOAD,
    STORE,
    WRITES,
    as_handle,
    element_size,
    replaces,
)
from xnb.worker.inject.ir import MASK_GROUP, SUM_LANES
from xnb.worker.patching import around


def merge_masked_loads() -> None:
    earlier: list[tuple[Any, Any, Any]] = []

    @replaces("set_grid_idx", *WRITES)
    def forget(plain: Any, *args: Any) -> Any:
        earlier.clear()
        return plain(*args)

    @replaces(LOAD)
    def load(plain: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
        if other is not None:
            for seen_pointers, seen_mask, seen_other in earlier:
                if np.array_equal(seen_pointers, pointers.data) and (seen_mask == mask.data).all():
                    return plain(pointers, mask, seen_other, *rest, **more)
            # The last few only: a compiler does not merge across turns of a loop either.
            earlier[:] = [*earlier[-3:], (pointers.data, mask.data, other)]
        return plain(pointers, mask, other, *rest, **more)


def coarse_tail_mask() -> None:
    @replaces(LOAD)
    def load(plain: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
        loaded = plain(pointers, mask, *rest, **more)
        values = loaded.data
        if values.ndim == 1 and values.size > MASK_GROUP:
            loaded.data = np.where(mask.data, values, np.resize(values[:MASK_GROUP], values.size))
        return loaded


def ignore_load_mask() -> None:
    @replaces(LOAD)
    def load(plain: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
        return plain(pointers, as_handle(np.ones(pointers.data.shape, bool)), *rest, **more)


def ignore_store_mask() -> None:
    @replaces(STORE)
    def store(plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
        return plain(pointers, value, as_handle(np.ones(pointers.data.shape, bool)), *rest, **more)


def drop_sum_lanes() -> None:
    @around(ReduceOps, "sum")
    def total(plain: Any, reduction: Any, tensor: Any) -> Any:
        axis, data = reduction.axis, tensor.handle.data.copy()
        lanes = data.reshape(-1) if axis is None else np.moveaxis(data, axis, 0)
        lanes[SUM_LANES:] = 0
        return plain(reduction, type(tensor)(TensorHandle(data, tensor.handle.dtype), tensor.type))


def misplace_folded_store() -> None:
    # A value carries its `slip`: how much smaller it would be with each stride one less.
    def slip(handle: Any) -> Any:
        return getattr(handle, "slip", 0)

    @replaces("get_int32", "get_int64")
    def constant(plain: Any, value: int) -> Any:
        result = plain(value)
        result.is_constant = True
        return result

    @replaces("create_splat", "create_broadcast", "create_expand_dims", "create_int_cast")
    def reshaped(plain: Any, *args: Any) -> Any:
        result = plain(*args)
        source = next(arg for arg in args if isinstance(arg, TensorHandle))
        result.is_constant = getattr(source, "is_constant", False)
        if np.any(slip(source)):
            same_size = source.data.size == result.data.size
            result.slip = slip(source).reshape(result.data.shape) if same_size else slip(source)
            result.slip = np.broadcast_to(result.slip, result.data.shape)
        return result

    @replaces("create_mul")
    def product(plain: Any, left: Any, right: Any) -> Any:
        result = plain(left, right)
        for index, stride in ((left, right), (right, left)):
            folded = getattr(stride, "is_constant", False) and (stride.data > 1).all()
            if folded and result.data.size > 1:
                result.slip = np.broadcast_to(index.data.astype(np.int64), result.data.shape)
        return result

    @replaces("create_add", "create_addptr")
    def offset(plain: Any, left: Any, right: Any) -> Any:
        result = plain(left, right)
        total = slip(left) + slip(right)
        if np.any(total):
            result.slip = np.broadcast_to(total, result.data.shape)
        return result

    @replaces("create_store")
    def unmasked(plain: Any, pointers: Any, *rest: Any) -> Any:
        return plain(TensorHandle(pointers.data, pointers.dtype), *rest)  # with no slip

    @replaces(STORE)
    def store(plain: Any, pointers: Any, *rest: Any) -> Any:
        if np.any(slip(pointers)):
            moved = pointers.data - (element_size(pointers) * slip(pointers)).astype(np.uint64)
            pointers = TensorHandle(moved, pointers.dtype)
        return plain(pointers, *rest)


def downcast_fp64() -> None:
    @replaces("binary_op", "unary_op", "create_fma")
    def arithmetic(plain: Any, *args: Any) -> Any:
        result = plain(*args)
        if result.data.dtype == np.float64:
            result.data = result.data.astype(np.float32).astype(np.float64)
        return result
