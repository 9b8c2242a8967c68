"""Generate a well-defined and exact kernel from a seed and a number."""

from __future__ import annotations

import contextlib
import itertools
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xnb.hunting import program
from xnb.hunting.blanks import DIMENSIONS, Blanks, KernelValues, length_of
from xnb.hunting.operations import (
    LOAD,
    LOADS,
    MASKS,
    OFFSETS,
    OPERATIONS,
    RANGES,
    STORE,
    TILES,
    Operation,
)
from xnb.hunting.program import (
    BODY,
    DTYPES,
    GeneratedKernel,
    Language,
    Statement,
    Tile,
    Unfit,
    Value,
)
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.vendors import Vendor

WARPS = Vendor.main_option[1]
MAX_PER_THREAD = 32  # more is slow to compile, and seldom wrong in a new way
_MAX_ELEMENTS = 4096
_TRIES = 24  # of one operation, with other operands each time
_ALWAYS = ("arithmetic", "reduction", "reshape")  # so much else goes wrong only beside these


def generate(seed: int, number: int, added: Sequence[Operation] = ()) -> GeneratedKernel:
    dice = random.Random(f"{seed} {number}")
    families: dict[str, list[Operation]] = {}
    for operation in (*OPERATIONS, *added):
        families.setdefault(operation.family, []).append(operation)
    # A few families to a kernel bring their operations together more often than all of them would.
    chosen = dice.sample(sorted(families.keys() - {"store", "tile", "index"}), dice.randint(1, 3))
    chosen += dice.sample([*_ALWAYS, "scan", "broadcast"], dice.randint(1, 3))
    chosen += [dice.choice(added).family] if added and dice.random() < 0.5 else []
    tiles = _tiles(dice, smallest=16 if {"dot", "descriptor"} & set(chosen) else 2)
    builder = Builder(dice, tiles, [families[name] for name in chosen])
    builder.begin()
    builder.compute(dice.randint(3, 8))
    builder.store_unused()
    configs = _configs(dice, tiles)
    return GeneratedKernel(program.without_dead(builder.statements), configs)


def _tiles(dice: random.Random, smallest: int) -> list[Tile]:
    sizes = [2**power for power in range(1, 9) if 2**power >= smallest]
    every = [(m, n) for m in sizes for n in sizes if 16 <= m * n <= 2048 and m <= 128]
    first = dice.choice(every)
    return [first, dice.choice([t for t in every if t[0] != first[0] and t[1] != first[1]])]


def _configs(dice: random.Random, tiles: list[Tile]) -> tuple[Config, ...]:
    configs: list[Config] = []
    for (m, n), count in zip(tiles, (2, 1)):
        allowed = [warps for warps in WARPS if m * n <= MAX_PER_THREAD * 32 * warps]
        # Few warps give each thread several elements, and many give several threads the same one.
        some = [allowed[0], dice.choice(allowed[1:])] if count == 2 else [dice.choice(allowed)]
        configs += [{"M": m, "N": n, "num_warps": warps} for warps in some]
    return tuple(configs)


