"""The tabs about one configuration."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets as w

from xnb.model.axes import Config, key_of
from xnb.model.errors import XnbError
from xnb.views.explorer.markup import as_text

if TYPE_CHECKING:
    from xnb.api.results import Sweep


def _result(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(sweep.cell(**config)._repr_html_())


def _values(sweep: Sweep, config: Config) -> w.Widget:
    return w.Image(value=sweep.plot_lanes(**config).png(), layout={"max_width": "820px"})


def _log(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(as_text(sweep.cell(**config).log or "It printed nothing."))


def _ir(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(sweep.ir(**config)._repr_html_())


def _ir_diff(sweep: Sweep, config: Config) -> w.Widget:
    return w.HTML(sweep.ir_diff(**config)._repr_html_())


TABS: dict[str, Callable[[Sweep, Config], w.Widget]] = {
    "Result": _result,
    "Values": _values,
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
