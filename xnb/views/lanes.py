"""Draw a wrong output in its own shape: where it is wrong, its values, and a table of the first few."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_hex
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from xnb.findings import lanes
from xnb.findings.markdown import printable
from xnb.model import strays
from xnb.model.axes import describe
from xnb.model.lanes import LaneDigest, Number, index_in, number, numbers, row_length, wrong_values
from xnb.model.records import Record, Run
from xnb.model.strays import Stray
from xnb.views.heatmap import Picture, framed, ink_on, styled
from xnb.views.layout import STYLES

AddAxes = Callable[[float, float, float, float], Any]  # left, bottom, width and height in inches
Strip = tuple[float, Callable[[AddAxes], None]]  # a height in inches, and what draws there
_WRONG, _RIGHT, _GREY = STYLES["wrong"][1], "#0072B2", "#C8C8C8"
_SHADES = LinearSegmentedColormap.from_list("wrong", ["#F6B27F", _WRONG]).with_extremes(
    under=STYLES["built"][1], bad="white"
)
_LEGEND = "Blue is right. Orange is wrong, and darker where more values are."
_MAX_DRAWN = 2  # outputs; the others get their words and their table
_MAX_BORDERS = 32  # along one side; more would hide the picture
_MAX_COLUMNS_WITH_NUMBERS = 5
_LINE_IN, _WINDOW_IN = 0.175, 3.2
_LARGEST = 1e300  # so that the range of a scale is finite


@styled()
def draw_lanes(run: Run, record: Record) -> Picture:
    drawn = [digest for digest in record.lanes if digest["total"] > 1][:_MAX_DRAWN]
    strips = [s for digest in record.lanes for s in _strips(run, digest, digest in drawn)]
    strips += _stray_strips(record.stray) if record.stray else []
    is_old = any("window" not in digest for digest in drawn)
    notes = "This record has only the values in the table. A rerun stores more." if is_old else ""
    what = "Access out of bounds in" if record.stray else "Wrong values of"
    title = f"{what} {run.name} at {describe(record.config)}"
    picture = framed(run, title, sum(height for height, _ in strips), notes)
    _, bottom, _, body = cast(Any, picture.get_layout_engine()).get()["rect"]
    picture.set_layout_engine("none")
    top = (bottom + body) * picture.get_figheight()
    for height, draw in strips:
        top -= height
        draw(partial(_add_axes, picture, top))
    return picture


def _add_axes(
    picture: Picture, floor: float, left: float, bottom: float, width: float, height: float
) -> Any:
    across, up = picture.get_size_inches()
    axes = picture.add_axes((left / across, (floor + bottom) / up, width / across, height / up))
    axes.tick_params(labelsize=8)
    return axes


def _strips(run: Run, digest: LaneDigest, with_pictures: bool) -> Iterator[Strip]:
    words = printable(lanes.describe(digest)).replace("`", "")
    facts = f"Shape {digest['shape']}, {printable(digest['dtype'])}."
    if "float" in digest["dtype"]:
        facts += f" Compared with rtol={digest['rtol']:.3g} and atol={digest['atol']:.3g}."
    yield _words(re.sub(r"(?<=[\d:],) ", "\N{NO-BREAK SPACE}", words), facts)
    # An older record does not say what it was compared with, but its case does.
    usual = "reference" if run.header["case"].get("has_reference", True) else "expected"
    names = {"interpreter": "interpreter", "repeat": "another run"}
    other = names.get(digest.get("against", ""), usual)
    if with_pictures:
        window = digest.get("window")
        window_has_all = window and window["shape"] == digest["shape"]
        if digest["count"] < digest["total"] and not window_has_all:
            yield _map(digest)
        if window:
            yield _WINDOW_IN, partial(_draw_window, digest, other)
    yield _table(_first_values(digest, other))


def _stray_strips(stray: Stray) -> Iterator[Strip]:
    place = stray.get("place")
    facts = printable(f"Line {place['line']}: {place['source']}"[:130]) if place else ""
    yield _words(printable(strays.describe(stray)), facts)
    if stray["offsets"]:
        yield 1.45, partial(_draw_stray, stray)
    if values := stray.get("values"):
        pairs = list(zip(stray["offsets"], values))[:6]
        yield _table([["offset", "written"], *([f"{at:,}", number(v, "")] for at, v in pairs)])


def _draw_stray(stray: Stray, add_axes: AddAxes) -> None:
    """Draw the end of the tensor that was overrun, with about as much of it as was overrun."""
    (start, end), farthest = stray["memory"], stray["farthest"]
    edge = start if farthest < start else end
    reach = 1.25 * max(abs(farthest - edge) + 1, 8)
    axes = add_axes(0.5, 0.45, 7.4, 0.5)
    axes.axvspan(edge - reach, edge + reach, color=STYLES["invalid"][1], label="guard")
    name = printable(stray["tensor"])
    axes.axvspan(start - 0.5, end - 0.5, color=STYLES["pass"][1], label=f"the memory of {name}")
    spans = [(at - 0.5, 1) for at in stray["offsets"]]
    if stray["count"] > len(spans):  # only the first are stored
        low, high = sorted([stray["offsets"][-1], farthest])
        axes.axvspan(low - 0.5, high + 0.5, color=_WRONG, alpha=0.6, linewidth=0)
    axes.broken_barh(spans, (0, 1), color=_WRONG, label=f"stray {stray['access']}s")
    axes.set(xlim=(edge - reach, edge + reach), ylim=(0, 1), yticks=[])
    axes.set_xlabel("offset, in elements", size=9)
    axes.xaxis.set_major_formatter(lambda at, _: f"{round(at):,}")
    axes.legend(ncols=3, fontsize=8, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))


def _words(text: str, facts: str) -> Strip:
    lines = textwrap.wrap(text, 108)

    def draw(add_axes: AddAxes) -> None:
        axes = add_axes(0.1, 0.08, 8, _LINE_IN)
        axes.set_axis_off()
        for height, line in enumerate(reversed(lines), 1):
            axes.text(0, height, line, size=9.5)
        axes.text(0, 0, facts, size=8.5, color="#444")

    return _LINE_IN * (len(lines) + 1) + 0.12, draw


def _first_values(digest: LaneDigest, other: str) -> list[list[str]]:
    which = "first wrong values" if "first" in digest else "some wrong values"
    rows = [[which if digest["count"] > 1 else "index", "result", other, "error"]]
    for at, got, want in wrong_values(digest):
        error = _error_of(got, want)
        size = "" if error is None else f"{error:+d}" if isinstance(error, int) else f"{error:+.6g}"
        place = str(index_in(digest["shape"], at))
        rows.append([place, *numbers(got, want, digest["dtype"]), size])
    has_errors = digest["dtype"] != "bool" and any(row[3] for row in rows[1:])
    return rows if has_errors else [row[:3] for row in rows]


def _table(rows: list[list[str]]) -> Strip:
    def draw(add_axes: AddAxes) -> None:
        axes = add_axes(0.1, 0.15, 7.6, _LINE_IN * len(rows))
        axes.set_axis_off()
        axes.set(xlim=(0, 4), ylim=(len(rows), 0))
        axes.axhline(1, 0.06, len(rows[0]) / 4, color="#888", linewidth=0.6)
        for down, row in enumerate(rows):
            style = {"family": "DejaVu Sans Mono"} if down else {"weight": "bold"}
            for across, text in enumerate(row, 1):
                axes.text(across, down + 0.58, text, size=8.5, ha="right", va="center", **style)

    return _LINE_IN * len(rows) + 0.25, draw


def _map(digest: LaneDigest) -> Strip:
    """Show where the whole output is wrong."""
    # A fault that recurs in each of many tiles would be a blur along one line, so that is folded.
    recurs = "lanes_from" in digest["patterns"] and digest["tiles"] > _MAX_BORDERS
    is_folded = "overview" not in digest or (recurs and len(digest["shape"]) == 1)
    height = min(1.7, 0.2 + 0.1 * len(digest["map"] if is_folded else digest["overview"]["map"]))

    def draw(add_axes: AddAxes) -> None:
        axes = add_axes(1.1, 0.5, 6.8, height)
        notes = _draw_folded(digest, axes) if is_folded else _draw_overview(digest, axes)
        axes.set_title(f"The whole output. {_LEGEND}\n{notes}".strip(), size=8.5, loc="left", pad=4)
        axes.xaxis.label.set_size(9)
        axes.yaxis.label.set_size(9)

    return height + 0.95, draw


def _draw_overview(digest: LaneDigest, axes: Any) -> str:
    shape, marks = digest["shape"], digest["overview"]["map"]
    down, across = digest["overview"]["step"]
    _show(axes, marks, len(marks[0]) * across, len(marks) * down)
    _label(axes, shape, "index" if len(shape) == 1 else "column")
    axes.set(xlim=(-0.5, shape[-1] - 0.5), ylim=(math.prod(shape[:-1]) - 0.5, -0.5))
    notes, columns, rows = [], _borders(digest, -1, 0, shape[-1]), []
    if len(shape) > 1 and math.prod(shape[:-2]) <= _MAX_BORDERS:
        starts = range(0, math.prod(shape[:-1]), shape[-2])  # of the matrices, one below another
        rows = [start + row for start in starts for row in _borders(digest, -2, 0, shape[-2])]
        rows = rows if len(rows) <= _MAX_BORDERS else []
        for start in starts[1:]:
            axes.axhline(start - 0.5, color="white", linewidth=1.5, zorder=2.1)
    _draw_borders(axes, columns, rows)
    if columns or rows:
        tile = " × ".join(map(str, digest["block"]))
        notes.append(f"Dashes mark the tiles of {tile} that the kernel stores.")
    if _outline_window(digest, axes):
        notes.append("The black box is enlarged below.")
    return " ".join(notes)


def _outline_window(digest: LaneDigest, axes: Any) -> bool:
    window, shape = digest.get("window"), digest["shape"]
    if window is None:
        return False
    row = last = 0
    for size, start, count in zip(shape[:-1], window["start"], window["shape"]):
        row, last = row * size + start, last * size + start + count - 1
    if last - row + 1 != math.prod(window["shape"][:-1]):  # its rows are not adjacent here
        return False
    corner = (window["start"][-1] - 0.5, row - 0.5)
    box = Rectangle(corner, window["shape"][-1], last - row + 1, fill=False, linewidth=1.4)
    box.set(clip_on=False, zorder=4)
    axes.add_patch(box)
    return True


def _draw_folded(digest: LaneDigest, axes: Any) -> str:
    """Draw the digest's `map`, in which each row of the output is cut into pieces of `tile` values."""
    shape, tile, length = digest["shape"], digest["tile"], row_length(digest["shape"])
    if length < digest["total"]:
        _show(axes, digest["map"], tile, digest["total"] // length)
        _label(axes, shape, "column" if tile == length else f"column mod {tile:,}")
        return ""
    index = "index" if len(shape) == 1 else "flat index"
    _show(axes, digest["map"], tile, digest["tiles"])
    _ticks(axes.xaxis, tile, 8, lambda at: f"{at:,}")
    if digest["tiles"] == 1:
        axes.set(xlabel=index, yticks=[])
        return ""
    _ticks(axes.yaxis, digest["tiles"], 4, lambda at: f"{at * tile:,}")
    axes.set(xlabel=f"{index} mod {tile:,}", ylabel=index)
    return f"It is folded into lines of {tile:,} values."


def _show(axes: Any, rows: list[str], width: int, height: int) -> None:
    marks = [[float("nan" if mark == " " else mark) for mark in row] for row in rows]
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(
        marks, _SHADES, vmin=0.5, vmax=9, extent=extent, aspect="auto", interpolation="nearest"
    )


def _label(axes: Any, shape: list[int], across: str) -> None:
    _ticks(axes.xaxis, round(axes.get_xlim()[1] + 0.5), 8, lambda at: f"{at:,}")
    axes.set_xlabel(across)
    if len(shape) == 1:
        axes.set_yticks([])
    elif len(shape) == 2:
        _ticks(axes.yaxis, shape[0], 4, lambda at: f"{at:,}")
        axes.set_ylabel("row")
    else:
        _ticks(axes.yaxis, math.prod(shape[:-1]), 4, lambda at: str(index_in(shape[:-1], at)))
        axes.set_ylabel("row" if len(shape) < 5 else "")


def _ticks(axis: Any, length: int, most: int, text: Callable[[int], str]) -> None:
    axis.set_major_locator(MultipleLocator(1 << (math.ceil(length / most) - 1).bit_length()))
    axis.set_major_formatter(FuncFormatter(lambda at, _: text(round(at))))


def _borders(digest: LaneDigest, dim: int, start: int, count: int) -> list[int]:
    """Return where tiles begin, inside a stretch of one dimension. `dim` counts from the end."""
    block = digest.get("block", [])
    size = block[dim] if -dim <= len(block) else 1
    found = range((start // size + 1) * size, start + count, size)
    return list(found) if size > 1 and len(found) <= _MAX_BORDERS else []


def _draw_borders(axes: Any, columns: list[int], rows: list[int]) -> None:
    style = {"color": "#333", "linewidth": 0.7, "linestyle": (0, (3, 2))}
    for column in columns:
        axes.axvline(column - 0.5, **style)
    for row in rows:
        axes.axhline(row - 0.5, **style)


def _error_of(got: Number | None, want: Number) -> float | None:
    """Return the difference, or None where it means nothing. That of integers is exact."""
    if got is None or isinstance(got, str) or isinstance(want, str):
        return None
    return got - want


def _draw_window(digest: LaneDigest, other: str, add_axes: AddAxes) -> None:
    window = digest["window"]
    dims = [dim for dim, size in enumerate(window["shape"]) if size > 1]
    places = (
        f"{start}:{start + size}" if size > 1 else str(start)
        for start, size in zip(window["start"], window["shape"])
    )
    heading = f"The values at [{', '.join(places)}]."
    if len(dims) == 1:
        heading += _draw_lines(digest, dims[0], other, add_axes)
    else:
        heading += _draw_images(digest, dims, other, add_axes)
    title = add_axes(0.1, _WINDOW_IN - 0.2, 8, 0.1)
    title.set_axis_off()
    title.text(0, 0, heading, size=8.5)


def _finite(values: list[Any]) -> Any:
    """Return an array, with NaN for all that cannot be put on a scale."""
    plain = [math.nan if value is None or isinstance(value, str) else value for value in values]
    return np.clip(np.array(plain, float), -_LARGEST, _LARGEST)


def _window_borders(digest: LaneDigest, dim: int) -> list[int]:
    window = digest["window"]
    return _borders(digest, dim - len(digest["shape"]), window["start"][dim], window["shape"][dim])


def _draw_lines(digest: LaneDigest, dim: int, other: str, add_axes: AddAxes) -> str:
    window = digest["window"]
    start, count = window["start"][dim], window["shape"][dim]
    at, wrong = start + np.arange(count), np.array([mark != "0" for mark in window["map"]])
    got, want = _finite(window["got"]), _finite(window["want"])
    errors = _finite(list(map(_error_of, window["got"], window["want"])))
    above, below = add_axes(1.1, 1.3, 6.8, 1.35), add_axes(1.1, 0.45, 6.8, 0.75)
    above.plot(at, want, "o", color=_RIGHT, markerfacecolor="none", markersize=7, label=other)
    above.plot(at[~wrong], got[~wrong], ".", color=_RIGHT, label="result, right")
    above.plot(at[wrong], got[wrong], "x", color=_WRONG, label="result, wrong")
    below.bar(at, errors, color=np.where(wrong, _WRONG, _RIGHT))
    below.axhline(0, color="#888", linewidth=0.6)
    lines = _window_borders(digest, dim)
    missing = at[wrong & np.isnan(errors)]
    for axes, name in ((above, "value"), (below, "error")):
        for index in missing:
            axes.axvspan(index - 0.5, index + 0.5, color=_GREY, alpha=0.6, linewidth=0, zorder=0)
        _draw_borders(axes, lines, [])
        axes.set_xlim(start - 0.5, start + count - 0.5)
        axes.set_ylabel(name, size=9)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.7g}"))
        axes.yaxis.set_major_locator(MaxNLocator(3, integer="float" not in digest["dtype"]))
        _index_ticks(axes.xaxis, 6)
    if np.isnan(errors[wrong]).all():
        below.set_yticks([])
    above.tick_params(labelbottom=False)
    below.set_xlabel(_dim_name(digest, dim), size=9)
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    above.legend(ncols=3, fontsize=8, frameon=False, **place)
    return _notes(bool(len(missing)), bool(lines))


def _draw_images(digest: LaneDigest, dims: list[int], other: str, add_axes: AddAxes) -> str:
    window = digest["window"]
    top, left = (window["start"][dim] for dim in dims)
    rows, columns = (window["shape"][dim] for dim in dims)
    errors = list(map(_error_of, window["got"], window["want"]))
    both = _finite([*window["got"], *window["want"]])
    both = both[~np.isnan(both)]
    values = Normalize(both.min(), both.max()) if len(both) else Normalize(0, 1)
    reach = np.nan_to_num(np.abs(_finite(errors))).max() or 1
    panels: list[tuple[str, list[Any], str, Normalize]] = [
        ("result", window["got"], "viridis", values),
        (other, window["want"], "viridis", values),
        ("error", errors, "RdBu_r", Normalize(-reach, reach)),
    ]
    down, across = (_window_borders(digest, dim) for dim in dims)
    extent = (left - 0.5, left + columns - 0.5, top + rows - 0.5, top - 0.5)
    with_numbers = columns <= _MAX_COLUMNS_WITH_NUMBERS
    for place, (name, shown, shades, scale) in enumerate(panels):
        axes = add_axes(0.9 + 2.4 * place, 0.75, 2.25, 1.95)
        colours = colormaps[shades].with_extremes(bad=_GREY)
        grid = _finite(shown).reshape(rows, columns)
        image = axes.imshow(grid, colours, scale, extent=extent, aspect="auto")
        for at, value in enumerate(shown):
            row, column = divmod(at, columns)
            is_wrong = window["map"][at] != "0"
            if with_numbers:
                text = _short(value, name, digest["dtype"])
            else:
                text = "×" if is_wrong and name == "result" else ""
            if text:
                ink = ink_on(to_hex(colours(scale(grid[row, column]))))
                style = {"ha": "center", "va": "center", "weight": "bold" if is_wrong else "normal"}
                axes.text(left + column, top + row, text, size=6.5, color=ink, **style)
        _draw_borders(axes, across, down)
        axes.set_title(name, size=9, pad=3)
        _index_ticks(axes.xaxis, 4)
        _index_ticks(axes.yaxis, 6)
        axes.tick_params(labelleft=place == 0)
        axes.set_ylabel(_dim_name(digest, dims[0]) if place == 0 else "", size=9)
        if place and not np.isnan(both if name != "error" else grid).all():
            bar = add_axes(5.9, 0.35, 1.85, 0.08) if place == 2 else add_axes(1.3, 0.35, 3.85, 0.08)
            ticks = MaxNLocator(3, integer="float" not in digest["dtype"])
            axes.figure.colorbar(image, bar, orientation="horizontal", ticks=ticks, format="%.6g")
    marking = " Wrong values are bold." if with_numbers else " × is a wrong value."
    return marking + _notes(None in errors, bool(down or across))


def _short(value: Any, panel: str, dtype: str) -> str:
    if value is None:
        return "" if panel == "error" else "unset"
    text = number(value, "" if panel == "error" else dtype, 4)
    return text if len(text) <= 7 else f"{value:.2g}"


def _index_ticks(axis: Any, most: int) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 4, 8, 10]))
    axis.set_major_formatter(FuncFormatter(lambda at, _: f"{round(at):,}"))


def _dim_name(digest: LaneDigest, dim: int) -> str:
    names = {1: ["index"], 2: ["row", "column"]}.get(len(digest["shape"]))
    return names[dim] if names else f"dimension {dim}"


def _notes(has_grey: bool, has_borders: bool) -> str:
    grey = " Grey is NaN, infinite or never written." if has_grey else ""
    return grey + (" Dashes are tile borders." if has_borders else "")
