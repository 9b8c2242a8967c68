"""Paragraphs, lists, tables and code, each worded once and shown as Markdown or in a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xnb.findings import markdown
from xnb.findings.markdown import printable, wrap
from xnb.notes import notebook_kernel


@dataclass(frozen=True)
class Block:
    """One part of a text, in both media. A medium whose text is empty leaves the part out."""

    markdown: str = ""
    terminal: str = ""

    def indented(self) -> Block:
        return Block(self.markdown, textwrap.indent(self.terminal, "    "))


def paragraph(text: str = "", *, bold: str = "") -> Block:
    """Make a paragraph that starts with `bold`. Both are Markdown: quote users' text first."""
    return Block(f"**{bold}** {text}".strip() if bold else text, wrap(f"{bold} {text}".strip()))


def bullets(items: Sequence[str]) -> Block:
    return Block(
        "\n".join(f"- {item}" for item in items), "\n".join(wrap(item, "  - ") for item in items)
    )


def table(rows: Sequence[Sequence[str]]) -> Block:
    """Make a table whose first row is the heading. The cells are Markdown."""
    return Block(markdown.table(rows), markdown.aligned(rows))


def listing(text: str, language: str = "text") -> Block:
    """Show code or a log as it is."""
    return Block(markdown.fence(text, language), text)


def stacked(*blocks: Block) -> Block:
    """Join blocks so that a terminal has no empty line between them."""
    return Block(as_markdown(blocks), "\n".join(each.terminal for each in blocks if each.terminal))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(each.markdown for each in blocks if each.markdown)


def as_terminal(blocks: Iterable[Block]) -> str:
    return printable("\n\n".join(each.terminal for each in blocks if each.terminal))


class Shown:
    """A result that a terminal and a notebook show from its `_blocks()`.

    A dataclass that derives from it needs `repr=False`.
    """

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    def _shown_below(self) -> list[object]:
        """Return what a notebook displays below the text, such as a picture."""
        return []

    def __repr__(self) -> str:
        return as_terminal(self._blocks())

    def _repr_markdown_(self) -> str:
        return as_markdown(self._blocks())

    def _ipython_display_(self) -> None:
        from IPython.display import display

        if notebook_kernel() is None:
            print(self)
            return
        display({"text/markdown": self._repr_markdown_(), "text/plain": repr(self)}, raw=True)
        for each in self._shown_below():
            display(each)
