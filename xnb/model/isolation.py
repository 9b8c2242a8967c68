"""What `isolate` found for one finding: the smallest kernel, the passes and the versions."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from xnb.model.axes import Config
from xnb.model.controls import Blame
from xnb.model.statuses import Status

Stop = Literal["time", "interrupt"]


class _Cure(TypedDict):
    name: str  # of a pass, or the setting itself, such as DISABLE_LLVM_OPT=1
    kind: Literal["pass", "switch", "option"]  # a switch is a variable, an option is for a launch
    status: Status  # of the small case with it: pass, or built where nothing runs


class Cure(_Cure, total=False):
    """A pass whose absence, or a setting whose presence, makes the failure go away."""

    original: Status  # of the user's own case with it
    stage: str
    before: str  # the IR on each side of the pass
    after: str


class _Passes(TypedDict):
    cures: list[Cure]
    tried: list[str]  # all the passes and settings, by name
    undecided: list[str]  # with these changed, it failed in another way, or only seemed cured
    complete: bool  # nothing was left untried
    note: str  # a sentence on what could not be tried, or nothing


class Passes(_Passes, total=False):
    idle: list[str]  # passes and settings that change nothing in this kernel. Not among `tried`


class VersionResult(TypedDict):
    status: Status
    same: bool  # it fails as it does in the sweep
    message: str


class _Versions(TypedDict):
    results: dict[str, VersionResult]
    untried: list[str]  # the other releases that are known
    note: str  # a sentence on what could not be tried, or nothing


class Versions(_Versions, total=False):
    no_edges: bool  # the results cannot show when a fault of the compiler came or went


class Shrinking(TypedDict):
    original: str  # the case's text, with any kernels that it imports written out
    kept_lines: list[int]  # of that text: the kernels' lines that are left in some form
    offending_line: int | None  # of that text, for a fault of the kernel
    statements_before: int  # in the kernels
    statements_after: int
    candidates: int
    seconds: float
    note: str  # a sentence on what could not be shrunk, or nothing


class _Isolation(TypedDict):
    config: Config  # the failing configuration of the sweep that it started from
    status: Status  # and how that failed
    cause: str | None
    blame: Blame  # of the finding
    small: list[dict[str, Any]]  # the lines of the small case's own run
    failing: Config  # these two are in that run
    passing: Config | None
    shrinking: Shrinking


class Isolation(_Isolation, total=False):
    passes: Passes
    versions: Versions
    stopped: Stop  # before all was tried
