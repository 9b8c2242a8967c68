"""Draw spills against the part of the tile that one warp holds, with the scratch limit as a line."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from xnb.findings.markdown import code, printable
from xnb.model.axes import Key, is_number, is_tile_name
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.views.heatmap import Picture, framed, styled
from xnb.views.layout import STYLES, figure, title_of
from xnb.views.scratch import ESTIMATED, Spill, limits_of, spill_of

# No warm colours: in every picture those mean a failure.
_COLOURS = ("#0072B2", "#009E73", "#7B4FA3", "#56B4E9", "#222222", "#8FB032", "#999999", "#CC79A7")
_RED = STYLES["out_of_resources"][1]


@dataclass(frozen=True)
class _Point:
    record: Record
    spill: Spill
    x: float

    @property
    def y(self) -> float:
        return self.spill.size + self.spill.private  # the limit is on both together


def _is_size(value: object) -> bool:
    return is_number(value) and value > 0


def _across(run: Run) -> tuple[list[str], list[str]]:
    """Return the axes whose product goes across, and what divides it: num_warps, or nothing."""
    sizes = {name: sum(map(_is_size, values)) for name, values in run.axes.items()}
    tiles = [name for name in sizes if is_tile_name(name) and sizes[name]]
    swept = [name for name in tiles if sizes[name] > 1]
    if swept or (tiles and sizes.get("num_warps", 0) > 1):
        return swept or tiles, ["num_warps"] if "num_warps" in sizes else []
    # Nothing is named as a tile, so no ratio would have a known meaning.
    others = [name for name in sizes if sizes[name]]
    others.sort(key=lambda name: (sizes[name] > 1, name not in ("n", "num_warps"), sizes[name]))
    return others[-1:], []


def _points(run: Run) -> list[_Point]:
    factors, divisors = _across(run)
    points = []
    for record in run.records if factors else ():
        spill = spill_of(record)
        if spill and all(_is_size(record.config[name]) for name in factors + divisors):
            x = math.prod(map(record.number, factors)) / math.prod(map(record.number, divisors))
            points.append(_Point(record, spill, x))
    return points


def has_spills(run: Run) -> bool:
    """Return whether the picture would show something: a spill, and two sizes to compare."""
    points = _points(run)
    return any(point.spill.size for point in points) and len({point.x for point in points}) > 1


@styled()
def draw_spills(run: Run) -> Picture:
    (factors, divisors), points = _across(run), _points(run)
    if not any(map(spill_of, run.cells.values())):
        raise XnbError(
            "This sweep measured no spills. They are known once a kernel is built for an Intel "
            "or NVIDIA GPU. The targets intel-bmg and cuda-sm90 do that without a GPU."
        )
    if not points:
        raise XnbError(
            "Spills are drawn against an axis of sizes, such as BLOCK, and this sweep has none. "
            'plot("spill_bytes") shows them in the grid.'
        )
    others = [name for name, values in run.axes.items() if len(values) > 1 and name not in factors]
    coloured = _coloured_axes(others, points)
    series: dict[Key, list[_Point]] = {}
    for point in points:
        key = tuple((name, point.record.config[name]) for name in coloured)
        series.setdefault(key, []).append(point)
    notes = _notes(run, points, [name for name in others if name not in coloured])
    picture = framed(run, _title(run, points), 4.2, notes)
    axes = picture.add_subplot()
    handles = []
    for number, (key, members) in enumerate(series.items()):
        # Later series are smaller, so that points which coincide can all be seen.
        colour, size = _COLOURS[number], 10 - 7 * number / max(len(series) - 1, 2)
        _draw_series(axes, members, colour, size)
        if key:
            words = printable(title_of(dict(key)))
            handles.append(Line2D([], [], color=colour, linewidth=4, label=words))
    _draw_limits(axes, points)
    _draw_scales(axes, points)
    axes.set_xlabel(" / ".join([" * ".join(factors), *divisors]))
    axes.legend(
        handles=handles + _marks(points),
        loc="upper center",
        bbox_to_anchor=(0.46, -0.15),
        ncols=2 if len(coloured) > 1 else 4,
        frameon=False,
        fontsize=9,
    )
    return picture


def _coloured_axes(others: list[str], points: list[_Point]) -> list[str]:
    """Choose the axes that get colours. Targets and kernels are first, since they differ most."""
    coloured: list[str] = []
    first = ("target", "kernel", "num_warps")
    for name in sorted(others, key=lambda name: [name != each for each in first]):
        kinds = {tuple(p.record.config[each] for each in [*coloured, name]) for p in points}
        if len(kinds) <= len(_COLOURS):
            coloured.append(name)
    return coloured


def _title(run: Run, points: list[_Point]) -> str:
    start = f"Register spills of {run.name}:"
    overflows = sum(record.cause == "scratch_overflow" for record in run.cells.values())
    if overflows:
        verb = "is" if overflows == 1 else "are"
        return f"{start} {overflows:,} of {len(run.cells):,} configurations {verb} over the limit."
    most = max((point.spill for point in points), key=lambda spill: spill.size)
    if not most.size:
        return f"{start} every measured number is 0."
    share = f", {most.share} of the scratch limit" if most.share else ""
    return f"{start} up to {figure(most.size)} bytes per thread{share}."


def _notes(run: Run, points: list[_Point], uncoloured: list[str]) -> str:
    notes = []
    if fixed := {name: values[0] for name, values in run.axes.items() if len(values) == 1}:
        notes.append(f"All with {code(title_of(fixed))}.")
    if uncoloured:
        notes.append(f"Points of one colour also differ in {', '.join(uncoloured)}.")
    if any(point.record.cause == "scratch_overflow" for point in points):
        notes.append("Over the limit, the number is the total in the compiler's error message.")
    if any(point.spill.estimated for point in points):
        notes.append(ESTIMATED)
    limited = [point for point in points if point.spill.limit]
    if not limited:
        notes.append("No scratch limit is known for these builds.")
    elif "target" in run.axes and len(limited) < len(points):
        targets = dict.fromkeys(str(point.record.config["target"]) for point in limited)
        notes.append(f"The limit is that of {', '.join(targets)}.")
    if missing := len(run.cells) - len(points):
        share = f"{missing:,} of {len(run.cells):,}"
        notes.append(f"Not drawn, for lack of a number: {share} configurations.")
    return " ".join(notes)


def _draw_series(axes: Any, points: list[_Point], colour: str, size: float) -> None:
    points = sorted(points, key=lambda point: point.x)
    # A line would zigzag through points that differ in something else too.
    configs = [point.record.config for point in points]
    if sum(len({config[name] for config in configs}) > 1 for name in configs[0]) == 1:
        axes.plot([p.x for p in points], [p.y for p in points], color=colour, linewidth=1, zorder=2)
    for point in points:
        spill = point.spill
        style = {"color": colour, "markersize": size, "zorder": 3, "clip_on": False}
        if point.record.failed:
            axes.plot(point.x, point.y, "X", **style | {"markersize": size + 3}, mec=_RED)
        elif spill.first is not None:
            axes.plot(point.x, point.y, "o", **style)
        if spill.second is not None:
            style |= {"markersize": size + 5, "zorder": 2.5, "mew": 0.6}
            axes.plot(point.x, spill.second + spill.private, "v", **style, mfc="none")


def _marks(points: list[_Point]) -> list[Line2D]:
    good_points = (p for p in points if not p.record.failed and p.spill.first is not None)
    statuses = {point.record.status for point in good_points}
    good = "passes" if statuses == {"pass"} else "compiles"
    kinds = [
        (bool(statuses), "o", "#666", good),
        (any(point.record.failed for point in points), "X", _RED, "fails"),
        (any(p.spill.second is not None for p in points), "v", "none", "rebuilt with large GRF"),
    ]
    return [
        Line2D([], [], linestyle="", marker=marker, mfc=fill, mec="#666", markersize=8, label=words)
        for present, marker, fill, words in kinds
        if present
    ]


def _draw_limits(axes: Any, points: list[_Point]) -> None:
    for limit in limits_of([point.spill for point in points]):
        axes.axhline(limit, color=_RED, linestyle="--", linewidth=1.3, zorder=1)
        place = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
        words = f"scratch limit: {figure(limit)} bytes"
        axes.annotate(words, (0, limit), xytext=(6, 4), color=_RED, **place)


def _draw_scales(axes: Any, points: list[_Point]) -> None:
    xs = sorted({point.x for point in points})
    if xs[-1] >= 4 * xs[0]:
        axes.set_xscale("log", base=2)
        if len(xs) <= 12 and all(b >= 2 * a for a, b in zip(xs, xs[1:])):
            axes.set_xticks(xs)
    else:
        axes.locator_params("x", nbins=6, integer=True)
    spills = [point.spill for point in points]
    top = max(1, *(p.y for p in points), *(s.second or 0 for s in spills), *limits_of(spills))
    axes.set_ylim(0, 1.12 * top)
    axes.locator_params("y", integer=True)
    what = "spills and private memory" if any(spill.private for spill in spills) else "spills"
    axes.set_ylabel(f"{what}, in bytes per thread")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: figure(value)))
        axis.set_minor_locator(NullLocator())
    axes.grid(color="#EEE")
    axes.tick_params("x", pad=6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
