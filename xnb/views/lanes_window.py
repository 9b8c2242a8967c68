"""The stored values around the first wrong one: result, reference and error."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.ticker import FuncFormatter, MaxNLocator

from xnb.model.lanes import LaneDigest, Number, number
from xnb.views.heatmap import ink_on
from xnb.views.lanes_map import AddAxes, borders, draw_borders
from xnb.views.layout import STYLES

WINDOW_IN = 3.2
_WRONG, _GREY = STYLES["wrong"][1], "#C8C8C8"
_MAX_COLUMNS_WITH_NUMBERS = 5
_LARGEST = 1e300  # so that the range of a scale is finite


def error_of(got: Number | None, want: Number) -> float | None:
    """None where a difference means nothing. That of integers is exact."""
    if got is None or isinstance(got, str) or isinstance(want, str):
        return None
    return got - want


def draw_window(digest: LaneDigest, other: str, add_axes: AddAxes) -> None:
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
    title = add_axes(0.1, WINDOW_IN - 0.2, 8, 0.1)
    title.set_axis_off()
    title.text(0, 0, heading, size=8.5)


def _finite(values: list[Any]) -> Any:
    """NaN stands for all that cannot be put on a scale."""
    plain = [math.nan if value is None or isinstance(value, str) else value for value in values]
    return np.clip(np.array(plain, float), -_LARGEST, _LARGEST)


def _errors(digest: LaneDigest) -> list[float | None]:
    window = digest["window"]
    return [error_of(got, want) for got, want in zip(window["got"], window["want"])]


def _draw_lines(digest: LaneDigest, dim: int, other: str, add_axes: AddAxes) -> str:
    window = digest["window"]
    start, count = window["start"][dim], window["shape"][dim]
    at, wrong = start + np.arange(count), np.array([mark != "0" for mark in window["map"]])
    got, want, errors = _finite(window["got"]), _finite(window["want"]), _finite(_errors(digest))
    above, below = add_axes(1.1, 1.3, 6.8, 1.35), add_axes(1.1, 0.45, 6.8, 0.75)
    above.plot(at, want, "o", color="#0072B2", markerfacecolor="none", markersize=7, label=other)
    above.plot(at[~wrong], got[~wrong], ".", color="#0072B2", label="result, right")
    above.plot(at[wrong], got[wrong], "x", color=_WRONG, label="result, wrong")
    below.bar(at, errors, color=np.where(wrong, _WRONG, "#0072B2"))
    below.axhline(0, color="#888", linewidth=0.6)
    lines = borders(digest, dim - len(digest["shape"]), start, count)
    missing = at[wrong & np.isnan(errors)]
    for axes, name in ((above, "value"), (below, "error")):
        for index in missing:
            axes.axvspan(index - 0.5, index + 0.5, color=_GREY, alpha=0.6, linewidth=0, zorder=0)
        draw_borders(axes, lines, [])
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
    errors = _errors(digest)
    both = _finite([*window["got"], *window["want"]])
    both = both[~np.isnan(both)]
    values = Normalize(both.min(), both.max()) if len(both) else Normalize(0, 1)
    reach = np.nan_to_num(np.abs(_finite(errors))).max() or 1
    panels: list[tuple[str, list[Any], str, Normalize]] = [
        ("result", window["got"], "viridis", values),
        (other, window["want"], "viridis", values),
        ("error", errors, "RdBu_r", Normalize(-reach, reach)),
    ]
    down, across = (
        borders(digest, dim - len(digest["shape"]), window["start"][dim], window["shape"][dim])
        for dim in dims
    )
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
        draw_borders(axes, across, down)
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
