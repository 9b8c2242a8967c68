"""Keeps a process that outlives a call from running code that has since been edited."""

from __future__ import annotations

import contextlib
import json
import re
import site
import sys
import time
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from xnb.model.stamps import stamp_files

_RECENT_S = 3


def write_stamps(file: str) -> None:
    """Tell the parent what this process is made of. It is replaced once any of that changes."""
    import triton

    # Not by getattr: some modules import more when asked for a name.
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    paths = {each["__file__"] for each in modules if isinstance(each.get("__file__"), str)}
    paths |= set(map(str, Path(triton.__file__).parent.rglob("*.py")))  # Triton has hashed them
    paths |= {*site.getsitepackages(), site.getusersitepackages()}  # for a new .pth file
    with contextlib.suppress(OSError):
        paths |= set(re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.M))
    # Of several processes the first writes it, since it has the oldest code.
    with contextlib.suppress(OSError), open(file, "x", encoding="utf-8") as stamps:
        json.dump(stamp_files(paths), stamps)


def distrust_recent_bytecode() -> None:
    """Python tells a stale .pyc by size and whole seconds, and a sweep can take less than one."""
    plain_stats = SourceFileLoader.path_stats

    def path_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        stats = plain_stats(loader, path)
        if abs(time.time() - stats["mtime"]) < _RECENT_S:
            raise OSError("so the loader neither reads nor writes bytecode")
        return stats

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]
