"""Where compiled kernels go, and the bound on them.

Each toolchain has a folder, in which Triton makes an entry for each kernel. These folders may be
in the user's TRITON_CACHE_DIR, so they are marked, and nothing else is ever removed.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from xnb.engine.pool.machine import number_from_variable
from xnb.files import cache_dir
from xnb.stamps import fingerprint

LIMIT_VARIABLE = "XNB_KERNEL_CACHE_GB"
DEFAULT_LIMIT_GB = 2.0
_MARK = ".xnb"
_RECENT_S = 600  # another sweep may be using an entry this young


@dataclass(frozen=True)
class Usage:
    path: Path
    size: int
    last_used: float


def root() -> Path:
    return Path(os.environ.get("TRITON_CACHE_DIR") or cache_dir() / "kernels")


def folder(name: str) -> Path:
    path = root() / name
    with contextlib.suppress(OSError):  # the first cell reports that
        path.mkdir(parents=True, exist_ok=True)
        (path / _MARK).touch()
    return path


def limit_bytes() -> int:
    advice = "a number of GB, such as 2"
    return int(number_from_variable(LIMIT_VARIABLE, DEFAULT_LIMIT_GB, math.inf, advice) * 1e9)


def own_folders() -> list[Path]:
    return [path for path in _folders_in(root()) if os.path.isfile(path / _MARK)]


def _folders_in(parent: Path) -> list[Path]:
    try:
        return [path for path in parent.iterdir() if path.is_dir() and not path.is_symlink()]
    except OSError:
        return []


def usage_of(path: Path) -> Usage:
    size, last_used = 0, 0.0
    for parent, _, names in os.walk(path):
        with contextlib.suppress(OSError):  # another process may be pruning
            last_used = max(last_used, os.lstat(parent).st_mtime)
            for name in names:
                stat = os.lstat(os.path.join(parent, name))
                size += stat.st_size
                last_used = max(last_used, stat.st_mtime, stat.st_atime)
    return Usage(path, size, last_used)


def discard(path: Path) -> None:
    """Remove a folder. It is renamed first, so that no reader finds half of it."""
    shutil.rmtree(path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")))


def prune_now_and_then(limit: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit.

    It is not done each time, since measuring a full cache takes longer than a warm sweep.
    """
    stamp = cache_dir() / "pruned" / fingerprint(str(root()), limit)
    recently = time.time() - _RECENT_S
    with contextlib.suppress(OSError):
        if stamp.exists() and stamp.stat().st_mtime >= recently:
            return
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()
        entries = [usage_of(entry) for each in own_folders() for entry in _folders_in(each)]
        excess = sum(entry.size for entry in entries) - limit
        for entry in sorted(entries, key=lambda entry: entry.last_used):
            if excess > 0 and entry.last_used <= recently:
                with contextlib.suppress(OSError):
                    discard(entry.path)
                    excess -= entry.size
