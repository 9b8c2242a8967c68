"""Write users' text as Markdown, so that it cannot close a fence, break a table or mention."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")
_HARMLESS = re.compile(r"(?!.*(?:://|www\.|GH-|:\w+:))[^\W_](?:[^\W_]|\B_\B|[ .,;:()'/+=%-])*")


def printable(text: object) -> str:
    return _CONTROL.sub("", str(text))


def code(text: object, limit: int = 300) -> str:
    """Write the text on one line, as a code span."""
    line = " ".join(printable(text).replace("`", "'").split()) or "''"
    return f"`{line if len(line) <= limit else line[: limit - 3] + '...'}`"


def plain(text: object) -> str:
    """Return the text as it is if Markdown would leave it alone, and otherwise as code."""
    words = str(text)
    return words if len(words) <= 300 and _HARMLESS.fullmatch(words) else code(words)


def fence(text: str, language: str = "text") -> str:
    # Renderers count at most 255 backticks of a fence, so longer runs are broken up.
    text = re.sub("`{100}(?=`)", r"\g<0> ", printable(text).rstrip())
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks}{language}\n{text}\n{ticks}"


def table(rows: Sequence[Sequence[str]], *, centred: bool = False) -> str:
    """Write a table. The first row is the heading, and the cells are Markdown already."""

    def line(cells: Iterable[str]) -> str:
        # GFM splits cells before it sees code spans. A backslash would undo the escape.
        safe = (re.sub(r"\\(?=\|)", r"\\ ", cell).replace("|", "\\|") for cell in cells)
        return "| " + " | ".join(safe) + " |"

    rule = ["---"] + [":-:" if centred else "---"] * (len(rows[0]) - 1)
    return "\n".join([line(rows[0]), "|" + "|".join(rule) + "|", *map(line, rows[1:])])


def aligned(rows: Sequence[Sequence[str]], *, right: bool = False) -> str:
    """Write a table for a terminal."""
    cells = [[printable(cell).replace("`", "") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    pad = str.rjust if right else str.ljust
    return "\n".join("  ".join(map(pad, row, widths)).rstrip() for row in cells)


def wrap(text: str, bullet: str = "") -> str:
    """Wrap a paragraph for a terminal. Names such as intel-bmg stay on one line."""
    return textwrap.TextWrapper(100, bullet, " " * len(bullet), break_on_hyphens=False).fill(text)


def details(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
