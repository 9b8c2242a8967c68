"""Notice what a case reads as it runs: files, folders and variables. Its results depend on them."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import triton

from xnb.files import PACKAGE
from xnb.model.jobs import FileRead
from xnb.model.source import Source, helper_modules
from xnb.stamps import EXISTS, IMPORTED, LISTING, VARIABLE, WRITTEN, FileStamps, stamp_of

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_WRITING = os.O_WRONLY | os.O_RDWR
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
# These change from one terminal to the next, and code that copies all variables reads them.
_OF_THE_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(SSH|XDG_SESSION|JPY|PYTEST|TERM|TMUX).*"
)
_TESTS_FOR_A_FILE = {os.path: ("exists", "isfile", "isdir"), Path: ("exists", "is_file", "is_dir")}


def watch_reads(source: Source, report: Callable[[FileRead], None]) -> FileStamps:
    """Return the stamps, which grow as the case runs. This sees what Python does, and not C."""
    watcher = _Watcher(source, report)
    sys.addaudithook(watcher.audit)
    for owner, names in _TESTS_FOR_A_FILE.items():
        for name in names:
            setattr(owner, name, _telling(watcher.tested, getattr(owner, name), 0))
    variables: Any = type(os.environ)
    variables.__getitem__ = _telling(watcher.looked_up, variables.__getitem__, 1)
    return watcher.reads


def _telling(tell: Callable[[Any], None], function: Any, position: int) -> Any:
    """Wrap a function for which Python has no audit event."""

    @functools.wraps(function)
    def wrapper(*args: Any, **named: Any) -> Any:
        if args[position:]:
            tell(args[position])
        return function(*args, **named)

    return wrapper


class _Watcher:
    def __init__(self, source: Source, report: Callable[[FileRead], None]) -> None:
        self.reads: FileStamps = {}
        self._source, self._report, self._home = source, report, source.folder()
        self._ignored = tuple(os.path.join(os.path.abspath(each), "") for each in _not_the_users())
        sites = [*site.getsitepackages(), site.getusersitepackages()]
        modules = helper_modules(source.whole_text)
        self._libraries = tuple(os.path.join(each, name, "") for each in sites for name in modules)
        self._seen: set[tuple[str, str]] = set()
        self._is_stamping = False  # that reads files too

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self._opened(os.path.abspath(os.fsdecode(arguments[0])), arguments[2] & _WRITING)
        elif event in ("os.listdir", "os.scandir") and self._is_users_call():
            self._note(arguments[0] or ".", LISTING)
        elif event in ("os.mkdir", "os.remove"):
            self._note(arguments[0], WRITTEN)

    def tested(self, path: Any) -> None:
        if self._is_users_call():
            self._note(path, EXISTS)

    def looked_up(self, name: Any) -> None:
        """The parent stamps it, since a worker's own variables are not all the user's."""
        is_new = isinstance(name, str) and (name, VARIABLE) not in self._seen
        if is_new and not _OF_THE_SHELL.fullmatch(name) and self._is_users_call():
            self._seen.add((name, VARIABLE))
            self._report(FileRead(name + VARIABLE, ""))

    def _is_users_call(self) -> bool:
        """Whether the user's code asks, by itself or through pathlib and the like."""
        frame: FrameType | None = sys._getframe(2)
        while frame:
            file = frame.f_code.co_filename
            if "importlib" in file or frame.f_globals.get("__name__") in ("linecache", "inspect"):
                return False
            is_standard = (
                file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
            )
            if not is_standard and frame.f_code.co_name != "wrapper":
                return file.startswith(self._libraries) or not file.startswith(self._ignored)
            frame = frame.f_back
        return False

    def _opened(self, path: str, is_written: bool) -> None:
        if "__pycache__" in path:
            with contextlib.suppress(ValueError):
                self._opened(importlib.util.source_from_cache(path), is_written=False)
        elif path.startswith(self._libraries) and path.endswith(".py"):
            self._report(FileRead(path, IMPORTED))
        elif path != self._source.path:
            self._note(path, WRITTEN if is_written else "")

    def _note(self, given: Any, how: str) -> None:
        if self._is_stamping or not isinstance(given, str | bytes | os.PathLike):
            return
        path = Path(os.path.abspath(os.fsdecode(given)))
        if (str(path), how) in self._seen or os.path.join(path, "").startswith(self._ignored):
            return
        self._seen.add((str(path), how))
        name = path.relative_to(self._home) if path.is_relative_to(self._home) else path
        in_a_cache = any(part.startswith((".", "__pycache__")) for part in name.parent.parts)
        if in_a_cache or name.name == "__pycache__" or (not how and path.is_dir()):
            return
        if how == WRITTEN:  # what the case makes is no input, in any form
            for each in (str(name), f"{name}{EXISTS}", f"{name.parent}{LISTING}"):
                self.reads.pop(each, None)
                self._report(FileRead(each, WRITTEN))
        else:
            self._is_stamping = True
            self.reads[f"{name}{how}"] = stamp = stamp_of(self._home, f"{name}{how}")
            self._is_stamping = False
            self._report(FileRead(f"{name}{how}", stamp))


def _not_the_users() -> list[str]:
    """Installed packages have stamps of their own, and the rest changes at every sweep."""
    modules = (os, torch, triton)
    folders = [os.path.dirname(str(module.__file__)) for module in modules]
    folders += [str(PACKAGE), *_SYSTEM, *site.getsitepackages(), site.getusersitepackages()]
    return folders + [
        os.environ[name] for name in ("TMPDIR", "TRITON_CACHE_DIR") if name in os.environ
    ]
