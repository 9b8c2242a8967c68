"""The settings that avoid a failure, where the records show that they do."""

from __future__ import annotations

from xnb.findings.groups import Finding, Findings
from xnb.findings.markdown import code
from xnb.findings.recommend import SafeRow, recommend
from xnb.model.records import Run
from xnb.model.vendors import MAIN_OPTIONS

_MAX_CAPS = 4


def safe_settings(run: Run, finding: Finding) -> str:
    """Return a sentence in Markdown, or nothing if no cap on the tile is known to be true."""
    advice = recommend(run, Findings([finding]))
    # Among failures with no rule, the tiles below the first one prove nothing.
    is_scattered = finding.rule is None and finding.status != "out_of_resources"
    if advice.tile is None or advice.objection or is_scattered:
        return ""
    option = next((name for name in MAIN_OPTIONS if name in run.axes), "")
    by_option: dict[object, list[SafeRow]] = {}
    for row in advice.safe:
        by_option.setdefault(row.get(option), []).append(row)
    caps: dict[object, float] = {}
    free = []
    for value, rows in by_option.items():
        largest = [row["largest_safe"] for row in rows if row["first_failing"]]
        if largest and all(largest):
            caps[value] = min(size for size in largest if isinstance(size, int | float))
        elif not largest and value and all(row["largest_safe"] for row in rows):
            free.append(value)
    if not caps:
        return ""
    ways = [
        f"{code(f'{advice.tile} <= {cap}')} at {code(f'{option}={value}')}"
        for value, cap in caps.items()
    ]
    if len(set(caps.values())) == 1 and not free and len(caps) == len(by_option):
        is_alone = len(caps) > 1 or None in caps
        ways = [code(f"{advice.tile} <= {min(caps.values())}")] if is_alone else ways
    said = f"Use {', or '.join(ways[:_MAX_CAPS])}."
    if free:
        values = " or ".join(code(f"{option}={value}") for value in free[:_MAX_CAPS])
        said += f" With {values}, every tested {code(advice.tile)} {advice.verb}."
    return said
