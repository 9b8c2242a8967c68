"""Fill the blanks of an operation, at random, from the values that a kernel has so far."""

from __future__ import annotations

import functools
import itertools
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from xnb.hunting.operations import Operation
from xnb.hunting.program import (
    BODY,
    DTYPES,
    ITERATIONS,
    PROGRAMS,
    Language,
    Shape,
    Unfit,
    Value,
)

DIMENSIONS: Shape = ("M", "N", "1", "2", "M * N", "M // 2", "N // 2", "2 * M", "2 * N", "4", "32")
DIMENSIONS += ("M * N // 2", "M * N // 4", "2 * M * N", "4 * M", "4 * N")
_TILES = [("M",), ("N",), ("M", "N"), ("N", "M"), ("M", "1"), ("M", "M"), ("N", "2")]
_CHOICES: dict[str, Sequence[int]] = {
    "k": range(1, 10),
    "p": (2, 4, 8, 16, 32),
    "q": (2, 4, 8, 16),
    "bit": (0, 1),
}
_RECENCY = 0.45  # the chance of the latest value, then of the one before, and so on


@functools.cache
def length_of(dimension: str, m: int, n: int) -> int:
    return int(eval(dimension, {"M": m, "N": n}))


def _count(shape: Shape) -> int:
    """Count a shape's elements at a tile where no two dimensions are equal by chance."""
    return math.prod(length_of(each, 4 * 101, 4 * 103) for each in shape)


@functools.cache
def _shapes_of(count: int, rank: int) -> list[Shape]:
    sides = [each for each in DIMENSIONS if each not in ("1", "32")]
    return [shape for shape in itertools.product(sides, repeat=rank) if _count(shape) == count]


def product(shape: Shape) -> str:
    return " * ".join(f"({each})" if "//" in each else each for each in shape) or "1"


def cells_of(shape: Shape, order: Sequence[int]) -> str:
    """Write an offset for each element. The first axis in `order` is the contiguous one."""
    terms = {}
    for place, axis in enumerate(order):
        spread = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
        terms[axis] = f"tl.arange(0, {shape[axis]})" + (f"[{spread}]" if len(shape) > 1 else "")
        if place:
            terms[axis] += f" * {product(tuple(shape[each] for each in order[:place]))}"
    return " + ".join(terms[axis] for axis in sorted(terms)) or "0"


@dataclass
class KernelValues:
    values: list[Value] = field(default_factory=list)
    offsets: list[Value] = field(default_factory=list)  # those among them that no load has fed
    step: str | None = None  # the variable of the loop around


