"""intel-bmg and its kin: Intel's Triton, then Intel's GPU compiler. Nothing runs."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from triton.runtime.cache import get_cache_manager

from xnb.model.jobs import Setup
from xnb.model.ocloc import Build, arguments, read_build
from xnb.model.records import Metrics
from xnb.worker.backends import intel
from xnb.worker.backends.standin import StandIn
from xnb.worker.backends.watch import Announce
from xnb.worker.refusal import Refusal


class IntelGpu(StandIn):
    def __init__(self, setup: Setup, announce: Announce | None = None) -> None:
        super().__init__(setup, announce)
        self.target = intel.offline_target(self.settings, self.thread_limit)
        self.shared_limit = self.settings["shared_bytes"]

    def load(self, kernel: Any) -> None:
        intel.check_group_size(kernel.metadata, self.thread_limit)
        super().load(kernel)
        self.watch.current.metrics |= kernel.function

    def build(self, name: str, binary: bytes, metadata: Any) -> Metrics:
        """Build as the driver would: once, and again with large GRF if the first spills."""
        self.watch.enter("compile", "ocloc")
        flags = metadata.build_flags.strip()
        first = self._ocloc(binary, flags)
        dialect = intel.dialect()
        threshold = dialect.spill_bytes(dialect.rebuild_above, intel.warp_size(metadata))
        metrics = dict(first["metrics"])
        spills = metrics.get("spill_bytes", 0) > threshold
        needs_rebuild = dialect.rebuilds_failures if first["error"] else spills
        if needs_rebuild and "GRF" not in flags and metadata.num_warps <= 32:
            second = self._ocloc(binary, f"{flags} {intel.LARGE_GRF_FLAG}".strip())
            if not second["error"]:
                metrics |= {"rebuilt": 1, "rebuilt_spill_bytes": second["metrics"]["spill_bytes"]}
                return metrics
        if first["error"]:
            self.watch.current.metrics |= metrics
            raise Refusal("build_failure", first["error"], "compile_error")
        return metrics | {"rebuilt": 0}

    def _ocloc(self, spirv: bytes, flags: str) -> Build:
        command = arguments("kernel.spv", self.settings["ocloc"], flags)
        key = hashlib.sha256(repr((command, self.settings["version"])).encode() + spirv)
        cache = get_cache_manager(key.hexdigest())
        if cached := cache.get_file("ocloc.json"):
            build = json.loads(Path(cached).read_text())
        else:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "kernel.spv").write_bytes(spirv)
                done = subprocess.run(
                    [self.settings["program"], *command],
                    cwd=folder,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    errors="replace",
                )
                made = [f for f in Path(folder).iterdir() if f.suffix in ("", ".bin")]
                zebin = made[0].read_bytes() if made else b""
            log = re.sub(r"\n\s*\n", "\n", done.stdout)
            if done.returncode < 0:  # perhaps killed from outside, so not worth keeping
                print(log, file=sys.stderr)
                raise Refusal(
                    "compiler_crash", f"ocloc died of signal {-done.returncode}.", "crash"
                )
            build = read_build(done.returncode, log, zebin, self.settings["register_bytes"])
            cache.put(json.dumps(build), "ocloc.json", binary=False)
        print(f"$ ocloc {' '.join(command)}\n{build['log']}", file=sys.stderr)
        return build
