"""Draw the heat map, and the frame of every picture, at the width of a GitHub comment."""

from __future__ import annotations

import contextlib
import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, SymLogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator
from matplotlib.transforms import blended_transform_factory

from xnb.findings import groups
from xnb.findings.markdown import printable
from xnb.model.axes import Value, is_pow2
from xnb.model.records import Record, Run
from xnb.model.statuses import GOOD
from xnb.views.layout import (
    ROW_AXIS,
    STYLES,
    Cells,
    Layout,
    figure,
    label,
    status_of,
    title_of,
    versions,
)

WIDTH_IN, SHOWN_PX, DPI = 8.2, 820, 200
_FONT = "DejaVu Sans"
_TEXT_IN = 7.9  # the width of a line of text
_LETTER_IN = 0.08
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LegendRow = list[tuple[float, str, str]]  # inches from the left, a symbol and its meaning


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw in xnb's style. A user's labels may have dollar signs, or letters that the font lacks."""
    style: Any = {"text.parse_math": False, "font.size": 10, "font.family": _FONT}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class Picture(Figure):
    """A Figure that shows itself in a notebook, without pyplot's global state."""

    @styled()
    def png(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=DPI, facecolor="white")
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": SHOWN_PX}


class Colours:
    """The colours of a layout's cells. Good cells have a scale, unless their figures are all alike."""

    def __init__(self, layout: Layout) -> None:
        self._metric = metric = layout.metric
        records = list(filter(None, layout.records))
        self.values = [r.metrics[metric] for r in records if r.good and metric in r.metrics]
        # Failing cells keep their own colours, and their figures may lie far outside the scale.
        self.label = [metric, "(failures left out)"] if any(r.failed for r in records) else [metric]
        self.scale: Any = None
        if len(set(self.values)) > 1:
            low, high = min(self.values), max(self.values)
            smallest = min(abs(value) for value in self.values if value)
            norm = Normalize(low, high)
            if low >= 0 and high > 30 * smallest:
                norm = SymLogNorm(smallest, linscale=0.3, vmin=low, vmax=high)
            blues = matplotlib.colormaps["Blues"]([0.08 + 0.8 * i / 63 for i in range(64)])
            self.scale = ScalarMappable(norm, ListedColormap(blues))

    def of(self, record: Record | None) -> Any:
        if self.scale and record and record.good and self._metric in record.metrics:
            return self.scale.to_rgba(record.metrics[self._metric])
        return STYLES[status_of(record)][1]

    def in_legend(self, symbol: str) -> Any:
        if self.scale and symbol in (STYLES[status][0] for status in GOOD):
            return self.scale.cmap(0.3)
        return dict(STYLES.values()).get(symbol, "white")


def _width_in(text: str, size: float, weight: str = "normal") -> float:
    font = FontProperties(family=_FONT, size=size, weight=weight)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def _lines(text: str, size: float, weight: str, most: int) -> list[str]:
    """Wrap a text to the picture. `Code`, such as a rule, stays on one line if it fits on one."""

    def fits(line: str) -> bool:
        return _width_in(line, size, weight) <= _TEXT_IN

    text = " ".join(printable(text)[:2000].split())
    if fits(text):
        return [text.replace("`", "")] if text else []
    pieces: list[str] = []
    for word in re.findall(r"(?:`[^`]*`|\S)+", text):
        word = word.replace("`", "")
        for clause in [word] if fits(word) else re.split(r" (?=and |or )|(?<=,) ", word):
            pieces += [clause] if fits(clause) else textwrap.wrap(clause, 45)
    lines = pieces[:1]
    for piece in pieces[1:]:
        if fits(f"{lines[-1]} {piece}"):
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    return lines if len(lines) <= most else [*lines[: most - 1], "..."]


def framed(run: Run, title: str, body_in: float, notes: str = "") -> Picture:
    """Make a picture with its title and caption, and `body_in` inches between them to draw in."""
    inject = run.header["target"]["inject"]
    heading = _lines(title, 11, "bold", 5)
    if inject:
        heading.append(f"SIMULATED: the fault {inject} was injected")
    parts = (notes, groups.provenance(run), f"{versions(run)}.")
    caption = [line for part in parts for line in _lines(part, 8.5, "normal", 5)]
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


