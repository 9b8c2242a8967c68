"""A sweep or a diff as blocks of text: the verdict, the grid and the findings."""

from __future__ import annotations

from collections.abc import Callable

from xnb.findings import changes, faults, groups, markdown
from xnb.findings.blocks import Block, as_terminal, bullets, listing, paragraph, stacked, table
from xnb.findings.markdown import code, plain, printable, wrap
from xnb.model.axes import describe
from xnb.model.records import Run
from xnb.views import culprit
from xnb.views.isolated import isolated_blocks
from xnb.views.layout import Cells, Layout, label, lay_out, status_words, title_of, versions
from xnb.views.workaround import workaround_blocks

_MAX_CHANGES, _MAX_DIFF_LINES, _MAX_LINE = 12, 80, 400


def sweep_blocks(run: Run, findings: groups.Findings, metric: str | None = None) -> list[Block]:
    """Describe a sweep. Only a terminal gets the grid, since a notebook draws the picture."""
    grid = grid_blocks(lay_out(run, metric, about=findings.axes))
    verdict, provenance = groups.verdict(run, findings), groups.provenance(run)
    head = "\n".join(map(wrap, [verdict, provenance, versions(run)]))
    caveats = (Block(f"> {note}", wrap(note)) for note in groups.caveats(run))
    blocks = [
        stacked(Block(f"**{verdict}** {provenance}", head), *caveats),
        Block(terminal=as_terminal(grid)),
    ]
    for finding in findings:
        words = stacked(paragraph(finding.headline), bullets(finding.evidence))
        blocks.append(Block(groups.Findings([finding])._repr_markdown_(), words.terminal))
        blocks += culprit.blocks(run, finding)
    if checks := faults.check_faults(run):
        blocks.append(fault_table(checks))
    blocks += map(paragraph, faults.sentences(run))
    return [*blocks, *isolated_blocks(run, findings), *workaround_blocks(run)]


def fault_table(checks: list[faults.FaultCheck]) -> Block:
    """Tabulate a probe's known faults. A terminal shows each note below its row."""
    rows = faults.fault_rows(checks)
    heading, *lines = markdown.aligned([row[:-1] for row in rows]).splitlines()
    notes = ("\n" + wrap(row[-1], "    ") if row[-1] else "" for row in rows[1:])
    return Block(markdown.table(rows), "\n".join([heading, *map(str.__add__, lines, notes)]))


def diff_blocks(both: Run, sides: dict[str, Run], layout: Layout) -> list[Block]:
    """Describe a diff, but for its verdict: the toolchains, the source and what changed."""
    blocks = [paragraph(changes.context(sides)), source_diff(both, _MAX_DIFF_LINES)]
    names_of: dict[str, list[str]] = {}
    for name, run in sides.items():
        said = [groups.provenance(run), f"It used {plain(versions(run))}.", *groups.caveats(run)]
        names_of.setdefault(" ".join(said), []).append(plain(name))
    blocks += [paragraph(f"{' and '.join(names)}: {text}") for text, names in names_of.items()]
    for kind, cells in changes.cell_changes(*sides.values()).items():
        rows = [
            [code(describe(cell["config"])), _outcome(cell["a"]), _outcome(cell["b"])]
            for cell in cells[:_MAX_CHANGES]
        ]
        if len(cells) > _MAX_CHANGES:
            rows.append([f"and {len(cells) - _MAX_CHANGES} more", "", ""])
        if cells:
            blocks.append(table([[kind, *map(plain, sides)], *rows]))
    return [*blocks, Block(terminal=as_terminal(grid_blocks(layout)))]


def source_diff(both: Run, room: int) -> Block:
    lines = [line[:_MAX_LINE] for line in changes.source_diff(both).splitlines()]
    if len(lines) > room:
        more = f"... and {len(lines) - room:,} more lines, in an export's changes.diff"
        lines[max(room, 8) :] = [more]
    return listing("\n".join(lines), "diff") if lines else Block()


def _outcome(outcome: changes.Outcome) -> str:
    figures = {name: value for name, value in outcome.items() if name not in ("status", "cause")}
    words = plain(status_words(str(outcome["status"]), str(outcome["cause"] or "")))
    return words + (f", {plain(describe(figures))}" if figures else "")


def grid_blocks(layout: Layout) -> list[Block]:
    """Return a table for each panel, and the legend."""

    def legend(quote: Callable[[str], str]) -> str:
        symbols = "; ".join(f"{symbol} {quote(words)}" for symbol, words in layout.legend())
        return " ".join([f"{symbols}.", *layout.notes()])

    tables = []
    for part in layout.sections or [layout]:
        for facet, cells in part.panels:
            title = ", ".join(filter(None, [title_of(facet), part.heading]))
            grid = Block(
                markdown.table(_rows(part, cells, plain), centred=True),
                markdown.aligned(_rows(part, cells, printable), right=True),
            )
            tables.append(stacked(Block(title and code(title), title), grid))
    return [*tables, Block(legend(plain), wrap(legend(printable)))]


def _rows(layout: Layout, cells: Cells, quote: Callable[[str], str]) -> list[list[str]]:
    corner = " \\ ".join(quote(name) for name in (layout.y, layout.x) if name)
    rows = [[corner, *(quote(label(value) or "''") for value in layout.xs)]]
    for value, row in zip(layout.ys, cells):
        texts = (" ".join(layout.text_of(record)).strip() for record in row)
        rows.append([quote(label(value) or "''") if layout.y else "", *texts])
    return rows
