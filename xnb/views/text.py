"""The grid and the findings, as Markdown and for a terminal."""

from __future__ import annotations

from collections.abc import Callable

from xnb.findings import changes, faults, groups, markdown
from xnb.findings import faults as coverage
from xnb.findings.markdown import code, fence, plain, wrap
from xnb.model.axes import describe
from xnb.model.records import Run
from xnb.views import culprit
from xnb.views.isolated import Style, isolated_blocks
from xnb.views.layout import Layout, label, lay_out, status_words, title_of, versions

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


def grid_blocks(layout: Layout, *, terminal: bool) -> list[str]:
    quote: Callable[[str], str] = markdown.printable if terminal else markdown.plain
    blocks = [b for part in layout.sections or [layout] for b in _tables(part, quote, terminal)]
    symbols = "; ".join(f"{symbol} {quote(words)}" for symbol, words in layout.legend())
    return [*blocks, " ".join([f"{symbols}.", *layout.notes()])]


def _tables(layout: Layout, quote: Callable[[str], str], terminal: bool) -> list[str]:
    corner = " \\ ".join(quote(name) for name in (layout.y, layout.x) if name)
    blocks = []
    for facet, cells in layout.panels:
        rows = [[corner, *(quote(label(value) or "''") for value in layout.xs)]]
        for value, row in zip(layout.ys, cells):
            texts = (" ".join(layout.text_of(record)).strip() for record in row)
            rows.append([quote(label(value) or "''") if layout.y else "", *texts])
        title = ", ".join(filter(None, [title_of(facet), layout.heading]))
        if terminal:
            blocks.append(f"{quote(title)}\n{markdown.aligned(rows, right=True)}".lstrip("\n"))
        else:
            table = markdown.table(rows, centred=True)
            blocks += [markdown.code(title), table] if title else [table]
    return blocks


def summary_blocks(run: Run, findings: groups.Findings) -> list[str]:
    """What a notebook shows above the picture."""
    return sweep_blocks(run, findings) + isolated_blocks(run, findings)


def sweep_blocks(run: Run, findings: groups.Findings, limit: int | None = None) -> list[str]:
    """The verdict, what ran where, and the findings, as Markdown."""
    blocks = [f"**{groups.verdict(run, findings)}** {groups.provenance(run)}"]
    blocks += [f"> {note}" for note in groups.caveats(run)]
    shown = groups.Findings(findings[:limit])
    if shown:
        blocks.append(shown._repr_markdown_())
        blocks += [block for each in shown for block in culprit.blocks(run, each, Style())]
    if len(shown) < len(findings):
        blocks.append(f"There are {len(findings) - len(shown)} more findings.")
    if checks := faults.check_faults(run):
        blocks.append(markdown.table(faults.fault_rows(checks)))
    return blocks + coverage.sentences(run)


def for_terminal(run: Run, findings: groups.Findings, metric: str | None = None) -> str:
    head = [groups.verdict(run, findings), groups.provenance(run), versions(run)]
    blocks = ["\n".join(map(wrap, head + groups.caveats(run)))]
    *grids, notes = grid_blocks(lay_out(run, metric, about=findings.axes), terminal=True)
    blocks += [*grids, wrap(notes)]
    for finding in findings:
        blocks.append(
            "\n".join([wrap(finding.headline), *(wrap(e, "  - ") for e in finding.evidence)])
        )
        blocks += culprit.blocks(run, finding, Style(terminal=True))
    if checks := faults.check_faults(run):
        blocks.append(faults_for_terminal(checks))
    blocks += map(wrap, coverage.sentences(run))
    blocks += isolated_blocks(run, findings, terminal=True)
    return markdown.printable("\n\n".join(blocks))


def faults_for_terminal(checks: list[faults.FaultCheck]) -> str:
    """The notes are too long for a column, so they go under their rows."""
    rows = faults.fault_rows(checks)
    heading, *lines = markdown.aligned([row[:4] for row in rows]).splitlines()
    notes = ("\n" + wrap(row[4], "    ") if row[4] else "" for row in rows[1:])
    return "\n".join([heading, *(line + note for line, note in zip(lines, notes))])
