"""Whose results these are. A results file names code and a Python, and running it runs both."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path

from xnb.model.errors import XnbError
from xnb.model.files import cache_dir
from xnb.model.header import Header
from xnb.model.records import Run
from xnb.model.stamps import fingerprint


def note_swept_here(header: Header, tritons: Iterable[str] = ()) -> None:
    with contextlib.suppress(OSError):
        for mark in _marks(header, tritons):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def was_swept_here(header: Header, tritons: Iterable[str] = ()) -> bool:
    return all(mark.exists() for mark in _marks(header, tritons))


def _marks(header: Header, tritons: Iterable[str]) -> list[Path]:
    """One for the case, and one for each version of Triton that was chosen for it."""
    case, target = header["case"], header["target"]
    ran: list[object] = [
        case["source"],
        case.get("path"),
        target["name"],
        target.get("python"),
        header["axes"],
    ]
    ran += [case["program"]] if "program" in case else []
    names = [fingerprint(ran), *(fingerprint(ran, version) for version in tritons)]
    return [cache_dir() / "swept" / name for name in names]


def require_own(run: Run) -> None:
    if not was_swept_here(run.header, run.tritons):
        raise XnbError(
            f"These results of {run.name} were not swept here. This call would run the code and "
            "the Python that they name, and install any Triton that they name. Read "
            "`sweep.run.source.whole_text` and `sweep.run.header['target']` first. "
            "If you trust them, open the file with xnb.load(file, trust=True), or pass --trust."
        )
