"""Decide whether stored results still hold, and whether the code in them may be run here."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar, cast

from xnb.cases.case import Case
from xnb.files import cache_dir
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.header import Header
from xnb.model.jobs import Hello
from xnb.model.program import FOUND_BY_RUNNING, Program
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS, is_version
from xnb.stamps import WRITTEN, fingerprint, is_file_content, stamp_of
from xnb.store.lines import FORMAT
from xnb.targets import releases
from xnb.targets.catalog import KINDS, family_of, resolve
from xnb.targets.python import find_python, helpers_stamp, survey_of
from xnb.targets.target import Target
from xnb.version import __version__

Fact = TypeVar("Fact")
_latest_cases: dict[str, Case] = {}  # by name, as this process swept them


def identity(source: Source, helpers: str, target: Target, *, by_version: bool = False) -> str:
    """Return a stamp that two sweeps share exactly when one's records hold for the other.

    `by_version` is for a sweep with the axis `triton`, where each configuration names its own.
    """
    # A chosen version never changes, though it may be removed and installed again.
    stamp, environment = target.triton or target.survey.stamp, target.environment
    if by_version:
        stamp, environment = TRITON_AXIS, without_triton(environment)
    tools = (stamp, environment, target.survey.visible, target.settings)
    program = [source.as_written().program] if source.program else []
    return fingerprint(
        source.name, source.text, helpers, target.name, target.inject, tools, *program
    )


def new_header(source: Source, target: Target, hello: Hello, identity: str) -> Header:
    return {
        "kind": "header",
        "format": FORMAT,
        "xnb": __version__,
        "identity": identity,
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "case": {"name": source.name, "source": source.text, "path": source.path, **hello.case},
        "target": target.header(hello.device.name),
        "environment": target.facts_that_took_part() | hello.device.environment,
        "id": "",  # these two follow from the axes
        "axes": [],
    }


def as_run_here(stored: Header, source: Source, target: Target) -> Header:
    """Return the header with this call's code and Python, since the file may be someone else's."""
    case = stored["case"] | {"name": source.name, "source": source.text, "path": source.path}
    if source.program:
        found = {k: v for k, v in case["program"].items() if k in FOUND_BY_RUNNING}
        case["program"] = cast(Program, {**source.program, **found})
    named = stored["target"] | {"name": target.name, "python": target.python}
    return stored | {"case": case, "target": named}


def without_triton(facts: dict[str, Fact]) -> dict[str, Fact]:
    return {name: value for name, value in facts.items() if not name.startswith("triton")}


def with_source(run: Run, source: Source) -> Run:
    """Return the same run, with its case in the place of that source."""
    case = run.header["case"] | {"path": source.path}
    return dataclasses.replace(run, header=run.header | {"case": case})


def changed_reads(run: Run, source: Source) -> list[str]:
    """Return the files, folders and variables that the case read, and that have changed since."""
    inputs = {name: stamp for name, stamp in run.reads.items() if stamp != WRITTEN}
    changed = (name for name, was in inputs.items() if stamp_of(source.folder(), name) != was)
    return [name if is_file_content(name) else name.rpartition("?")[0] for name in changed]


def require_same_reads(run: Run) -> None:
    if changed := changed_reads(run, run.source):
        raise XnbError(
            f"{changed[0]} has changed since {run.name} read it, so new results could not be "
            "compared with these. Run the sweep again."
        )


def note_latest(name: str, case: Case) -> None:
    _latest_cases[name] = case


def is_out_of_date(run: Run) -> bool:
    """Return whether the case of that name has another source now, in its file or its notebook."""
    path = run.source.path
    try:
        cases = [_latest_cases[run.name]] if run.name in _latest_cases else []
        if path and os.path.isfile(path) and not run.program:
            cases.append(Case.from_file(path))
        return any(case.read().whole_text != run.source.whole_text for case in cases)
    except XnbError:  # it is being edited, and does not load
        return True


def require_exact(version: object) -> str:
    """Refuse a stored version that is a path, or one whose meaning moves, such as `latest`."""
    if not is_version(version):
        raise XnbError(f"Give an exact version of Triton, such as 3.6.0, not {version!r}.")
    return str(version)


def target_as_swept(run: Run, config: Config | None = None, *, install: bool = False) -> Target:
    """Return a run's target. Raise unless it and the case's imports are what they were.

    It has the Triton of `config`, or else the run's newest. `install` may fetch that again.
    """
    named, triton = run.header["target"], triton_as_swept(run, config)
    if "cluster" in named:
        raise XnbError(
            f"A cluster measured {run.name}, and this machine may be unlike it. For diagnose, refine, "
            "rerun and isolate, name the cluster: xnb.load(file, scheduler=...), or --scheduler. "
            "For anything else, sweep that configuration on one of its machines."
        )
    python = None if named.get("python") == "python" else named.get("python")  # it was scrubbed
    if triton and not install:
        family = family_of(named["name"]) if named["name"] in KINDS else None
        python_version = survey_of(find_python(python)).python_version
        if not releases.is_installed(triton, family, python_version):
            raise XnbError(f"Triton {triton} is no longer in xnb's cache. Run the sweep again.")
    target = resolve(named["name"], python=python, inject=named["inject"], triton=triton)
    require_as_swept(run, helpers_stamp(target.python, target.overlay, run.source), target)
    return target


def triton_as_swept(run: Run, config: Config | None = None) -> str | None:
    if run.header["target"]["kind"] == "joined":
        raise XnbError("Joined sweeps cannot be run again. Load one file at a time for that.")
    triton = run.triton_of(config or {}) or next(reversed(run.tritons), None)
    return None if triton is None else require_exact(triton)


def require_as_swept(run: Run, helpers: str, target: Target) -> None:
    by_version = TRITON_AXIS in run.header["axes"]
    if run.header.get("identity") != identity(run.source, helpers, target, by_version=by_version):
        raise XnbError(
            f"These results come from another toolchain, machine or version of {run.name}'s "
            "imports, so new results could not be compared with these. Run the sweep again here."
        )


def note_swept_here(header: Header, tritons: Iterable[str] = ()) -> None:
    with contextlib.suppress(OSError):
        for mark in _marks(header, tritons):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def was_swept_here(header: Header, tritons: Iterable[str] = ()) -> bool:
    return all(mark.exists() for mark in _marks(header, tritons))


def _marks(header: Header, tritons: Iterable[str]) -> list[Path]:
    """Return the files that mark a sweep as made here: one, and one for each chosen Triton."""
    case, target = header["case"], header["target"]
    ran = (case["source"], case.get("path"), target["name"], target.get("python"), header["axes"])
    swept = (*ran, case["program"]) if "program" in case else ran
    names = [fingerprint(swept), *(fingerprint(swept, version) for version in tritons)]
    return [cache_dir() / "swept" / name for name in names]


def require_own(run: Run) -> None:
    if not was_swept_here(run.header, run.tritons):
        raise XnbError(
            f"These results of {run.name} were not swept here. This call would run the code and "
            "the Python that they name, and install any Triton that they name. Read "
            "`sweep.run.source.whole_text` and `sweep.run.header['target']` first. "
            "If you trust them, open the file with xnb.load(file, trust=True), or pass --trust."
        )
