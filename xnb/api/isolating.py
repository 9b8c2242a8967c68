"""Isolating a sweep that a cluster measured. One of its machines does all of the search."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable

from xnb.engine.batches import ClusterEvaluator
from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import identity, require_same_reads, with_source
from xnb.engine.session import Session
from xnb.isolate.steps import isolate_findings
from xnb.model import lines
from xnb.model.isolation import Isolation
from xnb.model.notes import say
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS

Tritons = str | Iterable[str] | None


def isolate(session: Session, triton: Tritons, seconds: float, progress: bool) -> None:
    run = session.result()
    if not isinstance(session.evaluator, ClusterEvaluator):
        isolate_findings(session, triton, seconds, progress)
        return
    require_same_reads(run)
    if not any(record.failed for record in run.records):
        say("no configuration fails, so there is nothing to isolate.")
        return
    if progress:
        say("a Dask worker is isolating. What it finds comes back at the end.")
    listed = triton if triton is None or isinstance(triton, str) else list(triton)
    done = session.evaluator.run(functools.partial(_isolate_there, run, listed, seconds))
    for key, controls in done.result.controls.items():
        if key not in run.controls:
            session.keep(lines.controls_line(run, dict(key), controls))
    for key, found in done.result.isolations.items():
        found = _beside(found, run.source)
        for line in found["small"]:
            if line["kind"] == "header":
                line["target"] |= {"cluster": run.header["target"]["cluster"]}
            elif line["kind"] == "cell" and "worker" not in line:
                line |= {"worker": done.worker, "host": done.host}
        if found != run.isolations.get(key):
            session.keep(lines.isolation_line(run, found))


def _isolate_there(
    run: Run, triton: Tritons, seconds: float, evaluator: Evaluator, source: Source
) -> Run:
    """The machine has been found to be like the run's, so it takes the run as its own."""
    target, helpers = evaluator.target, evaluator.helpers_stamp(source)
    evaluator.close()
    header = copy.deepcopy(with_source(run, source).header)
    del header["target"]["cluster"]
    header["target"]["python"] = target.python
    header["identity"] = identity(source, helpers, target, by_version=TRITON_AXIS in header["axes"])
    isolations = {key: _beside(found, source) for key, found in run.isolations.items()}
    own = dataclasses.replace(run, header=header, reads={}, isolations=isolations)
    with Session.resume(own, source.folder() / ".isolating.jsonl") as session:
        isolate_findings(session, triton, seconds, progress=False)
        return dataclasses.replace(session.result(), artifacts={})


def _beside(isolation: Isolation, source: Source) -> Isolation:
    """With its small case in that source's folder, where the modules that it imports are."""
    moved = copy.deepcopy(isolation)
    for line in moved["small"]:
        if line["kind"] == "header":
            line["case"]["path"] = source.path
    return moved
