"""xnb.load: open results files."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from xnb.api.checkup import Checkup
from xnb.api.results import Sweep
from xnb.api.suite import Suite, sweeps_of
from xnb.files import StrPath, bundled, flat_paths, user_path
from xnb.model.errors import XnbError, require
from xnb.model.records import Run
from xnb.notes import say
from xnb.store.join import join
from xnb.store.journal import read_runs

if TYPE_CHECKING:
    from distributed import Client


def load(
    *paths: StrPath | Iterable[StrPath],
    run: int | None = None,
    trust: bool = False,
    scheduler: str | Client | None = None,
) -> Any:
    """Open results as a Sweep, or as a Suite or a Checkup if they are of several cases.

    No code is run. A file keeps every sweep that was written to it: the default is each case's
    latest, and `run=0` the oldest of all. Several files of one case are joined, along a new axis
    `target` if they differ in target, toolchain or source.

    `trust` lets diagnose, refine and rerun run the code of results that are not your own.
    `scheduler` is where they run it, for results that a cluster measured.
    """
    files = flat_paths(paths)
    if not files:
        raise XnbError("load needs a results file.")
    sweeps = []
    for file in files:
        runs, path = _runs_in(file, run), user_path(file).resolve()
        kept_in = None if zipfile.is_zipfile(path) else path
        sweeps += [Sweep(each, kept_in, trust=trust, scheduler=scheduler) for each in runs]
    if len(files) == 1 and run is None and all(_is_in_checkup(each.run) for each in sweeps):
        return Checkup(sweeps)
    if len(sweeps) == 1:
        return sweeps[0]
    if len(sweeps) > len(files) or not all(_is_alike(sweeps[0].run, each.run) for each in sweeps):
        return Suite(sweeps)
    return Sweep(join([sweep.run for sweep in sweeps]), trust=trust, scheduler=scheduler)


def _runs_in(file: StrPath, number: int | None) -> list[Run]:
    runs = read_runs(file)
    if not runs:
        raise XnbError(f"{file} holds no results yet. Run a sweep with it as `out`.")
    if number is not None:
        if not -len(runs) <= number < len(runs):
            raise XnbError(f"{file} holds {len(runs)} sweep(s), so run is 0 to {len(runs) - 1}.")
        return [runs[number]]
    latest = _latest(runs)
    if len(latest) < len(runs):
        which = "This is the latest" if len(latest) == 1 else "These are each case's latest"
        say(f"{file} holds {len(runs)} sweeps. {which}; run 0 is the oldest.")
    return latest


def _latest(runs: list[Run]) -> list[Run]:
    """Return each case's latest run. Of checkups, only the last one counts."""
    if runs[-1].stands_alone:
        return runs[-1:]
    checkups = [run.header for run in runs if _is_in_checkup(run)]
    latest: dict[tuple[str, object], Run] = {}
    for run in runs:
        if _is_in_checkup(run) and (
            run.header["target"] != checkups[-1]["target"]
            or run.header["environment"] != checkups[-1]["environment"]
        ):
            continue
        # A scrubbed copy has only its file's name, and stands for any case of that name.
        folder = PureWindowsPath(run.source.path or "").parent
        if not folder.name:
            latest = {key: each for key, each in latest.items() if key[0] != run.name}
        latest[run.name, folder] = run
    return list(latest.values())


def _is_in_checkup(run: Run) -> bool:
    return "skipped" in run.header.get("probe", {})


def _is_alike(one: Run, other: Run) -> bool:
    """Return whether two sweeps test the same thing, so that one picture can hold both."""
    kernels = [{k["name"] for r in run.cells.values() for k in r.kernels} for run in (one, other)]
    same_axes = set(one.header["axes"]) == set(other.header["axes"])
    return same_axes and (one.name == other.name or bool(kernels[0] & kernels[1]))


def recorded(*names: str) -> Any:
    """Open sweeps that ship with xnb, joined if there are several. With no name, list them."""
    folder = bundled("data") / "sweeps"
    known = sorted(file.stem for file in folder.glob("*.jsonl"))
    if not names:
        return known
    for name in names:
        require("recorded sweep", name, known)
    result = load((folder / f"{name}.jsonl" for name in names), trust=True)  # they are xnb's own
    for sweep in sweeps_of(result):
        sweep.path = None  # never written to
    return result