class Blanks:
    """One use of an operation. A blank that stands twice in it is filled once."""

    def __init__(
        self,
        operation: Operation,
        number: int,
        scope: KernelValues,
        dice: random.Random,
        dtypes: Sequence[str],
    ) -> None:
        self.operation, self.scope = operation, scope
        self._number, self._dice, self._dtypes = number, dice, dtypes
        self.name = f"v{number}"
        self.subject: Value | None = None  # the first operand
        self._dtype: str | None = None  # the first operand's, or else the source's
        self._filled: dict[str, dict[Language, str]] = {}
        self._cast_to: str | None = None

    @property
    def dtype(self) -> str:
        return self.operation.dtype or self._cast_to or self._dtype or "int32"

    @property
    def output(self) -> Value | None:
        if "out" not in self._filled:
            return None
        copies = PROGRAMS * (ITERATIONS if self.scope.step else 1)
        dtype = "int8" if self.dtype == "bool" else self.dtype
        return Value(f"out{self._number}", dtype, (f"{copies} * {product(self._first.shape)}",))

    def take(self, value: Value) -> None:
        self.subject, self._dtype = value, value.dtype
        self._filled |= dict.fromkeys("xi", in_all_languages(value.name))

    def fill(self, template: str, language: Language) -> str:
        if self.subject is None and (first := re.search(r"\{([xi])\}", self.operation.triton)):
            words = "int" if first[1] == "i" else ""
            numbers = [v for v in self.scope.values if v.dtype != "bool" and words in v.dtype]
            self.take(self._recent([each for each in numbers if each.shape]))

        def text_of(blank: re.Match[str]) -> str:
            if blank[0] != BODY and blank[1] not in self._filled:
                self._filled[blank[1]] = self._choose(blank[1])
            return BODY if blank[0] == BODY else self._filled[blank[1]][language]

        return re.sub(r"\{(\w+)\}", text_of, template)

    def _recent(self, values: list[Value]) -> Value:
        if not values:
            raise Unfit("no value suits it")
        back = int(math.log(1 - self._dice.random(), 1 - _RECENCY))
        return values[-1 - back % len(values)]

    @property
    def _first(self) -> Value:
        if self.subject is None:
            raise KeyError("x")
        return self.subject

    def _choose(self, blank: str) -> dict[Language, str]:
        if blank not in ("y", "y32"):
            return in_all_languages(self._plain(blank))
        wanted = "int32" if blank == "y32" else self._dtype or "int32"
        value = self._recent([each for each in self.scope.values if each.dtype != "bool"])
        text = self._oriented(value)
        cast = "" if value.dtype == wanted else f".to(tl.{wanted})"
        return {"triton": text + cast, "numpy": text, "checked": f"exact({text}, {wanted!r})"}

    def _oriented(self, value: Value) -> str:
        """Write a value's name. A vector may stand for a column or a row."""
        if len(value.shape) == 1 and any(len(each.shape) == 2 for each in self.scope.values):
            return value.name + self._dice.choice(["", "[:, None]", "[None, :]"])
        return value.name

    def _plain(self, blank: str) -> str:
        dice, scope = self._dice, self.scope
        match blank:
            case "k" | "p" | "q" | "bit":
                return str(dice.choice(_CHOICES[blank]))
            case "c":
                return str(dice.randint(0 if self._dtype == "uint8" else -9, 9))
            case "a" | "b":
                vectors = [each for each in scope.offsets if len(each.shape) == 1]
                if self.operation.family == "tile":
                    vectors = [v for v in vectors if v.shape == ("M" if blank == "a" else "N",)]
                return self._recent(vectors).name
            case "at":
                return self._recent(scope.offsets).name
            case "m" | "m2":
                return self._oriented(self._recent([v for v in scope.values if v.dtype == "bool"]))
            case "src":
                self._dtype = self._dtype or dice.choice(self._dtypes)
                return f"src_{self._dtype}"
            case "T":
                self._cast_to = dice.choice([*self._dtypes, *DTYPES])
                return f"tl.{self._cast_to}"
            case "dtype":
                self._dtype = self._dtype or dice.choice(self._dtypes)
                return self.dtype
            case "tile":
                return _written(dice.choice(_TILES))
            case "v":
                return self.name
            case "step":
                return f"step{self._number}"
            case "out":
                return f"out{self._number}"
        return self._of_shape(blank)

    def _of_shape(self, blank: str) -> str:
        dice = self._dice
        if blank not in ("axis", "last", "length", "order", "shape", "cells"):
            raise KeyError(blank)
        shape = self._first.shape
        axes = list(range(len(shape)))
        match blank:
            case "axis":
                return str(dice.choice(axes))
            case "last":
                return str(axes[-1])
            case "length":
                return f"({shape[int(self.fill('{axis}', 'numpy'))]})"
            case "order":
                order = dice.sample(axes, len(axes))
                if order == axes:
                    raise Unfit("it changes nothing")
                return _written(tuple(map(str, order)))
            case "shape":
                alike = _shapes_of(_count(shape), rank=dice.choice((1, 2, 2, 2, 3)))
                if others := [each for each in alike if each != shape]:
                    return _written(dice.choice(others))
                raise Unfit("it has no other shape")
        copy = f"(pid * {ITERATIONS} + {self.scope.step})" if self.scope.step else "pid"
        order = axes if dice.random() < 0.25 else axes[::-1]
        return f"{copy} * {product(shape)} + {cells_of(shape, order)}" if shape else copy


def _written(shape: Shape) -> str:
    return f"({shape[0]},)" if len(shape) == 1 else f"({', '.join(shape)})"


def in_all_languages(text: str) -> dict[Language, str]:
    in_numpy = text.replace("tl.", "np.")
    return {"triton": text, "numpy": in_numpy, "checked": in_numpy}
