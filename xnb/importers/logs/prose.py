"""Read a reporter's prose: what works and fails, and which values they got and expected."""

from __future__ import annotations

import re
from collections import Counter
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


Remarks = list[list[ProseClause]]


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


def remarks(text: str) -> Remarks:
    """Return the clauses of each line that says that something works or fails."""
    found = []
    for line in text.split("\n"):
        if len(line) > _LINE_CHARS or not _HINT.search(line.lower()) or _CODE.match(line):
            continue
        clauses = []
        for part in _BREAK.split(line):
            pieces = _WEAK_BREAK.split(part) if len(_outcomes(part)) > 1 else [part]
            for piece in pieces:
                said = set() if _UNSURE.search(part) else _outcomes(piece)
                clauses.append(ProseClause(piece, said.pop() if len(said) == 1 else None))
        found.append(clauses)
    return found


def clauses_that(remarks: Remarks, *, work: bool) -> list[str]:
    return [clause.text for clauses in remarks for clause in clauses if clause.works is work]


def _outcomes(text: str) -> set[bool]:
    return {bool(found["works"]) != bool(found["no"]) for found in _OUTCOME.finditer(text)}


_NUMBER = r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b|True\b|False\b)"
_WRONG = re.compile(
    r"\b(?:incorrect|wrong|garbage|mismatch|miscompil|corrupt|inconsistent|differs?\b|is off\b)",
    re.I,
)
_BETWEEN = (
    r"(?:[^\n]{0,200}\s{1,9}```\w{0,9}\n)?"  # the numbers may be in a block under the sentence
    r"(?:[^\w-]|\b(?:tensor|array|is|was|are|be|to|output|results?|values?)\b){0,40}"
)
_VALUES = rf"(?:{_NUMBER}[\s,\[\]]{{0,20}}){{1,32}}"
_GOT = re.compile(
    rf"(?<!expected )\b(?:got|gets?|getting|gives|returns|prints|produces|actual|observed|output)\b"
    rf"{_BETWEEN}({_VALUES})",
    re.I,
)
_EXPECTED = re.compile(rf"\b(?:expect(?:s|ed)?|should|instead of)\b{_BETWEEN}({_VALUES})", re.I)
_MAX_CHARACTERS = 200_000  # people write their complaint before their logs


def says_wrong(text: str) -> bool:
    return bool(_WRONG.search(text, 0, _MAX_CHARACTERS))


def got_and_expected(text: str) -> tuple[list[str], list[str]]:
    """Return the numbers as they were written, since their digits say how exact they are."""
    text = text[:_MAX_CHARACTERS]
    expected = _EXPECTED.search(text)
    got = (each for each in _GOT.finditer(text) if not expected or each.end() != expected.end())
    first, second = (re.findall(_NUMBER, e[1] if e else "") for e in (next(got, None), expected))
    return first, second


def shows(printed: str, numbers: list[str]) -> bool:
    """Return whether the text has those numbers in a row, to the digits that were given."""
    found = re.findall(_NUMBER, re.sub(r"device='[\w:]+'", "", printed))
    starts = range(len(found) - len(numbers) + 1 if numbers else 0)
    return any(all(map(_is_same, found[start:], numbers)) for start in starts)


def _is_same(found: str, said: str) -> bool:
    if found == said or not (found[-1] in "0123456789." and said[-1] in "0123456789."):
        return found == said
    digits, _, exponent = said.partition("e")
    decimals = len(digits.partition(".")[2])
    unit = 10.0 ** (min(int(exponent or 0), 300) - (decimals or 4))
    return abs(float(found) - float(said)) < unit
