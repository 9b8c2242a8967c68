"""The grid and the findings, as Markdown and for a terminal."""

from __future__ import annotations

from collections.abc import Callable

from xnb.findings import coverage, faults, groups, markdown
from xnb.findings.markdown import wrap
from xnb.model.records import Run
from xnb.views import culprit
from xnb.views.isolated import Style, isolated_blocks
from xnb.views.layout import Layout, label, lay_out, title_of, versions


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
