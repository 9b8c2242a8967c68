"""A probe's known faults. docs/test-a-compiler.md describes the keys."""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.model.axes import Config, Value

FaultState = Literal["present", "absent", "not testable"]
Where = dict[str, Value | list[Value]]  # for each axis, a value or any of several

FORM_AXES = ("form", "kernel")  # with which a probe chooses one of its kernels
# Real faults of Triton, which need no injection. The probes show them on intel-cpu.
REAL_FAULTS = {
    "R1": "a negative other of int8 or int16 becomes -1",
    "R2": "a per-lane other is taken for one value",
    "R3": "a reduction of a reshaped tile is wrong at some num_warps",
    "R4": "a sum in a loop is moved out of it",
    "R5": "a broadcast scan aborts the compiler or is wrong",
    "R7": "a quotient of offsets that start below zero is wrong",
    "R8": "a load at a remainder of such offsets reads the wrong elements",
}

# The faults that xnb recognises in a user's own kernel, by their workarounds.
KNOWN_FAULTS = REAL_FAULTS | {
    "R6": "a remainder is taken to be aligned",
    "K1": "masked loads that differ only in other are merged",
    "K2": "a tail mask is applied in groups of 1,024 lanes",
    "K3": "a sum of more than 8,192 lanes loses some",
}


class _NamedFault(TypedDict):
    id: str
    title: str


class Fault(_NamedFault, total=False):
    workaround: str
    where: Where
    control: Config
    needs: str  # the condition under which a configuration would fail if the fault were there
    in_ttir: str  # a pattern, without which a kernel takes another way through the compiler
    injection: str
    signs: list[str]
    targets: list[str]
    shows_at_build: bool


class FaultRow(TypedDict):
    """A fault's line in a checkup's table."""

    fault: str
    title: str
    state: FaultState
    safe_range: str
    workaround: str
    note: str


class ProbeFacts(TypedDict, total=False):
    faults: list[Fault]
    metric: str  # what the picture shows
    fallback: str  # the target that `auto` takes with no live device
    family: bool  # the sweep is of its family, and not of the reported kernel alone
    own_case: bool  # the user's kernel took the probe's place
    covers: dict[str, Where | None]  # the parts of its family, and the cells of each
    risky: dict[str, list[str]]  # forms that may fault a device, and the vendors where they do
    implied: Config  # the case's defaults, for the axes that are not swept
    skipped: list[FaultRow]  # only in a checkup: the faults of the probes that were not run
