"""A lane digest: where and how one output is wrong, in a bounded size."""

from __future__ import annotations

from typing import TypedDict

Number = float | str  # JSON has no NaN or infinity, so those are text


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
    rounding: Rounding
    constant_excess: ConstantExcess
    fraction_lost: FractionLost
    misplaced: Misplaced
    # Where they are.
    everywhere: NoDetails
    tail_tile: TailTile
    lanes_from: LanesFrom
    periodic: Periodic


class LaneDigest(TypedDict):
    output: str
    dtype: str
    shape: list[int]
    count: int  # of wrong values
    total: int
    rtol: float
    atol: float
    tile: int  # its size
    runs: list[tuple[int, int]]  # the first and last flat index of the first wrong stretches
    samples: list[tuple[int, Number, Number]]  # an index, the result and the right value
    tiles: int
    map: list[str]  # a row for each band of tiles: 0 is right, 9 all wrong, a blank no element
    patterns: Patterns
