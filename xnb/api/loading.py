"""xnb.load: open results files."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from xnb.api.checkup import Checkup
from xnb.api.results import Sweep
from xnb.model.errors import XnbError, require
from xnb.model.files import StrPath, bundled, flat_paths, user_path
from xnb.model.join import join
from xnb.model.notes import say
from xnb.model.store import read_runs

if TYPE_CHECKING:
    from distributed import Client


def load(
    *paths: StrPath | Iterable[StrPath],
    run: int | None = None,
    trust: bool = False,
    scheduler: str | Client | None = None,
) -> Any:
    """The Sweep in a results file, or the Checkup if it holds one. No code is run.

    A file keeps every sweep that was written to it: the default is the latest, and `run=0`
    the oldest. Several files are joined, along a new axis `target` if they differ in target,
    toolchain or source.

    `trust` lets diagnose, refine and rerun run the code of results that are not your own.
    `scheduler` is where they run it, for results that a cluster measured.
    """
    files = flat_paths(paths)
    if not files:
        raise XnbError("load needs a results file.")
    chosen = []
    for file in files:
        runs = read_runs(file)
        if not runs:
            raise XnbError(f"{file} holds no results yet. Run a sweep with it as `out`.")
        checkup = Checkup.among(runs, trust=trust) if run is None and len(files) == 1 else None
        if checkup:
            for sweep in checkup.sweeps.values():
                sweep.scheduler = scheduler
            return checkup
        if run is not None and not -len(runs) <= run < len(runs):
            raise XnbError(f"{file} holds {len(runs)} sweep(s), so run is 0 to {len(runs) - 1}.")
        if run is None and len(runs) > 1:
            say(f"{file} holds {len(runs)} sweeps. This is the latest; run 0 is the oldest.")
        chosen.append(runs[-1 if run is None else run])
    if len(files) == 1:
        path = user_path(files[0]).resolve()
        return Sweep(
            chosen[0], None if zipfile.is_zipfile(path) else path, trust=trust, scheduler=scheduler
        )
    return Sweep(join(chosen), trust=trust, scheduler=scheduler)


def recorded(*names: str) -> Any:
    """Sweeps that ship with xnb, joined if there are several. With no name, their names."""
    folder = bundled("data") / "sweeps"
    known = sorted(file.stem for file in folder.glob("*.jsonl"))
    if not names:
        return known
    for name in names:
        require("recorded sweep", name, known)
    result = load((folder / f"{name}.jsonl" for name in names), trust=True)  # they are xnb's own
    if isinstance(result, Sweep):
        result.path = None  # never written to
    return result
