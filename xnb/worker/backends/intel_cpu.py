"""The target `intel-cpu`: Intel's Triton, whose SPIR-V runs on the CPU with real warps."""

from __future__ import annotations

import hashlib
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton.runtime.cache import get_cache_manager

from xnb.ir import spirv
from xnb.model.jobs import Device, Settings
from xnb.worker.backends import intel
from xnb.worker.backends.emulator import run_kernel
from xnb.worker.backends.opencl import OpenCL
from xnb.worker.backends.standin import StandIn
from xnb.worker.refusal import Refusal

_CPU: Settings = {
    "title": "CPU",
    "sub_group_sizes": [16, 32],
    "fp64": True,
    "matrix": False,
    "block_io": False,
    "bf16": False,
}
_FLOATS = {"fp16": "e", "fp32": "f", "f32": "f", "fp64": "d"}


class IntelCpu(StandIn):
    shared_limit = 256 << 10
    thread_limit = 8192

    def open(self) -> None:
        # With no driver named, Triton leaves out the newer GPU extensions, as for the LTS driver.
        self.target = intel.offline_target(_CPU, self.thread_limit)
        self.opencl = OpenCL(self.settings["library"])

    def describe(self) -> Device:
        facts = {"cpu": self.opencl.device_name} | intel.dialect().guesses("grf_modes")
        if intel.dialect().asks_driver_version:
            facts["compiled_for_driver"] = "LTS"
        return Device(environment=facts)

    def build(self, name: str, binary: bytes, metadata: Any) -> Any:
        intel.check_group_size(metadata, self.thread_limit)
        shape = (metadata.num_warps, intel.warp_size(metadata), metadata.shared)
        if self.settings.get("emulate") and not spirv.has_narrow_integers(binary):
            return _Built(name, binary, None, shape, False)
        self.watch.enter("compile", "opencl")
        original, binary = binary, spirv.with_barriers(spirv.for_cpu(binary))
        switches = sorted(item for item in os.environ.items() if item[0].startswith("CL_CONFIG_"))
        key = hashlib.sha256(f"{self.opencl.device_name}{switches}".encode() + binary).hexdigest()
        cache = get_cache_manager(key)
        if cached := cache.get_file("cpu.bin"):
            program = self.opencl.load_binary(Path(cached).read_bytes())
        else:
            program = self.opencl.build_spirv(binary)
            cache.put(self.opencl.binary_of(program), "cpu.bin")
        takes_shared = spirv.takes_shared_memory(original, name)
        return _Built(name, original, self.opencl.kernel(program, name), shape, takes_shared)

    def start(self, function: Any, grid: tuple[int, ...], types: list[Any], values: Any) -> None:
        arguments = list(_arguments(types, values))
        warps, lanes, shared_bytes = function.shape
        if self.emulate_until is not None or function.kernel is None:
            _emulate(function, arguments, grid, self.emulate_until or math.inf)
        elif all(grid):
            to_pass = shared_bytes if function.takes_shared else 0
            self.opencl.run(function.kernel, arguments, grid, warps * lanes, to_pass)


@dataclass(frozen=True)
class _Built:
    name: str
    spirv: bytes  # as Triton wrote it
    kernel: Any  # None if it is only emulated
    shape: tuple[int, int, int]  # warps, their lanes, and bytes of shared memory
    takes_shared: bool  # as an argument. After 3.8.0 it is a variable of the module


def _emulate(built: _Built, arguments: list[int | bytes], grid: Any, deadline: float) -> None:
    try:
        run_kernel(built.spirv, built.name, arguments, grid, built.shape, deadline)
    except Exception as error:  # it knows only what Triton usually writes
        raise Refusal("not_emulated", f"xnb could not emulate the SPIR-V: {error!r}") from None


def _descriptor_fields(descriptor: Any) -> list[tuple[str, Any]]:
    """List the fields as Intel's launcher passes them. Each flag came with its attribute."""
    shape, strides = descriptor.shape, descriptor.strides
    flags = [descriptor.padding == "nan"] if hasattr(descriptor, "padding") else []
    flags += [descriptor.round_f32_to_tf32] if hasattr(descriptor, "round_f32_to_tf32") else []
    parts = [("*", [descriptor.base]), ("i64", [*shape, *strides]), ("i1", flags)]
    parts += [("i32", shape), ("i64", strides)]
    return [(kind, value) for kind, values in parts for value in values]


def _arguments(types: Any, values: Any) -> Iterator[int | bytes]:
    for kind, value in zip(types, values):
        if isinstance(kind, tuple):
            yield from _arguments(kind, value)
        elif kind.startswith("tensordesc"):
            yield from _arguments(*zip(*_descriptor_fields(value)))
        elif kind.startswith("*"):
            yield value.data_ptr() if hasattr(value, "data_ptr") else value or 0
        elif kind == "bf16":
            yield struct.pack("<f", value)[2:]
        elif kind in _FLOATS:
            yield struct.pack("<" + _FLOATS[kind], value)
        elif kind != "constexpr":
            yield int(value).to_bytes(max(1, int(kind[1:]) // 8), "little", signed=kind[0] == "i")
