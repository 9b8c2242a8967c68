"""The little of SPIR-V that xnb has to read and edit."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator

MAGIC = 0x07230203
_HEADER_BYTES = 20
_OP_STRING, _OP_EXTENSION, _OP_EXECUTION_MODE, _OP_CAPABILITY = 7, 10, 16, 17
_OP_TYPE_INT, _OP_CONSTANT, _OP_CONTROL_BARRIER = 21, 43, 224
_OPS_ACROSS_LANES = range(333, 367)  # OpGroupNonUniform*: shuffles, votes and reductions
_OP_ENTRY_POINT, _OP_TYPE_POINTER, _OP_FUNCTION, _OP_PARAMETER = 15, 32, 54, 55
_WORKGROUP = 4  # a storage class
_BOUND_AT = 12  # in the header: the first id that is free
_KERNEL_ATTRIBUTES, _MAX_WORKGROUP_SIZE = 5892, 5893
_KERNEL = 6  # an execution model
_LOCAL_SIZE, _SUBGROUP_SIZE = 17, 35  # execution modes


def instructions(module: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each instruction's opcode and operands."""
    if len(module) < _HEADER_BYTES or len(module) % 4 or module[:4] != struct.pack("<I", MAGIC):
        raise ValueError("not a SPIR-V module")
    at = _HEADER_BYTES
    while at < len(module):
        opcode, words = struct.unpack_from("<HH", module, at)
        if not words or at + 4 * words > len(module):
            raise ValueError(f"a SPIR-V instruction at byte {at} is cut short")
        yield opcode, module[at + 4 : at + 4 * words]
        at += 4 * words


def kernel_names(module: bytes) -> list[str]:
    return [
        operands[8:].partition(b"\0")[0].decode(errors="replace")
        for opcode, operands in instructions(module)
        if opcode == _OP_ENTRY_POINT and operands[:4] == struct.pack("<I", _KERNEL)
    ]


def group_shape(module: bytes) -> tuple[int, int]:
    """Return a work group's warps and their lanes: one warp of 32, if the module does not say."""
    modes = dict(
        struct.unpack_from("<II", operands, 4)
        for opcode, operands in instructions(module)
        if opcode == _OP_EXECUTION_MODE and len(operands) >= 12
    )
    lanes = modes.get(_SUBGROUP_SIZE) or 32
    work_items = modes.get(_LOCAL_SIZE) or modes.get(_MAX_WORKGROUP_SIZE) or 0
    return max(1, work_items // lanes), lanes


def takes_shared_memory(module: bytes, kernel: str) -> bool:
    """Return whether one of the kernel's parameters points to the work group's memory."""
    shared_pointers, entry, function = set(), None, None
    for opcode, operands in instructions(module):
        if opcode == _OP_ENTRY_POINT and operands[8:].startswith(kernel.encode() + b"\0"):
            entry = operands[4:8]
        elif opcode == _OP_TYPE_POINTER and operands[4:8] == struct.pack("<I", _WORKGROUP):
            shared_pointers.add(operands[:4])
        elif opcode == _OP_FUNCTION:
            function = operands[4:8]
        elif opcode == _OP_PARAMETER and function == entry and operands[:4] in shared_pointers:
            return True
    return False


def _edit(module: bytes, change: Callable[[int, bytes], bytes | None]) -> bytes:
    parts = [module[:_HEADER_BYTES]]
    for opcode, old in instructions(module):
        operands = change(opcode, old)
        if operands is not None:
            parts.append(_instruction(opcode, operands))
    return b"".join(parts)


def _instruction(opcode: int, operands: bytes) -> bytes:
    return struct.pack("<HH", opcode, 1 + len(operands) // 4) + operands


def for_cpu(module: bytes) -> bytes:
    """Remove the work-group size hint, which the CPU runtime refuses."""
    unwanted = {
        _OP_CAPABILITY: (0, struct.pack("<I", _KERNEL_ATTRIBUTES)),
        _OP_EXTENSION: (0, b"SPV_INTEL_kernel_attributes"),
        _OP_EXECUTION_MODE: (4, struct.pack("<I", _MAX_WORKGROUP_SIZE)),
    }

    def keep(opcode: int, operands: bytes) -> bytes | None:
        if opcode in unwanted and operands.startswith(unwanted[opcode][1], unwanted[opcode][0]):
            return None
        return operands

    return _edit(module, keep)


def has_narrow_integers(module: bytes) -> bool:
    """Return whether an integer type has less than a byte. LLVM packs a few masks into one."""
    return any(opcode == _OP_TYPE_INT and raw[4] < 8 for opcode, raw in instructions(module))


def with_barriers(module: bytes) -> bytes:
    """Add a sub-group barrier after each exchange between lanes.

    The CPU runtime would otherwise move a shuffle into a branch that only some lanes take.
    """
    body = list(instructions(module))
    scope = next((words[8:12] for opcode, words in body if opcode in _OPS_ACROSS_LANES), None)
    if scope is None:
        return module
    (free_id,) = struct.unpack_from("<I", module, _BOUND_AT)
    no_fence = struct.pack("<I", free_id)
    header = bytearray(module[:_HEADER_BYTES])
    struct.pack_into("<I", header, _BOUND_AT, free_id + 1)
    parts = [bytes(header)]
    for opcode, operands in body:
        parts.append(_instruction(opcode, operands))
        if opcode == _OP_CONSTANT and operands[4:8] == scope:  # a zero of the same type
            parts.append(_instruction(_OP_CONSTANT, operands[:4] + no_fence + bytes(4)))
        elif opcode in _OPS_ACROSS_LANES:
            parts.append(_instruction(_OP_CONTROL_BARRIER, scope + scope + no_fence))
    return b"".join(parts)


def map_strings(module: bytes, change: Callable[[str], str]) -> bytes:
    """Rewrite the debug strings, which hold the paths of source files."""

    def rewrite(opcode: int, operands: bytes) -> bytes:
        if opcode != _OP_STRING:
            return operands
        text = change(operands[4:].partition(b"\0")[0].decode(errors="replace")).encode()
        return operands[:4] + text + bytes(4 - len(text) % 4)

    return _edit(module, rewrite)


def without_folders(module: bytes) -> bytes:
    """Remove the folders from the debug strings, and keep only the names of source files."""

    def shorten(text: str) -> str:
        *folders, name = re.split(r"[/\\]", text)
        return name if not folders or name.endswith(".py") else "."

    return map_strings(module, shorten)
