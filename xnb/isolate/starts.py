"""Choose what shrinking starts from: the first wrong launch, frozen, or else the case as it is."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xnb.engine.evaluate import Evaluator
from xnb.engine.launches import Portable, Recorded
from xnb.isolate.draft import Draft
from xnb.isolate.subject import Subject
from xnb.model.axes import key_of
from xnb.model.launches import FrozenFacts, WrongLaunch, WrongLine
from xnb.model.records import Run
from xnb.pysource import trees
from xnb.pysource.reading import helper_modules
from xnb.pysource.writing import lane_offsets
from xnb.store.journal import launch_run


@dataclass(frozen=True)
class ShrinkStart:
    subject: Subject
    original: str  # the text that its line numbers are of
    lines: dict[int, int] = field(default_factory=dict)  # from the subject's text to that one
    wrong_line: WrongLine | None = None

    def draft(self, is_ir: bool) -> Draft:
        text, subject = self.subject.source.text, self.subject
        tree = trees.parse(text, self.lines)
        return Draft(tree, subject.config, subject.passing, text if is_ir else None)


def starts(
    evaluator: Evaluator, run: Run, own: Subject, launch: WrongLaunch | None
) -> Iterator[ShrinkStart]:
    """Offer the starting points, the best first. `launch` is what the diagnosis found."""
    if launch and "case" in launch:
        frozen = Portable(launch_run(launch), launch["failing"], launch["passing"], launch["lines"])
        yield _of(frozen, launch, own, launch.get("line"))
    elif not launch or not run.program:
        yield from _frozen_now(evaluator, run, own, launch.get("line") if launch else None)
    if not run.program:
        yield ShrinkStart(own, own.source.text)


def _frozen_now(
    evaluator: Evaluator, run: Run, own: Subject, line: WrongLine | None
) -> Iterator[ShrinkStart]:
    """Freeze a case's launch, if some of its kernel's source is outside the case."""
    text = own.source.text
    is_whole = trees.kernels(ast.parse(text)) and not helper_modules(text)
    if "compile_only" in run.header["case"] or (is_whole and not run.program):
        return
    with evaluator.temporary_folder() as folder:
        suspect = next(Recorded(evaluator, own.source, own.config, folder).suspects(), None)
        functions = suspect.facts["functions"] if suspect else []
        if not suspect or {each["file"] for each in functions} == {f"{own.source.name}.py"}:
            return
        frozen = suspect.portable(own.record, None, own.source.name)
    if frozen:
        yield _of(frozen, suspect.facts, own, line)


def _of(frozen: Portable, launch: FrozenFacts, own: Subject, line: WrongLine | None) -> ShrinkStart:
    """Start from a frozen launch, with the line numbers of the kernel's own file.

    A helper from another file gets no numbers.
    """
    record = frozen.run.cells[key_of(frozen.failing)]
    subject = Subject(frozen.run.source, record, frozen.passing, own.repeats)
    by_name = {re.findall(r"def (\w+)", each["source"])[0]: each for each in launch["functions"]}
    file, lines = by_name.get(launch["kernel"], launch["functions"][0])["file"], dict(frozen.lines)
    for name, function in trees.functions(ast.parse(subject.source.text)).items():
        if name not in by_name or by_name[name]["file"] != file:
            inside = range(function.lineno, (function.end_lineno or 0) + 1)
            lines |= dict.fromkeys(lines.keys() & inside, 0)
    laid_out: list[str] = []
    for piece in sorted(launch["functions"], key=lambda each: (each["file"] != file, each["line"])):
        gap = piece["line"] - 1 - len(laid_out) if piece["file"] == file else 2
        laid_out += [""] * gap + piece["source"].split("\n")
    return ShrinkStart(subject, "\n".join(laid_out) + "\n", lines, line)


def cut_at_wrong_value(draft: Draft, line: WrongLine | None, keeps_loads: bool) -> Draft | None:
    """Return a frozen launch whose only output is its first wrong value. All else is then dead.

    With `keeps_loads` the load before it stays alive too, for a fault that needs both.
    """
    if not line or "lanes" not in line or "last" in line:
        return None
    name, shape = line["lanes"]["output"], line["lanes"]["shape"]
    functions = trees.functions(draft.tree)
    call: Any = next(filter(trees.is_launch, ast.walk(functions["launch"])))
    kernel = functions[trees.called(call)]
    inside = [(block, each) for block in trees.blocks(kernel) for each in block]
    found = [
        e
        for _, e in inside
        if e.lineno == line["place"]["line"] and name in trees.writes(ast.walk(e))
    ]
    if not found or kernel.args.defaults:
        return None
    lanes = lane_offsets([f"{name}.shape[{at}]" for at in range(len(shape))])
    size = math.prod(shape)
    store = ast.Expr(trees.expression(f"tl.store(seen + tl.program_id(0) * {size}{lanes}, {name})"))
    store.lineno = found[-1].lineno
    loads = [
        each
        for block, each in inside
        if found[-1] in block and each.lineno < store.lineno and ".load(" in ast.unparse(each)
        if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
    ]
    if keeps_loads and not loads:
        return None
    if keeps_loads:
        other = ast.unparse(loads[-1].targets[0])
        kept = ast.unparse(store).removesuffix(")") + f" - ({other} > 0))"
        store.value = trees.expression(kept)
    stores = [e for _, e in inside if isinstance(e, ast.Expr) and "store" in ast.unparse(e)]
    match call.func.slice:
        case ast.Tuple([ast.Constant(int(count)), *_]):
            length = str(count * size)
        case ast.Tuple([programs, *_]):
            length = ast.unparse(ast.BinOp(programs, ast.Mult(), ast.Constant(size)))
        case grid:
            length = f"{ast.unparse(grid)}[0] * {size}"
    first = next((ast.unparse(e) for e in call.args if ast.unparse(e).startswith("inputs[")), None)
    device = f"{first or 'next(iter(inputs.values()))'}.device"
    making = f"torch.zeros({length}, dtype=torch.{line['lanes']['dtype']}, device={device})"
    launch = functions["launch"]
    changes = trees.without(stores) | {
        found[-1]: [found[-1], store],
        kernel.args: ast.arguments(
            [], [ast.arg("seen"), *kernel.args.args], None, [], [], None, []
        ),
        launch.body[0]: [
            trees.assignment("seen", trees.expression(making), launch.lineno),
            ast.Expr(
                ast.Call(call.func, [ast.Name("seen", ast.Load()), *call.args], call.keywords)
            ),
        ],
        launch.body[-1]: ast.Return(ast.Name("seen", ast.Load())),
    }
    return Draft(trees.replaced(draft.tree, changes), draft.failing, draft.passing)
