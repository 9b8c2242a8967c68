"""hunt.jsonl: a line for each kernel that was tried, and one for what came of each alarm."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from xnb.files import read_text
from xnb.model.axes import Config
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.statuses import Status
from xnb.store.journal import MAX_BYTES, Journal

NAME = "hunt.jsonl"
Verdict = Literal["fault", "repeat", "stand-in", "interpreter", "refused", "slow", "unexplained"]


class _LogLine(Struct, tag_field="kind", omit_defaults=True):
    pass


class HuntStart(_LogLine, tag="hunt"):
    seed: int
    generator: str  # a checksum: with another, a number means another kernel
    target: str
    inject: str | None
    summary: str  # what ran where
    environment: dict[str, str]


class Alarm(Struct):
    config: Config
    status: Status
    message: str
    verdict: Verdict | None = None  # if it needs no examination


class Tried(_LogLine, tag="kernel"):
    kernel: int
    checksum: str
    families: list[str]
    statuses: list[Status]  # none if it was skipped
    alarm: Alarm | None = None
    machine: str | None = None  # with a scheduler


class AlarmProgress(_LogLine, tag="progress"):
    """How far a failing kernel has been reduced, so that the next call goes on from there."""

    kernel: int
    steps: list[str]  # the checksum of each smaller kernel that still failed, in turn
    rejected: list[str]  # and of those that did not


class Cause(Struct):
    """What tells one fault from another."""

    failure: str  # its signature, in words
    is_placed: bool  # that names a pass or an assertion, and is then enough
    ingredients: list[str]  # the operations that the failure needs
    families: list[str]  # theirs
    known: str | None = None  # the id of a known fault that it looks like
    passes: list[str] | None = None


class SmallFinding(Struct):
    """A fault of the compiler. Paths are from the hunt's folder."""

    case: str
    status: Status
    config: Config
    blame: Blame
    statements: int
    kernel_text: str
    complete: bool  # the time was enough to isolate it


class Outcome(_LogLine, tag="outcome"):
    kernel: int
    verdict: Verdict
    message: str
    cause: Cause | None = None
    case: str | None = None  # the reduced kernel with its reference
    repeats: int | None = None  # the kernel that showed the same first
    finding: SmallFinding | None = None
    machine: str | None = None


Line = HuntStart | Tried | AlarmProgress | Outcome


class HuntLog:
    """The lines of a hunt's log. Only one that is `opened` can be added to."""

    def __init__(self, path: Path, journal: Journal | None = None) -> None:
        self.path, self._journal = path, journal
        self.start: HuntStart | None = None
        self.tried: dict[int, Tried] = {}
        self.progress: dict[int, AlarmProgress] = {}
        self.outcomes: dict[int, Outcome] = {}
        if journal:
            journal.resume(self._parse)
        elif path.exists():
            self._parse(read_text(path, what="log of a hunt", limit=MAX_BYTES))

    def _parse(self, text: str) -> bool:
        """Take in the lines, and tell whether a kill tore the last one."""
        lines = text.split("\n")
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._note(msgspec.json.decode(line, type=Line))
            except msgspec.MsgspecError as error:
                if number == len(lines) and self.start:
                    return True
                raise XnbError(
                    f"Line {number} of {self.path} is damaged: {error}. Delete that line, or name "
                    "another folder."
                ) from None
        return False

    def _note(self, line: Line) -> None:
        if isinstance(line, HuntStart):
            self.start = line
        elif isinstance(line, Tried):
            self.tried[line.kernel] = line
        elif isinstance(line, AlarmProgress):
            self.progress[line.kernel] = line
        else:
            self.outcomes[line.kernel] = line

    def add(self, *lines: Line) -> None:
        assert self._journal
        self._journal.write(msgspec.json.Encoder().encode_lines(lines))
        for line in lines:
            self._note(line)

    def new_folder(self) -> str:
        names = (f"fault_{number}" for number in itertools.count(len(self.faults) + 1))
        return next(name for name in names if not (self.path.parent / name).exists())

    def write_files(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            file = self.path.parent / name
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(content)

    @property
    def kernels(self) -> int:
        return sum(bool(each.statuses) for each in self.tried.values())

    @property
    def waiting(self) -> list[Tried]:
        """Return the alarms that have no outcome yet."""
        alarmed = (each for each in self.tried.values() if each.alarm and not each.alarm.verdict)
        return [each for each in alarmed if each.kernel not in self.outcomes]

    @property
    def faults(self) -> list[Outcome]:
        return [each for each in self.outcomes.values() if each.finding]


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[HuntLog]:
    """Open a folder's log for adding to it. Only one hunt at a time may."""
    with contextlib.closing(Journal(folder / NAME, "hunt", "folder")) as journal:
        yield HuntLog(folder / NAME, journal)
