"""A grid of buttons to click through a sweep. All that it shows is also on the Sweep."""

from __future__ import annotations

import html
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from xnb.findings import groups
from xnb.findings.markdown import printable
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import XnbError
from xnb.model.records import Record
from xnb.views.heatmap import ink_on
from xnb.views.layout import STYLES, label, lay_out, metrics_of, status_of

if TYPE_CHECKING:
    from xnb.api.results import Sweep

TABS = ("Error", "Log", "Lanes", "IR", "IR diff")
_MAX_TEXT = 200_000


def _pre(text: str) -> w.HTML:
    style = "white-space:pre-wrap;line-height:1.35;max-height:26em;overflow:auto;margin:0"
    return w.HTML(f'<pre style="{style}">{html.escape(printable(text[:_MAX_TEXT]))}</pre>')


def _words(text: str) -> str:
    return f'<div style="line-height:1.5">{html.escape(text.replace("`", ""))}</div>'


class Explorer(w.VBox):
    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.selected: Config | None = None
        layout, axes = lay_out(sweep.run), sweep.axes
        narrow = {"layout": {"width": "auto"}, "style": {"description_width": "initial"}}
        self.x = w.Dropdown(options=list(axes), value=layout.x, description="across", **narrow)
        down = [("none", None), *((name, name) for name in axes)]
        self.y = w.Dropdown(options=down, value=layout.y, description="down", **narrow)
        metrics = metrics_of(sweep.run)
        self.metric = w.Dropdown(options=metrics, value=layout.metric, description="show", **narrow)
        failing = sweep.findings()[0].smallest if sweep.findings() else {}
        self.slices = {
            name: w.Dropdown(
                options=[(label(value), value) for value in values],
                value=failing.get(name, values[0]),
                description=name,
                **narrow,
            )
            for name, values in axes.items()
        }
        self.heading, self.legend, self.notice = w.HTML(), w.HTML(), w.HTML()
        self.grid = w.GridBox()
        self.tabs = w.Tab(children=[w.VBox() for _ in TABS], titles=TABS)
        self.rerun = w.Button(description="Rerun cell", disabled=True)
        self.folder = w.Text("issue", description="folder", **narrow)
        self.export = w.Button(description="Export")
        pickers = [self.x, self.y, self.metric, *self.slices.values()]
        for picker in pickers:
            picker.observe(lambda _: self._draw(), "value")
        self.tabs.observe(lambda _: self._show(), "selected_index")
        self.rerun.on_click(lambda _: self._act(self._rerun))
        self.export.on_click(lambda _: self._act(self._export))
        choices = w.HBox(pickers, layout={"flex_flow": "row wrap"})
        actions = w.HBox([self.rerun, self.folder, self.export])
        super().__init__(
            [self.heading, choices, self.grid, self.legend, self.tabs, actions, self.notice]
        )
        self._draw()
        self._show()

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        # GitHub runs no widgets, and shows this text in their place.
        return super()._repr_mimebundle_(**kwargs) | {"text/plain": str(self.sweep)}

    def _draw(self) -> None:
        run, x = self.sweep.run, self.x.value
        y = self.y.value if self.y.value != x else None
        where = {name: picker.value for name, picker in self.slices.items() if name not in (x, y)}
        for name, picker in self.slices.items():
            picker.layout.display = None if name in where and len(picker.options) > 1 else "none"
        layout = lay_out(run, self.metric.value, x, y, where)
        centred = {"justify_content": "center"}
        children = [
            w.Label(f"{y or ''} \\ {x}"),
            *(w.Label(label(v), layout=centred) for v in layout.xs),
        ]
        for down, row in zip(layout.ys, layout.panels[0][1]):
            children.append(w.Label(label(down), layout={"justify_content": "flex-end"}))
            for across, record in zip(layout.xs, row):
                place: dict[str, Any] = where | {x: across} | ({y: down} if y else {})
                config = {name: place[name] for name in self.slices}
                children.append(self._button(config, record, " ".join(layout.text_of(record))))
        stale, self.grid.children = self.grid.children, children
        for widget in stale:
            widget.close()
        self.grid.layout.grid_template_columns = (
            f"max-content repeat({len(layout.xs)}, minmax(3em, 8em))"
        )
        notes = [self.sweep.verdict, groups.provenance(run), *groups.caveats(run)]
        self.heading.value = _words(" ".join(notes))
        symbols = ", ".join(" ".join(entry) for entry in layout.legend())
        self.legend.value = _words(f"{symbols}. {layout.omitted}")

    def _button(self, config: Config, record: Record | None, text: str) -> w.Button:
        colour = STYLES[status_of(record)][1]
        button = w.Button(
            description=text.strip(),
            tooltip=f"{describe(config)}: {status_of(record)}",
            style={"button_color": colour, "text_color": ink_on(colour)},
            layout={"width": "auto", "margin": "1px", "padding": "0"},
        )
        if config == self.selected:
            button.layout.border = "3px solid var(--jp-ui-font-color0, black)"
        button.on_click(lambda _: self.select(config))
        return button

    def select(self, config: Config) -> None:
        self.selected, self.rerun.disabled = config, False
        self._draw()
        self._show()

    def _show(self) -> None:
        """Only the open tab is filled, since lanes and diffs take time."""
        index = self.tabs.selected_index or 0
        try:
            content = self._content(TABS[index])
        except XnbError as error:
            content = _pre(str(error))
        stale, self.tabs.children[index].children = self.tabs.children[index].children, [content]
        for widget in stale:
            widget.close()

    def _content(self, tab: str) -> w.Widget:
        config = self.selected
        if config is None:
            return _pre("Click a cell.")
        record = self.sweep.run.cells.get(key_of(config))
        if record is None:
            return _pre(f"{describe(config)} was not measured. Rerun cell measures it.")
        if tab == "Lanes":
            picture = self.sweep.plot_lanes(**config).png()
            return w.Image(value=picture, layout={"max_width": "820px"})
        if tab == "IR":
            files = self.sweep.ir(**config).items()
            return _pre(
                "\n".join(f"// {name}\n{text}" for name, text in files) or "No IR is stored."
            )
        if tab == "IR diff":
            return _pre(self.sweep.ir_diff(**config))
        if tab == "Log":
            return _pre(record.log or "It printed nothing.")
        cause = f" ({record.cause})" if record.cause else ""
        outcome = f"{describe(config)}: {record.status}{cause}"
        return _pre("\n".join(filter(None, [outcome, record.message, describe(record.metrics)])))

    def _act(self, action: Callable[[], str]) -> None:
        self.notice.value = _words("Working...")
        try:
            self.notice.value = _pre(action()).value
        except XnbError as error:
            self.notice.value = _pre(str(error)).value

    def _rerun(self) -> str:
        assert self.selected is not None
        record = self.sweep.rerun(**self.selected)
        self.select(self.selected)
        return f"Ran {describe(record.config)} again: {record.status}."

    def _export(self) -> str:
        return str(self.sweep.export(self.folder.value))
