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


def with_size(parts: Parts, space: Space, asked: list[Any], stated: set[int]) -> Parts:
    """`asked` has the values of the variables that the user wants as axes.

    `stated` has the numbers that the code spells out, and so does not compute.
    """
    try:
        return _Size(parts, space, asked, stated).moved()
    except Untraceable as why:
        return dataclasses.replace(parts, fixed_because=str(why))


class _Size:
    """The size is a number, so all that equals it moves. What only resembles it stops that."""

    def __init__(self, parts: Parts, space: Space, asked: list[Any], stated: set[int]) -> None:
        self.parts, self.launch, self.space = parts, space.launch, space
        self.given = self.launch.arguments | self.launch.constants
        self.in_kernel = numbers_in([re.sub("#.*", "", source_of(self.launch.kernel))])
        self.n, self.stated = self._choose(asked), stated
        if self.n < _SMALLEST:
            raise Untraceable(f"a size under {_SMALLEST} cannot be told from other numbers")
        if self.n in self.in_kernel:
            raise Untraceable(f"the kernel's source has the number {self.n} too")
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
        if parts.expected and not self._reference_follows():
            raise Untraceable("the expected values are plain numbers")
        constants = dict(parts.constants)
        derived = {name: self._formula(text) for name, text in parts.derived.items()}
        for name, old in parts.constants.items():
            is_free = name in space.tiles or name not in self.launch.kernel.arg_names
            text = old if is_free else self._argument(name, old)
            if text != old and space.flow.sizes_lanes(name):
                raise Untraceable(f"{name} has the same value, and sizes a tile")
            if text != old:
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

    def _reference_follows(self) -> bool:
        lines = [*self.parts.reference, *self.parts.expected.values()]
        return self.n in numbers_in(lines) or any("inputs[" in line for line in lines)

    def _which(self) -> list[str]:
        """A note, where the launch has several sizes."""
        lengths = {length for text, length in self.here.items() if ".shape" in text}
        names = [k for k in self.launch.kernel.arg_names if k not in self.space.tiles]
        sizes = [k for k in names if is_int(self.given.get(k)) and self.given[k] in lengths]
        sizes = [name for name in sizes if "stride" not in name.lower()]
        same = [name for name in sizes if self.given[name] == self.n]
        is_plain = len(sizes) < 2 or same in ([], ["n"])
        return [] if is_plain else [f"These arguments move with the axis n: {', '.join(same)}."]

    def _resembles(self, number: float) -> bool:
        n = self.n
        if number != n and number in self.stated:
            return False
        made_of_n = [1 / n, math.sqrt(n), n**-0.5, n / 2, n // 2, n / 4, n // 4, -(-n // 2)]
        made_of_n += [n - 2, n - 1, n, n + 1, n + 2, 1 << (n - 1).bit_length()]
        made_of_n += [n * (n - 1) / 2, n * (n + 1) / 2]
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
