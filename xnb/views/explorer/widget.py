"""The explorer's pickers and buttons, and how it is shown."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as w
from IPython.display import DisplayHandle, display

from xnb.engine.identity import is_out_of_date
from xnb.findings import groups
from xnb.findings.blocks import as_markdown
from xnb.findings.isolated import isolated_findings
from xnb.model.axes import Config, Value, describe, key_of
from xnb.model.errors import XnbError, require
from xnb.notes import notebook_kernel
from xnb.views import text
from xnb.views.code import escape
from xnb.views.explorer.details import TABS, Explored, content_of
from xnb.views.explorer.grid import Grid, as_text, from_markdown, grid_html
from xnb.views.heatmap import SHOWN_PX, Colours
from xnb.views.isolated import isolated_blocks
from xnb.views.layout import (
    as_list,
    folded,
    label,
    lay_out,
    listed_names,
    metrics_of,
    status_of,
    status_words,
    unfolded,
)
from xnb.views.progress import bars_sent_to
from xnb.views.workaround import workaround_blocks

_NO_AXIS = ""  # a Dropdown shows None as a blank
_MAX_SIDE = 64
_NARROW = {"layout": {"width": "auto"}, "style": {"description_width": "initial"}}
_PICTURE_SIZE = {"image/png": {"width": SHOWN_PX}}


def _outcome_of(action: Callable[[], str], show_bar: Callable[[str], None]) -> str:
    """Run an action, and return its notes and its answer, or why there is none."""
    notes = io.StringIO()
    # Between cells the kernel ignores interrupts.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with bars_sent_to(show_bar), contextlib.redirect_stdout(notes):
            answer = action()
    except KeyboardInterrupt:
        answer = "Interrupted. What was finished is kept."
    except XnbError as error:
        answer = str(error)
    except Exception as error:  # a widget's traceback would go to a log that nobody has open
        answer = f"{type(error).__name__}: {error}"
    finally:
        signal.signal(signal.SIGINT, handler)
    return notes.getvalue() + answer


def _row(*children: w.Widget) -> w.HBox:
    return w.HBox(children).add_class("xnb-row")


class Explorer(w.VBox):
    """Widgets to look through a sweep. The pickers in `slices`, one for each axis, are the selection."""

    def __init__(self, sweep: Explored) -> None:
        self.sweep = sweep
        self._adjusting = self._is_working = False
        self._saved: list[tuple[DisplayHandle, DisplayHandle]] = []
        self._buttons: list[w.Button] = []
        self._make_pickers()
        self.heading, self.notes, self.notice, self.title, self.findings, self.isolated = (
            w.HTML() for _ in range(6)
        )
        self.grid = Grid()
        self.grid.on_msg(lambda _, place, __: self._choose(place["row"], place["column"]))
        self.tabs = w.Tab(children=[w.VBox() for _ in TABS], titles=list(TABS))
        self.tabs.observe(lambda _: self._show_details(), "selected_index")
        self.rerun = self._button("Rerun", self._rerun)
        self.diagnose = self._button("Diagnose", self._diagnose)
        self.isolate = self._button("Isolate", self._isolate)
        self.workaround = self._button("Workaround", self._workaround)
        self.export = self._button("Export", self._export)
        self.seconds = w.BoundedIntText(
            60, min=1, max=86_400, description="search for seconds", **_NARROW
        )
        self.versions = w.Checkbox(description="and download other Tritons", **_NARROW)
        self.folder = w.Text("issue", description="to the folder", **_NARROW)
        super().__init__(
            [
                self.heading,
                _row(self.x, self.y, self.metric, *self.slices.values()),
                self.grid,
                self.notes,
                _row(*self._buttons, self.folder, self.seconds, self.versions),
                self.notice,
                self.title,
                self.tabs,
                self.findings,
                self.isolated,
            ]
        )
        self.add_class("xnb-explorer")
        self.grid.explorer_id = self.model_id
        self._draw()

    def _make_pickers(self) -> None:
        run = self.sweep.run
        self._listed, findings, axes = listed_names(run), self.sweep.findings, as_list(run).axes
        layout, names = lay_out(run, about=findings.axes), list(axes)
        self.x = w.Dropdown(options=names, value=layout.x, description="across", **_NARROW)
        down = [("none", _NO_AXIS), *zip(names, names)]
        self.y = w.Dropdown(options=down, value=layout.y or _NO_AXIS, description="down", **_NARROW)
        self.metric = w.Dropdown(
            options=metrics_of(run), value=layout.metric, description="show", **_NARROW
        )
        first = findings[0].smallest if findings else next((r.config for r in run.records), {})
        first = folded(first, self._listed)
        self.slices = {}
        for name, values in axes.items():
            chosen = {"options": _options(values), "value": first.get(name, values[0])}
            self.slices[name] = w.Dropdown(description=name, **chosen, **_NARROW)
        for picker in (self.x, self.y, self.metric, *self.slices.values()):
            picker.observe(self._picked, "value")

    # Choosing

    @property
    def selected(self) -> Config:
        return unfolded(self._picked_values(), self._listed)

    def _picked_values(self) -> Config:
        return {name: picker.value for name, picker in self.slices.items()}

    def select(self, config: Config) -> None:
        with self._adjusted():
            for name, value in folded(config, self._listed).items():
                require("axis", name, self.slices)
                self.slices[name].value = value
        self._draw()

    def _choose(self, row: int, column: int) -> None:
        layout = self._layout
        if row < len(layout.ys) and column < len(layout.xs):  # the axes may just have changed
            down: dict[str, Any] = {layout.y: layout.ys[row]} if layout.y else {}
            self.select({layout.x: layout.xs[column]} | down)

    def _picked(self, change: Any) -> None:
        if self._adjusting:
            return
        with self._adjusted():
            self.y.value = self.y.value or _NO_AXIS
            if self.x.value == self.y.value:
                if change.owner is self.x:
                    self.y.value = change.old
                else:
                    self.x.value = change.old or self._other_axis()
                    if self.x.value == self.y.value:  # there is only one
                        self.y.value = _NO_AXIS
        self._draw()

    def _other_axis(self) -> str:
        axes = as_list(self.sweep.run).axes
        return max(axes, key=lambda name: (name != self.y.value, len(axes[name])))

    @contextlib.contextmanager
    def _adjusted(self) -> Iterator[None]:
        """Let pickers be set without drawing."""
        self._adjusting = True
        try:
            yield
        finally:
            self._adjusting = False

    # Drawing

    def _draw(self) -> None:
        run, selected = self.sweep.run, self._picked_values()
        x, y = self.x.value, self.y.value or None
        where = {name: value for name, value in selected.items() if name not in (x, y)}
        self._renew_options(where)
        metric = self.metric.value
        self._layout = layout = lay_out(run, metric, x, y, where, max_side=_MAX_SIDE)
        whole = lay_out(run, metric, x, y, max_panels=sys.maxsize, max_side=_MAX_SIDE)
        across, down = selected[x], selected[y] if y else None
        is_shown = across in layout.xs and down in layout.ys
        with self.grid.hold_sync():
            self.grid.markup = grid_html(layout, Colours(whole))  # the same in every slice
            self.grid.chosen = [layout.ys.index(down), layout.xs.index(across)] if is_shown else []
        findings = self.sweep.findings
        verdict = f"**{groups.verdict(run, findings)}** {groups.provenance(run)}"
        self.heading.value = from_markdown(verdict, *groups.caveats(run))
        self.notes.value = from_markdown(" ".join(layout.notes()))
        self.findings.value = from_markdown(findings._repr_markdown_()) if findings else ""
        self.isolated.value = from_markdown(
            as_markdown([*isolated_blocks(run, findings), *workaround_blocks(run)])
        )
        self._show_details()

    def _renew_options(self, sliced: Config) -> None:
        """Offer the metrics that a rerun has added, and the values that refine() has."""
        run = self.sweep.run
        with self._adjusted():
            _offer(self.metric, _options(metrics_of(run)))
            for name, values in as_list(run).axes.items():
                _offer(self.slices[name], _options(values))
                is_needed = name in sliced and len(values) > 1
                self.slices[name].layout.display = None if is_needed else "none"

    def _show_details(self) -> None:
        """Fill only the open tab, since pictures and diffs take time."""
        config, index = self.selected, self.tabs.selected_index or 0
        record = self.sweep.run.cells.get(key_of(config))
        status = status_words(status_of(record), record.cause if record else None)
        self.title.value = f"<b>{escape(describe(config))}</b>: {escape(status)}"
        content = content_of(list(TABS)[index], self.sweep, config)
        for number, page in enumerate(self.tabs.children):
            stale, page.children = page.children, [content] if number == index else []
            for widget in stale:
                widget.close()

    # Actions. Each returns what the notice then says.

    def _button(self, name: str, action: Callable[[], str]) -> w.Button:
        button = w.Button(description=name, layout={"width": "8em"})
        button.on_click(lambda _: self._start(action))
        self._buttons.append(button)
        return button

    def _start(self, action: Callable[[], str]) -> None:
        def show_bar(markup: str) -> None:
            self.notice.value = markup

        def finish() -> None:
            outcome = _outcome_of(action, show_bar)
            try:
                self._draw()
                for summary, picture in self._saved:
                    self._save(summary, picture, update=True)
            finally:
                self._is_working = False
                self.notice.value = as_text(outcome)  # last: whoever reads it can click again

        if not self._is_working:  # disabled buttons would lose the keyboard's focus
            self._is_working = True
            show_bar("<progress></progress> Working. Interrupt the kernel to stop.")
            kernel = notebook_kernel()
            if kernel is None or threading.current_thread() is threading.main_thread():
                finish()
            else:  # JupyterLab's clicks arrive on a thread of their own, which no interrupt reaches
                kernel.io_loop.add_callback(finish)

    def _require_current(self) -> None:
        if is_out_of_date(self.sweep.run):
            raise XnbError(
                f"This explorer is out of date: the source of {self.sweep.run.name} has changed "
                "since this sweep. Call explore() on a sweep of the new source."
            )

    def _rerun(self) -> str:
        self._require_current()
        record = self.sweep.rerun(**self.selected)
        return f"Ran {describe(record.config)} again: {status_words(record.status, record.cause)}."

    def _diagnose(self) -> str:
        if not any(record.failed for record in self.sweep.run.cells.values()):
            return "No configuration fails, so there is nothing to diagnose."
        self._require_current()
        self.sweep.diagnose()
        return "The diagnosis is in the findings below."

    def _isolate(self) -> str:
        if not any(record.failed for record in self.sweep.run.cells.values()):
            return "No configuration fails, so there is nothing to isolate."
        self._require_current()
        self.sweep.isolate(triton=None if self.versions.value else [], seconds=self.seconds.value)
        if not isolated_findings(self.sweep.run, self.sweep.findings):
            return "No finding could be isolated."
        return "The result is below the findings."

    def _workaround(self) -> str:
        self._require_current()
        self.sweep.workaround(seconds=self.seconds.value)
        return "The result is below the findings. Export writes the patch, if there is one."

    def _export(self) -> str:
        if not self.folder.value.strip():
            return "Type the name of a folder to export to."
        return str(self.sweep.export(self.folder.value.strip(), metric=self.metric.value))

    # Showing

    def _picture(self) -> dict[str, Any]:
        return {"image/png": self.sweep.plot().png(), "text/plain": str(self.sweep)}

    def _save(self, summary: DisplayHandle, picture: DisplayHandle, update: bool = False) -> None:
        """Show what a saved notebook keeps. explorer.js puts the live widget in its place."""
        words = from_markdown(as_markdown(text.sweep_blocks(self.sweep.run, self.sweep.findings)))
        place = f'<div class="xnb-{self.model_id}"><div class="xnb-saved">{words}</div></div>'
        drawn = self._picture()
        summary.display({"text/html": place}, raw=True, update=update)
        picture.display(drawn, raw=True, metadata=_PICTURE_SIZE, update=update)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return super()._repr_mimebundle_(**kwargs) | self._picture()

    def _ipython_display_(self) -> None:
        if "JPY_SESSION_NAME" in os.environ:  # a Jupyter server started this kernel
            self._saved.append((DisplayHandle(), DisplayHandle()))
            self._save(*self._saved[-1])
        else:  # editors run no widget unless it is an output
            display(self._repr_mimebundle_(), raw=True, metadata=_PICTURE_SIZE)


def _options(values: list[Value] | list[str]) -> tuple[tuple[str, Value], ...]:
    return tuple((label(value) or "''", value) for value in values)


def _offer(picker: w.Dropdown, options: tuple[tuple[str, Value], ...]) -> None:
    if picker.options != options:
        value, picker.options = picker.value, options
        picker.value = value if value in dict(options).values() else options[0][1]
