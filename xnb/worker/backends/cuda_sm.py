"""cuda-sm90 and its kin: upstream Triton and ptxas. Nothing runs."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xnb.model.jobs import Setup
from xnb.model.records import Metrics
from xnb.worker.backends.standin import StandIn
from xnb.worker.backends.watch import Announce


class CudaSm(StandIn):
    def __init__(self, setup: Setup, announce: Announce | None = None) -> None:
        super().__init__(setup, announce)
        self.target = GPUTarget("cuda", self.settings["arch"], 32)
        self.shared_limit = self.settings["shared_bytes"]

    def load(self, kernel: Any) -> None:
        super().load(kernel)
        self.watch.current.metrics |= kernel.function

    def build(self, name: str, binary: bytes, metadata: Any) -> Metrics:
        tool = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel.cubin").write_bytes(binary)
            command = [str(tool), "--dump-resource-usage", "kernel.cubin"]
            usage = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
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
        """The worker that runs it loads it."""
