"""An isolation as it is stored: before any shrinking, and with the smallest case so far."""

from __future__ import annotations

import ast
import dataclasses

from xnb.findings import blame, edges
from xnb.isolate import trees
from xnb.isolate.checker import Checked
from xnb.isolate.draft import last_line
from xnb.isolate.ir_edits import operations
from xnb.model.axes import key_of
from xnb.model.isolation import Isolation, Shrinking
from xnb.model.lines import lines_of
from xnb.model.records import Record, Run
from xnb.model.store import small_run

_NO_KERNEL = "Only its sizes could be shrunk, because the kernel's source is not in the test case."
_NO_TIME = "It was not shrunk, because it was stopped before the first step."


def unshrunk(run: Run, group: list[Record]) -> Isolation:
    """Its small case is the sweep's own."""
    record = _starting_point(run, group)
    passing = _good_neighbour(run, record)
    configs = [each.config for each in (record, passing) if each]
    plans = [{name: [value] for name, value in config.items()} for config in configs]
    part = dataclasses.replace(run.narrowed(plans, map(key_of, configs)), trials=[], isolations={})
    count = count_statements(run, run.source.text)
    return {
        "config": record.config,
        "status": record.status,
        "cause": record.cause,
        "blame": blame.of_group(run, group).blame,
        "small": list(map(dict, lines_of(part))),
        "failing": record.config,
        "passing": passing.config if passing else None,
        "shrinking": Shrinking(
            original=run.source.text,
            kept_lines=[],
            offending_line=None,
            statements_before=count,
            statements_after=count,
            candidates=0,
            seconds=0,
            note=_NO_TIME,
        ),
    }


def shrunk(
    earlier: Isolation, best: Checked, original: str, candidates: int, seconds: float
) -> Isolation:
    """Unless an earlier call got further."""
    count, before = count_statements(best.run, best.draft.text), earlier["shrinking"]
    if before["candidates"] and before["statements_after"] < count:
        return earlier
    found = earlier.copy()
    if best.run.source.text != small_run(earlier).source.text:  # these were for another kernel
        found.pop("passes", None)
        found.pop("versions", None)
    found["small"] = list(map(dict, lines_of(best.run)))
    found["failing"], found["passing"] = best.draft.failing, best.draft.passing
    found["shrinking"] = Shrinking(
        original=original,
        kept_lines=[] if best.draft.verbatim else _kept_lines(original, best.draft.tree),
        offending_line=next(iter(best.offending), None),
        statements_before=count_statements(best.run, original),
        statements_after=count,
        candidates=candidates,
        seconds=round(seconds, 1),
        note="" if best.draft.verbatim or trees.kernels(best.draft.tree) else _NO_KERNEL,
    )
    return found


def count_statements(run: Run, text: str) -> int:
    is_ir = "compile_only" in run.header["case"]
    return operations(text) if is_ir else trees.count_statements(ast.parse(text))


def _starting_point(run: Run, group: list[Record]) -> Record:
    """The smallest of the configurations from which the finding has its blame."""
    wanted = blame.of_group(run, group).blame
    for record in group:
        found = run.controls.get(key_of(record.config))
        if found and blame.judge(run, record, found).blame == wanted:
            return record
    return group[0]


def _good_neighbour(run: Run, record: Record) -> Record | None:
    """One with the same inputs if there is one, since only that can confirm the interpreter."""
    run = run.on_triton(run.triton_of(record.config))
    problem = {name: value for name, value in record.config.items() if edges.is_problem(run, name)}
    alike = [key for key, other in run.cells.items() if problem.items() <= other.config.items()]
    nearest = edges.nearest_passing(run.narrowed(run.plans, alike), record, run.axes)
    return nearest or edges.nearest_passing(run, record)


def _kept_lines(original: str, small: ast.Module) -> list[int]:
    left = [each for kernel in trees.kernels(small) for each in trees.statements(kernel)]
    kept = {line for each in left for line in trees.origins(each)}
    found = [each for each in trees.statements(ast.parse(original)) if each.lineno in kept]
    return sorted({line for each in found for line in range(each.lineno, last_line(each) + 1)})
