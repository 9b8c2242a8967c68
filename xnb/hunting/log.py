"""hunt.jsonl: a line for each kernel that was tried, and one for what came of each alarm."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import filelock
import msgspec
from msgspec import Struct

from xnb.model.axes import Config
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.files import read_text
from xnb.model.statuses import Phase, Status
from xnb.model.store import MAX_BYTES

NAME = "hunt.jsonl"
Verdict = Literal["fault", "repeat", "stand-in", "interpreter", "refused", "slow", "unexplained"]


class _Line(Struct, tag_field="kind", omit_defaults=True):
    pass


class Start(_Line, tag="hunt"):
    seed: int
    generator: str  # a checksum: with another, a number means another kernel
    target: str
    inject: str | None
    summary: str  # what ran where
    environment: dict[str, str]


class Alarm(Struct):
    config: Config
    status: Status
    cause: str | None
    phase: Phase | None
    message: str


class Tried(_Line, tag="kernel"):
    kernel: int
    checksum: str
    families: list[str]
    statuses: list[Status]  # none if it was skipped
    alarm: Alarm | None = None
    machine: str | None = None  # with a scheduler


class Cause(Struct):
    """What tells one fault from another."""

    failure: str  # its signature, in words
    is_placed: bool  # that names a pass or an assertion, and is then enough
    families: list[str]  # those that the failure needs
    passes: list[str] | None = None
    known: str | None = None


class Outcome(_Line, tag="outcome"):
    kernel: int
    verdict: Verdict
    status: Status
    config: Config
    message: str
    essentials: list[str] = []  # the operations of the smallest kernel that showed it
    cause: Cause | None = None
    repeats: int | None = None  # the kernel that showed the same first
    case: str | None = None  # from the hunt's folder
    blame: Blame = "unknown"
    statements: int | None = None
    complete: bool = True  # the time was enough to isolate it
    machine: str | None = None


Line = Start | Tried | Outcome


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.start: Start | None = None
        self.tried: dict[int, Tried] = {}
        self.outcomes: dict[int, Outcome] = {}
        text = read_text(path, what="log of a hunt", limit=MAX_BYTES) if path.exists() else ""
        lines = text.split("\n")
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._note(msgspec.json.decode(line, type=Line))
            except msgspec.MsgspecError as error:
                if number < len(lines) or not self.start:
                    raise XnbError(
                        f"Line {number} of {path} is damaged: {error}. Delete that line, or name "
                        "another folder."
                    ) from None
                lines[-1] = ""  # a kill tore it
        self._whole = "".join(f"{line}\n" for line in lines if line.strip()).encode()

    def _note(self, line: Line) -> None:
        if isinstance(line, Start):
            self.start = line
        elif isinstance(line, Tried):
            self.tried[line.kernel] = line
        else:
            self.outcomes[line.kernel] = line

    def add(self, *lines: Line) -> None:
        with open(self.path, "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))
        for line in lines:
            self._note(line)

    @property
    def kernels(self) -> int:
        return sum(bool(each.statuses) for each in self.tried.values())

    @property
    def waiting(self) -> list[Tried]:
        """The alarms that have no outcome yet."""
        return [t for t in self.tried.values() if t.alarm and t.kernel not in self.outcomes]


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[Log]:
    """For one hunt at a time."""
    path = folder / NAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / f".{NAME}.lock").acquire(timeout=0)
    except filelock.Timeout:
        raise XnbError(f"Another hunt is writing to {folder}. Name another folder.") from None
    except OSError as error:
        raise XnbError(f"Cannot write to {folder}: {error.strerror}. Name another.") from None
    with lock:
        log = Log(path)
        if path.exists() and path.read_bytes() != log._whole:  # so that lines can be added
            spare = path.with_suffix(".new")
            spare.write_bytes(log._whole)
            spare.replace(path)
        yield log
