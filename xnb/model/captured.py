"""What a capture asks of the Python that runs the user's code, and what that reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass
class Script:
    path: str  # as the user gave it
    code: str  # the file to run: the same, or a mended copy
    args: list[str]
    is_tests: bool
    node: list[str]  # what follows the file in a node id of pytest
    grid: str | None
    folder: str  # for the cases
    listing: str  # the file for what is captured


class Captured(NamedTuple):
    kind: Literal["case", "graph"]
    value: str  # the path of a case file, or the code that Inductor generated for a graph
