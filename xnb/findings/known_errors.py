"""Recognise errors by their text, from the table in data/errors.json."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

from xnb.findings import triton_versions
from xnb.model.files import bundled
from xnb.model.statuses import Status

Figures = dict[str, int | str]

# How a worker tells an error in a kernel, with the calls that led there.
PLACED = re.compile(r'(?P<place>In \w+, line \d+, ".{0,100}?"): .*(?P<calls>(?:\nCalled from .*)*)')

_LINE_CHARS = 400
_OTHER_CODE = "level_zero_error"
# A bare number proves nothing: it counts only after Level Zero is named, or as the whole text.
_NUMBER = r"(?P<code>0[xX]7[0-9a-fA-F]{7}|[12][0-9]{9})"
_CODE_PATTERNS = (
    r"(?P<code>ZE_RESULT_ERROR_[A-Z0-9_]{1,60})",
    *(
        rf"{source}(?:(?!{source}).){{0,200}}?[\s:=(]{_NUMBER}(?![\w/\\])"
        for source in (r"\[ZE\]", r"ze(?<!\wze)(?:_result_t|[A-Z])", "L0 ", "Level.Zero")
    ),
    rf"\A\s{{0,80}}{_NUMBER}\s{{0,80}}\Z",
)
# Tracebacks and dumps quote source, and with it the text of errors that never happened.
_SOURCE_LINE = re.compile(r"""\s*(?:raise\s[\w.]+\(|assert\s|tl\.\w+\(|f["'])|\s{4,}#""")
# One fault under two names: a sweep's, and that of a log from another driver or another check.
_NOT_BUILT = ("build_failure", "module_build_failure", "invalid_kernel_name")
_SWEEP_CAUSES = {
    "mismatch": ("never_written",),
    "illegal_access": ("segfault",),  # on a CPU
    **dict.fromkeys(_NOT_BUILT, _NOT_BUILT),
}


class _Described(TypedDict):
    cause: str
    stage: str
    meaning: str
    patterns: list[str]
    likely_causes: list[str]
    next: list[str]


class KnownError(_Described, total=False):
    """An entry of the table. docs/logs.md describes the keys."""

    status: Status
    vendor: str
    follows: list[str]
    level_zero: dict[str, str]


@dataclass(frozen=True)
class Match:
    cause: str
    status: Status | None  # set where the text decides a cell's status
    meaning: str
    line: str
    figures: Figures  # the pattern's named groups
    likely_causes: tuple[str, ...] = ()
    next: tuple[str, ...] = ()
    is_consequence: bool = False  # of another error in the same text


@functools.cache
def table() -> list[KnownError]:
    return json.loads((bundled("data") / "errors.json").read_text(encoding="utf-8"))


def recognise(text: str) -> Match | None:
    """The root error in a cell's message and log. The table lists causes before consequences."""
    return next(find_all(text), None)


def gist(message: str) -> str:
    """The one line of an error that says most: a kernel's, a known one, or else the last."""
    if PLACED.match(message):
        return message.partition("\n")[0]
    if match := recognise(message):
        return match.line
    return next((line for line in reversed(message.splitlines()) if line.strip(" ^")), "")


def meaning(cause: str | None) -> str | None:
    entry = _entry(cause)
    return entry["meaning"] if entry else None


def stage_of(cause: str | None) -> str | None:
    """source, pass, build, run or setup. None for a cause that the table lacks."""
    entry = _entry(cause)
    return entry["stage"] if entry else None


def explains(here: str, reported: str) -> bool:
    """Can a sweep's failure with the cause `here` be the fault that a log shows as `reported`?"""
    if here == reported or here in _SWEEP_CAUSES.get(reported, ()):
        return True
    entry = _entry(reported)
    return entry is not None and not {here, stage_of(here)}.isdisjoint(entry.get("follows", ()))


def _entry(cause: str | None) -> KnownError | None:
    return next((entry for entry in table() if entry["cause"] == cause), None)


def find_all(text: str) -> Iterator[Match]:
    """One match for each known error in the text, in the table's order."""
    coded = _level_zero_errors(text)
    seen: set[str] = set()
    for entry in table():
        hits = (hit for pattern in entry["patterns"] for hit in _search(pattern, text))
        if entry["cause"] == "undefined_name":  # a name that another release has is no typo
            hits = (hit for hit in hits if not triton_versions.explain(hit[0]))
        if hit := coded.get(entry["cause"]) or next(hits, None):
            yield Match(
                entry["cause"],
                entry.get("status"),
                entry["meaning"],
                *hit,
                likely_causes=tuple(entry["likely_causes"]),
                next=tuple(entry["next"]),
                is_consequence=not seen.isdisjoint(entry.get("follows", ())),
            )
            seen |= {entry["cause"], entry["stage"]}


def _level_zero_errors(text: str) -> dict[str, tuple[str, Figures]]:
    """By cause, the first result code in the text, whether spelt as a name, in hex or in decimal."""
    errors: dict[str, tuple[str, Figures]] = {}
    for pattern in _CODE_PATTERNS:
        for line, figures in _search(pattern, text):
            code = figures["code"]
            code = hex(code) if isinstance(code, int) else code
            cause, decoded = _codes().get(code.lower(), (_OTHER_CODE, {"code": code}))
            # A number that the table lacks may be a size, unless Triton calls it an error.
            if "code_name" in decoded or code.startswith("ZE_") or "[ZE]" in line:
                errors.setdefault(cause, (line, dict(decoded)))
    return errors


@functools.cache
def _codes() -> dict[str, tuple[str, Figures]]:
    return {
        spelling.lower(): (entry["cause"], {"code": code, "code_name": f"ZE_RESULT_ERROR_{name}"})
        for entry in table()
        for code, name in entry.get("level_zero", {}).items()
        for spelling in (code, f"ZE_RESULT_ERROR_{name}")
    }


@functools.cache
def _compile(pattern: str) -> re.Pattern[str]:
    # Terminals and mail programs wrap long lines at their spaces.
    return re.compile(pattern.replace(" ", r"\s{1,20}"))


def _search(pattern: str, text: str) -> Iterator[tuple[str, Figures]]:
    """Each line that matches, with its figures. No line is visited twice, so time is linear."""
    end = 0
    while True:
        found = _compile(pattern).search(text, end)
        if not found:
            return
        start = text.rfind("\n", 0, found.end() - len(found[0].lstrip())) + 1
        end = text.find("\n", found.end())
        end = len(text) if end < 0 else end
        if not _SOURCE_LINE.match(text, start, end):
            if end - start > _LINE_CHARS:
                start = max(start, found.start() - _LINE_CHARS // 4)
            line = text[start : min(end, start + _LINE_CHARS)].strip().replace("\n", " ")
            groups = found.groupdict().items()
            yield line, {name: int(v) if v.isdecimal() else v for name, v in groups if v}
