"""The workaround for a comment: a cap on the tile, where the records show that it helps."""

from __future__ import annotations

from xnb.findings import edges
from xnb.findings.groups import Findings
from xnb.findings.markdown import code, details, plain, table
from xnb.findings.recommend import SOME_NOT_JUDGED, SafeRow, recommend, show_value
from xnb.model.records import Run

_MAX_ROWS = 40
_MAX_OPEN_ROWS = 8


def workaround_blocks(run: Run, findings: Findings) -> list[str]:
    """Markdown blocks, or none if no cap is known to be true."""
    advice = recommend(run, findings)
    tile, rows = advice.tile, advice.safe
    helps = any(row["largest_safe"] and row["first_failing"] for row in rows)
    # Among scattered failures, the tiles below the first one prove nothing.
    scattered = [f.rule is None and f.status != "out_of_resources" for f in findings]
    others = [each for each, f in zip(scattered, findings) if f.status != "timeout"]
    if tile is None or not helps or any(others or scattered):
        return []
    evidence = [str(row["evidence"]) for row in rows if row["largest_safe"]]
    verb = "passed" if all(each.startswith("pass") for each in evidence) else "compiled"
    title = f"**Workaround:** keep {code(tile)} at or under the largest value that {verb}."
    if sizes := sorted(edges.Proof(run, run.cells.values()).sizes):
        listed = code(", ".join(map(str, sizes)), 80)
        title += f" That value {verb} at each failing `n`: {listed}."
    if any(SOME_NOT_JUDGED in each for each in evidence):
        title += " Some smaller values were not tried."
    if len(evidence) < len(rows):
        title += ' Where the table says "none", no value is known to be safe.'

    headings = {name: plain(name) for name in run.header["axes"] if name in rows[0]}
    headings["largest_safe"] = f"largest {plain(tile)} that {verb}"
    headings["first_failing"] = "smallest that failed"
    if any(row["scratch_headroom_bytes"] for row in rows):
        headings["scratch_headroom_bytes"] = "scratch bytes left"
    body = table([list(headings.values()), *(_cells(row, headings) for row in rows[:_MAX_ROWS])])
    if len(rows) > _MAX_ROWS:
        body += f"\n\n{len(rows) - _MAX_ROWS:,} more rows are left out."
    return [title, body if len(rows) <= _MAX_OPEN_ROWS else details("Largest safe values", body)]


def _cells(row: SafeRow, headings: dict[str, str]) -> list[str]:
    return [show_value(row[name], "none" if name == "largest_safe" else "–") for name in headings]
