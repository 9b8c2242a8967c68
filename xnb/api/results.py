"""Sweep: the object that users hold. It keeps a run, and leaves the work to the other folders.

Opening and printing results must be quick, so the methods that draw, export or run a case import
what they need themselves.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xnb.api.options import takes_options
from xnb.engine.options import Options
from xnb.files import StrPath
from xnb.findings import changes, edges, groups, strays, trials
from xnb.findings.blocks import Block, Shown
from xnb.findings.faults import Covered, FaultCheck, check_faults, coverage
from xnb.findings.recommend import Recommendation, recommend
from xnb.model.axes import Axes, Config, Value, check_refinable, describe
from xnb.model.errors import XnbError, require
from xnb.model.records import ASSEMBLY, Json, Record, Run
from xnb.notes import brief_interrupt, say
from xnb.views import table
from xnb.views.code import Highlighted, Listings
from xnb.views.isolated import pass_diff
from xnb.views.layout import lay_out
from xnb.views.progress import Bar, Progress, is_watched
from xnb.views.text import sweep_blocks

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

    from xnb.engine.evaluate import Evaluator
    from xnb.engine.session import Session
    from xnb.engine.tensors import Tensors
    from xnb.export.folder import Export
    from xnb.views.heatmap import Picture

_WITH_ASSEMBLY = "Assembly comes from the targets intel-bmg, intel-pvc, cuda-sm90 and their kin."


class Sweep(Shown):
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

    def __len__(self) -> int:
        return len(self.run.cells)

    @property
    def records(self) -> list[Record]:
        return self.run.records

    @property
    def axes(self) -> Axes:
        return self.run.axes

    @property
    def failed(self) -> bool:
        return any(record.failed for record in self.run.cells.values())

    @property
    def findings(self) -> groups.Findings:
        """The distinct failures, the largest first. `findings()` gives the same list."""
        if self._findings is None:
            self._findings = groups.find(self.run)
        return self._findings

    @property
    def verdict(self) -> str:
        return groups.verdict(self.run, self.findings)

    @property
    def df(self) -> pd.DataFrame:
        """One row for each configuration: axes, status, cause, metrics and message."""
        import pandas as pd

        rows = table.cell_rows(self.records)
        return pd.DataFrame(rows, columns=None if rows else [*self.axes, "status", "cause"])

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if none was judged."""
        groups.check([self.run], self.verdict)

    def faults(self) -> list[FaultCheck]:
        """Say of each of a probe's known faults whether it is present."""
        return check_faults(self.run)

    def coverage(self) -> list[Covered]:
        """Say which parts of a probe's family were tested."""
        return coverage(self.run)

    def recommend(self) -> Recommendation:
        """Return the tiles that are safe, and the fastest configuration among them."""
        return recommend(self.run, self.findings)

    def to_json(self) -> Json:
        """Return what `xnb show --json` prints."""
        return {
            "case": self.run.name,
            "target": self.run.header["target"],
            "environment": self.run.environment,
            "verdict": self.verdict,
            "unmeasured": self.run.unmeasured,
            "cells": [record.to_json() for record in self.records],
            "findings": [finding.to_json() for finding in self.findings],
            "faults": [check.row() for check in self.faults()],
            "coverage": self.coverage(),
        } | ({"workaround": self.run.workaround} if self.run.workaround else {})

    def to_csv(self) -> str:
        return table.as_csv(table.cell_rows(self.records))

    def _blocks(self) -> list[Block]:
        return sweep_blocks(self.run, self.findings)

    def _shown_below(self) -> list[object]:
        return [self.plot()]

    def plot(
        self,
        metric: str | None = None,
        *,
        x: str | None = None,
        y: str | None = None,
        where: Mapping[str, Value] | None = None,
    ) -> Picture:
        """Draw "status" or a metric as a heat map, with a panel for each other axis's value."""
        from xnb.views.heatmap import draw

        layout = lay_out(self.run, metric, x, y, where, about=self.findings.axes)
        return draw(self.run, layout, self.verdict)

    def plot_spills(self) -> Picture:
        """Draw spill bytes against the tile for each warp, with the scratch limit as a line."""
        from xnb.views.spills import draw_spills

        return draw_spills(self.run)

    def explore(self) -> Any:
        """Show widgets in JupyterLab. A batch run gets the sweep's ordinary display."""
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

    # One configuration

    def cell(self, **config: Value) -> Record:
        """Return a configuration's record."""
        for name in config:
            require("axis", name, self.run.header["axes"])
        fitting = [r for r in self.records if all(r.config[k] == v for k, v in config.items())]
        if not fitting:
            raise XnbError(
                f"No measured configuration has {describe(config)}. `.df` lists those that were."
            )
        return min(fitting, key=lambda record: (not record.failed, edges.size_of(record)))

    def _complete(self, config: Config) -> Config:
        """Fill in the axes that are left out. With all given, it need not have been measured."""
        return config if config.keys() == self.axes.keys() else self.cell(**config).config

    def ir(self, **config: Value) -> Listings:
        """Return a configuration's stored IR, by file name."""
        return Listings(_ir_texts(self.run, self.cell(**config)))

    def ir_diff(self, stage: str | None = None, /, **config: Value) -> Highlighted:
        """Compare a failing configuration's IR with that of its nearest passing neighbour."""
        record = self.cell(**config)
        neighbour = edges.nearest_passing(self.run, record) if record.failed else None
        if neighbour is None:
            raise XnbError("An IR diff needs a configuration that fails and one that does not.")
        return Highlighted(changes.ir_diff(self.run, neighbour, record, stage), "diff")

    def pass_diff(self, name: str | None = None) -> Highlighted:
        """Show what a pass that `isolate` named does to the small kernel; by default the first."""
        return pass_diff(self.run, name)

    def plot_lanes(self, **config: Value) -> Picture:
        """Draw a wrong output beside its reference, with the error and the first wrong values."""
        from xnb.views.lanes import draw_lanes

        record = self.cell(**config)
        if not (record.lanes or record.stray):
            raise XnbError(
                f"{describe(record.config)} has no wrong values to draw: its status is {record.status}."
            )
        return draw_lanes(self.run, record)

    # The rest runs the case again, so it needs the target, the toolchain, and trust in the code.

    @brief_interrupt()
    def assembly(self, **config: Value) -> Listings:
        """Compile a configuration again, and return all its stages and the GPU's assembly."""
        from xnb.engine.tensors import failure

        config, name = self._complete(config), self.run.header["target"]["name"]
        if not self.run.abilities.compiles:
            raise XnbError(f"{name} compiles nothing. {_WITH_ASSEMBLY}")
        with self._evaluator(config) as evaluator:
            done = evaluator.assemble(self.run.source, config)
        files = _ir_texts(dataclasses.replace(self.run, artifacts=done.artifacts), done.record)
        if not files:
            raise XnbError(f"The compiler left nothing to show. {failure(done.record)}")
        if not any(file.rpartition(".")[2] in ASSEMBLY for file in files):
            reason = _WITH_ASSEMBLY if done.record.good else failure(done.record)
            say(f"{name} gave no assembly, so this is only the IR. {reason}")
        return Listings(files, opened=None)

    @brief_interrupt()
    def tensors(self, **config: Value) -> Tensors:
        """Run a configuration again, and return its inputs, result and reference on the CPU."""
        from xnb.engine.tensors import run_once

        config = self._complete(config)
        with self._evaluator(config) as evaluator:
            return run_once(evaluator, self.run.source, config, ask_interpreter=True)

    def diagnose(self, *, progress: bool = True) -> Sweep:
        """Run controls at the boundary for the blame, and test the rules on new configurations."""
        from xnb.engine.controls import undiagnosed
        from xnb.engine.diagnosis import to_locate
        from xnb.workaround.known import unrecognised
        from xnb.workaround.search import recognise_findings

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
        if self.run.program and self.scheduler is None and (found := unrecognised(self.run)):
            bar = Bar("Comparing with the known faults", len(found), "findings", progress)
            try:
                with bar, self._resumed() as session:
                    bar.follow(recognise_findings(session))
            except XnbError as error:
                say(f"the failures were not compared with the known faults. {error}")
        return self

    @takes_options(triton="the versions to try, or none; by default, enough to find the edges")
    def isolate(
        self,
        *,
        triton: str | Iterable[str] | None = None,
        seconds: float = 600.0,
        progress: bool = True,
    ) -> Sweep:
        """Find for each failure the smallest kernel, the passes that it needs, and the versions."""
        from xnb.api.isolating import isolate

        listed = triton if triton is None or isinstance(triton, str) else list(triton)
        with self._resumed() as session:
            isolate(session, [] if listed == "none" else listed, seconds, progress)
        return self

    @takes_options(seconds="time limit for the search")
    def workaround(self, *, seconds: float = 300.0, progress: bool = True) -> Sweep:
        """Find a change to the code that avoids the compiler's fault, and prove it.

        `export` then writes it as workaround.patch. No file of yours is changed.
        """
        from xnb.workaround.search import find_workaround

        if self.scheduler is not None:
            raise XnbError("The search reads your files, so sweep on a machine with the target.")
        with self._resumed() as session:
            find_workaround(session, seconds, progress)
        return self

    def refine(self, axis: str = "n", *, progress: bool = True) -> Sweep:
        """Bisect each edge along an axis, down to adjacent passing and failing values."""
        from xnb.engine.identity import require_same_reads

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
        from xnb.engine.identity import is_out_of_date

        config = self._complete(config)
        if is_out_of_date(self.run):
            say(f"{self.run.name} has changed since this sweep. This runs its old source.")
        with self._resumed() as session:
            return session.rerun(config)

    def _evaluator(self, config: Config) -> Evaluator:
        from xnb.engine.evaluate import Evaluator
        from xnb.engine.identity import require_own, require_same_reads, target_as_swept

        if not self._trust:
            require_own(self.run)
        target = target_as_swept(self.run, config, install=True)
        require_same_reads(self.run)
        return Evaluator(target, Options(**self.run.header["options"]))

    @contextlib.contextmanager
    def _resumed(self, max_timeout: float = math.inf) -> Iterator[Session]:
        from xnb.cluster.machines import cluster_of
        from xnb.engine.identity import require_own
        from xnb.engine.session import Session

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


def _ir_texts(run: Run, record: Record) -> dict[str, str]:
    files = run.ir(record).items()
    return {name: ir.decode(errors="replace") for name, ir in files if not name.endswith(".spv")}
