"""What shrinking starts from: the first wrong launch, frozen, or else the case as it is."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xnb.engine.evaluate import Evaluator
from xnb.engine.launches import Portable, Recorded
from xnb.isolate import trees
from xnb.isolate.draft import Draft
from xnb.isolate.subject import Subject
from xnb.model.axes import key_of
from xnb.model.launches import WrongLaunch, WrongLine
from xnb.model.program import Piece
from xnb.model.records import Run
from xnb.model.source import helper_modules
from xnb.model.store import launch_run


@dataclass(frozen=True)
class Start:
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
) -> Iterator[Start]:
    """`launch` is what the diagnosis found."""
    if launch and "case" in launch:
        frozen = Portable(launch_run(launch), launch["failing"], launch["passing"], launch["lines"])
        yield _of(frozen, launch["functions"], own, launch.get("line"))
    elif not launch or not run.program:
        yield from _frozen_now(evaluator, run, own, launch.get("line") if launch else None)
    if not run.program:
        yield Start(own, own.source.text)


def _frozen_now(
    evaluator: Evaluator, run: Run, own: Subject, line: WrongLine | None
) -> Iterator[Start]:
    """A case is frozen only if some of its kernel's source is outside it."""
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
        yield _of(frozen, functions, own, line)


def _of(frozen: Portable, functions: list[Piece], own: Subject, line: WrongLine | None) -> Start:
    record = frozen.run.cells[key_of(frozen.failing)]
    subject = Subject(frozen.run.source, record, frozen.passing, own.repeats)
    laid_out: list[str] = []
    for piece in sorted(functions, key=lambda piece: piece["line"]):
        if piece["line"] <= len(laid_out):  # two files' lines cannot be told apart
            return Start(subject, subject.source.text)
        laid_out += [""] * (piece["line"] - 1 - len(laid_out)) + piece["source"].split("\n")
    return Start(subject, "\n".join(laid_out) + "\n", dict(frozen.lines), line)


def cut_at_wrong_value(draft: Draft, line: WrongLine | None) -> Draft | None:
    """Return a frozen launch whose only output is its first wrong value. All else is then dead."""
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
    lanes = "".join(
        f" + tl.arange(0, {name}.shape[{at}])[{', '.join(':' if i == at else 'None' for i in range(len(shape)))}]"
        + "".join(f" * {name}.shape[{later}]" for later in range(at + 1, len(shape)))
        for at in range(len(shape))
    )
    size = math.prod(shape)
    store = ast.Expr(trees.expression(f"tl.store(seen + tl.program_id(0) * {size}{lanes}, {name})"))
    store.lineno = found[-1].lineno
    stores = [e for _, e in inside if isinstance(e, ast.Expr) and "store" in ast.unparse(e)]
    grid, dtype = ast.unparse(call.func.slice), line["lanes"]["dtype"]
    making = f"torch.zeros({grid}[0] * {size}, dtype=torch.{dtype}, device=next(iter(inputs.values())).device)"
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
