"""Statuses and counts in words that need no knowledge of xnb."""

from __future__ import annotations

from xnb.findings.markdown import code
from xnb.model.axes import Config, describe
from xnb.model.records import Record
from xnb.model.statuses import Status
from xnb.model.strays import Stray

MAX_NAMES = 8


def listed(names: list[str]) -> str:
    shown = [code(name, 120) for name in names[:MAX_NAMES]]
    shown += [f"{len(names) - MAX_NAMES} more"] if len(names) > MAX_NAMES else []
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def outcome(config: Config, status: Status) -> str:
    """Such as "`BLOCK=64` compiles". What was only compiled is never said to pass."""
    verb = {"pass": "passes", "built": "compiles"}.get(status, "fails")
    return f"{code(describe(config))} {verb}"
