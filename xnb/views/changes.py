"""What changed from one run to another, as Markdown and for a terminal."""

from __future__ import annotations

from collections import Counter

from xnb.findings import changes, groups, markdown
from xnb.findings.markdown import code, plain
from xnb.findings.wording import counted
from xnb.model.axes import describe
from xnb.model.records import Run
from xnb.views.layout import status_words, versions

_LISTED = 12


def change_blocks(a: Run, b: Run, *, terminal: bool) -> list[str]:
    """All but the verdict: the two toolchains, how they differ, and the cells that changed."""
    table = markdown.aligned if terminal else markdown.table
    blocks = [
        " ".join(
            [
                f"{side}: {groups.provenance(run)} It used {plain(versions(run))}.",
                *groups.caveats(run),
            ]
        )
        for side, run in (("a", a), ("b", b))
    ]
    facts = [
        [plain(name), *(code(value) if value else "" for value in pair)]
        for name, pair in changes.environment_changes(a, b).items()
    ]
    blocks.append(
        table([["", "a", "b"], *facts[:40]]) if facts else "Both have the same environment."
    )
    for kind, cells in changes.cell_changes(a, b).items():
        rows = [
            [code(describe(cell["config"])), _side(cell["a"]), _side(cell["b"])]
            for cell in cells[:_LISTED]
        ]
        if len(cells) > _LISTED:
            rows.append([f"and {len(cells) - _LISTED} more", "", ""])
        if cells and kind != "changed":
            blocks.append(f"{kind.capitalize()} in b: {_transitions(cells)}.")
        if cells:
            blocks.append(table([[kind, "a", "b"], *rows]))
    return blocks


def _transitions(cells: list[changes.CellChange]) -> str:
    counts = Counter((_status(cell["a"]), _status(cell["b"])) for cell in cells)
    return "; ".join(
        f"{counted(count, 'configuration')} went from {before} to {after}"
        for (before, after), count in counts.most_common(_LISTED)
    )


def _status(outcome: changes.Outcome) -> str:
    return f'"{_words(outcome)}"'


def _words(outcome: changes.Outcome) -> str:
    return plain(status_words(str(outcome["status"]), str(outcome["cause"] or "")))


def _side(outcome: changes.Outcome) -> str:
    figures = {name: value for name, value in outcome.items() if name not in ("status", "cause")}
    return _words(outcome) + (f", {plain(describe(figures))}" if figures else "")
