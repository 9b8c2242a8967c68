"""Sweep: the object that users hold. It keeps a run, and leaves the work to the other folders."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xnb.cluster.batches import ClusterEvaluator
from xnb.cluster.machines import cluster_of
from xnb.engine.controls import undiagnosed
from xnb.engine.diagnosis import to_locate
from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import (
    identity,
    is_out_of_date,
    require_own,
    require_same_reads,
    target_as_swept,
    with_source,
)
from xnb.engine.options import Options
from xnb.engine.session import Session
from xnb.engine.tensors import Tensors, failure, run_once
from xnb.files import StrPath
from xnb.findings import changes, edges, faults, groups, strays, trials
from xnb.findings import faults as coverage
from xnb.findings.recommend import Recommendation, recommend
from xnb.isolate.steps import DEFAULT_SECONDS, isolate_findings
from xnb.model.axes import Axes, Config, Value, check_refinable, describe
from xnb.model.errors import XnbError, require
from xnb.model.isolation import Isolation
from xnb.model.records import ASSEMBLY, Json, Record, Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS
from xnb.notes import brief_interrupt, notebook_kernel, say
from xnb.store import lines
from xnb.views import table, text
from xnb.views.code import Highlighted, Listings, record_html
from xnb.views.isolated import pass_diff
from xnb.views.layout import lay_out
from xnb.views.progress import Bar, Progress, is_watched

if TYPE_CHECKING:  # matplotlib takes a second to import
    import pandas as pd
    from distributed import Client

    from xnb.export.folder import Export
    from xnb.views.heatmap import Picture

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


_WITH_ASSEMBLY = "Assembly comes from the targets intel-bmg, intel-pvc, cuda-sm90 and their kin."

# Set from here, since a worker imports Record and has no views.
Record._repr_html_ = record_html


class CellViews:
    run: Run
    _trust: bool

    def cell(self, **config: Value) -> Record:
        self._check_axes(config)
        fitting = [r for r in self.run.records if all(r.config[k] == v for k, v in config.items())]
        if not fitting:
            raise XnbError(
                f"No measured configuration has {describe(config)}. `.df` lists those that were."
            )
        return min(fitting, key=lambda record: (not record.failed, edges.size_of(record)))

    def ir(self, **config: Value) -> Listings:
        """A configuration's stored IR, by file name."""
        return Listings(_texts(self.run, self.cell(**config)))

    @brief_interrupt()
    def assembly(self, **config: Value) -> Listings:
        """Compile a configuration again, for all its stages and the GPU's assembly."""
        config = self._complete(config)
        name = self.run.header["target"]["name"]
        if not self.run.abilities.compiles:
            raise XnbError(f"{name} compiles nothing. {_WITH_ASSEMBLY}")
        with self._evaluator(config) as evaluator:
            done = evaluator.assemble(self.run.source, config)
        files = _texts(dataclasses.replace(self.run, artifacts=done.artifacts), done.record)
        if not files:
            raise XnbError(f"The compiler left nothing to show. {failure(done.record)}")
        if not any(file.rpartition(".")[2] in ASSEMBLY for file in files):
            reason = _WITH_ASSEMBLY if done.record.good else failure(done.record)
            say(f"{name} gave no assembly, so this is only the IR. {reason}")
        return Listings(files, opened=None)

    def ir_diff(self, stage: str | None = None, /, **config: Value) -> Highlighted:
        """A failing configuration's IR against that of its nearest passing neighbour."""
        record = self.cell(**config)
        neighbour = edges.nearest_passing(self.run, record) if record.failed else None
        if neighbour is None:
            raise XnbError("An IR diff needs a configuration that fails and one that does not.")
        return Highlighted(changes.ir_diff(self.run, neighbour, record, stage), "diff")

    def pass_diff(self, name: str | None = None) -> Highlighted:
        """What a pass that `isolate` named does to the small kernel's IR. The default is the first."""
        return pass_diff(self.run, name)

    def plot_lanes(self, **config: Value) -> Picture:
        """A wrong output beside its reference, with the error and the first wrong values."""
        from xnb.views.lanes import draw_lanes

        record = self.cell(**config)
        if not (record.lanes or record.stray):
            raise XnbError(
                f"{describe(record.config)} has no wrong values to draw: its status is {record.status}."
            )
        return draw_lanes(self.run, record)

    @brief_interrupt()
    def tensors(self, **config: Value) -> Tensors:
        """Run a configuration again, for its inputs, result and reference on the CPU."""
        config = self._complete(config)
        with self._evaluator(config) as evaluator:
            return run_once(evaluator, self.run.source, config, ask_interpreter=True)

    def _complete(self, config: Config) -> Config:
        """With every axis given, it need not have been measured."""
        self._check_axes(config)
        return config if config.keys() == self.run.axes.keys() else self.cell(**config).config

    def _evaluator(self, config: Config) -> Evaluator:
        if not self._trust:
            require_own(self.run)
        target = target_as_swept(self.run, config, install=True)
        require_same_reads(self.run)
        return Evaluator(target, Options(**self.run.header["options"]))

    def _check_axes(self, names: Iterable[str]) -> None:
        for name in names:
            require("axis", name, self.run.header["axes"])


