"""A generated kernel: its statements in Triton and in NumPy, and the check that it is exact."""

from __future__ import annotations

import functools
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from xnb.hunting.operations import Operation
from xnb.model.axes import Config

Tile = tuple[int, int]  # M and N
Shape = tuple[str, ...]  # in terms of those
Variables = dict[str, Any]  # of one program at one tile, in NumPy
Language = Literal["triton", "numpy", "checked"]

PROGRAMS, ITERATIONS, INPUT_LENGTH = 2, 3, 16_384
SCALARS = {"limit": 48, "odd": 37}  # Triton specialises on a multiple of 16
BODY = "{body}"


class Dtype(NamedTuple):
    exact: range  # the whole numbers that it holds
    drawn: range  # those of its input


def _around_zero(size: int) -> range:
    return range(1 - size, size)


DTYPES = {
    "int8": Dtype(_around_zero(2**7), _around_zero(40)),
    "uint8": Dtype(range(2**8), range(100)),
    "int16": Dtype(_around_zero(2**15), _around_zero(100)),
    "int32": Dtype(_around_zero(2**31), _around_zero(100)),
    "int64": Dtype(_around_zero(2**31), _around_zero(100)),  # so that NumPy's products fit
    "float16": Dtype(_around_zero(2**11), _around_zero(20)),
    "bfloat16": Dtype(_around_zero(2**8), _around_zero(8)),
    "float32": Dtype(_around_zero(2**24), _around_zero(100)),
}


class Unfit(Exception):
    """The statement would not be well defined or exact here."""


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str  # it fits in this. Triton may hold it in a wider one
    shape: Shape


@dataclass(frozen=True)
class Statement:
    operation: Operation
    texts: dict[Language, str]
    value: Value | None = None
    output: Value | None = None  # the buffer that it writes
    body: tuple[Statement, ...] = ()

    def text(self, language: Language) -> str:
        inner = textwrap.indent(render(self.body, language), "    ")
        return self.texts[language].replace(f"    {BODY}\n", inner)

    @property
    def names(self) -> set[str]:
        """Return the names in its own lines."""
        return set(re.findall(r"\w+", f"{self.texts['triton']} {self.texts['checked']}"))


@dataclass(frozen=True)
class GeneratedKernel:
    statements: tuple[Statement, ...]
    configs: tuple[Config, ...]
    option: str = "num_warps"  # the one that they set beside M and N

    @property
    def parts(self) -> list[Statement]:
        return list(walk(self.statements))

    def holds_at(self, tile: Tile) -> bool:
        """Tell whether the kernel is well defined and exact at this tile."""
        try:
            run(self.statements, start([tile]))
        except Unfit:
            return False
        return True


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body)


def render(statements: Iterable[Statement], language: Language) -> str:
    return "".join(f"{statement.text(language)}\n" for statement in statements)


def without_dead(
    statements: Iterable[Statement], needed: set[str] | None = None
) -> tuple[Statement, ...]:
    needed = set() if needed is None else needed
    kept = []
    for statement in reversed(list(statements)):
        writes = any(each.output for each in walk([statement]))
        if writes or (statement.value and statement.value.name in needed):
            needed |= statement.names
            kept.append(replace(statement, body=without_dead(statement.body, needed)))
    return tuple(reversed(kept))


def drawing(dtype: str, length: object) -> str:
    """Write the NumPy expression for an input. RandomState is the same in any version."""
    drawn = DTYPES[dtype].drawn
    seed = list(DTYPES).index(dtype)
    return f"np.random.RandomState({seed}).randint({drawn.start}, {drawn.stop}, {length})"


def fits(values: Any, dtype: str) -> bool:
    if isinstance(values, tuple):
        return all(fits(each, dtype) for each in values)
    values = np.asarray(values)
    if dtype == "bool":
        return bool(values.dtype == bool)
    allowed = DTYPES[dtype].exact
    is_whole = values.dtype.kind == "i"
    return is_whole and int(values.min()) in allowed and int(values.max()) in allowed


def _exact(values: Any, dtype: str) -> Any:
    if not fits(values, dtype):
        raise Unfit(f"the value is no whole number that fits in {dtype}")
    return values


def _require(condition: object) -> None:
    if not condition:
        raise Unfit("what it requires does not hold")


def _spreads(part: Any, whole: Any) -> bool:
    """Tell if a mask broadcasts over its addresses. Older Tritons add no axis for that."""
    shape = np.shape(part)
    return len(shape) in (0, whole.ndim) and np.broadcast_shapes(shape, whole.shape) == whole.shape


@functools.cache
def _given() -> Variables:
    inputs = {f"src_{d}": eval(drawing(d, INPUT_LENGTH), {"np": np}).astype(int) for d in DTYPES}
    return {
        **inputs,
        **SCALARS,
        "np": np,
        "fits": fits,
        "exact": _exact,
        "require": _require,
        "inside": lambda at: at.min() >= 0 and at.max() < INPUT_LENGTH,
        "spreads": _spreads,
    }


def start(tiles: Iterable[Tile]) -> list[Variables]:
    return [_given() | {"M": m, "N": n, "pid": pid} for m, n in tiles for pid in range(PROGRAMS)]


def run(statements: Iterable[Statement], before: list[Variables]) -> list[Variables]:
    """Run the statements in NumPy, and return the variables afterwards, or raise Unfit."""
    statements = list(statements)
    outputs = [each.output for each in walk(statements) if each.output]
    text = "".join(f"{out.name} = np.zeros({out.shape[0]}, int)\n" for out in outputs)
    after = [dict(variables) for variables in before]
    try:
        code = compile(text + render(statements, "checked"), "<operation>", "exec")
        for variables in after:
            exec(code, variables)
    except Exception as error:  # NumPy's objections to the operands, or a user's own row
        raise Unfit(f"{type(error).__name__}: {error}") from None
    return after
