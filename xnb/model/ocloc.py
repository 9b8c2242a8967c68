"""How ocloc is called, and what its output says."""

from __future__ import annotations

import re
from typing import TypedDict

from xnb.model.records import Metrics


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
