"""Write a case file, and the pieces of Python source that go into one."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

_LONGEST_LIST = 72  # characters between the brackets, above which each item gets a line
_DOCSTRING_WIDTH = 96


@dataclass
class CaseFile:
    """The parts of a case, in the order of the file. Empty parts and blocks are left out."""

    about: Sequence[str] = ()  # the paragraphs of the docstring
    imports: Sequence[str] = ()  # lines
    settings: Sequence[str] = ()  # lines such as `SPACE = ...`, if they go right under the imports
    blocks: Sequence[str] = ()  # functions and other code, with two blank lines between them

    def text(self) -> str:
        docstring = docstring_text(self.about).replace("\\", "\\\\").replace('"""', "'''")
        head = [docstring and f'"""{docstring}"""', *map("\n".join, (self.imports, self.settings))]
        parts = ["\n\n".join(filter(None, head)), *self.blocks]
        return "\n\n\n".join(part.rstrip("\n") for part in parts if part) + "\n"


def docstring_text(paragraphs: Sequence[str]) -> str:
    """Wrap the paragraphs of a docstring. A single paragraph stays on one line."""
    if len(paragraphs) < 2:
        return "".join(paragraphs)
    return "\n\n".join(textwrap.fill(each, _DOCSTRING_WIDTH) for each in paragraphs) + "\n"


def tuple_text(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def listed(brackets: str, items: Sequence[str]) -> str:
    """Write the items between two brackets, with a line for each if they are long."""
    inside = ", ".join(items)
    if len(inside) > _LONGEST_LIST:
        inside = "\n" + "".join(f"    {item},\n" for item in items)
    return brackets[0] + inside + brackets[1]


def dict_text(entries: Mapping[str, str]) -> str:
    """Write a dict, given the source of each value."""
    return listed("{}", [f"{key!r}: {text}" for key, text in entries.items()])


def lane_offsets(sides: Sequence[object], tl: str = "tl") -> str:
    """Write the terms that add each lane's row-major position in a tile to an address."""
    terms = []
    for at, side in enumerate(sides):
        along = ", ".join(":" if dim == at else "None" for dim in range(len(sides)))
        factors = [f"{tl}.arange(0, {side})[{along}]", *map(str, sides[at + 1 :])]
        terms.append(f" + {' * '.join(factors)}")
    return "".join(terms)


def function_text(signature: str, body: Iterable[str]) -> str:
    return f"def {signature}:\n" + textwrap.indent("\n".join(body), "    ")