def _texts(run: Run, record: Record) -> dict[str, str]:
    files = run.ir(record).items()
    return {name: ir.decode(errors="replace") for name, ir in files if not name.endswith(".spv")}


class Sweep(CellViews):
    """The records of one sweep, and all that can be made from them.

    Methods that take a configuration take its axes as keywords. Those left out come from the
    smallest failing configuration that fits.
    """

    def __init__(
        self,
        run: Run,
        path: Path | None = None,
        *,
        trust: bool = False,
        scheduler: str | Client | None = None,
    ) -> None:
        self.run = run
        self.path = path
        self.scheduler = scheduler  # where the case runs again. No file ever names it
        self._trust = trust
        self._findings: groups.Findings | None = None

    @property
    def records(self) -> list[Record]:
        return self.run.records

    @property
    def axes(self) -> Axes:
        return self.run.axes

    @property
    def failed(self) -> bool:
        return any(record.failed for record in self.run.cells.values())

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if none was judged."""
        groups.check([self.run], self.verdict)

    @property
    def df(self) -> pd.DataFrame:
        """One row for each configuration: axes, status, cause, metrics and message."""
        import pandas as pd

        rows = table.cell_rows(self.records)
        return pd.DataFrame(rows, columns=None if rows else [*self.axes, "status", "cause"])

    def findings(self) -> groups.Findings:
        if self._findings is None:
            self._findings = groups.find(self.run)
        return self._findings

    @property
    def verdict(self) -> str:
        return groups.verdict(self.run, self.findings())

    def faults(self) -> list[faults.FaultCheck]:
        """For a probe: is each of its known faults present?"""
        return faults.check_faults(self.run)

    def coverage(self) -> list[coverage.Covered]:
        """For a probe: which parts of its family were tested?"""
        return coverage.coverage(self.run)

    def recommend(self) -> Recommendation:
        return recommend(self.run, self.findings())

    def plot(
        self,
        metric: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        where: Mapping[str, Value] | None = None,
    ) -> Picture:
        """A matplotlib Figure of "status" or a metric, with a panel for each other axis's value."""
        from xnb.views.heatmap import draw

        layout = lay_out(self.run, metric, x, y, where, about=self.findings().axes)
        return draw(self.run, layout, self.verdict)

    def plot_spills(self) -> Picture:
        """Spill bytes against the tile for each warp, with the scratch limit as a line."""
        from xnb.views.spills import draw_spills

        return draw_spills(self.run)

    def explore(self) -> Any:
        """Widgets in JupyterLab. A batch run gets the sweep's ordinary display."""
        if not is_watched():
            return self
        from xnb.views.explorer.widget import Explorer

        return Explorer(self)

    @brief_interrupt()
    def export(
        self,
        folder: StrPath,
        *,
        form: str | None = None,
        run_repro: bool = True,
        metric: str | None = None,
    ) -> Export:
        """Write comment.md, the pictures, repro.py and a zip, with private details removed."""
        from xnb.export.folder import export

        return export(self.run, folder, form, run_repro, metric)

    def save(self, path: StrPath) -> None:
        """Add the sweep to a results file, with private details removed."""
        from xnb.export.scrub import save_scrubbed

        save_scrubbed(self.run, path)

    # These four run the case again, so they need its target and toolchain, and trust in its code.

    def diagnose(self, *, progress: bool = True) -> Sweep:
        """Run controls at the boundary for the blame, and test the rules on new configurations."""
        if configs := to_locate(self.run):
            bar = Bar("Finding the first wrong launch", len(configs), "configurations", progress)
            with bar, self._resumed() as session:
                bar.follow(session.locate(self.run, configs))
        if configs := undiagnosed(self.run):
            bar = Bar(f"Diagnosing {self.run.name}", len(configs), "configurations", progress)
            with bar, self._resumed() as session:
                bar.follow(session.diagnose(self.run, configs))
        if configs := strays.to_search(self.run):
            bar = Bar("Looking for stray reads", len(configs), "configurations", progress)
            try:
                with bar, self._resumed() as session:
                    bar.follow(session.diagnose(self.run, configs))
            except XnbError as error:
                say(f"the kernel was not checked for reads out of bounds. {error}")
        if trials.next_trials(self.run):
            bar = Bar("Testing the rules", None, "new configurations", progress)
            try:
                with bar, self._resumed(trials.TIMEOUT_S) as session:
                    bar.follow(session.test_rules())
            except XnbError as error:  # the diagnosis stands, also where the case cannot run
                say(f"the rules were not tested on new configurations. {error}")
        return self

    def isolate(
        self,
        *,
        triton: str | Iterable[str] | None = None,
        seconds: float = DEFAULT_SECONDS,
        progress: bool = True,
    ) -> Sweep:
        """For each finding: the smallest kernel, the passes that it needs, and the versions.

        `triton` lists the versions to try. The default finds the edges, and [] tries none.
        """
        with self._resumed() as session:
            isolate(session, triton, seconds, progress)
        return self

    def refine(self, axis: str = "n", *, progress: bool = True) -> Sweep:
        """Bisect each edge along an axis, down to adjacent passing and failing values."""
        check_refinable(self.axes, axis)
        with (
            self._resumed() as session,
            Progress(self.run.name, None, session.result, progress) as bar,
        ):
            require_same_reads(self.run)
            bar.follow(session.refine(axis))
        return self

    def rerun(self, **config: Value) -> Record:
        """Measure a configuration again. Its record is replaced, and a diagnosis is kept."""
        config = self._complete(config)
        if is_out_of_date(self.run):
            say(f"{self.run.name} has changed since this sweep. This runs its old source.")
        with self._resumed() as session:
            return session.rerun(config)

    @contextlib.contextmanager
    def _resumed(self, max_timeout: float = math.inf) -> Iterator[Session]:
        if not self._trust:
            require_own(self.run)
        with brief_interrupt(), contextlib.ExitStack() as stack:
            cluster = None
            if self.scheduler is not None:
                cluster = stack.enter_context(cluster_of(self.run, self.scheduler))
            session = stack.enter_context(Session.resume(self.run, self.path, max_timeout, cluster))
            try:
                yield session
            finally:  # an interrupt keeps what was measured
                self.run, self._findings = session.result(), None

    def to_json(self) -> Json:
        """What `xnb show --json` prints."""
        header = self.run.header
        return {
            "case": self.run.name,
            "target": header["target"],
            "environment": self.run.environment,
            "verdict": self.verdict,
            "unmeasured": self.run.unmeasured,
            "cells": [record.to_json() for record in self.records],
            "findings": [finding.to_json() for finding in self.findings()],
            "faults": [check.row() for check in self.faults()],
            "coverage": self.coverage(),
        }

    def to_csv(self) -> str:
        return table.as_csv(table.cell_rows(self.records))

    def __len__(self) -> int:
        return len(self.run.cells)

    def __repr__(self) -> str:
        return text.for_terminal(self.run, self.findings())

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if notebook_kernel() is None:
            print(self)
            return
        summary = "\n\n".join(text.summary_blocks(self.run, self.findings()))
        display({"text/markdown": summary, "text/plain": repr(self)}, raw=True)
        display(self.plot())
