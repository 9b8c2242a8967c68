"""The picture. It is drawn at the width of a GitHub comment, so nothing is scaled down there."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
from matplotlib.colors import Normalize, SymLogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from xnb.findings import groups
from xnb.findings.markdown import printable
from xnb.model.axes import Value, is_pow2
from xnb.model.records import Record, Run
from xnb.views.layout import STYLES, Cells, Layout, figure, label, status_of, title_of, versions

WIDTH_IN, DPI = 8.2, 200
STYLE: Any = {"text.parse_math": False, "font.size": 10, "font.family": "DejaVu Sans"}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Picture(Figure):
    """A Figure that shows itself in a notebook, without pyplot's global state."""

    def png(self) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # in a user's own labels
            self.savefig(buffer, format="png", dpi=DPI, facecolor="white")
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": int(100 * WIDTH_IN)}


def framed(run: Run, title: str, body_in: float, notes: str = "") -> Picture:
    """A picture with its title and caption, and `body_in` inches between them to draw in."""
    inject = run.header["target"]["inject"]
    heading = textwrap.wrap(printable(title), 78)[:3]
    if inject:
        heading.append(f"SIMULATED: the fault {inject} was injected")
    parts = (groups.provenance(run).replace("`", ""), f"{versions(run)}. {notes}")
    caption = [line for part in parts for line in textwrap.wrap(printable(part), 118)[:3]]
    top, bottom = 0.14 + 0.22 * len(heading), 0.12 + 0.16 * len(caption)
    height = top + body_in + bottom
    picture = Picture(figsize=(WIDTH_IN, height), dpi=100, facecolor="white")
    picture.set_layout_engine("constrained", rect=(0, bottom / height, 1, body_in / height))
    for number, line in enumerate(heading):
        colour = "#B3261E" if inject and number == len(heading) - 1 else "black"
        at = 1 - (0.1 + 0.22 * number) / height
        picture.text(0.012, at, line, va="top", size=11, weight="bold", color=colour)
    picture.text(0.012, 0.08 / height, "\n".join(caption), size=8.5, color="#444", linespacing=1.3)
    return picture


def draw(run: Run, layout: Layout, verdict: str) -> Picture:
    with matplotlib.rc_context(STYLE):
        return _draw(run, layout, verdict)