class Builder:
    """Builds a kernel. It adds a statement only after NumPy has run it at each tile."""

    def __init__(
        self, dice: random.Random, tiles: list[Tile], families: list[list[Operation]]
    ) -> None:
        self._dice, self._families = dice, families
        self._dtypes = [dice.choice(list(DTYPES)), dice.choice(["int32", "float32", *DTYPES])]
        self._numbers = itertools.count()
        self._depth = 0
        self.variables = program.start(tiles)
        self.scope = KernelValues()
        self.statements: list[Statement] = []
        self.objection = ""  # to the last operation that was not added

    def begin(self) -> None:
        dice = self._dice
        for operation in RANGES:
            self.add(operation)
        for _ in range(dice.choice((0, 0, 1, 2, 3))):
            self.add(dice.choice(OFFSETS))
        for _ in range(dice.choice((0, 1, 1, 1, 1, 2, 2))):
            self.add(dice.choice(TILES))
        for _ in range(dice.randint(1, 2)):
            self.add(dice.choice(MASKS))
        for _ in range(dice.randint(1, 2)):
            if not self.add(dice.choice(LOADS)):
                self.add(LOAD)

    def compute(self, count: int) -> None:
        for _ in range(3 * count):
            if count and self.add(self._dice.choice(self._dice.choice(self._families))):
                count -= 1

    def store_unused(self) -> None:
        for place, statement in enumerate(list(self.statements)):
            # A loop's own body does not count, or the compiler would drop the loop.
            used = [each.names for each in program.walk(self.statements[place + 1 :])]
            value = statement.value
            is_idle = value in self.scope.offsets or statement.operation in MASKS
            if value and not is_idle and not any(value.name in names for names in used):
                self.add(STORE, value)
        if not any(each.output for each in self._everything()):
            self.add(STORE, self.scope.values[-1])

    def _everything(self) -> Iterator[Statement]:
        return program.walk(self.statements)

    def add(self, operation: Operation, subject: Value | None = None) -> bool:
        is_loop = "{step}" in operation.triton
        if BODY in operation.triton and (self._depth > 1 or (is_loop and self.scope.step)):
            return False
        for _ in range(_TRIES):
            blanks = Blanks(operation, next(self._numbers), self.scope, self._dice, self._dtypes)
            if subject:
                blanks.take(subject)
            try:
                self._append(self._statement(blanks), blanks)
                return True
            except Unfit as objection:
                self.objection = str(objection)
            except KeyError as blank:
                raise XnbError(
                    f"The operation {operation.name!r} needs the blank {blank}, which is unknown "
                    "or missing. docs/test-a-compiler.md lists the blanks."
                ) from None
        return False

    def _statement(self, blanks: Blanks) -> Statement:
        operation = blanks.operation
        triton, numpy = operation.triton, operation.numpy or operation.triton.replace("tl.", "np.")
        if "{v}" not in triton and "{out}" not in triton:
            triton, numpy = "{v} = " + triton, "{v} = " + numpy
        body: tuple[Statement, ...] = ()
        if BODY in triton:
            body = self._body(blanks, triton, numpy)
        texts: dict[Language, str] = {"triton": blanks.fill(triton, "triton")}
        texts["numpy"] = blanks.fill(numpy, "numpy")
        checked = blanks.fill(f"require({operation.requires})\n{numpy}", "checked")
        assignment = rf"(?m)^( *{blanks.name} = )(.*)"
        texts["checked"] = re.sub(assignment, rf"\1exact(\2, {blanks.dtype!r})", checked)
        if BODY in triton:  # a variable that a loop or a branch changes keeps its shape
            first = blanks.fill(numpy.partition("\n")[0].partition(" = ")[2], "numpy")
            texts["checked"] += f"\nrequire(np.shape({blanks.name}) == np.shape({first}))"
        if operation.family == "branch":  # Triton compiles it even if no program takes it
            taken = re.sub(r"(?m)^if .*", "if True:", texts["checked"])
            texts["checked"] = f"{taken}\n{texts['checked']}"
        return Statement(operation, texts, output=blanks.output, body=body)

    def _body(self, blanks: Blanks, triton: str, numpy: str) -> tuple[Statement, ...]:
        """Choose a body for the first iteration. The whole loop is checked afterwards."""
        first_line = blanks.fill(numpy.partition("\n")[0], "numpy")
        blanks.fill(triton.partition("\n")[0], "triton")
        step = blanks.fill("{step}", "numpy") if "{step}" in triton else None
        entry = Statement(blanks.operation, {"checked": f"{first_line}\n{step or '_'} = 0"})
        with self._inside(step) as inner:
            self.variables = program.run([entry], self.variables)
            carried = self._value(blanks.name, blanks.dtype, self.variables)
            self.scope.values.append(carried)
            if step:
                moved = Operation("index", "moved by the loop", f"{{at}} + {step} * {{p}}")
                self.add(moved)
                self.add(self._dice.choice(LOADS))
            self.compute(self._dice.randint(0, 2))
            if self._dice.random() < 0.5:
                self.add(STORE, self._dice.choice([carried, self.scope.values[-1]]))
            # The lines after the body use its values, but `requires` stands before it.
            blanks.scope = replace(blanks.scope, values=self.scope.values)
            return tuple(inner)

    @contextlib.contextmanager
    def _inside(self, step: str | None) -> Iterator[list[Statement]]:
        outer = self.scope, self.statements, self.variables
        scope = self.scope
        self.scope = KernelValues(list(scope.values), list(scope.offsets), step or scope.step)
        self.statements = []
        self._depth += 1
        try:
            yield self.statements
        finally:
            self.scope, self.statements, self.variables = outer
            self._depth -= 1

    def _append(self, statement: Statement, blanks: Blanks) -> None:
        after = program.run([statement], self.variables)
        if not statement.output:
            value = self._value(blanks.name, blanks.dtype, after)
            statement = replace(statement, value=value)
            self.scope.values.append(value)
            if statement.operation.family in ("index", "tile"):
                self.scope.offsets.append(value)
        self.variables = after
        self.statements.append(statement)

    def _value(self, name: str, dtype: str, all_variables: list[program.Variables]) -> Value:
        """Describe a variable. Its shape is named after the lengths that it has at the tiles."""
        shapes = [np.shape(variables[name]) for variables in all_variables]
        if len(shapes[0]) > 3 or any(np.prod(shape) > _MAX_ELEMENTS for shape in shapes):
            raise Unfit("the result is too large")
        tiles = [(variables["M"], variables["N"]) for variables in all_variables]
        names = {tuple(length_of(d, *tile) for tile in tiles): d for d in reversed(DIMENSIONS)}
        if not all(lengths in names for lengths in zip(*shapes)):
            raise Unfit("a side of the result has no name")
        return Value(name, dtype, tuple(names[lengths] for lengths in zip(*shapes)))


def check_operation(operation: object) -> None:
    """Raise if a user's row could never be used."""
    if not isinstance(operation, Operation):
        raise XnbError(f"{operation!r} is no operation. Make each with xnb.Operation(...).")
    if operation.dtype not in ("", "bool", *DTYPES):
        raise XnbError(f"The dtype of {operation.name!r} must be bool or in {', '.join(DTYPES)}.")
    for seed in range(50):
        dice = random.Random(seed)
        builder = Builder(dice, _tiles(dice, smallest=16 if seed % 2 else 2), [LOADS])
        builder.begin()
        if builder.add(operation):
            return
    raise XnbError(
        f"The operation {operation.name!r} never gave an exact result in NumPy. Correct it. "
        f"The last try ended with: {builder.objection}"
    )
