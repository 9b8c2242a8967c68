"""A wrong output in its own shape: where it is wrong, its values, and a table of the first few."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import matplotlib

from xnb.findings import lanes
from xnb.findings.markdown import printable
from xnb.model.axes import describe
from xnb.model.lanes import LaneDigest, index_in, numbers, wrong_values
from xnb.model.records import Record, Run
from xnb.views.heatmap import STYLE, Picture, framed
from xnb.views.lanes_map import AddAxes, draw_map, map_height
from xnb.views.lanes_window import WINDOW_IN, draw_window, error_of

_MAX_DRAWN = 2  # outputs; the others get their words and their table
_LINE_IN = 0.175
Strip = tuple[float, Callable[[AddAxes], None]]  # a height in inches, and what draws there


def draw_lanes(run: Run, record: Record) -> Picture:
    drawn = [digest for digest in record.lanes if digest["total"] > 1][:_MAX_DRAWN]
    strips = [s for digest in record.lanes for s in _strips(run, digest, digest in drawn)]
    is_old = any("window" not in digest for digest in drawn)
    notes = "This record has only the values in the table. A rerun stores more." if is_old else ""
    with matplotlib.rc_context(STYLE):
        title = f"Wrong values of {run.name} at {describe(record.config)}"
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
    lines = textwrap.wrap(re.sub(r"(?<=[\d:],) ", "\N{NO-BREAK SPACE}", words), 108)
    facts = f"Shape {digest['shape']}, {printable(digest['dtype'])}."
    if "float" in digest["dtype"]:
        facts += f" Compared with rtol={digest['rtol']:.3g} and atol={digest['atol']:.3g}."
    yield _LINE_IN * (len(lines) + 1) + 0.12, partial(_draw_words, lines, facts)
    other = _compared_with(run, digest)
    if with_pictures:
        window = digest.get("window")
        window_has_all = window and window["shape"] == digest["shape"]
        if digest["count"] < digest["total"] and not window_has_all:
            yield map_height(digest), partial(draw_map, digest)
        if window:
            yield WINDOW_IN, partial(draw_window, digest, other)
    rows = _table(digest, other)
    yield _LINE_IN * len(rows) + 0.25, partial(_draw_table, rows)


def _compared_with(run: Run, digest: LaneDigest) -> str:
    """An older record does not say, but its case does."""
    usual = "reference" if run.header["case"].get("has_reference", True) else "expected"
    names = {"interpreter": "interpreter", "repeat": "another run"}
    return names.get(digest.get("against", ""), usual)


def _draw_words(lines: list[str], facts: str, add_axes: AddAxes) -> None:
    axes = add_axes(0.1, 0.08, 8, _LINE_IN)
    axes.set_axis_off()
    for height, line in enumerate(reversed(lines), 1):
        axes.text(0, height, line, size=9.5)
    axes.text(0, 0, facts, size=8.5, color="#444")


def _table(digest: LaneDigest, other: str) -> list[list[str]]:
    which = "first wrong values" if "first" in digest else "some wrong values"
    rows = [[which if digest["count"] > 1 else "index", "result", other, "error"]]
    for at, got, want in wrong_values(digest):
        error = error_of(got, want)
        size = "" if error is None else f"{error:+d}" if isinstance(error, int) else f"{error:+.6g}"
        place = str(index_in(digest["shape"], at))
        rows.append([place, *numbers(got, want, digest["dtype"]), size])
    has_errors = digest["dtype"] != "bool" and any(row[3] for row in rows[1:])
    return rows if has_errors else [row[:3] for row in rows]


def _draw_table(rows: list[list[str]], add_axes: AddAxes) -> None:
    axes = add_axes(0.1, 0.15, 7.6, _LINE_IN * len(rows))
    axes.set_axis_off()
    axes.set(xlim=(0, 4), ylim=(len(rows), 0))
    axes.axhline(1, 0.06, len(rows[0]) / 4, color="#888", linewidth=0.6)
    for down, row in enumerate(rows):
        style = {"family": "DejaVu Sans Mono"} if down else {"weight": "bold"}
        for across, text in enumerate(row, 1):
            axes.text(across, down + 0.58, text, size=8.5, ha="right", va="center", **style)
