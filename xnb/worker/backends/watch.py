"""What a back end sees of one cell: its phase, its kernels, their IR and their metrics."""

from __future__ import annotations

import ast
import base64
import contextlib
import functools
import hashlib
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from xnb.ir.mlir import without_locations
from xnb.model.jobs import Position
from xnb.model.records import ASSEMBLY, FOR_FAILURES, KernelEntry, Metrics
from xnb.model.statuses import Phase
from xnb.model.strays import Stray
from xnb.worker.refusal import OutOfBoundsError

Announce = Callable[[Position], None]
Store = tuple[int, tuple[int, ...]]  # the bits of an element, and the shape that is stored
KEPT_STAGES = ("ttir", "ttgir", "ttxir", "llir", "spv", "ptx")
MAX_KERNELS = 16
MAX_ARTIFACT_BYTES = 16 << 20
MAX_STORED_LLIR_BYTES = 1 << 20
_STORE = re.compile(r"tt\.(?:store|atomic_rmw|\w*descriptor_store)\b.* : (.*)")
_STORED_TYPE = re.compile(r"<((?:\d+x)*)(?:!tt\.ptr<)?[a-z]+(\d+)")
_OTHER = re.compile(r"\bother\s*=\s*(-?)\s*(?:float\(\s*['\"]([-+\w]+)['\"]\s*\)|([\d.e+-]+))")


@dataclass
class SeenKernel:
    name: str
    source: str = ""
    ir: dict[str, str | bytes] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=dict)
    flags: str | None = None  # for Intel's GPU compiler
    binary: str | None = None  # a checksum
    stores: set[Store] = field(default_factory=set)  # where there is no IR to tell


class Watch:
    def __init__(self, announce: Announce | None) -> None:
        self._announce = announce
        self.reset()

    def reset(self) -> None:
        self.phase: Phase | None = None
        self.stage: str | None = None
        self.kernels: dict[Any, SeenKernel] = {}
        self.current = SeenKernel("")
        self.emptied: set[int] = set()  # the ids of the kernels whose caches were emptied
        self.wants_assembly = False
        self.launches = 0
        self.busy: str | None = None  # the kernel that is being built or run
        self.stray: Stray | None = None
        self.unguarded = 0  # the most tensors of one launch that had no guards
        self.compile_s = 0.0
        self._run_ms: list[float] = []

    def enter(self, phase: Phase, stage: str | None = None) -> None:
        if (phase, stage) != (self.phase, self.stage):
            self.phase, self.stage = phase, stage
            self._tell_parent()

    def work_on(self, kernel: str | None) -> None:
        if kernel != self.busy:
            self.busy = kernel
            self._tell_parent()

    def _tell_parent(self) -> None:
        if self._announce:
            self._announce(Position(self.phase, self.stage, self.launches, self.busy))

    def went_astray(self, stray: Stray) -> NoReturn:
        """End the launch. The stray is kept here too, since the case may catch the error."""
        self.stray = self.stray or stray
        raise OutOfBoundsError(stray)

    def begin_launch(self) -> None:
        self.launches = 0
        self._run_ms.append(0.0)
        self.enter("run")

    def begin_kernel(self, name: str, source: str) -> None:
        self.current = self.kernels[None] = SeenKernel(name, source)
        self.work_on(name)

    def kernel_is(self, identity: Any) -> None:
        """Name the current kernel, so that all launches of one compiled kernel share an entry."""
        self.current = self.kernels.setdefault(identity, self.kernels.pop(None))

    def ran_for(self, milliseconds: float) -> None:
        if self._run_ms:
            self._run_ms[-1] += milliseconds

    def summary(self) -> Metrics:
        """Return the figures of the kernel that spills most, and the time of the fastest repeat."""
        metrics = max(
            (kernel.metrics for kernel in self.kernels.values()),
            key=lambda m: (m.get("spill_bytes", 0), m.get("shared_bytes", 0)),
            default={},
        ) | {"launches": self.launches}
        if self.unguarded:
            metrics["unguarded_tensors"] = self.unguarded
        if self.compile_s:
            metrics["compile_s"] = round(self.compile_s, 4)
        if any(self._run_ms) and self.phase != "run":
            metrics["run_ms"] = round(min(filter(None, self._run_ms)), 6)
        return metrics

    def other_values(self) -> set[float]:
        values = set()
        for kernel in self.kernels.values():
            for sign, word, digits in _OTHER.findall(kernel.source):
                with contextlib.suppress(ValueError, SyntaxError):
                    values.add(float(word or ast.literal_eval(digits)) * (-1 if sign else 1))
        return values

    def stores(self) -> set[Store]:
        found: set[Store] = set()
        for kernel in self.kernels.values():
            found |= kernel.stores
            for types in _STORE.findall(str(kernel.ir.get("ttir", ""))):
                if match := _STORED_TYPE.search(types):
                    found.add((int(match[2]), tuple(map(int, match[1].split("x")[:-1]))))
        return found

    def kernels_and_artifacts(self, failed: bool) -> tuple[list[KernelEntry], dict[str, str]]:
        entries: list[KernelEntry] = []
        artifacts = {}
        for kernel in list(self.kernels.values())[-MAX_KERNELS:]:
            ir = {}
            for stage, content in kernel.ir.items():
                if self._keeps(stage, len(content), failed):
                    name, packed = _pack(content)
                    ir[stage] = name
                    artifacts[name] = packed
            entries.append(
                {"name": kernel.name, "ir": ir, "flags": kernel.flags, "binary": kernel.binary}
            )
        return entries, artifacts

    def _keeps(self, stage: str, size: int, failed: bool) -> bool:
        if self.wants_assembly:
            return True
        if stage in ASSEMBLY or (stage in FOR_FAILURES and not failed):
            return False
        return size <= (MAX_STORED_LLIR_BYTES if stage == "llir" else MAX_ARTIFACT_BYTES)


@functools.lru_cache(maxsize=64)
def _pack(content: str | bytes) -> tuple[str, str]:
    data = without_locations(content).encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16], base64.b64encode(zlib.compress(data)).decode()
