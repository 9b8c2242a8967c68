"""What the search for a workaround found."""

from __future__ import annotations

from typing import Any, TypedDict

from xnb.model.axes import Config


class Change(TypedDict):
    what: str  # as an order, such as "apply the mask again"
    same_if: str  # the condition under which it keeps the meaning; empty for always
    file: str
    line: int


class Cost(TypedDict, total=False):
    """Of one launch. A time is only from a device."""

    config: Config
    run_ms: float
    spill_bytes: float


class Proven(TypedDict):
    """A patch that passed every check."""

    changes: list[Change]
    diff: str
    encoding: str  # of the patched files, in which the diff is written
    folder: str  # where `git apply` takes it
    cells: dict[str, str]  # the new text of code that is in no file
    after: list[dict[str, Any]]  # the records of the sweep's configurations with the patch
    edges: int  # new configurations at the edges that pass with it
    sets: list[str]  # the axes whose values it sets itself
    is_interpreted: bool  # the interpreter gave the original's results
    cost: Cost  # with the patch, in a configuration that failed
    baseline: Cost  # without it, in a configuration that worked


class Workaround(TypedDict):
    found: list[Proven]  # the best first
    tried: dict[str, str]  # each other change, with the reason that it does not count
    note: str  # why nothing was tried, or why the search ended early


class LaunchSite(TypedDict):
    """Where a launch and its kernel are in the user's code. It is never stored."""

    kernel: str
    functions: list[tuple[str, str]]  # the kernel and its helpers: each file and name
    frames: list[tuple[str, int]]  # the callers, the innermost first: each file and line
    texts: dict[str, str]  # of those files that are not on the disk
    numbers: dict[str, int]  # its constexprs and options that are whole numbers
    sizes: dict[str, int]  # its other whole numbers above 1, but for strides
    parameters: list[str]
    dtypes: list[str]  # of its tensors
