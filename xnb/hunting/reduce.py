"""Make a generated kernel plain, except for the operations that its failure needs.

This comes before `isolate`, and is much quicker: NumPy shows that a candidate is well defined.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xnb.engine.controls import REPEATS
from xnb.engine.evaluate import Evaluator
from xnb.engine.parallel import OutOfTime
from xnb.hunting import case_text
from xnb.hunting.blanks import cells_of, in_all_languages, product
from xnb.hunting.causes import cause_of, failure_of, is_plain
from xnb.hunting.log import AlarmProgress, Cause
from xnb.hunting.operations import CAST, LOAD, MASKS, RANGES, STORE, Operation
from xnb.hunting.program import (
    INPUT_LENGTH,
    PROGRAMS,
    GeneratedKernel,
    Statement,
    Value,
    render,
    walk,
    without_dead,
)
from xnb.hunting.screen import HuntPlan, run_all
from xnb.isolate.clock import Clock
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.source import Source
from xnb.stamps import fingerprint
from xnb.targets.target import Target
from xnb.workaround.candidates import Focus
from xnb.workaround.known import recognise
from xnb.workaround.proof import Bench

Statements = tuple[Statement, ...]


@dataclass(frozen=True)
class Reduced:
    program: GeneratedKernel  # with one configuration
    record: Record
    progress: AlarmProgress
    is_minimal: bool = False
    known: str | None = None  # the id of the known fault that it is like

    @property
    def cause(self) -> Cause:
        return cause_of(self.program, self.record, self.known)


def reduce(
    plan: HuntPlan, earlier: AlarmProgress, config: Config, seconds: float, target: Target
) -> Reduced | None:
    """Go on reducing from `earlier`, or return None if there was no time.

    The result's record is good if the kernel does not fail again.
    """
    clock, program = plan.clock(seconds), replace(plan.kernel(earlier.kernel), configs=(config,))
    for step in earlier.steps:
        program = next((each for each in _candidates(program) if _checksum(each) == step), program)
    progress = AlarmProgress(earlier.kernel, [*earlier.steps], [*earlier.rejected])
    repeats = REPEATS if target.abilities.on_device else 1  # there a fault may come and go
    best = None
    with plan.evaluator(target) as evaluator, contextlib.suppress(OutOfTime):
        ((_, record),) = run_all(evaluator, {0: program}, clock, repeats)
        best = Reduced(program, record, progress, is_minimal=not record.failed)
        while not best.is_minimal:
            programs = dict(enumerate(_untried(best)))
            for index, found in run_all(evaluator, programs, clock, repeats):
                if found.failed and failure_of(found) == failure_of(record):
                    progress.steps.append(_checksum(programs[index]))
                    best = Reduced(programs[index], found, progress)
                    break
                progress.rejected.append(_checksum(programs[index]))
            else:
                best = replace(best, is_minimal=True, known=_known(evaluator, best, clock, repeats))
    return best


def _known(evaluator: Evaluator, reduced: Reduced, clock: Clock, repeats: int) -> str | None:
    source = Source("reduced", case_text.single(reduced.program, {}, "A reduced kernel."))
    failure = replace(reduced.record, config=reduced.record.config | {"n": INPUT_LENGTH})
    with evaluator.temporary_folder() as folder:
        bench = Bench(evaluator, source, folder, repeats)
        return recognise(bench, failure, Focus(failure.config), clock)


def _untried(best: Reduced) -> list[GeneratedKernel]:
    """Return the well-defined candidates, the simplest first."""
    tile = (int(best.record.number("M")), int(best.record.number("N")))
    found, rejected = (
        {_checksum(each): each for each in _candidates(best.program)},
        set(best.progress.rejected),
    )
    fresh = (each for mark, each in found.items() if mark not in rejected and each.holds_at(tile))
    return sorted(fresh, key=_cost)


def _checksum(program: GeneratedKernel) -> str:
    return fingerprint(render(program.statements, "triton"))


def _cost(program: GeneratedKernel) -> int:
    def weight(statement: Statement) -> int:
        if is_plain(statement):
            return 1
        return 2 if statement.operation in (CAST, MASKS[0]) else 4

    return sum(map(weight, program.parts))


def _candidates(program: GeneratedKernel) -> Iterator[GeneratedKernel]:
    statements = program.statements
    edited = list(_edits(statements, statements))
    for flat in (statements, *_unwrapped(statements)):
        edited += [flat, *_stored_earlier(flat)]
    for each in edited:
        candidate = replace(program, statements=without_dead(each))
        if candidate.statements and _cost(candidate) < _cost(program):
            yield candidate


def _edits(block: Statements, whole: Statements) -> Iterator[Statements]:
    """Offer the block with one statement, at any depth, gone or plainer."""
    for at, statement in enumerate(block):
        before, after = block[:at], block[at + 1 :]
        if statement.output:
            yield before + after
        elif value := statement.value:
            yield from ((*before, plain, *after) for plain in _plain_forms(value))
            for operand in _operands(statement, whole):
                if operand.dtype == value.dtype:
                    yield before + _renamed(after, value.name, operand.name)
                elif value.dtype != "bool":
                    yield (*before, _cast(operand, value), *after)
        for body in _edits(statement.body, whole):
            yield (*before, replace(statement, body=body), *after)


def _operands(statement: Statement, whole: Statements) -> list[Value]:
    """Return the operands that could stand in a statement's place."""
    own, values = statement.value, [each.value for each in walk(whole) if each.value]
    used = [each for each in values if each.name in statement.names and each != own]
    return [each for each in used if own and each.shape == own.shape]


