"""A SPIR-V module's types, constants, variables and functions. Numbers are the specification's."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

import numpy as np

from xnb.ir import spirv

Instruction = tuple[int, tuple[int, ...]]  # an opcode and its operands
BRANCH, BRANCH_IF, SWITCH = 249, 250, 251
# Debug lines, lifetimes, fences and hints for structured control flow.
_WITHOUT_EFFECT = (8, 317, 256, 257, 225, 246, 247, 5630)


@dataclass(frozen=True)
class Type:
    dtype: np.dtype  # of a scalar, or of a vector's elements. Integers are held unsigned
    width: int = 0  # of a vector
    size: int = 0  # in bytes
    inner: int = 0  # what it points to, or is a vector or an array of

    def shape(self, lanes: int) -> tuple[int, ...]:
        return (lanes, self.width) if self.width else (lanes,)


@dataclass
class Function:
    parameters: list[tuple[int, int]] = field(default_factory=list)  # each one's type and id
    blocks: dict[int, list[Instruction]] = field(default_factory=dict)

    def order(self) -> list[int]:
        """Each block after those that lead to it, so that lanes that parted meet again."""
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


class Module:
    def __init__(self, binary: bytes) -> None:
        self.types: dict[int, Type] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.type_of: dict[int, int] = {}
        self.variables: dict[int, int | None] = {}  # to the constant that it starts as
        self.shared: list[int] = []  # after Triton 3.8.0, the one variable that holds shared memory
        self.built_in: dict[int, int] = {}
        self.functions: dict[int, Function] = {}
        self.kernels: dict[str, int] = {}
        self.opencl_set = 0
        function: Function | None = None
        for opcode, raw in spirv.instructions(binary):
            words = struct.unpack(f"<{len(raw) // 4}I", raw)
            is_debug = opcode == 12 and words[2] != self.opencl_set
            if opcode in _WITHOUT_EFFECT or is_debug or opcode == 56:
                continue
            if opcode == 54:
                function = self.functions[words[1]] = Function()
            elif function is None:
                self._declare(opcode, words, raw)
            elif opcode == 55:
                function.parameters.append((words[0], words[1]))
            elif opcode == 248:
                block = function.blocks[words[0]] = []
            else:
                block.append((opcode, words))

    def _declare(self, opcode: int, words: tuple[int, ...], raw: bytes) -> None:
        if opcode == 11 and raw[4:].startswith(b"OpenCL.std"):
            self.opencl_set = words[0]
        elif opcode == 15:
            self.kernels[raw[8:].partition(b"\0")[0].decode()] = words[1]
        elif opcode == 71 and words[1] == 11:
            self.built_in[words[0]] = words[2]
        elif opcode == 71 and words[1] == 39 and words[2]:
            raise NotImplementedError("a cast that does not round to the nearest")
        elif opcode in (20, 21, 22, 23, 28, 30, 32):
            self.types[words[0]] = self._type(opcode, words)
        elif opcode == 59 and words[2] == 4:
            self.type_of[words[1]] = words[0]
            self.shared.append(words[1])
        elif opcode == 59:
            self.type_of[words[1]] = words[0]
            self.variables[words[1]] = words[3] if words[3:] else None
        elif opcode in (1, 41, 42, 43, 44, 46) and words[0] in self.types:
            self.type_of[words[1]] = words[0]
            self.constants[words[1]] = self._constant(opcode, words, raw)

    def _type(self, opcode: int, words: tuple[int, ...]) -> Type:
        if opcode == 20:
            return Type(np.dtype(bool), size=1)
        if opcode in (21, 22):
            return Type(
                np.dtype(f"{'u' if opcode == 21 else 'f'}{words[1] // 8}"), size=words[1] // 8
            )
        if opcode == 30:  # a struct, which can then be held but not stored
            return Type(np.dtype(object), len(words) - 1)
        if opcode == 32:
            return Type(np.dtype(np.uint64), size=8, inner=words[2])
        element = self.types[words[1]]
        count = words[2] if opcode == 23 else int(self.constants[words[2]])
        return Type(element.dtype, count, count * element.size, words[1])

    def _constant(self, opcode: int, words: tuple[int, ...], raw: bytes) -> np.ndarray:
        kind = self.types[words[0]]
        if opcode == 43:
            return np.frombuffer(raw[8:], kind.dtype)[0, ...]
        if opcode == 44:
            return np.stack([self.constants[each] for each in words[2:]])
        return np.full(kind.shape(1)[1:], opcode == 41, kind.dtype)
