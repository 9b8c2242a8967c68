"""Notice what a case reads as it runs: files, folders and variables. Its results depend on them."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from xnb.files import PACKAGE
from xnb.model.jobs import FileRead
from xnb.model.source import Source
from xnb.pysource.reading import helper_modules
from xnb.stamps import EXISTS, IMPORTED, LISTING, VARIABLE, WRITTEN, FileStamps, stamp_of
from xnb.worker.patching import around

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_WRITING = os.O_WRONLY | os.O_RDWR
_STANDARD_LIBRARY = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen")
# These change from one terminal to the next, and code that copies all variables reads them.
_OF_THE_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(SSH|XDG_SESSION|JPY|PYTEST|TERM|TMUX).*"
)


def watch_reads(source: Source, report: Callable[[FileRead], None]) -> FileStamps:
    """Return the stamps, which grow as the case runs. This sees what Python does, and not C."""
    watcher = _Watcher(source, report)
    sys.addaudithook(watcher.audit)
    # Python has no audit events for these.
    around(os.path, "exists", "isfile", "isdir")(watcher.tested)
    around(Path, "exists", "is_file", "is_dir")(watcher.tested)
    around(type(os.environ), "__getitem__")(watcher.looked_up)
    return watcher.reads


class _Watcher:
    def __init__(self, source: Source, report: Callable[[FileRead], None]) -> None:
        self.reads: FileStamps = {}
        self._source, self._report, self._home = source, report, source.folder()
        sites = [*site.getsitepackages(), site.getusersitepackages()]
        # Installed packages have stamps of their own, and the rest changes at every sweep.
        folders = [os.path.dirname(str(module.__file__)) for module in (os, torch, triton)]
        folders += [str(PACKAGE), *_SYSTEM, *sites]
        folders += [os.environ[k] for k in ("TMPDIR", "TRITON_CACHE_DIR") if k in os.environ]
        self._ignored = tuple(os.path.join(os.path.abspath(each), "") for each in folders)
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

    def tested(self, plain: Any, *args: Any, **named: Any) -> Any:
        if args and self._is_users_call():
            self._note(args[0], EXISTS)
        return plain(*args, **named)

    def looked_up(self, plain: Any, variables: Any, name: Any) -> Any:
        """Report a variable for the parent to stamp, since a worker's are not all the user's."""
        is_new = isinstance(name, str) and (name, VARIABLE) not in self._seen
        if is_new and not _OF_THE_SHELL.fullmatch(name) and self._is_users_call():
            self._seen.add((name, VARIABLE))
            self._report(FileRead(name + VARIABLE, ""))
        return plain(variables, name)

    def _is_users_call(self) -> bool:
        """Tell whether the user's code asks, by itself or through pathlib and the like."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            file, module = frame.f_code.co_filename, frame.f_globals.get("__name__")
            if "importlib" in file or module in ("linecache", "inspect"):
                return False
            is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
            if not is_standard and module != around.__module__:
                return file.startswith(self._libraries) or not file.startswith(self._ignored)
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
