"""Describe a wrong output's digest in words."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import cast

from xnb.findings.markdown import code
from xnb.model.lanes import MANY, LaneDigest, first_wrong, number, output_name, row_length

_HOW = {
    "other_leak": "{they} hold {value}, the `other` value of a masked load.",
    "not_finite": "Among them are {kind} values.",
    "constant": "{they} are {value}.",
    "rounding": "The relative error is {relative:.1g} at most.",
    "small_error": "The relative error is {relative:.1g} at most.",
    "constant_excess": "{they} are off by {excess:+,.10g}.",
    "fraction_lost": "{they} have lost {fraction:.0%} of their value.",
    "misplaced": "Most or all of the wrong values belong at other positions.",
}


def describe(digest: LaneDigest) -> str:
    name = "the output" if digest["output"] == "output" else code(output_name(digest["output"]))
    count, total = digest["count"], digest["total"]
    if total == 1:
        return f"{name[0].upper()}{name[1:]} is wrong. {first_wrong(digest)}"
    if count == 1:
        return f"1 of {total:,} values of {name} is wrong. {first_wrong(digest)}"
    share = f"All {total:,}" if count == total else f"{count:,} of {total:,}"
    sentences = [f"{share} values of {name} are wrong."]
    whole = [(0, size - 1) for size in digest["shape"]]
    bounds, how = [(first, last) for first, last in digest.get("bounds", whole)], _how(digest)
    region = _region(bounds, digest["shape"])
    fills_region = region and count == math.prod(last - first + 1 for first, last in bounds)
    if fills_region and how and how[0].startswith("{they}"):
        is_plural = region.partition(" ")[0].endswith("s")
        how[0] = how[0].replace("{they}", region if is_plural else f"The values in {region}")
    elif fills_region:
        sentences.append(f"They fill {region}.")
    elif repetition := _repetition(digest):
        sentences.append(repetition)
    elif region:
        sentences.append(f"They lie within {region}.")
    sentences += [text.replace("{they}", "They") for text in how]
    return " ".join(text[0].upper() + text[1:] for text in [*sentences, first_wrong(digest)])


def _how(digest: LaneDigest) -> list[str]:
    """Say how the values are wrong, in templates where `{they}` stands for them."""
    patterns = digest["patterns"]
    details = cast(Mapping[str, Mapping[str, object]], patterns)
    sentences, subject = [], "{they}"
    if "never_written" in patterns:
        unwritten = patterns["never_written"]["count"]
        if unwritten == digest["count"]:
            return ["{they} were never written."]
        sentences.append(
            f"Of these, {unwritten:,} {'was' if unwritten == 1 else 'were'} never written."
        )
        subject = "The others"
    is_off_by_little = abs(patterns.get("constant_excess", {"excess": MANY})["excess"]) < MANY
    for kind, text in _HOW.items():
        if kind in details and not (kind == "fraction_lost" and is_off_by_little):
            facts = {**details[kind], "they": subject}
            facts["kind"] = "NaN" if facts.get("nan") else "infinite"
            if "value" in facts:
                facts["value"] = number(cast(float, facts["value"]), digest["dtype"])
            sentences.append(text.format_map(facts))
    return sentences


def _region(bounds: list[tuple[int, int]], shape: list[int]) -> str:
    """Return words such as "columns 1 to 3", or nothing if the bounds take in the whole output."""
    whole = [bound == (0, size - 1) for bound, size in zip(bounds, shape)]
    if all(whole):
        return ""
    if len(shape) > 2 and not all(whole[:-1]):
        slices = (
            ":" if is_whole else str(first) if first == last else f"{first}:{last + 1}"
            for (first, last), is_whole in zip(bounds, whole)
        )
        return f"the slice `[{', '.join(slices)}]`"
    names = ["position"] if len(shape) == 1 else ["row"] * (len(shape) - 1) + ["column"]
    spans = zip(names, bounds, whole)
    return " of ".join(reversed([_span(name, *ends) for name, ends, full in spans if not full]))


def _span(name: str, first: int, last: int) -> str:
    return f"{name} {first:,}" if first == last else f"{name}s {first:,} to {last:,}"


def _repetition(digest: LaneDigest) -> str:
    """Say how the wrong values recur along a row, or along the flat output if rows are short."""
    patterns, tile = digest["patterns"], digest["tile"]
    along_rows = row_length(digest["shape"]) < digest["total"]
    unit = "columns" if along_rows else "values"
    if "lanes_from" in patterns and tile < row_length(digest["shape"]):
        group = "tile" if digest.get("block", [])[-1:] == [tile] else "group"
        right = patterns["lanes_from"]["lane"]
        first = "the first is" if right == 1 else f"the first {right:,} are"
        return f"In each {group} of {tile:,} {unit}, {first} right."
    if "periodic" in patterns:
        period, places = patterns["periodic"]["period"], patterns["periodic"]["of"]
        several = f", at {places:,} of the {period:,} positions" if places > 1 else ""
        return f"They recur every {period:,} {unit}{several}."
    return ""
