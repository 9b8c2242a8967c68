"""What a capture asks of the Python that runs the user's code, and what that reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


@dataclass
class Script:
    path: str  # as the user gave it
    code: str  # the file to run: the same, or a mended copy
    args: list[str]
    is_tests: bool
    node: list[str]  # what follows the file in a node id of pytest
    grid: str | None
    vendor: str | None  # of the GPU to show where there is none
    folder: str  # for the cases
    listing: str  # the file for what is captured


class Captured(NamedTuple):
    """The value is the path of a case, the code that Inductor generated for a graph, the IR given
    to `triton.compile`, or an error: of the stand-in for a GPU, or any other."""

    kind: Literal["case", "graph", "ir", "stand_in", "error"]
    value: str
    options: dict[str, Any] | None = None  # with which the IR was compiled