def _orders(value: Value) -> list[str]:
    """Write offsets for a value's elements, by rows and by columns."""
    axes = list(range(len(value.shape)))
    return list(dict.fromkeys(cells_of(value.shape, order) for order in (axes[::-1], axes)))


def _plain_forms(value: Value) -> Iterator[Statement]:
    for cells in _orders(value):
        if value.dtype == "bool":
            yield _assignment(MASKS[0], value, f"{cells} < limit" if value.shape else "pid < 1")
            continue
        source = f"src_{value.dtype}"
        yield _assignment(LOAD, value, f"tl.load({source} + ({cells}))", f"{source}[{cells}]")
        if value.dtype == "int32" and value.shape:
            yield _assignment(RANGES[0], value, cells)


def _cast(operand: Value, value: Value) -> Statement:
    name = operand.name
    return _assignment(CAST, value, f"{name}.to(tl.{value.dtype})", f"{name}.astype(int)")


def _assignment(operation: Operation, value: Value, triton: str, numpy: str = "") -> Statement:
    numpy = (numpy or triton).replace("tl.", "np.")
    return Statement(
        operation,
        {
            "triton": f"{value.name} = {triton}",
            "numpy": f"{value.name} = {numpy}",
            "checked": f"{value.name} = exact({numpy}, {value.dtype!r})",
        },
        value,
    )


def _renamed(block: Statements, old: str, new: str) -> Statements:
    return tuple(
        replace(
            each,
            texts={key: re.sub(rf"\b{old}\b", new, text) for key, text in each.texts.items()},
            body=_renamed(each.body, old, new),
        )
        for each in block
    )


def _unwrapped(block: Statements) -> Iterator[Statements]:
    """Put the body of a loop or a branch in its place, as in the first iteration."""
    for at, statement in enumerate(block):
        if statement.value and statement.body:
            first = {key: statement.texts[key].partition("\n")[0] for key in statement.texts}
            first["checked"] = first["numpy"]
            step = f"step{statement.value.name[1:]}"
            start = Statement(LOAD, first, statement.value)
            yield (*block[:at], start, *_renamed(statement.body, step, "0"), *block[at + 1 :])


def _stored_earlier(block: Statements) -> Iterator[Statements]:
    """End the block at one of its stores, or with a store of one of its values."""
    for at, statement in enumerate(block):
        start = (*(each for each in block[:at] if not each.output), statement)
        if (value := statement.value) and statement.operation.family != "tile":
            yield from ((*start, _store(value, cells)) for cells in _orders(value))
        yield start


def _store(value: Value, cells: str) -> Statement:
    size, dtype = product(value.shape), "int8" if value.dtype == "bool" else value.dtype
    output = Value(f"out{value.name[1:]}", dtype, (f"{PROGRAMS} * {size}",))
    offsets = f"pid * {size} + {cells}" if value.shape else "pid"
    texts = in_all_languages(f"{output.name}[{offsets}] = {value.name}")
    texts["triton"] = f"tl.store({output.name} + {offsets}, {value.name})"
    return Statement(STORE, texts, output=output)
