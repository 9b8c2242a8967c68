"""Decide whether two failures are the same one."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from xnb.findings import compiler_text, known_errors
from xnb.model.records import Record, Trial
from xnb.model.statuses import Status
from xnb.model.strays import OUT_OF_BOUNDS
from xnb.model.versions import TRITON_AXIS

Across = Literal["configs", "edits", "versions"]
# All that can be told of a failure from outside its process.
Ending = Literal["wrong", "timeout", "died", "raised"]

WRONG_VALUES = ("wrong", "flaky")
MISMATCH = "mismatch"  # the cause of wrong values in a log
SILENT_DEATHS = ("segfault", "abort", "exit", "signal")  # causes that only the exit status gives
_WRONG_ADDRESS = ("illegal_access", "misaligned_address")
_NOT_BUILT = ("build_failure", "module_build_failure", "invalid_kernel_name")
# One fault has two names: that of a log from another driver, and a sweep's.
_CAUSES_HERE = {"illegal_access": ("segfault",), **dict.fromkeys(_NOT_BUILT, _NOT_BUILT)}
# Locations, paths, names of values, addresses and numbers change with an edit or a version.
_INCIDENTAL = re.compile(r"\bloc\(.*\)|(?<!\S)\S*(?:[/\\]|\.py\b)\S*|%[\w.]+|0x\w+|\d+|\s")


@dataclass(frozen=True)
class Signature:
    """What identifies a failure. Equal signatures in one sweep make one finding."""

    status: Status
    cause: str | None
    stage: str | None = None
    compiler_pass: str | None = None
    place: str | None = None  # of the compiler's assertion, as it is printed: File.cpp:123
    message: str = field(default="", compare=False, repr=False)
    compiler_output: str = field(default="", compare=False, repr=False)

    def matches(self, other: Signature, across: Across = "configs", varies: bool = False) -> bool:
        """Return whether `other` is the same failure.

        `across` says what differs between the two: the configuration, the source, or the version
        of Triton. If the results vary from run to run, it is chance in which way a run is wrong.
        """
        if varies and all(corrupts_values(each.status, each.cause) for each in (self, other)):
            return True
        if across == "configs" or self.status in (*WRONG_VALUES, "timeout"):
            return self == other
        if across == "versions":
            return self._matches_across_versions(other)
        # An edit can bring a new error of the same cause. Then only the words tell them apart.
        is_told = self.place or self.cause in SILENT_DEATHS or self.status == "out_of_resources"
        ours, theirs = (_words(_unplaced_gist(each.message)) for each in (self, other))
        return self == other and bool(is_told or ours == theirs)

    @property
    def complaint(self) -> str:
        """The compiler's own words. Unlike wrong values or a silent death, they identify a fault."""
        return _words(compiler_text.complaint(self.compiler_output) or "")

    def _matches_across_versions(self, other: Signature) -> bool:
        """Compare the compiler's words, since lines move and passes are renamed."""
        if self.complaint != other.complaint:
            return False
        if self.complaint:
            file, other_file = (compiler_text.file_of(each.place) for each in (self, other))
            is_shared = file.endswith(".h")  # any pass can trip an assertion in a header of LLVM
            return file == other_file and (self.stage == other.stage or not is_shared)
        ours, theirs = (_words(known_errors.gist(each.message)) for each in (self, other))
        return self == other and (self.cause not in (None, "case_error") or ours == theirs)


def signature_of(record: Record) -> Signature:
    # Where the time or the memory ran out is chance.
    by_chance = record.status == "timeout" or record.cause == "host_memory"
    if record.phase != "compile" or by_chance:
        return Signature(record.status, record.cause, message=record.message)
    text = f"{record.log}\n{record.message}"
    name, place = compiler_text.failed_pass(text), compiler_text.assertion_place(text)
    if place and TRITON_AXIS in record.config:
        place = compiler_text.file_of(place)
    return Signature(record.status, record.cause, record.stage, name, place, record.message, text)


def trial_of(record: Record) -> Trial:
    """Return what is stored of a cell outside the grid: its configuration and signature."""
    signature = signature_of(record)
    return Trial(
        config=record.config,
        status=signature.status,
        cause=signature.cause,
        stage=signature.stage,
        compiler_pass=signature.compiler_pass,
        place=signature.place,
    )


def signature_in(trial: Trial) -> Signature:
    return Signature(
        trial["status"], trial["cause"], trial["stage"], trial["compiler_pass"], trial["place"]
    )


def corrupts_values(status: Status, cause: str | None) -> bool:
    """Return whether it is a wrong value or a wrong address. One fault may give either."""
    return (status in WRONG_VALUES and cause != OUT_OF_BOUNDS) or cause in _WRONG_ADDRESS


def shows_same_failure(record: Record, ending: Ending, output: str) -> bool:
    """Return whether a plain script, of which only the output is known, fails as `record` did."""
    wanted = signature_of(record)
    if wanted.status in WRONG_VALUES:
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
    return bool(seen and seen.cause == wanted.cause) or _unplaced_gist(record.message) in output


def can_cause(record: Record, error: known_errors.Match) -> bool:
    """Return whether a sweep's failure can be the fault that a report shows as `error`."""
    if error.cause == MISMATCH and record.status in WRONG_VALUES:
        return True
    if record.cause == error.cause:  # two assertions in different files are two faults
        place, name, word = (str(error.figures.get(key, "")) for key in ("place", "pass", "name"))
        return (compiler_text.file_of(place) or name or word) in f"{record.message}\n{record.log}"
    entry = known_errors.entry_of(error.cause)
    causes = {*_CAUSES_HERE.get(error.cause, ()), *(entry.get("follows", ()) if entry else ())}
    return record.cause in causes or known_errors.stage_of(record.cause) in causes


def _unplaced_gist(message: str) -> str:
    """Return the gist without the kernel's line, which has another number in another file."""
    gist = known_errors.gist(message)
    placed = known_errors.PLACED.match(gist)
    return (placed and gist[placed.end("place") :].removeprefix(": ")) or gist


def _words(text: str) -> str:
    return _INCIDENTAL.sub("", text)
