"""How a cell can end, and where. docs/file-format.md gives the meanings."""

from __future__ import annotations

from typing import Literal, get_args

Good = Literal["pass", "built"]
Failing = Literal[
    "wrong", "flaky", "compile_error", "out_of_resources", "runtime_error", "crash", "timeout"
]
Status = Literal[Good, Failing, "invalid"]
Phase = Literal["startup", "inputs", "reference", "compile", "run", "compare"]

GOOD: tuple[Status, ...] = get_args(Good)
FAILING: tuple[Status, ...] = get_args(Failing)
