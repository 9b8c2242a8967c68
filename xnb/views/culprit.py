"""Mark the line that a finding points to, and show its wrong values beside the right ones."""

from __future__ import annotations

from dataclasses import replace

from xnb.findings.blocks import Block, paragraph, table
from xnb.findings.groups import Finding
from xnb.findings.markdown import code
from xnb.model.program import Piece
from xnb.model.records import Record, Run
from xnb.views.isolated import excerpt, value_rows

MARK = "  # <- here"
_AROUND = 3  # lines


def pieces_of(run: Run, finding: Finding) -> list[Piece]:
    """Return the user's source that is known, with the finding's kernel first if it was frozen."""
    functions, program = finding.basis.diagnosis.functions, run.source.facts
    main = Piece(file=program["file"], line=1, source=run.source.text)
    return [*functions, *program.get("earlier", []), main]


def marked(piece: Piece, finding: Finding) -> list[tuple[int, str]]:
    """Return the piece's lines with their numbers, and a mark on the finding's."""
    diagnosis = finding.basis.diagnosis
    last = diagnosis.line.get("last") if diagnosis.line else None
    ends = {end["line"] for end in (diagnosis.place, last) if end and end["file"] == piece["file"]}
    return [
        (number, text + MARK if number in ends and not text.endswith("\\") else text)
        for number, text in enumerate(piece["source"].split("\n"), piece["line"])
    ]


def blocks(run: Run, finding: Finding) -> list[Block]:
    for piece in pieces_of(run, finding) if finding.line else ():
        lines = marked(piece, finding)
        if at := [index for index, (_, text) in enumerate(lines) if text.endswith(MARK)]:
            shown = lines[max(0, at[0] - _AROUND) : at[-1] + _AROUND + 1]
            listing = "\n".join(f"{number:>4}  {text}".rstrip() for number, text in shown)
            title = paragraph(f"In {code(piece['file'])}:")
            return [title, excerpt(listing.rstrip(), "python"), *_values(finding)]
    return []


def with_values_of_line(record: Record, finding: Finding) -> Record | None:
    """Return the record with the wrong values of the finding's line, if those make a picture."""
    line = finding.basis.diagnosis.line
    if line and "lanes" in line and line["lanes"]["total"] > 1:
        return replace(record, lanes=[line["lanes"]])
    return None


def _values(finding: Finding) -> list[Block]:
    line = finding.basis.diagnosis.line
    if not line or "lanes" not in line:
        return []
    headings = [code(line["lanes"]["output"]), "result", "Triton's interpreter"]
    return [table(list(zip(headings, *value_rows(line["lanes"])))).indented()]
