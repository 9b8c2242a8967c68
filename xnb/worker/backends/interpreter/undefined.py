"""Find the operations whose result Triton leaves open, and give them other results.

That shows whether one can reach a wrong output. Most cannot: they are in lanes that a mask drops.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle

from xnb.model.controls import Undefined, UndefinedKind
from xnb.model.strays import Place
from xnb.worker.backends.interpreter import combiners
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import handle_of, replaces, values_of
from xnb.worker.patching import around

Broken = tuple[str, list[np.ndarray]]  # in words, and values that would have kept the promise
ATTEMPTS = 3
_OTHER_ORDERS: dict[combiners.Order, list[combiners.Order]] = {
    combiners.neighbours_first: [combiners.right_to_left, combiners.by_threads],
    combiners.scan_of_pairs: [combiners.scan_by_doubling],
}
_ARITHMETIC = {"create_add": np.add, "create_sub": np.subtract, "create_mul": np.multiply}
Site = tuple[str, str, int]


def _broken_promise(name: str, tensor: Any, sizes: list[int]) -> Broken | None:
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
    """Check tl.multiple_of, which is about the first value of each contiguous run."""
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
            what = f"promises groups of {size} {how} values with tl.{name}, and they are not"
            return what, [promised]
    return None


def site_of(operation: Undefined) -> Site:
    return operation["rule"], operation["file"], operation["line"]


class UndefinedResults:
    """Notes such operations. Those in `changed` get another result, which `attempt` chooses."""

    def __init__(self) -> None:
        self.found: dict[Site, Undefined] = {}
        self.changed: set[Site] = set()
        self.attempt = 0
        self._watch_integers()
        self._watch_promises()
        self._watch_orders()

    def note(self, rule: UndefinedKind, what: str, place: Place | None = None) -> bool:
        """Note an operation, and return whether it is to get another result."""
        operation: Undefined = {"rule": rule, "what": what, **(place or here())}
        site = site_of(operation)
        self.found.setdefault(site, operation)
        return site in self.changed

    def open_lanes(
        self, result: Any, lanes: np.ndarray | bool, rule: UndefinedKind, what: str
    ) -> Any:
        if not self.note(rule, what):
            return result
        return TensorHandle(np.where(lanes, self.garbage(result), result.data), result.dtype)

    def garbage(self, like: Any) -> np.ndarray:
        if self.attempt == 0 and not like.dtype.scalar.is_floating():
            return ~like.data
        return handle_of(np.array([(-101, 101, 0)[self.attempt]]), like.dtype.scalar).data

    def _watch_integers(self) -> None:
        @replaces("create_shl", "create_lshr", "create_ashr")
        def shift(plain: Any, value: Any, amount: Any) -> Any:
            bits, result = value.dtype.scalar.primitive_bitwidth, plain(value, amount)
            lanes = (amount.data < 0) | (amount.data >= bits)
            if not lanes.any():
                return result
            what = f"shifts a value of {bits} bits by {amount.data[lanes].flat[0]}"
            return self.open_lanes(result, lanes, "shift", what)

        @replaces("create_sdiv", "create_udiv", "create_srem", "create_urem")
        def divide(plain: Any, top: Any, bottom: Any) -> Any:
            result, lanes, what = plain(top, bottom), bottom.data == 0, "divides an integer by 0"
            if not lanes.any() and top.data.dtype.kind == "i":
                lanes = (top.data == np.iinfo(top.data.dtype).min) & (bottom.data == -1)
                what = "divides the smallest integer by -1, which overflows"
            return self.open_lanes(result, lanes, "division", what) if lanes.any() else result

        @replaces("create_fp_to_si", "create_fp_to_ui")
        def cast(plain: Any, source: Any, to: Any) -> Any:
            result, values = plain(source, to), values_of(source)
            if result.data.dtype == bool:
                return result
            limits, whole = np.iinfo(result.data.dtype), np.trunc(values.astype(np.float64))
            lanes = ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
            if not lanes.any():
                return result
            what = f"casts {values[lanes].flat[0]:g} to {to.scalar}, which cannot hold it"
            return self.open_lanes(result, lanes, "cast", what)

        def arithmetic(operation: np.ufunc, plain: Any, left: Any, right: Any) -> Any:
            result = plain(left, right)
            if result.data.dtype.kind != "i":
                return result
            exact = operation(left.data, right.data, dtype=np.float64)
            lanes = np.abs(exact - result.data) > np.iinfo(result.data.dtype).max
            if not lanes.any():
                return result
            what = f"computes {exact[lanes].flat[0]:,.0f}, which overflows {result.data.dtype}"
            return self.open_lanes(result, lanes, "overflow", what)

        for name, operation in _ARITHMETIC.items():
            replaces(name)(functools.partial(arithmetic, operation))

    def _watch_promises(self) -> None:
        @replaces("create_assume")
        def assume(_: Any, condition: Any) -> None:
            if not condition.data.all():
                self.note("assume", "has a tl.assume that is false")

        @replaces("hint")
        def hint(_: Any, name: str, tensor: Any, sizes: list[int]) -> None:
            if broken := _broken_promise(name, tensor, sizes):
                what, as_promised = broken
                if self.note("hint", what):  # in place, since the result is often not assigned
                    tensor.handle.data = as_promised[self.attempt % len(as_promised)]

    def _watch_orders(self) -> None:
        @around(combiners.Combiner, "apply")
        def combine(plain: Any, combiner: Any, order: combiners.Order, arrays: Any) -> Any:
            dtypes, results = combiner.dtypes, plain(combiner, order, arrays)
            others = [plain(combiner, other, arrays) for other in _OTHER_ORDERS[order]]
            differ = [
                any(_differ(dtype, given, results[at], other[at]) for other in others)
                for at, (dtype, given) in enumerate(zip(dtypes, arrays))
            ]
            if not any(differ):
                return results
            what = "has a combiner whose result depends on the order or grouping of the values"
            if len(differ) == 2 and not differ[0] and dtypes[1].is_int():
                what = "picks one of several equal values, and the tie may go either way"
            return others[self.attempt % len(others)] if self.note("order", what) else results

        @replaces("create_reshape")
        def reshape(plain: Any, value: Any, shape: Any, can_reorder: Any) -> Any:
            return reordered(plain(value, shape, can_reorder), can_reorder)

        @replaces("create_cat")
        def concatenate(plain: Any, left: Any, right: Any) -> Any:
            return reordered(plain(left, right), True)

        def reordered(result: Any, allowed: Any) -> Any:
            if allowed and self.note("order", "lets the compiler reorder the elements of a tensor"):
                result.data = np.roll(result.data, 1 + self.attempt)
            return result


def _differ(dtype: Any, given: np.ndarray, one: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether two results differ by more than the order changes the rounding."""
    if not dtype.is_floating():
        return not np.array_equal(one, other)
    given, one, other = (values_of(TensorHandle(each, dtype)) for each in (given, one, other))
    slack = 2 ** (-dtype.fp_mantissa_width / 2)
    largest = float(np.abs(given[np.isfinite(given)]).max(initial=0))
    return not np.allclose(one, other, slack, slack * largest, equal_nan=True)
