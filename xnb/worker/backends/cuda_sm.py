"""The targets `cuda-sm90` and its kin: upstream Triton and ptxas. Nothing runs."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xnb.model.records import Metrics
from xnb.worker.backends.standin import StandIn
from xnb.worker.backends.watch import Watch


def _read_cubin(cubin: bytes, tool: str, option: str) -> str:
    program = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / tool
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        command = [str(program), option, "kernel.cubin"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def _keep_sass(watch: Watch, kernel: Any) -> None:
    if watch.wants_assembly and (sass := _read_cubin(kernel.asm["cubin"], "nvdisasm", "-c")):
        watch.current.ir["sass"] = sass


class CudaSm(StandIn):
    def open(self) -> None:
        self.target = GPUTarget("cuda", self.settings["arch"], 32)
        self.shared_limit = self.settings["shared_bytes"]

    def load(self, kernel: Any) -> None:
        super().load(kernel)
        self.watch.current.metrics |= kernel.function
        _keep_sass(self.watch, kernel)

    def build(self, name: str, binary: bytes, metadata: Any) -> Metrics:
        usage = _read_cubin(binary, "cuobjdump", "--dump-resource-usage")
        figures = {key: int(value) for key, value in re.findall(r"\b([A-Z]+):(\d+)", usage)}
        if "REG" not in figures:
            return {}
        return {"registers": figures["REG"], "spill_bytes": figures["STACK"] + figures["LOCAL"]}


class CudaAhead(StandIn):
    """Fills Triton's cache for a live GPU without opening it, which many processes do slowly."""

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", self.settings["arch"], 32)  # it comes with each job

    def option_names(self) -> set[str]:
        return set()

    def load(self, kernel: Any) -> None:
        """Keep only the assembly. The worker that runs the kernel loads it."""
        _keep_sass(self.watch, kernel)
