"""The tabs about one configuration."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets as w

from xnb.findings.blocks import as_markdown
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import XnbError
from xnb.views import culprit
from xnb.views.code import record_html
from xnb.views.explorer.grid import as_text, from_markdown
from xnb.views.lanes import draw_lanes

if TYPE_CHECKING:
    from xnb.api.results import Sweep


def _result(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(record_html(sweep.cell(**config)))


def _values(sweep: Sweep, config: Config) -> w.Widget:
    return w.Image(value=sweep.plot_lanes(**config).png(), layout={"max_width": "820px"})


def _line(sweep: Sweep, config: Config) -> w.Widget:
    found = (f for f in sweep.findings() if any(r.config == config for r in f.basis.group))
    finding = next(found, None)
    if finding is None or finding.line is None:
        raise XnbError("No line is known. For a configuration that fails, Diagnose looks for one.")
    said = [f"With `{describe(finding.smallest)}`:", *finding.basis.diagnosis.where]
    markup = from_markdown(" ".join(said), as_markdown(culprit.blocks(sweep.run, finding)))
    line = finding.basis.diagnosis.line
    if not line or "lanes" not in line or line["lanes"]["total"] == 1:
        return w.HTML(markup)
    record = dataclasses.replace(finding.basis.group[0], lanes=[line["lanes"]])
    picture = w.Image(value=draw_lanes(sweep.run, record).png(), layout={"max_width": "820px"})
    return w.VBox([w.HTML(markup), picture])


def _log(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(as_text(sweep.cell(**config).log or "It printed nothing."))


def _ir(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(sweep.ir(**config)._repr_html_())


def _ir_diff(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(sweep.ir_diff(**config)._repr_html_())


TABS: dict[str, Callable[[Sweep, Config], w.Widget]] = {
    "Result": _result,
    "Values": _values,
    "Line": _line,
    "Log": _log,
    "IR": _ir,
    "IR diff": _ir_diff,
}


def content_of(tab: str, sweep: Sweep, config: Config) -> w.Widget:
    if key_of(config) not in sweep.run.cells:
        return w.HTML(as_text("This configuration was not measured. Rerun measures it."))
    try:
        return TABS[tab](sweep, config)
    except XnbError as error:
        return w.HTML(as_text(str(error)))
