"""A program: a script, a function, a cell or a test, which is swept as it is."""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.model.axes import Config
from xnb.model.strays import Place

FAILED_CHECK = "failed_check"  # the cause
MAIN = "__main__"
AS_WRITTEN = "default"  # on the axis of a launch option: each launch keeps its own value
FOUND_BY_RUNNING = ("given", "bindings", "is_checked", "notes", "doubts", "tiles", "problem")


class Piece(TypedDict):
    """A definition from another cell or file, with the place that it has there."""

    file: str
    line: int
    source: str


class _Kind(TypedDict):
    kind: Literal["option", "constexpr", "variable", "number", "parameter"]


class Binding(_Kind, total=False):
    """What an axis sets in the code."""

    kernel: str  # only this kernel's launches get it; for a variable, as their constexpr too
    module: str  # for a variable
    function: str  # the one that has the variable; empty at the top of the module
    name: str  # of the variable
    number: int  # each literal of this value in the script
    calls: list[Place]  # for an option or a constexpr: the launches, if nothing else must change
    position: int  # of a constexpr among its kernel's parameters


class _Program(TypedDict):
    kind: Literal["script", "test"]
    file: str  # what lines call the text: a file's name, or "cell"


class Program(_Program, total=False):
    earlier: list[Piece]  # what runs before the text
    call: str  # the function to call after the text, with the axes that are its parameters
    test: str  # the node id after the file's name, without parameters
    selected: str  # a fingerprint of the parameters that pytest selected
    args: list[str]  # pytest's, or the script's
    nodes: list[str]  # what pytest collects, if not the test alone
    vendor: str  # whose GPU it asks for
    kernel: str  # the one that the axes are for
    grid: str  # an expression for that kernel's grid
    only_as_written: bool  # with no axes, xnb chooses none either
    # The rest is from a first run of the code, in which no kernel is launched.
    given: list[str]  # the axes that were asked for
    bindings: dict[str, Binding]
    is_checked: bool  # a check of its own fails when the kernels do nothing
    notes: list[str]  # what xnb chose
    doubts: list[str]  # what may make a configuration fail through no fault of the kernel
    tiles: dict[str, dict[str, tuple[int, bool]]]  # by kernel: the value, and whether it is free
    problem: str  # why it cannot be swept


class Test(TypedDict):
    """A test function that pytest collected, or a file that it could not collect."""

    path: str
    name: str  # as pytest shows it
    test: str
    parameters: list[Config]
    problem: str
