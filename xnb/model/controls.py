"""Controls: the further runs of a failing cell from which its blame is reasoned."""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.model.axes import Config
from xnb.model.launches import FrozenFacts, WrongLaunch
from xnb.model.statuses import Status
from xnb.model.strays import Place, Stray

Blame = Literal["kernel", "compiler", "race", "precision", "resources", "unknown"]
# The ways to run the interpreter.
Variant = Literal[
    "plain",  # as it is
    "traced",  # with every operation watched
    "wide",  # in float64
    "rough",  # with the worst rounding that is allowed
    "garbage",  # with other results for undefined operations
    "reversed",  # with its programs from last to first
    "bounds",  # only to look for a stray access
    "neutral",  # with masked-off lanes left out of reductions
]
ControlName = Literal[
    "interpreter", "neighbour", "repeats", "float64", "one_warp", "wide", "rough", "garbage",
    "reversed", "runtime", "witness", "zeros", "racing", "neutral", "check",
]  # fmt: skip
ZEROS_SWITCH = "XNB_MASKED_LANES_ARE_ZERO"  # a switch, so that it has its own kernel cache
UndefinedKind = Literal[
    "lanes", "shift", "division", "overflow", "cast", "hint", "assume", "order", "race"
]


class Undefined(Place):
    """An operation whose result Triton leaves open, or a promise that is false."""

    rule: UndefinedKind
    what: str  # goes on from "Line 12"


class TraceFacts(TypedDict, total=False):
    """What the traced interpreter saw."""

    launches: int
    out_of_bounds: bool
    stray: Place  # where
    misaligned: Place
    undefined: list[Undefined]  # absent if the trace did not look for these
    atomics: bool
    bf16: bool
    tf32: bool
    random: bool  # launch draws random numbers, which differ between devices
    between_lanes: bool  # a conflict of accesses
    between_programs: bool
    hazard: str  # that conflict in words
    incomplete: bool  # there were too many accesses to keep
    turns: int  # the most that a loop with no fixed end made
    loop: Place  # that loop
    stuck: bool  # a turn of it changed nothing
    dead_lanes: Place  # where masked-off lanes got a value that is not neutral
    reduced: Place  # and the reduction or the dot that takes them in


class _Outcome(TypedDict):
    status: Status
    message: str
    max_abs_error: float
    seconds: float


class Control(_Outcome, total=False):
    cause: str | None
    facts: TraceFacts
    stray: Stray
    reach: float  # the share of the target's wrong values that this variant changes
    excess: float  # how many times the target errs by more than this variant, in its worst output
    culprit: Undefined  # the operation whose other results change them
    config: Config  # if it is not the cell's own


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
    runtime: Control  # the same binary, emulated without the stand-in for a GPU
    witness: Control  # a near configuration, in which the target may confirm the oracle
    racing: Control  # with other values in the accesses that race
    zeros: Control  # on the target, with other=0 in each masked load that has none
    neutral: Control
    check: Control  # for a frozen launch: its whole program in the interpreter
    newer: Control  # the whole code in the interpreter of a later Triton, which its `config` names
    known: str  # the id of the known fault that it is like; empty if it is like none
    order_matters: bool
    launch: WrongLaunch
    kernel: FrozenFacts  # if no launch differs: the one that the other controls point to
    compared: str  # if no launch differs from the interpreter: "all", or why some were left out
