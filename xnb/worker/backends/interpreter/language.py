"""What Python's operators, loops and calls mean in a compiled kernel. `rewrite.py` calls these."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.runtime import interpreter

from xnb.worker.backends.interpreter import libdevice
from xnb.worker.backends.interpreter.ops import tensor_of

NAME = "_xnb_"  # of this module, among a kernel's globals
_FLOAT32 = np.finfo(np.float32)


class DivergenceError(ValueError):
    """A branch on values that differ. A combiner is then run again for each side."""

    def __init__(self, taken: np.ndarray) -> None:
        super().__init__("Boolean value of Tensor with more than one value is ambiguous")
        self.taken = taken


class ControlFlow:
    """Events for a trace to put itself around."""

    def branch(self) -> None:
        """A value that was computed at run time decides where to go."""

    def turn(self, count: int, variables: dict[str, Any] | None) -> None:
        """A loop starts a turn. Only one that may never end gives its variables."""


FLOW = ControlFlow()


def unwrap(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def scalar(value: float, dtype: Any) -> Any:
    data = np.array([value]).astype(interpreter._get_np_dtype(dtype))
    return tensor_of(data, dtype, is_block=False)


def as_tensor(value: Any) -> Any:
    """A number becomes a tensor when it is assigned, and then has C's arithmetic."""
    value = unwrap(value)
    if isinstance(value, bool):
        return scalar(value, tl.int1)
    if isinstance(value, int):
        return scalar(value, tl.uint32 if 2**31 <= value < 2**32 else integer_type(value))
    if isinstance(value, float):
        size = abs(value)
        fits = not 0 < size < np.inf or float(_FLOAT32.tiny) <= size <= float(_FLOAT32.max)
        return scalar(value, tl.float32 if fits else tl.float64)
    return value


def integer_type(value: int) -> Any:
    if -(2**31) <= value < 2**31:
        return tl.int32
    return tl.int64 if value < 2**63 else tl.uint64


def unpacked(values: Any, *constant: bool) -> list[Any]:
    stays = itertools.chain(constant, itertools.repeat(False))
    return [value if next(stays) else as_tensor(value) for value in values]


def attribute(owner: Any, name: str) -> Any:
    """The compiler wraps each constant in a constexpr, and the interpreter only some."""
    try:
        return getattr(owner, name)
    except AttributeError:
        if name == "value":
            return owner
        if not isinstance(owner, tl.constexpr | int | float):
            raise
    return getattr(as_tensor(owner), name)


def _as_mask(value: Any) -> Any:
    return value if value.dtype.is_bool() else value.to(tl.int1)


def _logical(deciding: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant ends it early. Tensors are combined element by element."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(_as_mask(value))
        elif bool(value) == deciding:
            # Up to Triton 3.3 a tensor on the left keeps its shape, and `.to` or a sum needs it.
            return _combine(deciding, [*tensors, as_tensor(deciding)]) if tensors else value
    return _combine(deciding, tensors) if tensors else value


def _combine(either: bool, masks: list[Any]) -> Any:
    return functools.reduce(lambda a, b: a | b if either else a & b, masks)


all_of = functools.partial(_logical, False)
any_of = functools.partial(_logical, True)


def negate(value: Any) -> Any:
    return _as_mask(value) ^ True if isinstance(value, tl.tensor) else not value


def truth(condition: Any) -> bool:
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    FLOW.branch()
    taken = _as_mask(condition).handle.data
    if taken.any() != taken.all():
        raise DivergenceError(taken)
    return bool(taken.all())


def choose(condition: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
    value = one() if truth(condition) else other()
    return as_tensor(value) if isinstance(condition, tl.tensor) else value


@functools.cache
def _returns_tensors() -> bool:
    """Newer Tritons let a helper return a constant."""
    return "to_tensor" in inspect.getsource(CodeGenerator.visit_Return)


def returned(value: Any) -> Any:
    if not _returns_tensors():
        return value
    return tuple(map(returned, value)) if type(value) is tuple else as_tensor(value)


def number(value: Any) -> int:
    if not isinstance(value, tl.tensor):
        return int(unwrap(value))
    data = value.handle.data
    if data.size > 1 and (data != data.flat[0]).any():
        raise DivergenceError(data == data.flat[0])
    return int(data.flat[0])


def turns(condition: Callable[[], Any]) -> Iterator[None]:
    count = 0
    while truth(condition()):
        FLOW.turn(count, sys._getframe(1).f_locals)
        count += 1
        yield


def run_time_range(arg1: Any, arg2: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """Its index is a tensor, and it counts down only if the step is a constant."""
    bounds = [0, arg1] if unwrap(arg2) is None else [arg1, arg2]
    bounds.append(1 if unwrap(step) is None else step)
    dtypes = [as_tensor(bound).dtype for bound in bounds]
    dtype = max(dtypes, key=lambda each: (each.int_bitwidth, each.is_int_unsigned()))
    index, end, stride = map(number, bounds)
    down = stride < 0 and not isinstance(step, tl.tensor)
    count = 0
    while index > end if down else index < end:
        FLOW.turn(count, None if stride > 0 or down else {"index": index})
        yield scalar(index, dtype)
        index, count = index + stride, count + 1


def _extreme(of_constants: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if not any(isinstance(value, tl.tensor) for value in values):
            return of_constants(*map(unwrap, values))
        return functools.reduce(functools.partial(getattr(tl, name), **options), values)

    return extreme


def _of_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(unwrap, values))


_BUILT_IN = {
    id(range): run_time_range,
    id(min): _extreme(min, "minimum"),
    id(max): _extreme(max, "maximum"),
    **{id(each): _of_constants(each) for each in (float, int, isinstance, getattr, hasattr)},
}


def callee(function: Any) -> Any:
    function = unwrap(function)
    if not inspect.isfunction(function):
        return _BUILT_IN.get(id(function), function)
    if str(function.__module__).endswith(".libdevice") and function.__module__.startswith("triton"):
        return libdevice.on_host(function.__name__)
    return _with_builder(function) if tl.core.is_builtin(function) else function


@functools.cache
def _with_builder(builtin: Any) -> Any:
    """For one outside `tl`, which the interpreter has not patched."""
    given = {
        "_builder": interpreter.interpreter_builder,
        "_semantic": getattr(interpreter, "interpreter_semantic", None),
    }
    wanted = inspect.signature(builtin).parameters
    return functools.partial(builtin, **{k: v for k, v in given.items() if k in wanted})
