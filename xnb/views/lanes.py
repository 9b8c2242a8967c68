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
from xnb.model import strays
from xnb.model.axes import describe
from xnb.model.lanes import LaneDigest, index_in, number, numbers, wrong_values
from xnb.model.records import Record, Run
from xnb.model.strays import Stray
from xnb.views.heatmap import STYLE, Picture, framed
from xnb.views.lanes_map import AddAxes, draw_map, map_height
from xnb.views.lanes_window import WINDOW_IN, draw_window, error_of
from xnb.views.layout import STYLES

_MAX_DRAWN = 2  # outputs; the others get their words and their table
_LINE_IN = 0.175
Strip = tuple[float, Callable[[AddAxes], None]]  # a height in inches, and what draws there


def draw_lanes(run: Run, record: Record) -> Picture:
    drawn = [digest for digest in record.lanes if digest["total"] > 1][:_MAX_DRAWN]
    strips = [s for digest in record.lanes for s in _strips(run, digest, digest in drawn)]
    strips += _stray_strips(record.stray) if record.stray else []
    is_old = any("window" not in digest for digest in drawn)
    notes = "This record has only the values in the table. A rerun stores more." if is_old else ""
    with matplotlib.rc_context(STYLE):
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


def _stray_strips(stray: Stray) -> Iterator[Strip]:
    lines = textwrap.wrap(printable(strays.describe(stray)), 108)
    place = stray.get("place")
    facts = printable(f"Line {place['line']}: {place['source']}"[:130]) if place else ""
    yield _LINE_IN * (len(lines) + 1) + 0.12, partial(_draw_words, lines, facts)
    if stray["offsets"]:
        yield 1.45, partial(_draw_stray, stray)
    if values := stray.get("values"):
        pairs = list(zip(stray["offsets"], values))[:6]
        rows = [["offset", "written"], *([f"{at:,}", number(value, "")] for at, value in pairs)]
        yield _LINE_IN * len(rows) + 0.25, partial(_draw_table, rows)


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
        axes.axvspan(low - 0.5, high + 0.5, color=STYLES["wrong"][1], alpha=0.6, linewidth=0)
    axes.broken_barh(spans, (0, 1), color=STYLES["wrong"][1], label=f"stray {stray['access']}s")
    axes.set(xlim=(edge - reach, edge + reach), ylim=(0, 1), yticks=[])
    axes.set_xlabel("offset, in elements", size=9)
    axes.xaxis.set_major_formatter(lambda at, _: f"{round(at):,}")
    axes.legend(ncols=3, fontsize=8, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))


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
