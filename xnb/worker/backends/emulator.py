"""Run SPIR-V in NumPy, with no compiler: a second opinion on the CPU runtime of `intel-cpu`.

One warp runs at a time, until it reaches a barrier, as on the CPU. A value is an array with one row
for each lane. All numbers are the specification's.
"""

from __future__ import annotations

import functools
import itertools
import operator
import struct
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from xnb.ir import spirv
from xnb.worker.backends import memory

Words = tuple[int, ...]  # the operands of an instruction
Operation = Callable[..., Any]

IMPORT, EXTENDED, ENTRY_POINT, DECORATE = 11, 12, 15, 71
BOOL, INT, FLOAT, VECTOR, ARRAY, STRUCT, POINTER = TYPES = 20, 21, 22, 23, 28, 30, 32
UNDEFINED, TRUE, FALSE, CONSTANT, COMPOSITE, NULL = CONSTANTS = 1, 41, 42, 43, 44, 46
FUNCTION, PARAMETER, FUNCTION_END, CALL, VARIABLE, LOAD, STORE = 54, 55, 56, 57, 59, 61, 62
ACCESS_CHAINS, POINTER_CHAINS = (65, 66), (67, 70)
SHUFFLE, CONSTRUCT, EXTRACT, INSERT, BITCAST = 79, 80, 81, 82, 124
BARRIER, ATOMIC_STORE, COMPARE_EXCHANGE, BALLOT, IN_GROUP = 224, 228, 230, 339, range(333, 367)
PHI, LABEL, BRANCH, BRANCH_IF, SWITCH, RETURN_VALUE = 245, 248, 249, 250, 251, 254
# Debug lines, lifetimes, fences and hints for structured control flow.
WITHOUT_EFFECT = (8, 317, 256, 257, 225, 246, 247, 5630, FUNCTION_END)
BUILT_IN, ROUNDING_MODE = 11, 39  # decorations
WORKGROUP_SCOPE, WORKGROUP_STORAGE = 2, 4
REDUCTIONS = (0, 3)  # of the group operations: over all lanes, or over clusters


def signed(value: np.ndarray) -> np.ndarray:
    return value.view(f"i{value.itemsize}")


def _on_signed(operation: Operation) -> Operation:
    return lambda *values: operation(*map(signed, values))


def _same(value: np.ndarray) -> np.ndarray:
    return value  # the caller casts each result to its type


def _quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return (top - np.fmod(top, bottom)) // bottom


