"""How much of this machine a sweep may use. A container's limits count, which psutil misses."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from xnb.model.errors import XnbError

CGROUP = Path("/sys/fs/cgroup")
_WORKER_BYTES = 1 << 30


def number_from_variable(name: str, default: float, most: float, advice: str) -> float:
    """Return the limit that the user has set in that environment variable."""
    given = os.environ.get(name) or default
    with contextlib.suppress(ValueError):
        if 0 <= float(given) <= most and math.isfinite(float(given)):
            return float(given)
    raise XnbError(f"{name} is {given!r}. Set it to {advice}.")


def free_memory() -> int:
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # it holds "max" where there is no limit
        free = min(free, int((CGROUP / "memory.max").read_text()))
    return free


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (CGROUP / "cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def default_jobs(per_core: float = 1) -> int:
    return max(1, min(int(per_core * cores()), free_memory() // _WORKER_BYTES))


def is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < 1 << 20


class MemoryBudget:
    """The memory that a worker may hold: all of it, or its share once the machine runs short."""

    def __init__(self, gigabytes: float | None, jobs: int) -> None:
        self._whole = gigabytes * 2**30 if gigabytes else 0.8 * free_memory()
        self._share = self._whole / jobs
        self._reserve = 0.05 * psutil.virtual_memory().total

    def excess(self, processes: Iterable[psutil.Process]) -> int:
        """Return the bytes that these processes hold if that is too much, and otherwise 0."""
        held = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                held += process.memory_info().rss
        too_much = held > self._whole or (held > self._share and free_memory() < self._reserve)
        return held if too_much else 0


class CoreWait:
    """How long some processes were ready to run and had no core. Only Linux tells."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._by_thread: dict[Path, float] = {}

    def update(self, pids: Iterable[int]) -> None:
        now = {}
        for pid in pids:
            with contextlib.suppress(OSError, ValueError, IndexError):
                for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
                    now[file] = int(file.read_text().split()[1]) / 1e9
        # Threads wait side by side, so their times do not add up.
        waits = [seconds - self._by_thread.get(file, 0) for file, seconds in now.items()]
        self.seconds += max([0, *waits])
        self._by_thread |= now
