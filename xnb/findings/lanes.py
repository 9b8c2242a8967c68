"""A wrong cell's digest, in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from xnb.findings.markdown import code
from xnb.model.lanes import LaneDigest

_WORDS = {
    "never_written": "{count:,} were never written",
    "other_leak": "they hold {value}, the `other` value of a masked load",
    "not_finite": "they are not finite",
    "constant": "they all hold {value:g}",
    "rounding": "the error is of the size of rounding, {relative:.1g} relative at most",
    "constant_excess": "off by {excess:+,.10g}",
    "fraction_lost": "{fraction:.0%} of the value is lost",
    "misplaced": "they hold the right values of other positions",
    "everywhere": "all over the output",
    "tail_tile": "only in the last tile, from index {start:,}",
    "lanes_from": "in every lane from {lane:,} on",
    "periodic": "with a period of {period}, at {of} of its positions",
}


def describe(digest: LaneDigest) -> str:
    name, count, total = code(digest["output"]), digest["count"], digest["total"]
    details = cast(Mapping[str, Mapping[str, object]], digest["patterns"])
    patterns = [text.format_map(details[kind]) for kind, text in _WORDS.items() if kind in details]
    if total == 1:
        _, got, want = digest["samples"][0]
        head = f"{name} is {_value(got)} where {_value(want)} was expected"
    else:
        head = f"{count:,} of {total:,} values of {name} are wrong"
        if sum(last - first + 1 for first, last in digest["runs"][:4]) == count < total:
            spans = (f"{a:,}" if a == b else f"{a:,} to {b:,}" for a, b in digest["runs"])
            head += f" (index {', '.join(spans)})"
    return f"{head}: {'; '.join(patterns)}." if patterns else f"{head}, in no known pattern."


def _value(value: float | str) -> str:
    return code(value) if isinstance(value, str) else f"{value:,.12g}"
