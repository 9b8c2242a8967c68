"""How one kernel is launched: its arguments, its axes and its grid."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

PREFIXES = ("z", "y", "x", "r", "r0_", "r1_")  # outermost first
WHOLE_FILE = "Import the whole output_code.py."
CAPTURE = "Use `xnb capture` on the script instead."


def block_name(prefix: str) -> str:
    return f"{prefix.upper()}BLOCK"


@dataclass
class LaunchPlan:
    function: ast.FunctionDef
    helpers: list[ast.FunctionDef]
    meta: dict[str, Any]
    types: dict[str, str] = field(default_factory=dict)  # of run-time parameters, as in Triton
    values: dict[str, Any] = field(default_factory=dict)  # a View or a number for each
    unspecialised: list[str] = field(default_factory=list)
    index_limits: dict[str, int] = field(default_factory=dict)
    uniform: list[str] = field(default_factory=list)  # inputs whose elements must all be equal
    outputs: list[str] = field(default_factory=list)
    size: int = 1
    space: dict[str, list[int]] = field(default_factory=dict)
    failing: dict[str, int] = field(default_factory=dict)
    must_divide: dict[str, int] = field(default_factory=dict)
    least_blocks: dict[str, int] = field(default_factory=dict)
    grid: list[str] = field(default_factory=list)  # expressions over `config` and `inputs`
    # A large kernel is launched only in part by default.
    part_size: int | None = None
    part_numels: dict[str, int] = field(default_factory=dict)
    part_reach: dict[str, int] = field(default_factory=dict)  # the elements that it needs
    notes: list[str] = field(default_factory=list)

    @property
    def prefixes(self) -> list[str]:
        return [prefix for prefix in PREFIXES if f"{prefix}numel" in self.types]
