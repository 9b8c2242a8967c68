"""Short marks of values and of files, for telling whether something has changed."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from typing import TypedDict

from xnb.model.files import StrPath

FileStamps = dict[str, str]


class ImportReport(TypedDict):
    """What a process that may outlive the call says of itself, once it has imported the stack."""

    files: FileStamps
    holds_device: bool


def fingerprint(*parts: object) -> str:
    """Stored ids are made with it, so it must give the same in every release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def stamp_files(paths: Iterable[StrPath]) -> FileStamps:
    """A folder's stamp changes when an entry comes or goes. A missing file has one too."""
    return {os.fspath(path): _stamp(path) for path in paths}


def unchanged(stamps: FileStamps) -> bool:
    return all(_stamp(path) == stamp for path, stamp in stamps.items())


def _stamp(path: StrPath) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
