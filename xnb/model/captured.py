"""What a capture reports from the Python that runs the user's code."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Captured(NamedTuple):
    kind: Literal["case", "graph"]
    value: str  # the path of a case file, or the code that Inductor generated for a graph
