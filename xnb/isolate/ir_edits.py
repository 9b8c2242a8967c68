"""Make a case that holds TTIR or TTGIR smaller. The compiler judges whether each text is valid."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from xnb.importers.compile_only import string_literal
from xnb.ir.mlir import VALUE, IrOperation, Lines, operations_in, split_list, without_locations

_NUMBER = re.compile(r"(tensor<(?:\d+x)*)?(i\d+|b?f\d+\w*)(?(1)[,>].*)")


def operations(case_text: str) -> int:
    """Count the operations in the functions, but for those that only end a block."""
    held = _held_ir(case_text)
    return _size(held[1])[0] if held else 0


def smaller_texts(case_text: str) -> Iterator[str]:
    """Offer texts with fewer operations, or as many in less text, the boldest first."""
    held = _held_ir(case_text)
    if not held:
        return
    head, given, tail = held
    lines = without_locations("\n".join(given)).split("\n")
    seen = set()
    for edited in _edits(lines):
        smaller = _without_unused_aliases(edited)
        ir = "\n".join(smaller)
        if ir not in seen and _size(smaller) < _size(given):
            seen.add(ir)
            yield head + string_literal(ir) + tail


def _held_ir(case_text: str) -> tuple[str, Lines, str] | None:
    """Split a case into the text before the IR's literal, the IR, and the text after it."""
    for node in ast.parse(case_text).body:
        match node:
            case ast.Assign([ast.Name("IR")], ast.Constant(str(ir)) as value):
                literal = ast.get_source_segment(case_text, value) or ""
                head, _, tail = case_text.rpartition(literal)
                return head, ir.rstrip("\n").split("\n"), tail
    return None


def _size(lines: Lines) -> tuple[int, int]:
    return sum(op.name != "tt.func" for op in operations_in(lines)), sum(map(len, lines))


def _edits(lines: Lines) -> Iterator[Lines]:
    yield lines
    ops = operations_in(lines)
    ends = [op for op in ops if not op.is_used(lines)]
    step = max(1, len(ends) // 2)
    while step:
        for at in range(0, len(ends), step):
            yield _pruned(_without(lines, ends[at : at + step]), lines)
        step //= 2
    unwrapped = [edit for op in ops for edit in _unwrapped(lines, op)]
    changed = unwrapped + [edit for op in ops for edit in _replaced(lines, op, ops)]
    yield from sorted((_pruned(each, lines) for each in changed), key=_size)
    yield _without_unused_arguments(lines, ops)
    # These prune nothing, since a lowering can fail on a value that nothing uses.
    yield from (_without(lines, [op]) for op in ends)
    yield from unwrapped


def _without(lines: Lines, ops: list[IrOperation]) -> Lines:
    gone = {at for op in ops for at in range(op.start, op.end)}
    return [line for at, line in enumerate(lines) if at not in gone]


def _pruned(lines: Lines, before: Lines) -> Lines:
    """Remove what has become dead. What was dead before stays, since it may be the fault."""
    was_dead = {(op.name, *op.results) for op in operations_in(before) if not op.is_used(before)}
    while True:
        ops = (op for op in operations_in(lines) if (op.name, *op.results) not in was_dead)
        dead = [op for op in ops if op.is_pure(lines) and not op.is_used(lines)]
        if not dead:
            return lines
        lines = _without(lines, dead)


def _renamed(lines: Lines, names: dict[str, str]) -> Lines:
    def new_name(match: re.Match[str]) -> str:
        name, mark, number = match[0].partition("#")
        return names.get(match[0]) or names.get(name, name) + mark + number

    return [VALUE.sub(new_name, line) for line in lines]


def _spliced(lines: Lines, op: IrOperation, new: Lines, values: list[str]) -> Lines:
    """Put new lines in an operation's place, and use other values for its results."""
    users = _renamed(lines[op.end : op.scope_end], dict(zip(op.results, values)))
    return [*lines[: op.start], *new, *users, *lines[op.scope_end :]]


def _replaced(lines: Lines, op: IrOperation, ops: list[IrOperation]) -> Iterator[Lines]:
    if not op.results or op.name == "arith.constant" or len(op.types) != len(op.results):
        return
    visible = (each for each in ops if each.end <= op.start < each.scope_end)
    typed = {value: kind for each in visible for value, kind in zip(each.results, each.types)}
    for function in (each for each in ops if each.start < op.start < each.end):
        typed |= function.arguments(lines)
    operands = [value for value in VALUE.findall(lines[op.start]) if value in typed]
    earlier = {typed[value]: value for value in reversed([*operands, *typed])}
    if all(kind in earlier for kind in op.types):
        yield _spliced(lines, op, [], [earlier[kind] for kind in op.types])
    numbers = [_NUMBER.fullmatch(kind) for kind in op.types]
    if all(number or kind in earlier for number, kind in zip(numbers, op.types)):
        new, values = [], []
        for result, kind, number in zip(op.results, op.types, numbers):
            values.append(re.sub(r"%(.*)#", r"%v\1_", result))
            if number:  # one, since the compiler folds more away around a zero
                one = "1" if number[2][0] == "i" else "1.0"
                one = f"dense<{one}>" if number[1] else one
                new.append(f"{op.indent}{values[-1]} = arith.constant {one} : {kind}")
            else:
                values[-1] = earlier[kind]
        yield _spliced(lines, op, new, values)


def _unwrapped(lines: Lines, op: IrOperation) -> Iterator[Lines]:
    """Put a loop's first round, or one side of a branch, in the place of the whole."""
    if op.name not in ("scf.for", "scf.if"):
        return
    header = lines[op.start].partition(op.name)[2]
    first_values = dict(re.findall(rf"({VALUE.pattern}) = ({VALUE.pattern})", header))
    for start, end in op.regions:
        body = [line.removeprefix("  ") for line in lines[start:end]]
        # A name that ended with the region may be used again after it.
        inner = {value.partition("#")[0] for each in operations_in(body) for value in each.results}
        later = set(re.findall(r"%[\w.$-]+", "\n".join(lines[op.end : op.scope_end])))
        body = _renamed(body, {v: f"%v{v[1:]}_{op.start}" for v in inner & later} | first_values)
        yielded = VALUE.findall(body.pop()) if body and "scf.yield" in body[-1] else []
        yield _spliced(lines, op, body, yielded)


def _without_unused_arguments(lines: Lines, ops: list[IrOperation]) -> Lines:
    """Drop the kernel's unused arguments. The case passes none."""
    lines = [*lines]
    for op in ops:
        found = re.fullmatch(r"(\s*tt\.func (?:public )?@[^(]+\()(.*)(\)[^()]*)", lines[op.start])
        if found:
            used = set(VALUE.findall("\n".join(lines[op.start + 1 : op.end])))
            kept = [each for each in split_list(found[2]) if each.partition(":")[0] in used]
            lines[op.start] = found[1] + ", ".join(kept) + found[3]
    return lines


def _without_unused_aliases(lines: Lines) -> Lines:
    kept: Lines = []
    used: set[str] = set()
    for line in reversed(lines):
        alias = re.match(r"([#!][\w.$]+) = ", line)
        if not alias or alias[1] in used:
            kept.append(line)
            used.update(re.findall(r"[#!][\w.$]+", line))
    return kept[::-1]
