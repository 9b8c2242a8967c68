"""How ocloc is called, and what its output says."""

from __future__ import annotations

import re
import struct
from typing import TypedDict

from xnb.model.records import Metrics

_SYMBOL_TABLE = 2  # a type of ELF section
# The driver fills in some other symbols itself.
_BUILT_IN = (b"_Z", b"__spirv_", b"__builtin_")


class Build(TypedDict):
    error: str | None
    log: str
    metrics: Metrics


def arguments(file: str, device: str, flags: str) -> list[str]:
    command = ["compile", "-file", file, "-spirv_input", "-device", device, "--format", "zebin"]
    options = ["-options", flags] if flags else []
    return [*command, *options, "-output", "kernel", "-output_no_suffix"]


def read_build(code: int, log: str, zebin: bytes, register_bytes: int) -> Build:
    def figure(name: str) -> int | None:
        # The ELF section .ze_info is YAML in plain text.
        return max(map(int, re.findall(rb"\n +%s: +(\d+)" % name.encode(), zebin)), default=None)

    registers = figure("grf_count")
    if code or registers is None:
        # Older compilers report success for an overflow, and leave the kernel out.
        errors = [line.strip() for line in log.splitlines() if "error" in line.lower()]
        fallback = f"ocloc exited with {code}" if code else "Module doesn't contain any kernels"
        return {"error": errors[0] if errors else fallback, "log": log, "metrics": {}}
    if missing := _missing_functions(zebin):  # the driver fails to link it
        error = (
            f"Unresolved Symbol <{missing[0]}>: ocloc built the kernel, but lacks this function."
        )
        return {"error": error, "log": log, "metrics": {}}
    spill = figure("spill_size")
    if spill is None:  # older compilers only warn, and count registers
        spill = register_bytes * max(map(int, re.findall(r"spilled around (\d+)", log)), default=0)
    metrics: Metrics = {
        "spill_bytes": spill,
        "grf_count": registers,
        "simd_lanes": figure("simd_size") or 0,
    }
    if spill and figure("spill_size") is None:
        metrics["spill_estimated"] = 1
    if private := figure("private_size"):
        metrics["private_bytes"] = private
    return {"error": None, "log": log, "metrics": metrics}


def _missing_functions(zebin: bytes) -> list[str]:
    """Return the built-in functions that the ELF file calls, and does not define."""
    if not zebin.startswith(b"\x7fELF\x02"):
        return []
    first, size, count = struct.unpack_from("<Q10xHH", zebin, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", zebin, first + i * size) for i in range(count)]
    missing = []
    for kind, start, length, strings in sections:
        if kind == _SYMBOL_TABLE:
            for at, home in struct.iter_unpack("<I2xH16x", zebin[start : start + length]):
                at += sections[strings][1]
                if not home and zebin.startswith(_BUILT_IN, at):
                    missing.append(zebin[at : zebin.index(0, at)].decode(errors="replace"))
    return missing
