"""Read what a reporter says of wrong values: that they are wrong, and which they got and expected."""

from __future__ import annotations

import re

NUMBER = r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan\b|inf\b|True\b|False\b)"
_WRONG = re.compile(
    r"\b(?:incorrect|wrong|garbage|mismatch|miscompil|corrupt|inconsistent|differs?\b|is off\b)",
    re.I,
)
_BETWEEN = (
    r"(?:[^\n]{0,200}\s{1,9}```\w{0,9}\n)?"  # the numbers may be in a block under the sentence
    r"(?:[^\w-]|\b(?:tensor|array|is|was|are|be|to|output|results?|values?)\b){0,40}"
)
_VALUES = rf"(?:{NUMBER}[\s,\[\]]{{0,20}}){{1,32}}"
_GOT = re.compile(
    rf"(?<!expected )\b(?:got|gets?|getting|gives|returns|prints|produces|actual|observed|output)\b"
    rf"{_BETWEEN}({_VALUES})",
    re.I,
)
_EXPECTED = re.compile(rf"\b(?:expect(?:s|ed)?|should|instead of)\b{_BETWEEN}({_VALUES})", re.I)
_MAX_CHARACTERS = 200_000  # people write their complaint before their logs


def says_wrong(text: str) -> bool:
    return bool(_WRONG.search(text, 0, _MAX_CHARACTERS) or all(got_and_expected(text)))


def got_and_expected(text: str) -> tuple[list[str], list[str]]:
    """Return the numbers as they were written, since their digits say how exact they are."""
    text = text[:_MAX_CHARACTERS]
    expected = _EXPECTED.search(text)
    got = (each for each in _GOT.finditer(text) if not expected or each.end() != expected.end())
    first, second = (re.findall(NUMBER, e[1] if e else "") for e in (next(got, None), expected))
    return first, second


def shows(printed: str, numbers: list[str]) -> bool:
    """Whether the text has those numbers in a row, to the digits that were given."""
    found = re.findall(NUMBER, re.sub(r"device='[\w:]+'", "", printed))
    starts = range(len(found) - len(numbers) + 1 if numbers else 0)
    return any(all(map(_is_same, found[start:], numbers)) for start in starts)


def _is_same(found: str, said: str) -> bool:
    if found == said or not (found[-1] in "0123456789." and said[-1] in "0123456789."):
        return found == said
    digits, _, exponent = said.partition("e")
    decimals = len(digits.partition(".")[2])
    unit = 10.0 ** (min(int(exponent or 0), 300) - (decimals or 4))
    return abs(float(found) - float(said)) < unit
