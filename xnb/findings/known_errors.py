"""Recognise errors by their text, from the table in data/errors.json."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from xnb.files import bundled
from xnb.model.axes import Config
from xnb.model.statuses import Status

_QUOTE = r"\W{1,6}"  # errors that wrap others escape the quotes
_MISSING = (
    rf"module {_QUOTE}(triton[\w.]*){_QUOTE} has no attribute {_QUOTE}(\w+)",
    rf"{_QUOTE}(tensor|dtype){_QUOTE} object has no attribute {_QUOTE}(\w+)",
    rf"No module named {_QUOTE}(triton[\w.]*)\.(\w+)",
)
_IMPORT = rf"cannot import name {_QUOTE}(\w+){_QUOTE} from {_QUOTE}(triton[\w.]*)"
_KEYWORD = rf"\b(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument {_QUOTE}(\w+)"
_CHAINED_BOOLEANS = "chained boolean operators (A or B or C) are not supported"


@functools.cache
def _releases() -> dict[str, list[str | None]]:
    """Load the first and the last release that has each name. None is an open end."""
    return json.loads((bundled("data") / "triton_names.json").read_text(encoding="utf-8"))


def _lacking(error: str) -> list[str]:
    """Return the names that the error misses, and that other releases have."""
    names = [f"{m[1]}.{m[2]}" for pattern in _MISSING for m in re.finditer(pattern, error)]
    names += [f"{match[2]}.{match[1]}" for match in re.finditer(_IMPORT, error)]
    names += [f"{match[1]}({match[2]}=)" for match in re.finditer(_KEYWORD, error)]
    return [name for name in names if name in _releases()]


def needed(error: str) -> str | None:
    """Return a version of Triton that has what the error misses."""
    if _CHAINED_BOOLEANS in error:
        return "latest"
    return next((_releases()[name][1] or _releases()[name][0] for name in _lacking(error)), None)


def explain(error: str) -> str | None:
    """Return a sentence, if the error comes from a part of the language that other releases have."""
    if _CHAINED_BOOLEANS in error:
        return (
            "This Triton is too old for the kernel: it does not compile a chain of `and` or `or`."
        )
    for name in _lacking(error):
        first, last = _releases()[name]
        problem = f"The kernel needs another Triton: {name} is only in Triton {first} to {last}."
        if last is None:
            problem = f"This Triton is too old for the kernel: {name} came in Triton {first}."
        elif first is None:
            problem = f"This Triton is too new for the kernel: {name} was last in Triton {last}."
        return f'{problem} To take another, add --triton {last or first}, or triton="{last or first}" in Python.'
    return None


Figures = dict[str, int | str]

# How a worker tells an error in a kernel, with the calls that led there.
PLACED = re.compile(r'(?P<place>In \w+, line \d+, ".{0,100}?"): .*(?P<calls>(?:\nCalled from .*)*)')

LINE_CHARS = 400
_WHOLE_LINE_CHARS = 6000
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
_SOURCE_LINE = re.compile(
    r"""\s*(?:raise\s[\w.]+\(|assert\s(?!False$|tensor\(False)|tl\.\w+\(|f["']|print\(|(?:@|with )pytest\."""
    r"""|(?:el)?if ["'].{1,200}["'] in )|\s{4,}#"""
)


# A sentence that is for some logs only. "if" is a keyword, so this cannot be a class.
Advice = TypedDict(
    "Advice", {"text": str, "vendors": list[str], "if": str, "unless": str}, total=False
)


class _Described(TypedDict):
    cause: str
    stage: str
    meaning: str
    patterns: list[str]
    likely_causes: list[str | Advice]


class KnownError(_Described, total=False):
    """An entry of the table. docs/architecture.md describes the keys."""

    remedies: list[str | Advice]
    commands: list[str | Advice]
    status: Status
    vendor: str
    follows: list[str]
    log_patterns: list[str]
    level_zero: dict[str, str]


@dataclass(frozen=True)
class Match:
    cause: str
    status: Status | None  # set where the text decides a cell's status
    meaning: str
    line: str
    figures: Figures  # the pattern's named groups
    likely_causes: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()  # the steps that need no xnb
    commands: tuple[str, ...] = ()  # and those that do
    config: Config = field(default_factory=dict)  # the failing one, where a log names it
    tests: tuple[str, ...] = ()  # those that failed in this way

    @property
    def next(self) -> tuple[str, ...]:
        return self.remedies + self.commands


class Hit(NamedTuple):
    position: int
    line: str  # cut around the error
    whole_line: str
    figures: Figures


@functools.cache
def table() -> list[KnownError]:
    return json.loads((bundled("data") / "errors.json").read_text(encoding="utf-8"))


def recognise(text: str) -> Match | None:
    """Find the root error in a cell's message and log. The table lists causes before consequences."""
    for entry, hits in scan(text):
        for _, line, _, figures in hits:
            return Match(entry["cause"], entry.get("status"), entry["meaning"], line, figures)
    return None


def causes_in(text: str) -> list[str]:
    return [entry["cause"] for entry, hits in scan(text, in_log=True) if any(hits)]


def gist(message: str) -> str:
    """Return the line of an error that says most: a kernel's, a known one, or else the last."""
    if PLACED.match(message):
        return message.partition("\n")[0]
    if match := recognise(message):
        return match.line
    return next((line for line in reversed(message.splitlines()) if line.strip(" ^")), "")


def meaning(cause: str | None) -> str | None:
    """Return what a cause from `recognise` means. A worker words the other causes itself."""
    entry = entry_of(cause)
    return entry["meaning"] if entry and (entry["patterns"] or "level_zero" in entry) else None


def stage_of(cause: str | None) -> str | None:
    """Return source, pass, build, run or setup, or None for a cause that the table lacks."""
    entry = entry_of(cause)
    return entry["stage"] if entry else None


def entry_of(cause: str | None) -> KnownError | None:
    return next((entry for entry in table() if entry["cause"] == cause), None)


def scan(text: str, *, in_log: bool = False) -> Iterator[tuple[KnownError, Iterator[Hit]]]:
    """Yield each entry of the table, with the lines that show its error."""
    coded = _level_zero_errors(text)
    for entry in table():
        patterns = entry["patterns"] + (entry.get("log_patterns", []) if in_log else [])
        hits = (hit for pattern in patterns for hit in _search(pattern, text))
        if entry["cause"] == "undefined_name":  # a name that another release has is no typo
            hits = (hit for hit in hits if not explain(hit.line))
        yield entry, itertools.chain(coded.get(entry["cause"], ()), hits)


def _level_zero_errors(text: str) -> dict[str, list[Hit]]:
    """Find the result codes in the text, by cause. They may be names, hex or decimal."""
    errors: dict[str, list[Hit]] = {}
    for pattern in _CODE_PATTERNS:
        for hit in _search(pattern, text):
            code = hit.figures["code"]
            code = hex(code) if isinstance(code, int) else code
            cause, decoded = _codes().get(code.lower(), (_OTHER_CODE, {"code": code}))
            # A number that the table lacks may be a size, unless Triton calls it an error.
            if "code_name" in decoded or code.startswith("ZE_") or "[ZE]" in hit.line:
                errors.setdefault(cause, []).append(hit._replace(figures=dict(decoded)))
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


def _search(pattern: str, text: str) -> Iterator[Hit]:
    """Yield each line that matches, with its figures. No line is visited twice, so time is linear."""
    end = 0
    while found := _compile(pattern).search(text, end):
        start = text.rfind("\n", 0, found.end() - len(found[0].lstrip())) + 1
        end = text.find("\n", found.end())
        end = len(text) if end < 0 else end
        # A match may begin in quoted source, if it ends in the error that the source raised.
        last = max(start, text.rfind("\n", start, found.end() - 1) + 1)
        if not _SOURCE_LINE.match(text, last, end):
            whole_line = text[start : min(end, start + _WHOLE_LINE_CHARS)]
            if end - start > LINE_CHARS:
                start = max(start, found.start() - LINE_CHARS // 4)
            line = text[start : min(end, start + LINE_CHARS)].strip().replace("\n", " ")
            groups = found.groupdict().items()
            figures = {name: int(v) if v.isdecimal() else v for name, v in groups if v}
            yield Hit(found.end() - 1, line, whole_line, figures)
