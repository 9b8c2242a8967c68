"""xnb.load: open results files, and join several into one sweep."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xnb.axes import key_of
from xnb.checkup import Checkup
from xnb.errors import XnbError, require
from xnb.files import StrPath, bundled
from xnb.records import Run
from xnb.results import Sweep
from xnb.store import read_runs


def load(*paths: StrPath | Iterable[StrPath], run: int | None = None) -> Any:
    """The Sweep in a results file, or the Checkup if it holds one. No code is run.

    A file keeps every sweep that was written to it: the default is the latest, and `run=0`
    the oldest. Several files are joined, along a new axis `target` if they differ in target,
    toolchain or source.
    """
    files = [f for p in paths for f in ([p] if isinstance(p, str | os.PathLike) else p)]
    if not files:
        raise XnbError("load needs a results file.")
    chosen = []
    for file in files:
        runs = read_runs(file)
        if not runs:
            raise XnbError(f"{file} holds no results yet. Run a sweep with it as `out`.")
        if run is None and len(files) == 1 and (checkup := Checkup.among(runs)):
            return checkup
        if run is not None and not -len(runs) <= run < len(runs):
            raise XnbError(f"{file} holds {len(runs)} sweep(s), so run is 0 to {len(runs) - 1}.")
        if run is None and len(runs) > 1:
            note = f"xnb: {file} holds {len(runs)} sweeps. This is the latest; run 0 is the oldest."
            print(note, file=sys.stderr)
        chosen.append(runs[-1 if run is None else run])
    if len(files) == 1:
        return Sweep(chosen[0], Path(files[0]).expanduser().resolve())
    return Sweep(join(chosen))


def recorded(*names: str) -> Any:
    """Sweeps that ship with xnb, joined if there are several. With no name, their names."""
    folder = bundled("data") / "sweeps"
    known = sorted(file.stem for file in folder.glob("*.jsonl"))
    if not names:
        return known
    for name in names:
        require("recorded sweep", name, known)
    result = load(folder / f"{name}.jsonl" for name in names)
    return Sweep(result.run) if isinstance(result, Sweep) else result  # never written to


def join(runs: Sequence[Run], labels: Sequence[str] | None = None) -> Run:
    first = runs[0]
    if any(set(run.header["axes"]) != set(first.header["axes"]) for run in runs):
        listed = "; ".join(dict.fromkeys(", ".join(run.header["axes"]) for run in runs))
        raise XnbError(f"These sweeps have different axes ({listed}). Open them one at a time.")
    labels = labels or _labels(runs)
    several = len(set(labels)) > 1
    joined = Run(_joined_header(runs) if several else first.header)
    for run, label in zip(runs, labels):
        extra = {"target": label} if several else {}
        joined.plans += [{name: [label] for name in extra} | plan for plan in run.plans]
        joined.artifacts |= run.artifacts
        for key, record in run.cells.items():
            config = extra | record.config
            joined.cells[key_of(config)] = dataclasses.replace(record, config=config)
            if key in run.controls:
                joined.controls[key_of(config)] = run.controls[key]
    return joined


def _labels(runs: Sequence[Run]) -> list[str]:
    """Each run's target, numbered where the same target had another toolchain or source."""
    variants: dict[str, list[object]] = {}
    labels = []
    for run in runs:
        target = run.header["target"]
        name = target["name"] + (f" + {target['inject']}" if target["inject"] else "")
        versions = {k: v for k, v in run.header["environment"].items() if k not in ("os", "cpu")}
        variant, known = (versions, run.header["case"]["source"]), variants.setdefault(name, [])
        if variant not in known:
            known.append(variant)
        number = known.index(variant) + 1
        labels.append(name if number == 1 else f"{name} ({number})")
    return labels


def _joined_header(runs: Sequence[Run]) -> dict[str, Any]:
    def merged(part: str, name: str, joint: str) -> str:
        values = (run.header[part].get(name) for run in runs)
        return joint.join(dict.fromkeys(map(str, filter(None, values))))

    header = runs[0].header
    if "target" in header["axes"]:
        raise XnbError("These sweeps have an axis named target already. Join the original files.")
    names = dict.fromkeys(name for run in runs for name in run.header["environment"])
    target = {
        "name": merged("target", "name", ", "),
        "kind": "joined",
        "summary": merged("target", "summary", " / "),
        "inject": merged("target", "inject", ", ") or None,
    }
    return header | {
        "id": "+".join(run.header["id"] for run in runs),
        "axes": ["target", *header["axes"]],
        "target": target,
        "environment": {name: merged("environment", name, " / ") for name in names},
        "probe": {"metric": header.get("probe", {}).get("metric", "status")},
    }
