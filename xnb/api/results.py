"""Sweep: the object that users hold. It keeps a run, and leaves the work to the other folders."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xnb.api import isolating
from xnb.api.cell_views import CellViews
from xnb.engine.cluster import cluster_of
from xnb.engine.controls import undiagnosed
from xnb.engine.diagnosis import to_locate
from xnb.engine.identity import is_out_of_date, require_same_reads
from xnb.engine.session import Session
from xnb.engine.trust import require_own
from xnb.findings import coverage, faults, groups, strays, trials
from xnb.findings.recommend import Recommendation, recommend
from xnb.isolate.steps import DEFAULT_SECONDS
from xnb.model.axes import Axes, Value, check_refinable
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.notes import brief_interrupt, notebook_kernel, say
from xnb.model.records import Json, Record, Run
from xnb.views import table, text
from xnb.views.layout import lay_out
from xnb.views.progress import Bar, Progress, is_watched

if TYPE_CHECKING:  # these take a second to import, and many calls need none of them
    import pandas as pd
    from distributed import Client

    from xnb.export.folder import Export
    from xnb.views.heatmap import Picture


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
            isolating.isolate(session, triton, seconds, progress)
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
