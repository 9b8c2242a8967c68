"""Where a wrong cell is wrong, by tile and lane."""

from __future__ import annotations

import textwrap

import matplotlib
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from xnb.findings import lanes
from xnb.model.axes import describe
from xnb.model.records import Record, Run
from xnb.views.heatmap import STYLE, Picture, framed
from xnb.views.layout import STYLES

_SHADES = LinearSegmentedColormap.from_list("wrong", ["#FBD9BF", STYLES["wrong"][1]]).with_extremes(
    under=STYLES["built"][1], bad="white"
)


def draw_lanes(run: Run, record: Record) -> Picture:
    # A single number has no lanes, so it is drawn only if there is nothing else.
    digests = [digest for digest in record.lanes if digest["total"] > 1] or record.lanes
    heights = [0.4 + min(2.0, 0.14 * len(digest["map"])) for digest in digests]
    with matplotlib.rc_context(STYLE):
        title = f"Wrong lanes of {run.name} at {describe(record.config)}"
        notes = "Blue is right; orange is wrong, and darker where more of the lanes are."
        picture = framed(run, title, sum(heights) + 0.95 * len(digests), notes)
        panels = picture.subplots(len(digests), squeeze=False, height_ratios=heights)[:, 0]
        for axes, digest in zip(panels, digests):
            marks = [[float("nan" if m == " " else m) for m in row] for row in digest["map"]]
            extent = (0, digest["tile"], digest["tiles"] - 0.5, -0.5)
            axes.imshow(
                marks,
                _SHADES,
                vmin=0.5,
                vmax=9,
                extent=extent,
                aspect="auto",
                interpolation="nearest",
            )
            words = lanes.describe(digest).replace("`", "")
            axes.set_title(textwrap.fill(words, 100), size=9.5, loc="left")
            axes.set(xlabel="lane", ylabel="tile")
            axes.set_xticks(sorted({digest["tile"] * part // 8 for part in range(9)}))
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    return picture
