"""Put statuses, counts and lists in words that need no knowledge of xnb."""

from __future__ import annotations

import re
from collections.abc import Iterable

from xnb.findings.markdown import code, plain
from xnb.model.axes import Config, describe
from xnb.model.records import Record
from xnb.model.statuses import Status
from xnb.model.strays import Stray

_MAX_NAMES = 8
FAILURES: dict[Status, str] = {
    "wrong": "The result is wrong",
    "flaky": "The result changes from run to run",
    "compile_error": "Compilation fails",
    "out_of_resources": "There is an out-of-resources error",
    "runtime_error": "There is a runtime error",
    "crash": "The process crashes",
    "timeout": "The test times out",
}
_WHAT_HAPPENS: dict[Status, str] = {
    "wrong": "gives a wrong result",
    "flaky": "gives a result that varies",
    "compile_error": "does not compile",
    "out_of_resources": "does not build",
    "runtime_error": "raises an error",
    "crash": "crashes the process",
    "timeout": "does not finish in time",
}


def what_happens(record: Record, stray: Stray | None = None) -> str:
    """Return words that go on from a kernel's name."""
    if stray := record.stray or (stray if record.good else None):
        return f"{stray['access']}s out of bounds"
    if record.status == "crash" and record.phase == "compile":
        return "crashes the compiler"
    return _WHAT_HAPPENS[record.status]


def joined(parts: Iterable[str], last: str = " and ") -> str:
    """Join parts as in "a, b and c"."""
    *others, final = parts
    return f"{', '.join(others)}{last}{final}" if others else final


def listed(names: list[str]) -> str:
    shown = [code(name, 120) for name in names[:_MAX_NAMES]]
    return joined([*shown, f"{len(names) - _MAX_NAMES} more"] if names[_MAX_NAMES:] else shown)


def note_sentences(note: str) -> list[str]:
    """Split a note, so that a name in one sentence does not turn all of them into code."""
    return [plain(sentence) for sentence in re.split(r"(?<=\.) (?=[A-Z$x])", note) if sentence]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def outcome(config: Config, status: Status) -> str:
    """Return words such as "`BLOCK=64` compiles". What was only compiled never "passes"."""
    verb = {"pass": "passes", "built": "compiles"}.get(status, "fails")
    return f"{code(describe(config))} {verb}"
