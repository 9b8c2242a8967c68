"""What a report's sentences say works, and what they say fails."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_LINE_CHARS = 1000
_LONG, _REPEATS = 100_000, 10
_WORKS = (
    r"work(?:s|ed|ing)?(?![ -](?:group|item|around))|pass(?:es|ed)|pass(?= (?:on|with|in)\b)"
    r"|compiles|builds|succeed(?:s|ed)?|fine|ok(?:ay)?|good|fixes"
)
_FAILS = (
    r"fail(?:s|ed|ing|ures?)?|crash(?:es|ed)?|br(?:eaks?|oken?)|hangs?|segfault(?:s|ed)?|abort(?:s|ed)?"
    r"|reproduce[ds]?|reproducible|happens?|occurs?|regress(?:ed|es)|wrong|bad|stops(?= with)"
)
_OUTCOME = re.compile(
    rf"(?P<no>(?:\bnot|n['\u2019]t|\bcannot|\bno|\bnever|\bwithout|\bstopped) (?:\w{{1,12}} )?)?"
    rf"(?<![\w/.-])(?:(?P<works>{_WORKS})|{_FAILS})(?![\w/=(-])",
    re.I,
)
_HINT = re.compile("work|pass|compiles|builds|succe|fine|ok|good|fail|crash|br[eo]|hang|segf|abort"
                   "|reprod|happen|occur|regress|wrong|bad|stops|fix")  # fmt: skip
_BREAK = re.compile(r"[.!;](?: |$)|(?<=\?) |\b(?:but|while|whereas|however|although)\b", re.I)
_WEAK_BREAK = re.compile(r", | and |[()]")
_UNSURE = re.compile(r"\?|\b(?:if|whether|should|may|might|could|will)\b", re.I)
_CODE = re.compile(r"\s*(?:print\(|raise |assert |File \"|[\w.]{1,80}\(|\w{1,80} = \S+$)")


@dataclass(frozen=True)
class ProseClause:
    text: str
    works: bool | None  # None where it says neither, or both


def condensed(text: str) -> str:
    """Return a long text without the lines that repeat earlier ones but for their numbers."""
    if len(text) < _LONG:
        return text
    seen: Counter[bytes] = Counter()
    kept = []
    for line in text.split("\n"):
        shape = line.encode(errors="replace").translate(None, b"0123456789")
        seen[shape] += 1
        if seen[shape] <= _REPEATS:
            kept.append(line)
    return "\n".join(kept)


def remarks(text: str) -> Iterator[list[ProseClause]]:
    """The clauses of each line that says that something works or fails."""
    for line in condensed(text).split("\n"):
        if len(line) > _LINE_CHARS or not _HINT.search(line.lower()) or _CODE.match(line):
            continue
        clauses = []
        for part in _BREAK.split(line):
            pieces = _WEAK_BREAK.split(part) if len(_outcomes(part)) > 1 else [part]
            for piece in pieces:
                said = set() if _UNSURE.search(part) else _outcomes(piece)
                clauses.append(ProseClause(piece, said.pop() if len(said) == 1 else None))
        yield clauses


def _outcomes(text: str) -> set[bool]:
    return {bool(found["works"]) != bool(found["no"]) for found in _OUTCOME.finditer(text)}
