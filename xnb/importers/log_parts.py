"""Cut a log into parts that each tell of one failure: a test's report, or one traceback."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_TEST = r"\w{1,300}(?:\[[^\n]{0,500}?\](?=\s|$))?"
_NODE = r"\S{1,300}\.py::(?:\w{1,200}::){0,3}"
_HEADING = re.compile(
    rf"^(?:_{{1,200}} (?:\w{{1,200}}\.)?(?=test)({_TEST}) _{{1,200}}$"  # pytest's report
    rf"|(?:ERROR|FAIL): (?=test)({_TEST}) \("  # unittest's
    rf"|(?:FAILED|ERROR) (?:\[[\d.]{{1,12}}s\] )?{_NODE}({_TEST})(?P<summary> - .*)?"
    rf"|{_NODE}({_TEST})(?P<over> (?:FAILED|PASSED|SKIPPED|XFAIL|ERROR))?"  # pytest -v
    r"|={3,200} [^\n=]{1,200} ={3,200}$)",
    re.M,
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_CRASH = re.compile("Fatal Python error: ")
_RAISED = re.compile(r"\n[\w.]{0,200}(?:\wError|Exception|OutOfResources)[:(].*")
_CHAINED = re.compile("During handling of the above|The above exception was the direct")
_LONG_MESSAGE = re.compile(r"at \d{1,9}:\d|ocloc|[Pp][Tt][Xx]|ZEBIN|are not |Subproc|raised:|:$")


@dataclass(eq=False)
class LogPart:
    test: str | None = None
    pieces: list[str] = field(default_factory=list)


class LogParts:
    """All that a log says under one test's name is one part, wherever it stands."""

    def __init__(self, text: str) -> None:
        self._starts: list[int] = []
        self._parts: list[LogPart] = []
        tests: dict[str, LogPart] = {}
        for start, end, test in _spans(text):
            crashes = [found.start() for found in _CRASH.finditer(text, start, end)]
            cuts = [] if test else sorted([*_exception_ends(text, start, end), *crashes[1:]])
            for first, last in zip([start, *cuts], [*cuts, end], strict=True):
                part = tests.setdefault(test, LogPart(test)) if test else LogPart()
                part.pieces.append(text[first:last])
                self._starts.append(first)
                self._parts.append(part)

    def at(self, position: int) -> LogPart:
        return self._parts[bisect.bisect_right(self._starts, position) - 1]


def _spans(text: str) -> Iterator[tuple[int, int, str | None]]:
    start, test = 0, None
    for heading in _HEADING.finditer(text):
        yield start, heading.start(), test
        start, test = heading.start(), heading[1] or heading[2] or heading[3] or heading[5]
        if heading["summary"] or heading["over"]:  # what follows may be any test's
            yield start, heading.end(), test
            start, test = heading.end(), None
    yield start, len(text), test


def _exception_ends(text: str, start: int, end: int) -> Iterator[int]:
    """A compiler's diagnostics stand above their traceback, so a part ends with its exception."""
    exceptions = list(_RAISED.finditer(text, start, end))
    for raised, following in zip(exceptions, exceptions[1:], strict=False):
        between = raised.end(), following.start()
        if _CHAINED.search(text, *between):
            continue
        if not _LONG_MESSAGE.search(raised[0]):
            yield raised.end()
        elif traceback := _TRACEBACK.search(text, *between):
            yield traceback.start()
