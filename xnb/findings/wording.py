"""Statuses and counts in words that need no knowledge of xnb."""

from __future__ import annotations

from xnb.findings.markdown import code
from xnb.model.axes import Config, describe
from xnb.model.statuses import Status

FAILURES: dict[Status, str] = {
    "wrong": "The result is wrong",
    "flaky": "The result changes from run to run",
    "compile_error": "Compilation fails",
    "out_of_resources": "There is an out-of-resources error",
    "runtime_error": "There is a runtime error",
    "crash": "The process crashes",
    "timeout": "The test times out",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def outcome(config: Config, status: Status) -> str:
    """Such as "`BLOCK=64` compiles". What was only compiled is never said to pass."""
    verb = {"pass": "passes", "built": "compiles"}.get(status, "fails")
    return f"{code(describe(config))} {verb}"
