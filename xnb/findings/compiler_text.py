"""Read what a failing compiler prints: the pass, the place in its source, and its complaint."""

from __future__ import annotations

import re

_FILE = r"\w{1,100}\.(?:cpp|cc|c|h|hpp|inc)"
PLACE = re.compile(rf"(?<!\w)({_FILE})(?::|, line )(\d{{1,6}})")
ASSERTION = re.compile(
    r"Assertion (?:[`\u2018'](.{1,2000})['\u2019`] failed|failed: (.{1,2000}), file)"
)
NAMED_PASSES = (
    # MLIR names each level of a nested pipeline. The last is the pass that failed.
    r"while executing \[(?:`[\w:]{1,100}` on '[\w.]{1,60}' operation(?:: @\w{1,300})?, ){0,4}"
    r"`(?:[\w:]{0,100}::)?(\w{1,100})`",
    r"Running pass ['\"]([^'\"\n]{1,80})['\"]",
)
_IN_PLACE_OF_A_PASS = (
    r"failed to (?:legalize|lower) operation '([\w.]+)'",
    r"/(\w+)\.cpp:\d+: [^\n]{0,2000}Assertion",
    r"Assertion failed: [^\n]{0,2000}[/\\](\w+)\.cpp, line \d",
)
_PLACES = (
    rf"Assertion failed: [^\n]{{0,2000}}?\b({_FILE}, line \d+)",  # Windows
    rf"\b({_FILE}:\d+): [^\n]{{0,2000}}Assertion",
    r"UNREACHABLE executed at (?:\S{0,500}/)?(\w+\.\w+:\d+)",
)
_COMPLAINTS = (
    ASSERTION.pattern,
    r"(?m)^(.{1,300})\nUNREACHABLE executed",
    r"LLVM ERROR: (.{1,300})",
    r"\berror: (?!Failures have been detected)(.{1,300})",
)


def failed_pass(text: str) -> str | None:
    """Return the pass that failed, or else the operation or source file that stands for it."""
    return _first_match(NAMED_PASSES + _IN_PLACE_OF_A_PASS, text)


def assertion_place(text: str) -> str | None:
    """Return the place of the failed assertion as it is printed, such as `File.cpp:123`."""
    return _first_match(_PLACES, text)


def file_of(place: str | None) -> str:
    """Return a place without its line, which moves from one version to the next."""
    return re.split("[:,]", place or "")[0]


def complaint(text: str) -> str | None:
    """Return the failed assertion's condition, or else the compiler's own error message."""
    return _first_match(_COMPLAINTS, text)


def _first_match(patterns: tuple[str, ...], text: str) -> str | None:
    matches = (re.search(pattern, text) for pattern in patterns)
    return next(("".join(match.groups("")) for match in matches if match), None)
