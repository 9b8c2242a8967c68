"""Short marks of values and of files, for telling whether something has changed."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from xnb.files import StrPath

FileStamps = dict[str, str]
# In place of a stamp, among the files that a case read:
WRITTEN = "written"  # the case writes it too, so it is no input
IMPORTED = "imported"  # a module of an installed package, which has a stamp of its own
MIXED = "mixed"  # cells were measured with different contents
# After a name, for what a case looked at that is no file's content:
EXISTS, LISTING, VARIABLE = "?exists", "?listing", "?variable"
_MAX_HASHED_BYTES = 64 << 20


class ImportReport(TypedDict):
    """What a process that may outlive the call says of itself, once it has imported the stack."""

    files: FileStamps
    holds_device: bool


def fingerprint(*parts: object) -> str:
    """Return a short hash of the values. Stored ids are made with it, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def stamp_files(paths: Iterable[StrPath]) -> FileStamps:
    """Stamp each path by its size and times. A folder and a missing file get a stamp too."""
    return {os.fspath(path): _stamp(path) for path in paths}


def unchanged(stamps: FileStamps) -> bool:
    return all(_stamp(path) == stamp for path, stamp in stamps.items())


def is_file_content(name: str) -> bool:
    return not name.endswith((EXISTS, LISTING, VARIABLE))


def stamp_of(folder: Path, name: str) -> str:
    """Return the stamp that one of a case's reads has now. `folder` is the case's."""
    if name.endswith(VARIABLE):
        return fingerprint(os.environ.get(Path(name).name.removesuffix(VARIABLE)))
    if name.endswith(EXISTS):
        return "missing" if _stamp(folder / name.removesuffix(EXISTS)) == "missing" else "there"
    if not name.endswith(LISTING):
        return content_stamp(folder / name)
    try:
        entries = (folder / name.removesuffix(LISTING)).iterdir()
        return fingerprint(sorted(each.name for each in entries if not _is_by_product(each)))
    except OSError:
        return "missing"


def _is_by_product(path: Path) -> bool:
    """Return whether a sweep made it: results, their lock, their export, or bytecode."""
    if path.suffix == ".jsonl":
        with open(path, "rb") as file:
            return file.read(16) == b'{"kind":"header"'
    return path.name.startswith((".", "__pycache__")) or (path / ".xnb-export.json").exists()


def content_stamp(path: StrPath) -> str:
    """Stamp a file by its content, so that saving a file again or undoing an edit changes nothing."""
    try:
        if not os.path.isfile(path):
            return "missing"
        if os.path.getsize(path) > _MAX_HASHED_BYTES:
            return _stamp(path)
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()[:16]
    except OSError:
        return "unreadable"


def merged_stamp(earlier: str | None, later: str) -> str:
    if WRITTEN in (earlier, later):
        return WRITTEN
    return later if earlier in (None, later) else MIXED


def _stamp(path: StrPath) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
