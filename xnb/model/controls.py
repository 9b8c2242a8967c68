"""Controls: the further runs of a failing cell from which its blame is reasoned."""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.model.statuses import Status

Blame = Literal["kernel", "compiler", "race", "precision", "resources", "unknown"]
# The interpreter: watched; in float64; with the worst rounding that is allowed; with garbage in
# undefined lanes; and running its programs last to first.
Variant = Literal["traced", "wide", "rough", "garbage", "reversed"]
ControlName = Literal[
    "interpreter", "neighbour", "repeats", "float64", "one_warp", "wide", "rough", "garbage", "reversed"
]  # fmt: skip


class TraceFacts(TypedDict, total=False):
    """What the traced interpreter saw."""

    launches: int
    out_of_bounds: bool
    undefined_lanes: bool
    atomics: bool
    bf16: bool
    tf32: bool
    between_lanes: bool  # a conflict of accesses
    between_programs: bool
    hazard: str  # that conflict in words
    incomplete: bool  # there were too many accesses to keep


class _Outcome(TypedDict):
    status: Status
    message: str
    max_abs_error: float
    seconds: float


class Control(_Outcome, total=False):
    cause: str | None
    facts: TraceFacts
    checksum: int  # of the outputs


class _AlwaysRun(TypedDict):
    interpreter: Control  # traced


class Controls(_AlwaysRun, total=False):
    neighbour: Control  # the nearest passing cell, traced
    repeats: Control  # on the target again
    float64: Control  # on the target, against a reference in float64
    one_warp: Control
    wide: Control
    rough: Control
    garbage: Control
    reversed: Control
    order_matters: bool
