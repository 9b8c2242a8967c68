"""What makes two failures the same one. Grouping and trying a reproducer both ask this."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from xnb.findings import known_errors
from xnb.model.records import Record
from xnb.model.statuses import Status
from xnb.model.strays import OUT_OF_BOUNDS
from xnb.model.versions import TRITON_AXIS

# All that can be told of a failure from outside its process.
Ending = Literal["wrong", "timeout", "died", "raised"]

_WRONG_ADDRESS = ("illegal_access", "misaligned_address")
SILENT_DEATHS = ("segfault", "abort", "exit", "signal")  # causes that only the exit status gives
# MLIR names each level of a nested pipeline. The last is the pass that failed.
FAILED_PASS = (
    r"while executing \[(?:`[\w:]{1,100}` on '[\w.]{1,60}' operation(?:: @\w{1,300})?, ){0,4}"
    r"`(?:[\w:]{0,100}::)?(\w{1,100})`"
)
_PASS_NAMES = (
    FAILED_PASS,
    r"Running pass ['\"]([^'\"\n]{1,80})['\"]",
    r"failed to (?:legalize|lower) operation '([\w.]+)'",
    r"/(\w+)\.cpp:\d+: [^\n]{0,2000}Assertion",
    r"Assertion failed: [^\n]{0,2000}[/\\](\w+)\.cpp, line \d",
)
_PLACES = (
    r"Assertion failed: [^\n]{0,2000}?\b(\w{1,100}\.(?:cpp|cc|c|h|hpp|inc), line \d+)",  # Windows
    r"\b(\w{1,100}\.(?:cpp|cc|c|h|hpp|inc):\d+): [^\n]{0,2000}Assertion",
    r"UNREACHABLE executed at (?:\S{0,500}/)?(\w+\.\w+:\d+)",
)


@dataclass(frozen=True)
class Signature:
    status: Status
    cause: str | None
    stage: str | None = None
    compiler_pass: str | None = None
    place: str | None = None  # of the compiler's assertion, as it is printed: File.cpp:123


def corrupts_values(status: Status, cause: str | None) -> bool:
    """One fault may give wrong values in one run, and use a wrong address in the next."""
    return (status in ("wrong", "flaky") and cause != OUT_OF_BOUNDS) or cause in _WRONG_ADDRESS


def signature_of(record: Record) -> Signature:
    # Where the time or the memory ran out is chance.
    by_chance = record.status == "timeout" or record.cause == "host_memory"
    if record.phase != "compile" or by_chance:
        return Signature(record.status, record.cause)
    text = f"{record.log}\n{record.message}"
    compiler_pass, place = _first_match(_PASS_NAMES, text), _first_match(_PLACES, text)
    if place and TRITON_AXIS in record.config:  # the line moves from one version to the next
        place = re.split("[:,]", place)[0]
    return Signature(record.status, record.cause, record.stage, compiler_pass, place)


def _first_match(patterns: tuple[str, ...], text: str) -> str | None:
    matches = (re.search(pattern, text) for pattern in patterns)
    return next((match[1] for match in matches if match), None)


def shows_same_failure(record: Record, ending: Ending, output: str) -> bool:
    """For a plain script, which has no record: does all of the signature that it can show fit?"""
    wanted = signature_of(record)
    if wanted.status in ("wrong", "flaky"):
        return ending == "wrong"
    if wanted.status == "timeout":
        return ending == "timeout"
    if ending in ("wrong", "timeout"):
        return False
    if any(name and name not in output for name in (wanted.compiler_pass, wanted.place)):
        return False
    if wanted.cause in (*SILENT_DEATHS, "host_memory"):
        return ending == "died"
    # The words decide, and not the ending: an abort that says why is stored as that error.
    seen = known_errors.recognise(output)
    if seen and seen.cause == wanted.cause:
        return True
    gist = known_errors.gist(record.message)
    if known_errors.PLACED.match(record.message):  # the script's lines have other numbers
        gist = gist.partition('": ')[2] or gist
    return gist in output