def _high_half(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left.astype(object) * right.astype(object) >> 8 * left.itemsize


def _reverse_bits(value: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(value.byteswap()[..., None].view(np.uint8), -1)
    return np.packbits(bits, -1, bitorder="little").view(value.dtype)[..., 0]


def _in_torch(name: str) -> Operation:
    return lambda value: getattr(torch, name)(torch.tensor(value, dtype=torch.float64)).numpy()


def _numbered(first: int, *operations: Operation) -> dict[int, Operation]:
    return dict(enumerate(operations, first))


CORE: dict[int, Operation] = {
    **dict.fromkeys((83, 109, 112, 113, 115, 117, 120, 121, 122), _same),
    110: lambda value: value.astype(np.int64),
    **dict.fromkeys((111, 114), signed),
    **_numbered(126, np.negative, np.negative, np.add, np.add, np.subtract, np.subtract),
    **_numbered(132, np.multiply, np.multiply, np.floor_divide, _on_signed(_quotient), np.divide),
    **_numbered(137, np.fmod, _on_signed(np.fmod), _on_signed(np.mod), np.fmod, np.mod),
    **_numbered(154, lambda v: v.any(1), lambda v: v.all(1), np.isnan, np.isinf, np.isfinite),
    160: np.signbit,
    162: lambda a, b: (a == a) & (b == b),
    163: lambda a, b: (a != a) | (b != b),
    **_numbered(164, np.equal, np.not_equal, np.logical_or, np.logical_and, np.logical_not),
    169: lambda which, a, b: np.where(which.T, a.T, b.T).T,
    **_numbered(170, np.equal, np.not_equal),
    **_numbered(172, operator.gt, _on_signed(operator.gt), operator.ge, _on_signed(operator.ge)),
    **_numbered(176, operator.lt, _on_signed(operator.lt), operator.le, _on_signed(operator.le)),
    # Floats: each comparison that is false for NaN, and then the one that is true.
    **_numbered(180, np.equal, lambda a, b: ~((a < b) | (a > b))),
    **_numbered(182, lambda a, b: (a < b) | (a > b), np.not_equal),
    **_numbered(184, np.less, lambda a, b: ~(a >= b), np.greater, lambda a, b: ~(a <= b)),
    **_numbered(188, np.less_equal, lambda a, b: ~(a > b), np.greater_equal, lambda a, b: ~(a < b)),
    **_numbered(194, np.right_shift, _on_signed(np.right_shift), np.left_shift),
    **_numbered(197, np.bitwise_or, np.bitwise_xor, np.bitwise_and, np.invert),
    **_numbered(401, np.equal, np.not_equal),
    204: _reverse_bits,
    205: np.vectorize(lambda value: int(value).bit_count()),
}

OPENCL: dict[int, Operation] = {
    **_numbered(0, np.arccos, np.arccosh),
    **_numbered(3, np.arcsin, np.arcsinh),
    **_numbered(6, np.arctan, np.arctan2, np.arctanh),
    **_numbered(11, np.cbrt, np.ceil, np.copysign, np.cos, np.cosh),
    **_numbered(17, _in_torch("erfc"), _in_torch("erf"), np.exp, np.exp2),
    **_numbered(22, np.expm1, np.abs),
    **_numbered(25, np.floor, lambda a, b, c: a.astype(np.longdouble) * b + c),
    **_numbered(27, np.fmax, np.fmin, np.fmod),
    **_numbered(37, np.log, np.log2, np.log10, np.log1p),
    42: lambda a, b, c: a.astype(np.longdouble) * b + c,
    **_numbered(47, np.nextafter, np.power),
    53: np.rint,
    **_numbered(56, lambda value: 1 / np.sqrt(value), np.sin),
    59: np.sinh,
    **_numbered(61, np.sqrt, np.tan, np.tanh),
    66: np.trunc,
    141: _on_signed(np.abs),
    **_numbered(156, _on_signed(np.maximum), np.maximum, _on_signed(np.minimum), np.minimum),
    201: _same,
    203: _high_half,
}

_EXTREMES = (_on_signed(np.minimum), np.minimum, _on_signed(np.maximum), np.maximum)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
# From the old value and the operands to the new one.
ATOMIC: dict[int, Operation] = {
    227: _same,
    229: lambda old, new: new,
    230: lambda old, new, expected: np.where(old == expected, new, old),
    **_numbered(234, np.add, np.subtract, *_EXTREMES, *_BITWISE),
    6035: np.add,
}
ACROSS_LANES: dict[int, Operation] = {
    **_numbered(349, np.add, np.add, np.multiply, np.multiply),
    **_numbered(353, *_EXTREMES[:2], np.fmin, *_EXTREMES[2:], np.fmax, *_BITWISE, *_BITWISE),
}
# From a lane and the operand to the lane that it reads.
SHUFFLES: dict[int, Operation] = {
    **dict.fromkeys((337, 345), lambda lane, other: other),
    **_numbered(346, np.bitwise_xor, np.subtract, np.add),
}


@dataclass(frozen=True)
class SpirvType:
    dtype: np.dtype  # of a scalar, or of a vector's elements. Integers are held unsigned
    width: int = 0  # of a vector
    size: int = 0  # in bytes
    inner: int = 0  # what it points to, or is a vector or an array of

    def shape(self, lanes: int) -> tuple[int, ...]:
        return (lanes, self.width) if self.width else (lanes,)


@dataclass
class SpirvFunction:
    parameters: list[tuple[int, int]] = field(default_factory=list)  # each one's type and id
    blocks: dict[int, list[tuple[int, Words]]] = field(default_factory=dict)

    def order(self) -> list[int]:
        """List each block after those that lead to it, so that lanes that parted meet again."""
        finished: list[int] = []
        stack, seen = [(label, False) for label in list(self.blocks)[:1]], set()
        while stack:
            label, is_done = stack.pop()
            if is_done:
                finished.append(label)
            elif label not in seen:
                seen.add(label)
                opcode, words = self.blocks[label][-1]
                targets = {BRANCH: words[:1], BRANCH_IF: words[1:3], SWITCH: words[1::2]}
                stack += [(label, True), *((each, False) for each in targets.get(opcode, ()))]
        return finished[::-1]


class SpirvModule:
    def __init__(self, binary: bytes) -> None:
        self.types: dict[int, SpirvType] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.type_of: dict[int, int] = {}
        self.variables: dict[int, int | None] = {}  # to the constant that it starts as
        self.shared: list[int] = []  # after Triton 3.8.0, the one variable that holds shared memory
        self.built_in: dict[int, int] = {}
        self.functions: dict[int, SpirvFunction] = {}
        self.kernels: dict[str, int] = {}
        self.opencl_set = 0
        function: SpirvFunction | None = None
        for opcode, raw in spirv.instructions(binary):
            words = struct.unpack(f"<{len(raw) // 4}I", raw)
            is_debug = opcode == EXTENDED and words[2] != self.opencl_set
            if opcode in WITHOUT_EFFECT or is_debug:
                continue
            if opcode == FUNCTION:
                function = self.functions[words[1]] = SpirvFunction()
            elif function is None:
                self._declare(opcode, words, raw)
            elif opcode == PARAMETER:
                function.parameters.append((words[0], words[1]))
            elif opcode == LABEL:
                block = function.blocks[words[0]] = []
            else:
                block.append((opcode, words))

    def _declare(self, opcode: int, words: Words, raw: bytes) -> None:
        if opcode == IMPORT and raw[4:].startswith(b"OpenCL.std"):
            self.opencl_set = words[0]
        elif opcode == ENTRY_POINT:
            self.kernels[raw[8:].partition(b"\0")[0].decode()] = words[1]
        elif opcode == DECORATE and words[1] == BUILT_IN:
            self.built_in[words[0]] = words[2]
        elif opcode == DECORATE and words[1] == ROUNDING_MODE and words[2]:
            raise NotImplementedError("a cast that does not round to the nearest")
        elif opcode in TYPES:
            self.types[words[0]] = self._type(opcode, words)
        elif opcode == VARIABLE and words[2] == WORKGROUP_STORAGE:
            self.type_of[words[1]] = words[0]
            self.shared.append(words[1])
        elif opcode == VARIABLE:
            self.type_of[words[1]] = words[0]
            self.variables[words[1]] = words[3] if words[3:] else None
        elif opcode in CONSTANTS and words[0] in self.types:
            self.type_of[words[1]] = words[0]
            self.constants[words[1]] = self._constant(opcode, words, raw)

    def _type(self, opcode: int, words: Words) -> SpirvType:
        if opcode == BOOL:
            return SpirvType(np.dtype(bool), size=1)
        if opcode in (INT, FLOAT):
            dtype = np.dtype(f"{'u' if opcode == INT else 'f'}{words[1] // 8}")
            return SpirvType(dtype, size=dtype.itemsize)
        if opcode == STRUCT:  # it can be held but not stored
            return SpirvType(np.dtype(object), len(words) - 1)
        if opcode == POINTER:
            return SpirvType(np.dtype(np.uint64), size=8, inner=words[2])
        element = self.types[words[1]]
        count = words[2] if opcode == VECTOR else int(self.constants[words[2]])
        return SpirvType(element.dtype, count, count * element.size, words[1])

    def _constant(self, opcode: int, words: Words, raw: bytes) -> np.ndarray:
        kind = self.types[words[0]]
        if opcode == CONSTANT:
            return np.frombuffer(raw[8:], kind.dtype)[0, ...]
        if opcode == COMPOSITE:
            return np.stack([self.constants[each] for each in words[2:]])
        return np.full(kind.shape(1)[1:], opcode == TRUE, kind.dtype)


def run_kernel(
    binary: bytes,
    name: str,
    arguments: Sequence[int | bytes],
    grid: tuple[int, ...],
    shape: tuple[int, int, int],
    deadline: float,
) -> None:
    """Run a kernel. `shape` is its warps, their lanes and shared bytes. An int is an address."""
    module, (warps, lanes, shared_bytes) = SpirvModule(binary), shape
    kernel = module.functions[module.kernels[name]]
    shared = np.zeros(shared_bytes + 64, np.uint8)
    given = [*arguments, *[0] * (len(kernel.parameters) - len(arguments))]
    if shared_bytes and len(given) > len(arguments):
        given[-1] = shared.ctypes.data
    values = [
        np.full(lanes, np.frombuffer(each, module.types[kind].dtype)[0])
        if isinstance(each, bytes)
        else np.full(lanes, each, np.uint64)
        for each, (kind, _) in zip(given, kernel.parameters)
    ]
    for group in itertools.product(*map(range, grid)):
        running = []
        for warp in range(warps):
            threads = np.arange(lanes)[:, None] + [warp * lanes, 0, 0]
            threads[:, 1:] = 0
            # The groups, their size, this one, the thread in it; and the same for the warps.
            built_in = {24: grid, 25: (warps * lanes, 1, 1), 26: group, 27: threads, 36: lanes}
            built_in |= {38: warps, 40: warp, 41: np.arange(lanes)}
            each = _Warp(module, lanes, built_in, deadline)
            each.values |= dict.fromkeys(module.shared, np.full(lanes, shared.ctypes.data, "u8"))
            running.append(each.call(kernel, values, np.ones(lanes, bool)))
        with np.errstate(all="ignore"):
            for _ in itertools.zip_longest(*running):
                pass


class _Warp:
    def __init__(
        self, module: SpirvModule, lanes: int, built_in: dict[int, Any], deadline: float
    ) -> None:
        self.module, self.lanes, self.deadline = module, lanes, deadline
        self.type_of = dict(module.type_of)
        self.values = {
            name: np.broadcast_to(value, (lanes, *value.shape))
            for name, value in module.constants.items()
        }
        self._buffers: list[np.ndarray] = []
        for name, initial in module.variables.items():
            if name in module.built_in:
                self._allocate(name, built_in[module.built_in[name]])
            elif initial is not None:
                self._allocate(name, module.constants[initial])

    def _pointee(self, pointer: int) -> SpirvType:
        return self.module.types[self.module.types[self.type_of[pointer]].inner]

    def _allocate(self, name: int, initial: Any) -> np.ndarray:
        kind = self._pointee(name)
        buffer = np.zeros((self.lanes, kind.size // kind.dtype.itemsize), kind.dtype)
        buffer.reshape(kind.shape(self.lanes))[...] = initial
        self._buffers.append(buffer)
        self.values[name] = (buffer.ctypes.data + kind.size * np.arange(self.lanes)).astype("u8")
        return self.values[name]

    def call(
        self, function: SpirvFunction, arguments: list[np.ndarray], on: np.ndarray
    ) -> Generator[None, None, Any]:
        """Run a function in the lanes that are on, and yield at each barrier of the work group."""
        for (kind, name), value in zip(function.parameters, arguments):
            self.type_of[name], self.values[name] = kind, value
        rank = {label: number for number, label in enumerate(function.order())}
        if not rank:
            raise NotImplementedError("a function that only the driver has")
        labels, done, returned = list(rank), len(rank), None
        going_to, came_from = np.where(on, 0, done), np.zeros(self.lanes, int)
        while going_to.min() < done:
            if time.monotonic() > self.deadline:
                raise TimeoutError("it is too large")
            on, label = going_to == going_to.min(), labels[going_to.min()]
            *body, (ending, last) = function.blocks[label]
            phis = [(words, self._phi(words, came_from)) for op, words in body if op == PHI]
            for words, value in phis:
                self._set(words, value, on)
            for opcode, words in body[len(phis) :]:
                if opcode == CALL:
                    passed = [self.values[name] for name in words[3:]]
                    value = yield from self.call(self.module.functions[words[2]], passed, on)
                    self._set(words, value, on)
                elif opcode != BARRIER:
                    self._set(words, self._execute(opcode, words, on), on)
                elif self.module.constants[words[0]] == WORKGROUP_SCOPE:
                    yield
            if ending == RETURN_VALUE:
                returned = _merged(on, self.values[last[0]], returned)
            going_to = np.where(on, self._next(ending, last, rank), going_to)
            came_from[on] = label
        return returned

    def _next(self, ending: int, words: Words, rank: dict[int, int]) -> Any:
        if ending == BRANCH_IF:
            return np.where(self.values[words[0]], rank[words[1]], rank[words[2]])
        if ending == SWITCH:
            cases = [self.values[words[0]] == value for value in words[2::2]]
            return np.select(cases, [rank[label] for label in words[3::2]], rank[words[1]])
        return rank[words[0]] if ending == BRANCH else len(rank)

    def _phi(self, words: Words, came_from: np.ndarray) -> Any:
        value = None
        for name, label in zip(words[2::2], words[3::2]):
            if name in self.values:
                value = _merged(came_from == label, self.values[name], value)
        return value

    def _set(self, words: Words, value: Any, on: np.ndarray) -> None:
        if value is not None:
            self.type_of[words[1]] = words[0]
            value = value.astype(self.module.types[words[0]].dtype, copy=False)
            self.values[words[1]] = _merged(on, value, self.values.get(words[1]))

    def _execute(self, opcode: int, words: Words, on: np.ndarray) -> Any:
        values = self.values
        if opcode in CORE:
            return CORE[opcode](*(values[name] for name in words[2:]))
        if opcode == EXTENDED:
            return OPENCL[words[3]](*(values[name] for name in words[4:]))
        if opcode in (STORE, ATOMIC_STORE):
            return _store(values[words[0]], values[words[1 if opcode == STORE else 3]], on)
        kind = self.module.types[words[0]]
        if opcode == LOAD:
            return _load(values[words[2]], kind, on)
        if opcode == VARIABLE:
            self.type_of[words[1]] = words[0]
            return self._allocate(words[1], 0)
        if opcode in ACCESS_CHAINS + POINTER_CHAINS:
            return self._address(words, skips=opcode in POINTER_CHAINS)
        if opcode in ATOMIC:
            return self._atomic(opcode, words, kind, on)
        if opcode in IN_GROUP:
            return self._across_lanes(opcode, words, on)
        return self._rearranged(opcode, words, kind)

    def _rearranged(self, opcode: int, words: Words, kind: SpirvType) -> np.ndarray:
        if opcode == UNDEFINED:
            return np.zeros(kind.shape(self.lanes), kind.dtype)
        first = self.values[words[2]]
        if opcode == BITCAST:
            rows = np.ascontiguousarray(first).reshape(self.lanes, -1)
            return rows.view(kind.dtype).reshape(kind.shape(self.lanes))
        if opcode == SHUFFLE:
            both = np.hstack([first, self.values[words[3]]])
            return both.take(words[4:], axis=1, mode="clip")
        if opcode == CONSTRUCT:
            return np.column_stack([self.values[name] for name in words[2:]])
        if opcode == EXTRACT:
            return first[:, words[3]]
        if opcode == INSERT:
            vector = self.values[words[3]].copy()
            vector[:, words[4]] = first
            return vector
        raise NotImplementedError(f"opcode {opcode}")

    def _address(self, words: Words, *, skips: bool) -> np.ndarray:
        """Follow an access chain. With `skips`, the first index steps over whole objects."""
        address, kind = self.values[words[2]], self._pointee(words[2])
        for number, name in enumerate(words[3:]):
            kind = kind if skips and not number else self.module.types[kind.inner]
            address = address + signed(self.values[name]).astype("u8") * kind.size
        return address

    def _atomic(self, opcode: int, words: Words, kind: SpirvType, on: np.ndarray) -> np.ndarray:
        operands = [self.values[name] for name in words[6 if opcode == COMPARE_EXCHANGE else 5 :]]

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            new = ATOMIC[opcode](old, *(each[lanes] for each in operands))
            return new.astype(kind.dtype)

        return memory.update(self.values[words[2]], on, kind.dtype, change)

    def _across_lanes(self, opcode: int, words: Words, on: np.ndarray) -> np.ndarray:
        lane = np.arange(self.lanes)
        if opcode == BALLOT:
            bits = sum(1 << int(each) for each in lane[on & self.values[words[3]]])
            return np.broadcast_to(np.array([bits, 0, 0, 0]), (self.lanes, 4))
        if not on.all():
            raise NotImplementedError("an exchange among some of the lanes")
        if opcode in SHUFFLES:
            source = SHUFFLES[opcode](lane, self.values[words[4]].astype(int))
            return self.values[words[3]][source % self.lanes]
        if words[3] not in REDUCTIONS:
            raise NotImplementedError("a scan across lanes")
        size = int(self.module.constants[words[5]]) if words[5:] else self.lanes
        clusters = self.values[words[4]].reshape(-1, size)
        return functools.reduce(ACROSS_LANES[opcode], clusters.T).repeat(size)


def _merged(on: np.ndarray, new: np.ndarray, old: np.ndarray | None) -> np.ndarray:
    return new if old is None or on.all() else np.where(on, new.T, old.T).T


def _elements(address: np.ndarray, like: np.ndarray, on: np.ndarray) -> tuple[Any, Any]:
    if like.ndim == 1:
        return address, on
    offsets = np.arange(like.shape[1], dtype=np.uint64) * like.itemsize
    return address[:, None] + offsets, np.repeat(on[:, None], like.shape[1], 1)


def _load(address: np.ndarray, kind: SpirvType, on: np.ndarray) -> np.ndarray:
    other = np.zeros(kind.shape(len(address)), kind.dtype)
    return memory.load(*_elements(address, other, on), other, kind.dtype)


def _store(address: np.ndarray, value: np.ndarray, on: np.ndarray) -> None:
    addresses, mask = _elements(address, value, on)
    memory.store(addresses, value, mask)
