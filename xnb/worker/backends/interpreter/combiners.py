"""tl.reduce and tl.associative_scan as trees, with one call of the combiner for each level.

Triton's interpreter calls it once for each element.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, TensorHandle

from xnb.worker.backends.interpreter.language import DivergenceError, as_tensor, unwrap
from xnb.worker.backends.interpreter.ops import handle_of, replaces, tensor_of, values_of

Arrays = list[np.ndarray]  # one for each input, with the axis to combine along first
Combine = Callable[[Arrays, Arrays], Arrays]
Order = Callable[[Combine, Arrays], Arrays]


def _part(arrays: Arrays, start: int, stop: int | None = None, step: int = 1) -> Arrays:
    return [array[start:stop:step] for array in arrays]


def neighbours_first(combine: Combine, arrays: Arrays) -> Arrays:
    while len(arrays[0]) > 1:
        arrays = combine(_part(arrays, 0, None, 2), _part(arrays, 1, None, 2))
    return arrays


def right_to_left(combine: Combine, arrays: Arrays) -> Arrays:
    return neighbours_first(lambda left, right: combine(right, left), arrays)


def by_threads(combine: Combine, arrays: Arrays) -> Arrays:
    """Combine as a GPU might: each thread its four elements one by one, and then shuffles."""
    share = min(4, len(arrays[0]))
    total = _part(arrays, 0, None, share)
    for start in range(1, share):
        total = combine(total, _part(arrays, start, None, share))
    while len(total[0]) > 1:
        half = len(total[0]) // 2
        total = combine(_part(total, 0, half), _part(total, half))
    return total


def scan_of_pairs(combine: Combine, arrays: Arrays) -> Arrays:
    if len(arrays[0]) == 1:
        return arrays
    odd = scan_of_pairs(combine, combine(_part(arrays, 0, None, 2), _part(arrays, 1, None, 2)))
    even = combine(_part(odd, 0, -1), _part(arrays, 2, None, 2))
    results = [array.copy() for array in arrays]
    for result, at_odd, at_even in zip(results, odd, even):
        result[1::2], result[2::2] = at_odd, at_even
    return results


def scan_by_doubling(combine: Combine, arrays: Arrays) -> Arrays:
    distance = 1
    while distance < len(arrays[0]):
        later = combine(_part(arrays, 0, -distance), _part(arrays, distance))
        arrays = [np.concatenate([old[:distance], new]) for old, new in zip(arrays, later)]
        distance *= 2
    return arrays


class Combiner:
    def __init__(self, function: Any, inputs: Any) -> None:
        self.function, self.dtypes = function, [each.dtype for each in inputs]

    def apply(self, order: Order, arrays: Arrays) -> Arrays:
        return order(self.combine, arrays)

    def combine(self, left: Arrays, right: Arrays) -> Arrays:
        if not left[0].size:
            return left
        results = self._call([array.reshape(-1) for array in (*left, *right)])
        return [result.reshape(left[0].shape) for result in results]

    def _call(self, operands: Arrays) -> Arrays:
        """Call the combiner on scalars, as when it is compiled. Each of them holds many values."""
        scalars = [tensor_of(*pair, is_block=False) for pair in zip(operands, self.dtypes * 2)]
        results = [np.empty_like(operand) for operand in operands[: len(self.dtypes)]]
        try:
            returned = self.function(*scalars)
        except DivergenceError as branch:
            for side in (branch.taken, ~branch.taken):
                for result, part in zip(results, self._call([each[side] for each in operands])):
                    result[side] = part
            return results
        returned = [returned] if len(results) == 1 and not isinstance(returned, tuple) else returned
        for result, value, dtype in zip(results, returned, self.dtypes):
            result[:] = as_tensor(value).to(dtype).handle.data
        return results


def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    if isinstance(input, tl.tensor):
        return reduce((input,), axis, combine_fn, keep_dims)[0]
    axis, function, shape = unwrap(axis), unwrap(combine_fn), input[0].handle.data.shape
    if function is tl.standard._sum_combine:  # in one NumPy call, which injections replace
        return (ReduceOps(axis, function, unwrap(keep_dims)).sum(input[0]),)
    if axis is None:
        arrays = [each.handle.data.reshape(-1) for each in input]
        kept = [1] * len(shape)
    else:
        arrays = [np.moveaxis(each.handle.data, axis, 0) for each in input]
        kept = [1 if at == axis % len(shape) else size for at, size in enumerate(shape)]
    results = Combiner(function, input).apply(neighbours_first, arrays)
    left = kept if keep_dims else arrays[0].shape[1:]
    return tuple(
        tensor_of(result.reshape(left or 1), each.dtype, is_block=bool(left))
        for result, each in zip(results, input)
    )


def scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    if isinstance(input, tl.tensor):
        return scan((input,), axis, combine_fn, reverse)[0]
    axis, step = unwrap(axis), -1 if reverse else 1
    arrays = [np.moveaxis(each.handle.data, axis, 0)[::step] for each in input]
    results = Combiner(unwrap(combine_fn), input).apply(scan_of_pairs, arrays)
    return tuple(
        tensor_of(np.ascontiguousarray(np.moveaxis(result[::step], 0, axis)), each.dtype)
        for result, each in zip(results, input)
    )


def _sum(operation: Any, tensor: Any) -> Any:
    values = values_of(tensor.handle)
    kind = np.float32 if values.dtype == np.float16 else None
    total = np.sum(values, operation.axis, kind, keepdims=bool(operation.keep_dims))
    total = total % 2 if values.dtype == bool else total
    data = handle_of(np.atleast_1d(total), tensor.dtype).data
    return tensor_of(data, tensor.dtype, is_block=bool(np.ndim(total)))


def use_trees() -> None:
    @replaces("create_splat")
    def splat(plain: Any, *args: Any) -> Any:
        """Serve Inductor's combiners, which make a block of one element from their scalars."""
        value, to = args if isinstance(args[0], TensorHandle) else args[::-1]
        count, shape = value.data.size, to.shape if isinstance(to, tl.block_type) else to
        if count > 1 and np.prod([int(size) for size in shape]) > 1:
            raise DivergenceError(np.arange(count) < count // 2)  # until each goes alone
        return plain(*args) if count == 1 else value

    ReduceOps.sum = _sum
    for owner in (tl, tl.core, tl.tensor):
        owner.reduce, owner.associative_scan = reduce, scan
