"""Whether tl.multiple_of, tl.max_contiguous and tl.max_constancy tell the truth."""

from __future__ import annotations

from typing import Any

import numpy as np

Broken = tuple[str, list[np.ndarray]]  # in words, and values that would have kept the promise


def check(name: str, tensor: Any, sizes: list[int]) -> Broken | None:
    data = tensor.handle.data
    if data.dtype.kind not in "iu" or len(sizes) != data.ndim or min(sizes) < 1:
        return None
    is_pointer = tensor.dtype.is_ptr()  # it counts in bytes
    step = max(1, tensor.dtype.element_ty.primitive_bitwidth // 8) if is_pointer else 1
    values = data.astype(np.int64)
    if name == "multiple_of":
        broken = _multiples(values, sizes, step, is_pointer)
    else:
        broken = _groups(name, values, sizes, step if name == "max_contiguous" else 0)
    return broken and (broken[0], [each.astype(data.dtype) for each in broken[1]])


def _multiples(values: np.ndarray, sizes: list[int], step: int, is_pointer: bool) -> Broken | None:
    """The promise is about the first value of each contiguous run."""
    firsts, size = values, max(sizes)
    for axis in range(values.ndim):
        starts = np.diff(firsts, axis=axis, prepend=firsts.take([0], axis)) != step
        position = np.indices(values.shape)[axis]
        firsts = np.take_along_axis(firsts, np.maximum.accumulate(position * starts, axis), axis)
    excess = firsts % size
    if not excess.any():
        return None
    value = "an address that is not one" if is_pointer else firsts[excess != 0].flat[0]
    what = f"promises a multiple of {size} with tl.multiple_of, and gives it {value}"
    return what, [values - excess, values + -excess % size]


def _groups(name: str, values: np.ndarray, sizes: list[int], step: int) -> Broken | None:
    for axis, (size, length) in enumerate(zip(sizes, values.shape)):
        within = np.indices(values.shape)[axis] % size
        firsts = values.take(np.arange(length) // size * size, axis)
        promised = firsts + step * within
        if (promised != values).any():
            how = "contiguous" if step else "equal"
            return (
                f"promises groups of {size} {how} values with tl.{name}, and they are not",
                [promised],
            )
    return None