@styled()
def draw(run: Run, layout: Layout, verdict: str) -> Picture:
    colours = Colours(layout)
    scale = colours.scale
    parts = [_Part(each, colours) for each in layout.sections or [layout]]
    legend = _legend_rows(layout.legend())
    legend_in = 0.25 * len(legend)
    body = sum(part.height_in for part in parts) + legend_in + 0.2
    openings = {"status": "", "spill_bytes": "Register spills of "}
    what = openings.get(layout.metric, f"{layout.metric} of ")
    picture = framed(run, f"{what}{run.name}: {verdict}", body, " ".join(layout.notes()))
    heights = [part.height_in - 0.5 / len(parts) for part in parts]
    # Matplotlib can fit a colour bar beside the panels of one grid only.
    widths = [1, 0.04] if scale and layout.sections else [1]
    strips = picture.add_gridspec(
        1 + len(parts), len(widths), height_ratios=[legend_in, *heights], width_ratios=widths
    )
    drawn = []
    for number, part in enumerate(parts, 1):
        drawn += part.draw(picture, strips[number, 0])
    if scale and layout.sections:
        column = picture.add_subplot(strips[1:, 1], box_aspect=16, anchor="N")
        _label_scale(picture.colorbar(scale, column), colours)
    elif scale:
        _label_scale(picture.colorbar(scale, ax=drawn, fraction=0.04, pad=0.015), colours)
    _draw_legend(picture.add_subplot(strips[0, 0]), legend, colours)
    return picture


