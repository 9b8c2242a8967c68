"""Whose results these are. A results file names code and a Python, and running it runs both."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from xnb.cases.case import Case
from xnb.model.axes import ENV_PREFIX, Value
from xnb.model.errors import XnbError
from xnb.model.files import cache_dir
from xnb.model.header import Header
from xnb.model.records import Run
from xnb.model.stamps import fingerprint
from xnb.model.vendors import SWITCH_PREFIXES
from xnb.targets.python import find_python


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
    ran = (case["source"], case.get("path"), target["name"], target.get("python"), header["axes"])
    names = [fingerprint(ran), *(fingerprint(ran, version) for version in tritons)]
    return [cache_dir() / "swept" / name for name in names]


def is_own(run: Run) -> bool:
    """Decided without starting anything that the run names."""
    if was_swept_here(run.header, run.tritons):
        return True
    if run.tritons:  # it would have xnb install them
        return False
    harmless = all(_is_harmless(name, value) for name, axis in run.axes.items() for value in axis)
    return (
        harmless and _is_own_case_file(run) and _is_own_python(run.header["target"].get("python"))
    )


def require_own(run: Run) -> None:
    if not is_own(run):
        raise XnbError(
            f"These results of {run.name} were not swept here. This call would run the code and "
            "the Python that they name, and install any Triton that they name. Read "
            "`sweep.run.source.text` and `sweep.run.header['target']` first. "
            "If you trust them, open the file with xnb.load(file, trust=True), or pass --trust."
        )


def _is_own_case_file(run: Run) -> bool:
    path = run.source.path
    try:
        # Not a pipe or a device, which reading could block on.
        return bool(
            path and os.path.isfile(path) and Case.from_file(path).source == run.source.text
        )
    except XnbError:
        return False


def _is_own_python(named: str | None) -> bool:
    try:
        python = Path(find_python(named))
    except XnbError:
        return False
    # Environments link to one program, and differ in the folder of the link.
    ours = Path(sys.executable)
    return python.parent == ours.parent and python.samefile(ours)


def _is_harmless(axis: str, value: Value) -> bool:
    """A variable such as LD_PRELOAD or TRITON_PTXAS_PATH can name a program too."""
    if not axis.startswith(ENV_PREFIX):
        return True
    is_switch = axis.removeprefix(ENV_PREFIX).startswith(SWITCH_PREFIXES)
    return is_switch and (value == "" or not isinstance(value, str))
