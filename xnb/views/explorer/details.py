"""Fill the tabs about one configuration."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import ipywidgets as w

from xnb.findings.blocks import as_markdown
from xnb.findings.groups import Findings
from xnb.findings.markdown import code
from xnb.model.axes import Config, Value, describe, key_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.views import culprit
from xnb.views.code import Highlighted, Listings, record_html
from xnb.views.explorer.grid import as_text, from_markdown
from xnb.views.heatmap import SHOWN_PX, Picture
from xnb.views.lanes import draw_lanes


class Explored(Protocol):
    """What the explorer uses of an `xnb.Sweep`."""

    run: Run

    @property
    def findings(self) -> Findings: ...
    def plot(self) -> Picture: ...
    def plot_lanes(self, **config: Value) -> Picture: ...
    def ir(self, **config: Value) -> Listings: ...
    def ir_diff(self, stage: str | None = None, /, **config: Value) -> Highlighted: ...
    def rerun(self, **config: Value) -> Record: ...
    def diagnose(self) -> object: ...
    def isolate(self, *, triton: list[str] | None, seconds: float) -> object: ...
    def workaround(self, *, seconds: float) -> object: ...
    def export(self, folder: str, *, metric: str | None) -> object: ...


def _image(picture: Picture) -> w.Image:
    return w.Image(value=picture.png(), layout={"max_width": f"{SHOWN_PX}px"})


def _line(sweep: Explored, record: Record) -> w.Widget:
    found = (f for f in sweep.findings if any(r.config == record.config for r in f.basis.group))
    finding = next(found, None)
    if finding is None or finding.line is None:
        raise XnbError("No line is known. For a configuration that fails, Diagnose looks for one.")
    said = " ".join([f"With {code(describe(finding.smallest))}:", *finding.basis.diagnosis.where])
    words = w.HTML(from_markdown(said, as_markdown(culprit.blocks(sweep.run, finding))))
    at_line = culprit.with_values_of_line(finding.basis.group[0], finding)
    return w.VBox([words, _image(draw_lanes(sweep.run, at_line))]) if at_line else words


TABS: dict[str, Callable[[Explored, Record], w.Widget]] = {
    "Result": lambda _, record: w.HTML(record_html(record)),
    "Values": lambda sweep, record: _image(sweep.plot_lanes(**record.config)),
    "Line": _line,
    "Log": lambda _, record: w.HTML(as_text(record.log or "It printed nothing.")),
    "IR": lambda sweep, record: w.HTML(sweep.ir(**record.config)._repr_html_()),
    "IR diff": lambda sweep, record: w.HTML(sweep.ir_diff(**record.config)._repr_html_()),
}


def content_of(tab: str, sweep: Explored, config: Config) -> w.Widget:
    if key_of(config) not in sweep.run.cells:
        return w.HTML(as_text("This configuration was not measured. Rerun measures it."))
    try:
        return TABS[tab](sweep, sweep.run.cells[key_of(config)])
    except XnbError as error:
        return w.HTML(as_text(str(error)))
