"""Whether stored cells hold for the case and the toolchain as they are now."""

from __future__ import annotations

import contextlib
from pathlib import Path

from xnb.model.errors import XnbError
from xnb.model.files import cache_dir
from xnb.model.header import Header
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.model.stamps import fingerprint
from xnb.targets.catalog import resolve
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target


def identity(source: Source, helpers: str, target: Target) -> str:
    """Equal for two sweeps exactly when one's cells hold for the other."""
    tools = (target.survey.stamp, target.environment, target.survey.visible, target.settings)
    return fingerprint(source.name, source.text, helpers, target.name, target.inject, tools)


def target_as_swept(run: Run) -> Target:
    """A run's target, if it and the case's imports are still what they were."""
    named = run.header["target"]
    if named["kind"] == "joined":
        raise XnbError("Joined sweeps cannot be run again. Load one file at a time for that.")
    target = resolve(named["name"], python=named.get("python"), inject=named["inject"])
    helpers = helpers_stamp(target.python, target.overlay, run.source)
    if run.header.get("identity") != identity(run.source, helpers, target):
        raise XnbError(
            f"These results come from another toolchain, machine or version of {run.name}'s "
            "imports, so new cells would not be comparable. Run the sweep again here."
        )
    return target


def note_swept_here(header: Header) -> None:
    with contextlib.suppress(OSError):
        _mark(header).parent.mkdir(parents=True, exist_ok=True)
        _mark(header).touch()


def was_swept_here(header: Header) -> bool:
    """Whether this user ran this very code, and so trusts it."""
    return _mark(header).exists()


def _mark(header: Header) -> Path:
    case, target = header["case"], header["target"]
    ran = (case["source"], case.get("path"), target["name"], target.get("python"), header["axes"])
    return cache_dir() / "swept" / fingerprint(ran)
