"""What a process that outlives a call must tell, and must distrust, to stay up to date."""

from __future__ import annotations

import contextlib
import json
import os
import re
import site
import stat
import sys
import time
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from xnb.stamps import ImportReport, stamp_files

_RECENT_S = 3
_NOT_HARDWARE = re.compile(r"/dev/(null|zero|u?random|tty.*|ptmx|pts/.*)")


def write_report(file: str, import_began: float) -> None:
    stamps = stamp_files(_loaded_files())
    for path in stamps:
        with contextlib.suppress(OSError):
            if os.stat(path).st_ctime > import_began:
                stamps[path] = "changed while it was read"
    report = ImportReport(files=stamps, holds_device=holds_device())
    # Of several processes the first writes it, since it has the oldest code.
    with contextlib.suppress(OSError), open(file, "x", encoding="utf-8") as opened:
        json.dump(report, opened)


def holds_device() -> bool:
    """A vendor's torch, or a site's start-up code, may open one on import. Linux shows that."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            is_device = stat.S_ISCHR(descriptor.stat().st_mode)
            if is_device and not _NOT_HARDWARE.fullmatch(os.readlink(descriptor)):
                return True
    return False


def _loaded_files() -> set[str]:
    import triton

    # Through __dict__, since some modules import more when they are asked for a name.
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    paths = {each["__file__"] for each in modules if isinstance(each.get("__file__"), str)}
    paths |= set(map(str, Path(triton.__file__).parent.rglob("*.py")))  # Triton has hashed them
    paths |= {*site.getsitepackages(), site.getusersitepackages()}  # for a new .pth file
    with contextlib.suppress(OSError):
        paths |= set(re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.M))
    return paths


def distrust_recent_bytecode() -> None:
    """Python tells a stale .pyc by size and whole seconds, and a sweep can take less than one."""
    plain_stats = SourceFileLoader.path_stats

    def path_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        stats = plain_stats(loader, path)
        if abs(time.time() - stats["mtime"]) < _RECENT_S:
            raise OSError("so the loader neither reads nor writes bytecode")
        return stats

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]
