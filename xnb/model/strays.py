"""A stray access: a kernel's read or write outside the memory of its tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypedDict

from xnb.model.lanes import Number

OUT_OF_BOUNDS = "out_of_bounds"  # the cause
Access = Literal["read", "write"]


class _Line(TypedDict):
    file: str
    line: int
    source: str


class Place(_Line, total=False):
    """A line of a kernel, or of one of its helpers."""

    kernel: str  # that was launched


class _Stray(TypedDict):
    """Offsets count elements from the address that the kernel got for the tensor."""

    kernel: str
    access: Access
    tensor: str  # the kernel's parameter; empty if the address is far from every tensor
    memory: tuple[int, int]  # the offset of its storage's first element, and of the one past it
    count: int
    offsets: list[int]  # of the first few
    farthest: int


class Stray(_Stray, total=False):
    values: list[Number]  # that were written at `offsets`
    may_go_on: bool  # it reached the far end of the guard
    place: Place  # only the interpreter knows it


def describe(stray: Stray, quote: Callable[[str], str] = str) -> str:
    """Say what was touched, and how far out."""
    count = f"{'at least ' if stray.get('may_go_on') else ''}{stray['count']:,}"
    said = f"{quote(stray['kernel'])} {stray['access']}s {count} value{'' if count == '1' else 's'}"
    if not stray["tensor"]:
        return f"{said} far outside every tensor."
    (start, end), farthest = stray["memory"], stray["farthest"]
    side = "before the start" if farthest < start else "past the end"
    return (
        f"{said} {side} of {quote(stray['tensor'])}, as far as offset {farthest:,}. "
        f"Its memory has the offsets {start:,} to {end - 1:,}."
    )
