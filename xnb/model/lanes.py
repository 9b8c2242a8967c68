"""A lane digest: where and how one output is wrong, in a bounded size."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TypedDict

MANY = 16  # a value that is off by less, such as -1 for -2, has not lost a share of anything
Number = float | str  # JSON has no NaN or infinity, so those are text
WrongValue = tuple[int, Number | None, Number]  # as a sample, but None was never written


class NoDetails(TypedDict):
    pass


class NeverWritten(TypedDict):
    count: int


class OtherLeak(TypedDict):
    value: Number


class NotFinite(TypedDict):
    nan: bool


class Constant(TypedDict):
    value: float


class Rounding(TypedDict):
    relative: float


class ConstantExcess(TypedDict):
    excess: float


class FractionLost(TypedDict):
    fraction: float


class Misplaced(TypedDict):
    index: int
    offset: int | None  # from there to where its value belongs


class TailTile(TypedDict):
    start: int


class LanesFrom(TypedDict):
    lane: int


class Periodic(TypedDict):
    period: int
    phases: list[int]  # the first few wrong positions in a period
    of: int  # how many there are


class Patterns(TypedDict, total=False):
    # How the values are wrong.
    never_written: NeverWritten
    other_leak: OtherLeak
    not_finite: NotFinite
    constant: Constant
    rounding: Rounding  # within the last places of its dtype
    small_error: Rounding  # larger than that, but small and all over the output
    constant_excess: ConstantExcess
    fraction_lost: FractionLost
    misplaced: Misplaced
    # Where they are.
    everywhere: NoDetails
    tail_tile: TailTile
    lanes_from: LanesFrom
    periodic: Periodic


class Window(TypedDict):
    """The values around the first wrong one. The lists and the marks are in row-major order."""

    start: list[int]
    shape: list[int]
    got: list[Number | None]
    want: list[Number]
    map: str  # 0 is right, and 9 wrong


class Overview(TypedDict):
    """The whole output as rows of its last dimension."""

    step: tuple[int, int]  # the rows and columns behind one mark
    map: list[str]


class _Digest(TypedDict):
    output: str
    dtype: str
    shape: list[int]
    count: int  # of wrong values
    total: int
    rtol: float
    atol: float
    tile: int  # the width at which `map` is folded: an axis such as BLOCK, or else a guess
    runs: list[tuple[int, int]]  # the first and last flat index of the first wrong stretches
    samples: list[tuple[int, Number, Number]]  # an index, the result and the right value
    tiles: int
    map: list[str]  # a row for each band of tiles: 0 is right, 9 all wrong, a blank no element
    patterns: Patterns


class LaneDigest(_Digest, total=False):
    first: list[WrongValue]
    bounds: list[tuple[int, int]]  # the first and last wrong index in each dimension
    window: Window
    overview: Overview
    block: list[int]  # the tile that the kernel stores, along the last dimensions
    against: str  # "interpreter" or "repeat", where it is not the case's reference


def row_length(shape: Sequence[int]) -> int:
    """Return the length along which `map` and the patterns run: a row, unless that is very short."""
    return shape[-1] if len(shape) > 1 and shape[-1] > 2 else math.prod(shape)


def index_in(shape: Sequence[int], flat: int) -> list[int]:
    return [flat // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)]


def output_name(stored: str) -> str:
    """Return an output's name for a reader. The members of a tuple are stored as numbers."""
    return re.sub(r"^(\d+)(?=$|\[)", r"output[\1]", stored)


def wrong_values(digest: LaneDigest) -> list[WrongValue]:
    """Return the first wrong values. An older record has only the first, and a few from all over."""
    if "first" in digest:
        return digest["first"]
    unwritten = digest["patterns"].get("never_written", {"count": 0})["count"] == digest["count"]
    return [(at, None if unwritten else got, want) for at, got, want in digest["samples"]]


def number(value: Number, dtype: str, digits: int = 7) -> str:
    if isinstance(value, str):
        return {"inf": "inf", "-inf": "-inf"}.get(value, "NaN")
    if dtype == "bool":
        return str(bool(value))
    if isinstance(value, int):
        return str(value)
    is_whole = "int" in dtype or (value.is_integer() and abs(value) < 10 ** (digits + 3))
    return f"{value:.0f}" if is_whole else f"{value:.{digits}g}"


def numbers(got: Number | None, want: Number, dtype: str) -> tuple[str, str]:
    """Write a result and the right value, with enough digits to tell them apart."""
    for digits in range(5 if "16" in dtype else 7, 18):
        result = "never written" if got is None else number(got, dtype, digits)
        expected = number(want, dtype, digits)
        if result != expected:
            break
    return result, expected


def first_wrong(digest: LaneDigest) -> str:
    at, got, want = wrong_values(digest)[0]
    result, expected = numbers(got, want, digest["dtype"])
    place = f"At {index_in(digest['shape'], at)} the" if digest["total"] > 1 else "The"
    others = {"interpreter": "Triton's interpreter gives", "repeat": "another run gives"}
    other = others.get(digest.get("against", ""), "should be")
    return f"{place} result {'was' if got is None else 'is'} {result}, and {other} {expected}."
