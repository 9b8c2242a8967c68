"""Run a kernel one warp at a time. A warp goes on until it reaches a barrier, as on the CPU."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from xnb.worker.backends import memory
from xnb.worker.backends.emulator import operations
from xnb.worker.backends.emulator.module import BRANCH, BRANCH_IF, SWITCH, Function, Module, Type

Words = tuple[int, ...]
_PHI, _CALL, _BARRIER, _RETURN_VALUE, _WORKGROUP = 245, 57, 224, 254, 2


def run_kernel(
    module: Module,
    name: str,
    arguments: Sequence[int | bytes],
    grid: tuple[int, ...],
    shape: tuple[int, int, int],
    deadline: float,
) -> None:
    """`shape` is the warps, their lanes and the bytes of shared memory. An int is an address."""
    warps, lanes, shared_bytes = shape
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
            built_in = {24: grid, 25: (warps * lanes, 1, 1), 26: group, 27: threads, 36: lanes}
            built_in |= {38: warps, 40: warp, 41: np.arange(lanes)}
            everyone = np.ones(lanes, bool)
            each = _Warp(module, lanes, built_in, deadline)
            each.values |= dict.fromkeys(module.shared, np.full(lanes, shared.ctypes.data, "u8"))
            running.append(each.call(kernel, values, everyone))
        with np.errstate(all="ignore"):
            for _ in itertools.zip_longest(*running):
                pass


class _Warp:
    def __init__(
        self, module: Module, lanes: int, built_in: dict[int, Any], deadline: float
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

    def _pointee(self, pointer: int) -> Type:
        return self.module.types[self.module.types[self.type_of[pointer]].inner]

    def _allocate(self, name: int, initial: Any) -> np.ndarray:
        kind = self._pointee(name)
        buffer = np.zeros((self.lanes, kind.size // kind.dtype.itemsize), kind.dtype)
        buffer.reshape(kind.shape(self.lanes))[...] = initial
        self._buffers.append(buffer)
        self.values[name] = (buffer.ctypes.data + kind.size * np.arange(self.lanes)).astype("u8")
        return self.values[name]

    def call(
        self, function: Function, arguments: list[np.ndarray], on: np.ndarray
    ) -> Generator[None, None, Any]:
        """It yields at each barrier of the work group."""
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
            phis = [(words, self._phi(words, came_from)) for op, words in body if op == _PHI]
            for words, value in phis:
                self._set(words, value, on)
            for opcode, words in body[len(phis) :]:
                if opcode == _CALL:
                    passed = [self.values[name] for name in words[3:]]
                    value = yield from self.call(self.module.functions[words[2]], passed, on)
                    self._set(words, value, on)
                elif opcode != _BARRIER:
                    self._set(words, self._execute(opcode, words, on), on)
                elif self.module.constants[words[0]] == _WORKGROUP:
                    yield
            if ending == _RETURN_VALUE:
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
        if opcode in operations.CORE:
            return operations.CORE[opcode](*(values[name] for name in words[2:]))
        if opcode == 12:
            return operations.OPENCL[words[3]](*(values[name] for name in words[4:]))
        if opcode in (62, 228):
            return _store(values[words[0]], values[words[1 if opcode == 62 else 3]], on)
        kind = self.module.types[words[0]]
        if opcode == 61:
            return _load(values[words[2]], kind, on)
        if opcode == 59:
            self.type_of[words[1]] = words[0]
            return self._allocate(words[1], 0)
        if opcode in (65, 66, 67, 70):
            return self._address(words, skips=opcode > 66)
        if opcode in operations.ATOMIC:
            return self._atomic(opcode, words, kind, on)
        if opcode in range(333, 367):
            return self._across_lanes(opcode, words, on)
        return self._rearranged(opcode, words, kind)

    def _rearranged(self, opcode: int, words: Words, kind: Type) -> np.ndarray:
        if opcode == 1:
            return np.zeros(kind.shape(self.lanes), kind.dtype)
        first = self.values[words[2]]
        if opcode == 124:
            rows = np.ascontiguousarray(first).reshape(self.lanes, -1)
            return rows.view(kind.dtype).reshape(kind.shape(self.lanes))
        if opcode == 79:
            both = np.hstack([first, self.values[words[3]]])
            return both.take(words[4:], axis=1, mode="clip")
        if opcode == 80:
            return np.column_stack([self.values[name] for name in words[2:]])
        if opcode == 81:
            return first[:, words[3]]
        if opcode == 82:
            vector = self.values[words[3]].copy()
            vector[:, words[4]] = first
            return vector
        raise NotImplementedError(f"opcode {opcode}")

    def _address(self, words: Words, *, skips: bool) -> np.ndarray:
        """With `skips`, the first index steps over whole objects."""
        address, kind = self.values[words[2]], self._pointee(words[2])
        for number, name in enumerate(words[3:]):
            kind = kind if skips and not number else self.module.types[kind.inner]
            address = address + operations.signed(self.values[name]).astype("u8") * kind.size
        return address

    def _atomic(self, opcode: int, words: Words, kind: Type, on: np.ndarray) -> np.ndarray:
        operands = [self.values[name] for name in words[6 if opcode == 230 else 5 :]]

        def change(old: np.ndarray, lanes: np.ndarray) -> np.ndarray:
            new = operations.ATOMIC[opcode](old, *(each[lanes] for each in operands))
            return new.astype(kind.dtype)

        return memory.update(self.values[words[2]], on, kind.dtype, change)

    def _across_lanes(self, opcode: int, words: Words, on: np.ndarray) -> np.ndarray:
        lane = np.arange(self.lanes)
        if opcode == 339:  # a ballot
            bits = sum(1 << int(each) for each in lane[on & self.values[words[3]]])
            return np.broadcast_to(np.array([bits, 0, 0, 0]), (self.lanes, 4))
        if not on.all():
            raise NotImplementedError("an exchange among some of the lanes")
        if opcode in operations.SHUFFLES:
            source = operations.SHUFFLES[opcode](lane, self.values[words[4]].astype(int))
            return self.values[words[3]][source % self.lanes]
        if words[3] not in (0, 3):
            raise NotImplementedError("a scan across lanes")
        size = int(self.module.constants[words[5]]) if words[5:] else self.lanes
        clusters = self.values[words[4]].reshape(-1, size)
        return functools.reduce(operations.ACROSS_LANES[opcode], clusters.T).repeat(size)


def _merged(on: np.ndarray, new: np.ndarray, old: np.ndarray | None) -> np.ndarray:
    return new if old is None or on.all() else np.where(on, new.T, old.T).T


def _elements(address: np.ndarray, like: np.ndarray, on: np.ndarray) -> tuple[Any, Any]:
    if like.ndim == 1:
        return address, on
    offsets = np.arange(like.shape[1], dtype=np.uint64) * like.itemsize
    return address[:, None] + offsets, np.repeat(on[:, None], like.shape[1], 1)


def _load(address: np.ndarray, kind: Type, on: np.ndarray) -> np.ndarray:
    other = np.zeros(kind.shape(len(address)), kind.dtype)
    return memory.load(*_elements(address, other, on), other, kind.dtype)


def _store(address: np.ndarray, value: np.ndarray, on: np.ndarray) -> None:
    addresses, mask = _elements(address, value, on)
    memory.store(addresses, value, mask)
