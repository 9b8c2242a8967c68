"""Notices the user's files that a case reads as it runs: its results hold only while they do."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import site
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from xnb.model.files import PACKAGE
from xnb.model.jobs import FileRead
from xnb.model.source import Source, helper_modules
from xnb.model.stamps import IMPORTED, WRITTEN, FileStamps, content_stamp

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_WRITING = os.O_WRONLY | os.O_RDWR


def watch_reads(source: Source, report: Callable[[FileRead], None]) -> FileStamps:
    """The result grows as it does. This sees what Python opens, and not what C does."""
    home = source.folder()
    ignored = tuple(os.path.join(os.path.abspath(folder), "") for folder in _not_the_users())
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    libraries = tuple(
        os.path.join(each, name, "") for each in sites for name in helper_modules(source.whole_text)
    )
    reads: FileStamps = {}
    seen: set[tuple[str, bool]] = set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if path.endswith(".pyc"):
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        writes = bool(arguments[2] & _WRITING)
        if (path, writes) in seen or path == source.path:
            return
        seen.add((path, writes))
        if path.startswith(ignored):
            if path.startswith(libraries) and path.endswith(".py"):
                report(FileRead(path, IMPORTED))
            return
        name = Path(path).relative_to(home) if Path(path).is_relative_to(home) else Path(path)
        in_a_cache = any(folder.startswith(".") for folder in name.parent.parts)
        if in_a_cache or os.path.isdir(path):
            return
        if writes:
            reads.pop(str(name), None)
            report(FileRead(str(name), WRITTEN))
        else:
            reads[str(name)] = content_stamp(path)
            report(FileRead(str(name), reads[str(name)]))

    sys.addaudithook(audit)
    return reads


def _not_the_users() -> list[str]:
    """Installed packages have stamps of their own, and the rest changes at every sweep."""
    modules = (os, torch, triton)
    folders = [os.path.dirname(str(module.__file__)) for module in modules]
    folders += [str(PACKAGE), *_SYSTEM, *site.getsitepackages(), site.getusersitepackages()]
    return folders + [
        os.environ[name] for name in ("TMPDIR", "TRITON_CACHE_DIR") if name in os.environ
    ]
