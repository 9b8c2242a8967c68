"""Show one slice of the heat map as HTML, which can be clicked and never cuts a figure off."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import anywidget
import mistune
import traitlets
from matplotlib.colors import to_hex

from xnb.model.axes import Value
from xnb.views.code import code_html, escape
from xnb.views.heatmap import Colours, ink_on, opposed
from xnb.views.layout import Layout, figure, label, status_of, title_of

_MAX_TEXT = 200_000
_WIDTH_PX, _CELL_PX, _LETTER_PX = 740, 61, 8  # what a window of 1100 px leaves for the grid


class _Renderer(mistune.HTMLRenderer):
    def block_code(self, code: str, info: str | None = None) -> str:
        return code_html(code, info or "text")


_markdown = mistune.create_markdown(renderer=_Renderer(escape=True), plugins=["table"])


def as_text(text: str) -> str:
    return f'<pre class="xnb-text">{escape(text[:_MAX_TEXT])}</pre>'


def from_markdown(*blocks: str) -> str:
    markup = _markdown("\n\n".join(blocks))
    return f'<div class="xnb-words">{markup}</div>'


class Grid(anywidget.AnyWidget):
    """The widget of the grid. It sends {"row", "column"} when a configuration is chosen."""

    _esm = Path(__file__).with_name("explorer.js")
    _css = Path(__file__).with_name("explorer.css")
    markup = traitlets.Unicode().tag(sync=True)
    chosen = traitlets.List(traitlets.Int()).tag(sync=True)  # its row and its column
    explorer_id = traitlets.Unicode().tag(sync=True)


def grid_html(layout: Layout, colours: Colours) -> str:
    rows, bands = [], _bands(layout)
    for band in bands:
        for y, down in enumerate(layout.ys):
            cells = "".join(_cell(layout, y, x, colours) for x in band)
            rows.append(f'<th scope="row">{_value(down) if layout.y else ""}</th>{cells}')
        rows.append("<th></th>" + "".join(f"<th>{_value(layout.xs[x])}</th>" for x in band))
    rows.append(f'<th></th><th colspan="{len(bands[0])}">{escape(layout.x)}</th>')
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    legend = "".join(
        f'<span><i style="{_painted(colours.in_legend(symbol))}">{symbol}</i>{escape(words)}</span>'
        for symbol, words in layout.legend()
    )
    return (
        f'<div class="xnb-map"><div class="xnb-upright">{escape(layout.y or "")}</div>'
        f'<div class="xnb-scroll"><table>{table}</table></div>'
        f'{_colour_bar(colours) if colours.scale else ""}</div><div class="xnb-legend">{legend}</div>'
    )


def _bands(layout: Layout) -> list[range]:
    """Split the columns into bands that fit the window, to be shown one below another."""
    words = [word for record in layout.records for word in layout.text_of(record)[1].split()]
    widest = max(len(word) for word in [*words, *map(label, layout.xs)])
    fitting = max(1, _WIDTH_PX // max(_CELL_PX, _LETTER_PX * (widest + 2)))
    count = len(layout.xs)
    size = math.ceil(count / math.ceil(count / fitting))
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _cell(layout: Layout, y: int, x: int, colours: Colours) -> str:
    cells = layout.panels[0][1]
    record = cells[y][x]
    sides = {
        "right": x + 1 < len(layout.xs) and opposed(record, cells[y][x + 1]),
        "below": y + 1 < len(layout.ys) and opposed(record, cells[y + 1][x]),
    }
    edges = " ".join(f"xnb-edge-{side}" for side, is_edge in sides.items() if is_edge)
    down: dict[str, Any] = {layout.y: layout.ys[y]} if layout.y else {}
    name = escape(f"{title_of({layout.x: layout.xs[x]} | down)}: {status_of(record)}")
    symbol, number = layout.text_of(record)
    return (
        f'<td class="{edges}" style="{_painted(colours.of(record))}">'
        f'<button data-row="{y}" data-column="{x}" title="{name}" aria-label="{name}">'
        f"{symbol}<small>{escape(number)}</small></button></td>"
    )


def _value(value: Value | None) -> str:
    return escape(label(value) or "''")


def _painted(colour: Any) -> str:
    return f"background:{to_hex(colour)};color:{ink_on(colour)}"


def _colour_bar(colours: Colours) -> str:
    scale = colours.scale
    stops = ",".join(to_hex(scale.cmap(step / 8)) for step in range(9))
    low, high = scale.norm.vmin, scale.norm.vmax
    # The middle shows whether the scale is logarithmic.
    middle = float(scale.norm.inverse(0.5))
    ticks = "".join(f"<span>{figure(value)}</span>" for value in (high, middle, low))
    name = "<br>".join(map(escape, colours.label))
    return (
        f'<div class="xnb-bar" style="background:linear-gradient(to top,{stops})"></div>'
        f'<div class="xnb-ticks">{ticks}</div><div class="xnb-upright xnb-bar-name">{name}</div>'
    )
