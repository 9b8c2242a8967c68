"""The first wrong launch of a configuration, and the first wrong value in it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict

from xnb.model.axes import Config
from xnb.model.lanes import LaneDigest
from xnb.model.program import Piece
from xnb.model.source import Source
from xnb.model.strays import Place

FIRST_WRONG_LAUNCH = "first_wrong_launch"  # a metric. It counts from 1, and 0 means none
_FROZEN_CASE = """from xnb.worker.freezing.frozen import Frozen

FROZEN = Frozen.load({file!r})
FROZEN.define(globals())
TOL = FROZEN.tol


def make_inputs(n, device):
    return FROZEN.inputs(device)


def launch(inputs, **options):
    return FROZEN.launch(globals(), inputs, **options)
"""


class FrozenFacts(TypedDict):
    """What a worker tells of a launch that it froze."""

    number: int  # from 1
    kernel: str
    caller: Place
    functions: list[Piece]  # the kernel and its helpers
    options: Config
    size: int  # of its largest tensor


class Sketch(TypedDict):
    """A frozen launch as a case that stands alone."""

    text: str
    config: Config
    lines: list[tuple[int, int]]  # each line of a kernel in the text, and the user's own line


class _Lines(TypedDict):
    place: Place


class WrongLine(_Lines, total=False):
    """The first statement whose value on the target is not the interpreter's."""

    last: Place  # if watching hides the fault, it is somewhere from `place` to here
    lanes: LaneDigest  # of that value. Its `output` is the variable's name


class _Launch(FrozenFacts):
    record: dict[str, Any]  # of the launch alone


class WrongLaunch(_Launch, total=False):
    controls: dict[str, Any]  # of the launch alone, with the interpreter as its reference
    line: WrongLine
    case: list[dict[str, Any]]  # the lines of a run of a Sketch that fails alike
    failing: Config  # these two are in that run
    passing: Config | None
    lines: list[tuple[int, int]]  # the Sketch's


def frozen_source(file: Path, beside: str | None = None) -> Source:
    """Return a case that makes the launch in that file again. It holds only while the file does."""
    return Source("frozen_launch", _FROZEN_CASE.format(file=str(file)), beside)
