"""The workaround for a comment: a cap on the tile, where the records show that it helps."""

from __future__ import annotations

from xnb.findings import edges
from xnb.findings.groups import Findings
from xnb.findings.markdown import code, details, table
from xnb.findings.recommend import recommend
from xnb.model.records import Run

_MAX_ROWS = 40
_MAX_OPEN_ROWS = 8


def workaround_blocks(run: Run, findings: Findings) -> list[str]:
    """Markdown blocks, or none if no cap is known to be true."""
    advice = recommend(run, findings)
    helps = any(row["largest_safe"] and row["first_failing"] for row in advice.safe)
    if advice.tile is None or not helps or _are_scattered(findings):
        return []
    tile, verb = code(advice.tile), advice.verb
    sentences = [
        f"**Workaround:** use a {tile} no larger than the largest that {verb} in this table."
    ]
    if sizes := sorted(edges.Proof(run, run.cells.values()).sizes):
        listed = code(f"n = {', '.join(map(str, sizes))}", 80)
        sentences.append(f"That value {verb} with {listed}, where the failures were seen.")
    sentences += advice.table_notes()

    heading, *rows = advice.rows()
    body = table([heading, *rows[:_MAX_ROWS]])
    if len(rows) > _MAX_ROWS:
        body += f"\n\n{len(rows) - _MAX_ROWS:,} more rows are left out."
    if len(rows) > _MAX_OPEN_ROWS:
        body = details("Largest safe values", body)
    return [" ".join(sentences), body]


def _are_scattered(findings: Findings) -> bool:
    """Among failures with no rule, the tiles below the first one prove nothing."""
    # A timeout may be a stall, so it counts only if nothing else failed.
    relevant = [finding for finding in findings if finding.status != "timeout"] or findings
    return any(each.rule is None and each.status != "out_of_resources" for each in relevant)
