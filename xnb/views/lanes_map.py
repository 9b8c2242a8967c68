"""Where in the whole output the wrong values are."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MultipleLocator

from xnb.model.lanes import LaneDigest, index_in, row_length
from xnb.views.layout import STYLES

AddAxes = Callable[[float, float, float, float], Any]  # left, bottom, width and height in inches
_SHADES = LinearSegmentedColormap.from_list("wrong", ["#F6B27F", STYLES["wrong"][1]]).with_extremes(
    under=STYLES["built"][1], bad="white"
)
_MAX_BORDERS = 32  # along one side; more would hide the picture
_LEGEND = "Blue is right. Orange is wrong, and darker where more values are."


def map_height(digest: LaneDigest) -> float:
    rows = digest["map"] if _is_folded(digest) else digest["overview"]["map"]
    return 0.95 + min(1.7, 0.2 + 0.1 * len(rows))


def _is_folded(digest: LaneDigest) -> bool:
    """A fault that recurs in each of many tiles would be a blur along one line."""
    recurs = "lanes_from" in digest["patterns"] and digest["tiles"] > _MAX_BORDERS
    return "overview" not in digest or (recurs and len(digest["shape"]) == 1)


def draw_map(digest: LaneDigest, add_axes: AddAxes) -> None:
    axes = add_axes(1.1, 0.5, 6.8, map_height(digest) - 0.95)
    notes = _draw_folded(digest, axes) if _is_folded(digest) else _draw_overview(digest, axes)
    axes.set_title(f"The whole output. {_LEGEND}\n{notes}".strip(), size=8.5, loc="left", pad=4)
    axes.xaxis.label.set_size(9)
    axes.yaxis.label.set_size(9)


def _draw_overview(digest: LaneDigest, axes: Any) -> str:
    shape, marks = digest["shape"], digest["overview"]["map"]
    down, across = digest["overview"]["step"]
    _show(axes, marks, len(marks[0]) * across, len(marks) * down)
    _label(axes, shape, "index" if len(shape) == 1 else "column")
    axes.set(xlim=(-0.5, shape[-1] - 0.5), ylim=(math.prod(shape[:-1]) - 0.5, -0.5))
    notes, block = [], digest.get("block", [])
    columns = borders(digest, -1, 0, shape[-1])
    rows = borders(digest, -2, 0, shape[-2]) if len(shape) > 1 else []
    starts = range(0, math.prod(shape[:-1]), shape[-2]) if len(shape) > 1 else range(0)
    rows = [start + row for start in starts for row in rows] if len(starts) <= _MAX_BORDERS else []
    rows = rows if len(rows) <= _MAX_BORDERS else []
    draw_borders(axes, columns, rows)
    if columns or rows:
        notes.append(
            f"Dashes mark the tiles of {' × '.join(map(str, block))} that the kernel stores."
        )
    if len(starts) <= _MAX_BORDERS:
        for start in starts[1:]:
            axes.axhline(start - 0.5, color="white", linewidth=1.5)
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
    """The digest's `map`: each row of the output is cut into pieces of `tile` values."""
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
    axis.set_major_locator(MultipleLocator(1 << (-(-length // most) - 1).bit_length()))
    axis.set_major_formatter(FuncFormatter(lambda at, _: text(round(at))))


def borders(digest: LaneDigest, dim: int, start: int, count: int) -> list[int]:
    """Where tiles begin, inside a stretch of one dimension. `dim` counts from the end."""
    block = digest.get("block", [])
    size = block[dim] if -dim <= len(block) else 1
    found = range((start // size + 1) * size, start + count, size)
    return list(found) if size > 1 and len(found) <= _MAX_BORDERS else []


def draw_borders(axes: Any, columns: list[int], rows: list[int]) -> None:
    style = {"color": "#333", "linewidth": 0.7, "linestyle": (0, (3, 2))}
    for column in columns:
        axes.axvline(column - 0.5, **style)
    for row in rows:
        axes.axhline(row - 0.5, **style)