def _draw(run: Run, layout: Layout, verdict: str) -> Picture:
    has_metric = layout.metric != "status"
    needed = len(layout.xs) * (0.62 if has_metric else 0.36) + 0.6
    columns = max(1, min(len(layout.panels), 4, int(7.4 // needed)))
    rows = -(-len(layout.panels) // columns)
    columns = -(-len(layout.panels) // rows)
    cell_in = (7.2 - 0.9 * has_metric) / columns / len(layout.xs)
    ticks = _ticks(layout.xs)
    slanted = max(len(line) for tick in ticks for line in tick.split("\n")) * 0.08 > cell_in
    if slanted:
        ticks = [tick.partition("\n")[0] for tick in ticks]
        slanted = max(map(len, ticks)) * 0.08 > cell_in
    row_in = 0.48 if has_metric else 0.34
    legend = layout.legend()
    legend_rows = -(-len(legend) // 3)
    body = rows * (len(layout.ys) * row_in + 0.72 + 0.3 * slanted) + 0.25 * legend_rows + 0.3
    fixed = f"{title_of(layout.fixed)}. " if layout.fixed else ""
    what = f"{layout.metric} of {run.name}" if has_metric else run.name
    picture = framed(run, f"{what}: {verdict.replace('`', '')}", body, fixed + layout.omitted)
    strips = picture.add_gridspec(
        2, 1, height_ratios=[0.25 * legend_rows, body - 0.25 * legend_rows - 0.7]
    )
    panels = strips[1].subgridspec(rows, columns)
    colour_of, scale = cell_colours(layout)
    drawn = []
    for number, (facet, cells) in enumerate(layout.panels):
        axes = picture.add_subplot(panels[divmod(number, columns)])
        _draw_cells(axes, layout, cells, colour_of, cell_in)
        axes.set_xticks(range(len(ticks)), ticks, size=9, rotation=45 * slanted)
        axes.set_title(textwrap.fill(printable(title_of(facet)), 90 // columns), size=9.5)
        if number + columns >= len(layout.panels):
            axes.set_xlabel(layout.x)
        first = number % columns == 0
        names = [tick.replace("\n", " = ") for tick in _ticks(layout.ys)]
        axes.set_yticks(range(len(names)), names if first else [""] * len(names), size=9)
        axes.set_ylabel(layout.y if first and layout.y else "")
        drawn.append(axes)
    if scale is not None:
        ticks_as = FuncFormatter(lambda value, _: figure(value))
        picture.colorbar(
            scale, ax=drawn, format=ticks_as, label=layout.metric, fraction=0.04, pad=0.015
        )
    _draw_legend(picture.add_subplot(strips[0]), legend, has_metric)
    return picture


def _draw_legend(axes: Any, legend: list[tuple[str, str]], has_metric: bool) -> None:
    # Under a metric, good cells take the scale's colours and not their own.
    colours = {
        s: c
        for status, (s, c) in STYLES.items()
        if not (has_metric and status in ("pass", "built"))
    }
    handles = [
        Patch(
            facecolor=colours.get(symbol, "none"),
            edgecolor="#888" if symbol in colours else "none",
            label=f"{symbol} {label_text}",
        )
        for symbol, label_text in legend
    ]
    axes.axis("off")
    box = axes.legend(
        handles=handles,
        loc="center",
        ncols=3,
        frameon=False,
        fontsize=9,
        handlelength=1.1,
        columnspacing=1,
    )
    box.set_in_layout(False)


def _ticks(values: Sequence[Value | None]) -> list[str]:
    powers = list(filter(is_pow2, values))
    if len(powers) == len(values) and max(powers) >= 64:
        return [f"2{str(v.bit_length() - 1).translate(_SUPERSCRIPTS)}\n{v}" for v in powers]
    return [" ".join(printable(label(value)).split()) for value in values]


def cell_colours(layout: Layout) -> tuple[Callable[[Record | None], Any], Any]:
    metric = layout.metric
    values = [r.metrics[metric] for r in layout.records if r and r.good and metric in r.metrics]
    scale: Any = None
    if values:
        low, high = min(values), max(values)
        smallest = min((abs(value) for value in values if value), default=1)
        norm = Normalize(low, high if high > low else low + 1)
        if low >= 0 and high > 30 * smallest:
            norm = SymLogNorm(smallest, linscale=0.3, vmin=low, vmax=high)
        blues = matplotlib.colormaps["Blues"]([0.08 + 0.8 * i / 63 for i in range(64)])
        scale = matplotlib.cm.ScalarMappable(norm, matplotlib.colors.ListedColormap(blues))

    def colour_of(record: Record | None) -> Any:
        if scale is not None and record and record.good and metric in record.metrics:
            return scale.to_rgba(record.metrics[metric])
        return STYLES[status_of(record)][1]

    return colour_of, scale


def ink_on(colour: Any) -> str:
    red, green, blue = to_rgb(colour)
    return "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 0.52 else "white"


def _draw_cells(
    axes: Any, layout: Layout, cells: Cells, colour_of: Callable[..., Any], cell_in: float
) -> None:
    colours = [[to_rgb(colour_of(record)) for record in row] for row in cells]
    axes.imshow(colours, aspect="auto", interpolation="nearest")
    for y, row in enumerate(cells):
        axes.axhline(y + 0.5, color="white", linewidth=1)
        for x, record in enumerate(row):
            symbol, number = layout.text_of(record)
            size = min(9.5, 112 * cell_in / len(number)) if number else 12
            text = f"{symbol}\n{number}" if number and size >= 6 else symbol
            ink = ink_on(colours[y][x])
            axes.text(
                x,
                y,
                text,
                ha="center",
                va="center",
                size=size if size >= 6 else 10,
                color=ink,
                in_layout=False,
            )
            if x and opposed(record, row[x - 1]):
                axes.plot([x - 0.5] * 2, [y - 0.5, y + 0.5], "k", linewidth=2.5, zorder=3)
            if y and opposed(record, cells[y - 1][x]):
                axes.plot([x - 0.5, x + 0.5], [y - 0.5] * 2, "k", linewidth=2.5, zorder=3)
    for x in range(len(layout.xs)):
        axes.axvline(x + 0.5, color="white", linewidth=1)
    axes.tick_params(length=0)
    for spine in axes.spines.values():
        spine.set_color("#BBB")


def opposed(a: Record | None, b: Record | None) -> bool:
    return bool(a and b and ((a.good and b.failed) or (a.failed and b.good)))
