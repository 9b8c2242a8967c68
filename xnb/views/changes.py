"""What changed from one run to another, as Markdown and for a terminal."""

from __future__ import annotations

from xnb.findings import changes, groups, markdown
from xnb.findings.markdown import code, fence, plain
from xnb.model.axes import describe
from xnb.model.records import Run
from xnb.views.layout import status_words, versions

_LISTED, _DIFF_LINES, _MAX_LINE = 12, 80, 400


def change_blocks(both: Run, sides: dict[str, Run], *, terminal: bool) -> list[str]:
    """Return all but the verdict: the two toolchains, the source's diff, and what changed."""
    table = markdown.aligned if terminal else markdown.table
    blocks = [changes.context(sides), *source_blocks(both, _DIFF_LINES, terminal=terminal)]
    for name, run in sides.items():
        said = [f"{plain(name)}: {groups.provenance(run)} It used {plain(versions(run))}."]
        blocks.append(" ".join(said + groups.caveats(run)))
    for kind, cells in changes.cell_changes(*sides.values()).items():
        rows = [
            [code(describe(cell["config"])), _side(cell["a"]), _side(cell["b"])]
            for cell in cells[:_LISTED]
        ]
        if len(cells) > _LISTED:
            rows.append([f"and {len(cells) - _LISTED} more", "", ""])
        if cells:
            blocks.append(table([[kind, *map(plain, sides)], *rows]))
    return [block for block in blocks if block]


def source_blocks(both: Run, room: int, *, terminal: bool = False) -> list[str]:
    lines = [line[:_MAX_LINE] for line in changes.source_diff(both).splitlines()]
    if len(lines) > room:
        lines[max(room, 8) :] = [
            f"... and {len(lines) - room:,} more lines, in an export's changes.diff"
        ]
    text = "\n".join(lines)
    return [markdown.printable(text) if terminal else fence(text, "diff")] if lines else []


def _side(outcome: changes.Outcome) -> str:
    figures = {name: value for name, value in outcome.items() if name not in ("status", "cause")}
    words = plain(status_words(str(outcome["status"]), str(outcome["cause"] or "")))
    return words + (f", {plain(describe(figures))}" if figures else "")
