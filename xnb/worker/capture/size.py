"""Let one size of a captured launch become the axis n, where the launch shows how."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import Any

from xnb.model.axes import is_int
from xnb.worker.capture.parts import NUMBER, Parts, numbers_in
from xnb.worker.capture.recipe import run
from xnb.worker.capture.recorder import source_of
from xnb.worker.capture.space import WHOLE, Space
from xnb.worker.capture.statements import Untraceable

_SMALLEST = 10  # a smaller number is too likely to stand for something else as well


def with_size(parts: Parts, space: Space, asked: list[Any]) -> Parts:
    """`asked` has the values of the variables that the user wants as axes."""
    try:
        return _Size(parts, space, asked).moved()
    except Untraceable as why:
        return dataclasses.replace(parts, fixed_because=str(why))


class _Size:
    """The size is a number, so all that equals it moves. What only resembles it stops that."""

    def __init__(self, parts: Parts, space: Space, asked: list[Any]) -> None:
        self.parts, self.launch, self.space = parts, space.launch, space
        self.given = self.launch.arguments | self.launch.constants
        self.in_kernel = numbers_in([re.sub("#.*", "", source_of(self.launch.kernel))])
        self.n = self._choose(asked)
        self.statements = self._lines(parts.statements)
        self.here, self.there = (self._extents(n) for n in (self.n, self.n + 1))

    def _choose(self, asked: list[Any]) -> int:
        stated = numbers_in(self.parts.statements)
        sizes = {
            name: value
            for name, value in self.launch.arguments.items()
            if is_int(value) and value in stated and "stride" not in name.lower()
        }
        if "n" in self.parts.inputs:
            raise Untraceable("a tensor is called n")
        for size in (*asked, sizes.get("n"), sizes.get("N")):
            if is_int(size) and size in stated:
                return size
        lengths = [n for t in self.launch.arguments.values() for n in getattr(t, "shape", ())]
        return max(sizes.values() or [n for n in lengths if n in stated], default=0)

    def _extents(self, n: int) -> dict[str, int]:
        """Each length, stride and count of the tensors, by the expression that gives it."""
        if self.n < _SMALLEST or self.n in self.in_kernel:
            raise Untraceable("xnb cannot tell which numbers of the launch are its size")
        scope, found = run(self.statements, {"n": n}), {"n": n}
        for key, name in self.parts.inputs.items():
            tensor, text = scope[name], f"inputs[{key!r}]"
            found |= {f"{text}.shape[{i}]": each for i, each in enumerate(tensor.shape)}
            found |= {f"{text}.stride({i})": each for i, each in enumerate(tensor.stride())}
            found[f"{text}.numel()"] = tensor.numel()
        return found

    def moved(self) -> Parts:
        parts, space = self.parts, self.space
        if unknown := [k for k in self.launch.heuristics if k not in {*parts.derived, "num_warps"}]:
            raise Untraceable(f"a heuristic may compute {unknown[0]} from the size")
        constants, derived = (
            dict(parts.constants),
            {k: self._formula(v) for k, v in parts.derived.items()},
        )
        for name in [
            name for name in constants if name not in space.tiles and not name.startswith("num_")
        ]:
            text = self._argument(name, constants[name])
            if text != constants[name]:
                derived = {name: text} | derived
                del constants[name]
        guards = []
        longest = max(length for text, length in self.here.items() if ".shape" in text)
        for tile in [tile for tile in space.whole if self.given[tile] >= self.n]:
            guards += [
                f"if meta[{tile!r}] < n:",
                f"    raise NotImplementedError('{tile} must be at least n: {WHOLE}')",
            ]
            if self.n == longest and len(space.whole) == 1:
                notes = [note for note in parts.notes if not note.endswith(WHOLE)]
                parts = dataclasses.replace(parts, limits=parts.from_one(tile), notes=notes)
        return dataclasses.replace(
            parts,
            n=self.n,
            notes=parts.notes + self._which(),
            fixed_because=None,
            statements=self.statements,
            inputs=parts.inputs | {"n": "n"},
            constants=constants,
            derived=derived,
            grid=[self._grid(axis) for axis in range(3)],
            arguments={name: self._argument(name, text) for name, text in parts.arguments.items()},
            before=guards + parts.before,
            after=self._lines(parts.after),
            reference=self._lines(parts.reference),
        )

    def _which(self) -> list[str]:
        lengths = {length for text, length in self.here.items() if ".shape" in text}
        sizes = {
            k: v
            for k, v in self.given.items()
            if k in self.parts.arguments
            and is_int(v)
            and v in lengths
            and "stride" not in k.lower()
        }
        same = [name for name, size in sizes.items() if size == self.n]
        is_plain = len(sizes) < 2 or same in ([], ["n"])
        return [] if is_plain else [f"The axis n sets {', '.join(same)}."]

    def _resembles(self, number: float) -> bool:
        n = self.n
        made_of_n = [1 / n, math.sqrt(n), n**-0.5, n / 2, n // 2, n / 4, n // 4, -(-n // 2)]
        made_of_n += [n - 2, n - 1, n, n + 1, n + 2, 1 << (n - 1).bit_length()]
        made_of_n += [
            -(-n // self.given[tile])
            for tile in self.space.tiles
            if self.space.moves(tile) and tile not in self.space.slots
        ]
        made_of_n += [each for d in self.in_kernel if d > 1 for each in (n // d, -(-n // d))]
        is_multiple = number > n and number % n == 0
        return number not in (0, 1) and (
            is_multiple or any(math.isclose(number, each) for each in made_of_n)
        )

    def _unexplained(self, number: float) -> Untraceable:
        return Untraceable(f"the number {number:g} may have been computed from the size {self.n}")

    def _lines(self, lines: list[str]) -> list[str]:
        for number in numbers_in(lines) - {self.n}:
            if self._resembles(number):
                raise self._unexplained(number)
        return [NUMBER.sub(lambda m: "n" if float(m[0]) == self.n else m[0], s) for s in lines]

    def _number(self, number: int, is_stride: bool = False) -> str:
        """An expression that follows n, or the number if it has nothing to do with n."""
        equal = [text for text, each in self.here.items() if each == number]
        equal = [text for text in equal if (".stride" in text) == is_stride] or equal
        if len({self.there[text] for text in equal}) > 1 or not equal and self._resembles(number):
            raise self._unexplained(number)
        return equal[0] if equal and self.there[equal[0]] != number else str(number)

    def _argument(self, name: str, text: str) -> str:
        value: Any = self.given.get(name)
        if is_int(value):
            return self._number(value, "stride" in name.lower())
        if isinstance(value, float) and self._resembles(value):
            raise self._unexplained(value)
        if not isinstance(value, float | str) and any(map(self._resembles, numbers_in([text]))):
            raise Untraceable(f"{name} may have been computed from the size {self.n}")
        return text

    def _formula(self, text: str) -> str:
        return NUMBER.sub(lambda m: self._number(int(m[0])) if m[0].isdigit() else m[0], text)

    def _grid(self, axis: int) -> str:
        text = self.parts.grid[axis]
        is_explained = text == "1" or numbers_in([text]) & set(self.here.values()) - {1}
        if axis in self.space.guessed or not is_explained:
            raise Untraceable("the grid does not show how it follows the size")
        return self._formula(text)
