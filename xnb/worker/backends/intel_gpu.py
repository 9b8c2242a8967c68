"""The targets `intel-bmg` and its kin: Intel's Triton, then Intel's GPU compiler. Nothing runs."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

from triton.runtime.cache import get_cache_manager

from xnb.ir import spirv
from xnb.ir.ocloc import Build, arguments, read_build
from xnb.model.jobs import Device
from xnb.model.records import Metrics
from xnb.worker.backends import intel
from xnb.worker.backends.off_switches import IGC_OPTIONS
from xnb.worker.backends.standin import StandIn
from xnb.worker.refusal import Refusal


class IntelGpu(StandIn):
    def open(self) -> None:
        self.driver = intel.driver_of(self.setup.tools.get("ocloc", ""))
        self.target = intel.offline_target(self.settings, self.thread_limit, self.driver)
        self.shared_limit = self.settings["shared_bytes"]

    def describe(self) -> Device:
        facts = intel.dialect().guesses("grf_modes", "grf_rebuild")
        if intel.dialect().asks_driver_version:
            facts["compiled_for_driver"] = self.driver
        return Device(environment=facts)

    def load(self, kernel: Any) -> None:
        intel.check_group_size(kernel.metadata, self.thread_limit)
        super().load(kernel)
        self.watch.current.metrics |= kernel.function

    def load_binary(self, name: str, binary: bytes, *rest: Any) -> tuple[Any, ...]:
        if hasattr(self, "_loading"):
            return super().load_binary(name, binary, *rest)
        # Triton compiled nothing: the case holds SPIR-V, and hands it to the driver itself.
        seen, (warps, lanes) = self.watch.current, spirv.group_shape(binary)
        seen.ir["spv"], seen.flags = binary, rest[1]
        facts = types.SimpleNamespace(build_flags=seen.flags, num_warps=warps, warp_size=lanes)
        seen.metrics |= self.build(name, binary, facts)
        return ()

    def build(self, name: str, binary: bytes, metadata: Any) -> Metrics:
        """Build as the driver would: once, and again with large GRF if the first spills."""
        self.watch.enter("compile", "ocloc")
        flags = metadata.build_flags.strip()
        first = self._ocloc(binary, flags)
        metrics = dict(first["metrics"])
        rebuild = intel.dialect().rebuild
        if first["error"]:
            needs_rebuild = intel.dialect().rebuilds_failures
        elif rebuild is None:  # the header says so
            return metrics
        else:
            needs_rebuild = rebuild.is_passed(metrics["spill_bytes"], intel.warp_size(metadata))
        if needs_rebuild and "GRF" not in flags:
            second = self._ocloc(binary, f"{flags} {intel.LARGE_GRF_FLAG}".strip())
            if not second["error"]:
                metrics |= {"rebuilt": 1, "rebuilt_spill_bytes": second["metrics"]["spill_bytes"]}
                self._check_rebuilt(metadata.num_warps, metrics)
                return metrics
        if first["error"]:
            raise Refusal("build_failure", first["error"], "compile_error")
        return metrics | {"rebuilt": 0}

    def _check_rebuilt(self, warps: int, metrics: Metrics) -> None:
        """Refuse a kernel that has too many warps for its rebuild. The driver does not check."""
        if warps > intel.LARGE_GRF_WARPS and intel.dialect().keeps_rebuild:
            self.watch.current.metrics |= metrics
            raise Refusal(
                "too_many_threads",
                f"The driver builds this kernel again with large GRF, which allows "
                f"{intel.LARGE_GRF_WARPS} warps. With {warps} it cannot launch. Use fewer warps, "
                "or set grf_mode to small.",
                "out_of_resources",
            )

    def _ocloc(self, binary: bytes, flags: str) -> Build:
        command = arguments("kernel.spv", self.settings["ocloc"], flags)
        key = hashlib.sha256(repr((command, self.settings["version"])).encode() + binary)
        key.update(os.environ.get(IGC_OPTIONS, "").encode())
        cache = get_cache_manager(key.hexdigest())
        cached = cache.get_file("ocloc.json")
        if cached and not self.watch.wants_assembly:
            build = json.loads(Path(cached).read_text())
        else:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "kernel.spv").write_bytes(binary)
                done = subprocess.run(
                    [self.settings["program"], *command],
                    cwd=folder,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    errors="replace",
                )
                made = [f for f in Path(folder).iterdir() if f.suffix in ("", ".bin")]
                zebin = made[0].read_bytes() if made else b""
                if made and self.watch.wants_assembly:
                    self._disassemble(made[0])
            log = re.sub(r"\n\s*\n", "\n", done.stdout)
            if done.returncode < 0:  # perhaps killed from outside, so not worth keeping
                print(log, file=sys.stderr)
                message = f"ocloc died of signal {-done.returncode}."
                raise Refusal("compiler_crash", message, "crash")
            build = read_build(done.returncode, log, zebin, self.settings["register_bytes"])
            cache.put(json.dumps(build), "ocloc.json", binary=False)
        print(f"$ ocloc {' '.join(command)}\n{build['log']}", file=sys.stderr)
        return build

    def _disassemble(self, zebin: Path) -> None:
        """Keep the assembly. That of a rebuild with large GRF replaces the first build's."""
        command = [self.settings["program"], "disasm", "-file", zebin.name, "-dump", "dump"]
        command += ["-device", self.settings["ocloc"]]
        subprocess.run(command, cwd=zebin.parent, stdout=sys.stderr)
        name = self.watch.current.name
        for listing in zebin.parent.glob(f"dump/.text.{name}.asm"):
            self.watch.current.ir["asm"] = listing.read_text(errors="replace")
