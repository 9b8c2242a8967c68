"""Isolate a sweep that a cluster measured: one of its workers does all the work."""

from __future__ import annotations

import copy
import dataclasses
import functools

from xnb.cluster.batches import ClusterEvaluator
from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import identity, require_same_reads, with_source
from xnb.engine.session import Session
from xnb.isolate.steps import isolate_findings
from xnb.model.isolation import Isolation
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS
from xnb.notes import say
from xnb.store import lines

Tritons = str | list[str] | None


def isolate(session: Session, triton: Tritons, seconds: float, progress: bool) -> None:
    """Isolate the session's findings, on this machine or on the session's cluster."""
    if not isinstance(session.evaluator, ClusterEvaluator):
        isolate_findings(session, triton, seconds, progress)
        return
    run = session.result()
    require_same_reads(run)
    if not any(record.failed for record in run.records):
        say("no configuration fails, so there is nothing to isolate.")
        return
    if progress:
        say("a Dask worker is isolating. What it finds comes back at the end.")
    done = session.evaluator.run(functools.partial(_isolate_on_worker, run, triton, seconds))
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


def _isolate_on_worker(
    run: Run, triton: Tritons, seconds: float, evaluator: Evaluator, source: Source
) -> Run:
    """Isolate the run as this machine's own. The cluster has checked that the machines are alike."""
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
    """Return a copy whose small case is in the source's folder, with the modules that it imports."""
    moved = copy.deepcopy(isolation)
    for line in moved["small"]:
        if line["kind"] == "header":
            line["case"]["path"] = source.path
    return moved
