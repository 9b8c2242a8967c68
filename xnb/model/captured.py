"""What a capture reports from the Python that runs the user's code."""

from __future__ import annotations

import sys
from typing import Literal, NamedTuple


class Captured(NamedTuple):
    kind: Literal["case", "graph"]
    value: str  # the path of a case file, or the code that Inductor generated for a graph


def say(note: str) -> None:
    print(f"xnb: {note}", file=sys.stderr, flush=True)