class _Part:
    """The panels of a layout, or of one of its sections."""

    def __init__(self, layout: Layout, colours: Colours) -> None:
        self.layout, self.colours, self.is_list = layout, colours, layout.y == ROW_AXIS
        self.panels = [(facet, cells, layout.ys) for facet, cells in layout.panels]
        figure_lines = max(len(layout.text_of(record)[1].split()) for record in layout.records)
        needed = len(layout.xs) * (0.62 if figure_lines else 0.36) + (0.1 if self.is_list else 0.6)
        width_in = 6.3 if colours.scale else 7.2
        labels_in = max(_width_in(label(value), 9) for value in layout.ys) if self.is_list else 0.0
        self.is_wrapped = self.is_list and len(self.panels) == 1 and len(layout.ys) > 4
        if self.is_wrapped:  # a long list of short rows goes on in further columns
            facet, cells, ys = self.panels[0]
            step = math.ceil(len(ys) / max(1, min(3, (width_in + 0.7) // (labels_in + needed))))
            starts = range(0, len(ys), step)
            self.panels = [(facet, cells[at : at + step], ys[at : at + step]) for at in starts]
            labels_in *= len(self.panels)
        width_in -= max(0, labels_in - 0.7)
        room = len(self.panels) if self.is_wrapped else int(max(7.4 - labels_in, 0) // needed)
        self.rows = math.ceil(len(self.panels) / max(1, min(4, room)))
        self.columns = math.ceil(len(self.panels) / self.rows)
        self.cell_in = width_in / self.columns / len(layout.xs)
        self.ticks = _ticks(layout.xs)
        longest = max(len(line) for tick in self.ticks for line in tick.split("\n"))
        if longest * _LETTER_IN > self.cell_in:
            self.ticks = [tick.partition("\n")[0] for tick in self.ticks]
            longest = max(map(len, self.ticks))
        self.slant = 45 if longest * _LETTER_IN > self.cell_in else 0
        row_in = (0.22 if self.is_list else 0.33) + 0.15 * figure_lines
        panel_in = len(self.panels[0][2]) * row_in + 0.72 + (0.3 if self.slant else 0)
        self.height_in = self.rows * panel_in + (0.3 if layout.heading else 0)

    def draw(self, picture: Picture, place: Any) -> list[Any]:
        layout, drawn = self.layout, []
        if layout.heading:
            top, place = place.subgridspec(2, 1, height_ratios=[0.2, self.height_in], hspace=0)
            strip = picture.add_subplot(top)
            strip.axis("off")
            strip.axhline(1, color="#BBB", linewidth=1)
            heading = textwrap.shorten(printable(layout.heading), 110, placeholder="...")
            strip.text(0, 0.75, heading, size=9, va="top", color="#444", in_layout=False)
        places = place.subgridspec(self.rows, self.columns)
        for number, (facet, cells, ys) in enumerate(self.panels):
            axes = picture.add_subplot(places[divmod(number, self.columns)])
            self._draw_cells(axes, cells)
            axes.set_ylim(len(self.panels[0][2]) - 0.5, -0.5)
            axes.set_xticks(range(len(self.ticks)), self.ticks, size=9, rotation=self.slant)
            letters = int(12 * self.cell_in * len(layout.xs))
            axes.set_title(textwrap.fill(printable(title_of(facet)), letters), size=9.5)
            if number + self.columns >= len(self.panels):
                axes.set_xlabel("" if layout.x == "target" else layout.x)
            first = number % self.columns == 0 or self.is_wrapped
            names = [tick.replace("\n", " = ") for tick in _ticks(ys)]
            axes.set_yticks(range(len(names)), names if first else [""] * len(names), size=9)
            axes.set_ylabel(layout.y if first and layout.y and not self.is_list else "")
            drawn.append(axes)
        return drawn

    def _draw_cells(self, axes: Any, cells: Cells) -> None:
        colours = [[to_rgb(self.colours.of(record)) for record in row] for row in cells]
        axes.imshow(colours, aspect="auto", interpolation="nearest")
        for y, row in enumerate(cells):
            axes.axhline(y + 0.5, color="white", linewidth=1)
            for x, record in enumerate(row):
                text, size = _fitted(*self.layout.text_of(record), self.cell_in)
                centred = {"ha": "center", "va": "center", "in_layout": False}
                axes.text(x, y, text, size=size, color=ink_on(colours[y][x]), **centred)
                if x and opposed(record, row[x - 1]):
                    axes.plot([x - 0.5] * 2, [y - 0.5, y + 0.5], "k", linewidth=2.5, zorder=3)
                if y and opposed(record, cells[y - 1][x]):
                    axes.plot([x - 0.5, x + 0.5], [y - 0.5] * 2, "k", linewidth=2.5, zorder=3)
        for x in range(len(self.layout.xs)):
            axes.axvline(x + 0.5, color="white", linewidth=1)
        axes.tick_params(length=0)
        for spine in axes.spines.values():
            spine.set_color("#BBB")


def _label_scale(bar: Any, colours: Colours) -> None:
    norm = bar.norm
    if isinstance(norm, SymLogNorm):  # ticks under the smallest figure would run into the 0
        ticks = [tick for tick in bar.get_ticks() if tick == 0 or tick >= norm.linthresh]
        bar.set_ticks([tick for tick in ticks if norm.vmin <= tick <= norm.vmax])
        bar.minorticks_off()
    else:
        whole = all(float(value).is_integer() for value in colours.values)
        bar.locator = MaxNLocator(4, integer=whole)
    bar.formatter = FuncFormatter(lambda value, _: figure(value))
    bar.set_label("\n".join(colours.label), size=9)


def _legend_rows(legend: list[tuple[str, str]]) -> list[_LegendRow]:
    rows: list[_LegendRow] = [[]]
    left = 0.0
    for symbol, words in legend:
        words = textwrap.shorten(printable(words), 90, placeholder="...")
        width = 0.5 + _width_in(words, 9)
        if rows[-1] and left + width > _TEXT_IN:
            rows.append([])
            left = 0.0
        rows[-1].append((left, symbol, words))
        left += width
    return rows


def _draw_legend(axes: Any, rows: list[_LegendRow], colours: Colours) -> None:
    """Draw every symbol on a swatch, as it stands in the grid."""
    axes.axis("off")
    place = blended_transform_factory(axes.figure.dpi_scale_trans, axes.transAxes)
    style = {"transform": place, "va": "center", "size": 9, "in_layout": False}
    for number, row in enumerate(rows):
        y = 1 - (number + 0.5) / len(rows)
        for left, symbol, words in row:
            colour = colours.in_legend(symbol)
            box = {"boxstyle": "square,pad=0.15", "fc": colour, "ec": "#888", "lw": 0.6}
            swatch = {"bbox": box, "family": "DejaVu Sans Mono", "color": ink_on(colour)}
            axes.text(left + 0.12, y, f" {symbol} ", **swatch, **style)
            axes.text(left + 0.43, y, words, **style)


def _ticks(values: Sequence[Value | None]) -> list[str]:
    powers = list(filter(is_pow2, values))
    if len(powers) == len(values) and max(powers) >= 64:
        return [f"2{str(v.bit_length() - 1).translate(_SUPERSCRIPTS)}\n{v}" for v in powers]
    return [" ".join(printable(label(value)).split()) for value in values]


def ink_on(colour: Any) -> str:
    red, green, blue = to_rgb(colour)
    return "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 0.52 else "white"


def _fitted(symbol: str, number: str, cell_in: float) -> tuple[str, float]:
    """Return a cell's text and its font size. In a narrow cell, 141,888 becomes 142k."""
    if not number:
        return symbol, 12
    exact, *share = (part.strip("()") for part in number.split())
    short = EngFormatter(places=0, sep="")(float(exact.replace(",", ""))) if "," in exact else exact
    for lines in ([exact, *share], [short, *share]):
        size = min(9.5, 104 * cell_in / max(map(len, lines)))
        if size >= 6:
            return "\n".join([symbol, *lines]), size
    return symbol, 10


def opposed(a: Record | None, b: Record | None) -> bool:
    return bool(a and b and ((a.good and b.failed) or (a.failed and b.good)))
