"""Show an isolated finding: the small kernel, its result, the passes and the original."""

from __future__ import annotations

import ast
import contextlib
import difflib
import re
import textwrap
from collections.abc import Sequence

from xnb.findings import groups, known_errors
from xnb.findings.blocks import Block, bullets, listing, paragraph, table
from xnb.findings.changes import MAX_IR_LINES
from xnb.findings.isolated import Isolated, isolated_findings
from xnb.findings.markdown import code, wrap
from xnb.model import lanes
from xnb.model.errors import XnbError, require
from xnb.model.isolation import Cure, Isolation, Shrinking
from xnb.model.records import Record, Run
from xnb.pysource.reading import (
    all_nodes,
    first_line,
    is_jit,
    names_in,
    reachable,
    text_of,
    top_statements,
)
from xnb.views.code import Highlighted

_WHOLE_LINES = 60  # of a longer original, only the surroundings of the marks are shown
_CONTEXT, _MAX_VALUES, _MAX_OUTPUTS = 2, 4, 2
_MAX_CHARACTERS, _MAX_LAUNCH_LINES, _MAX_LAUNCH_CHARACTERS = 8000, 30, 2000
_RIGHT = {"interpreter": "Triton's interpreter", "repeat": "another run"}
_KERNEL_IN_TEXT = re.compile(r"(?m)^[ \t]*(@triton\.jit|tt\.func)\b")
_ARGUMENT = re.compile(r"%([\w.]+): (?:!tt\.ptr<(\w+)[^>]*>|([\w!.]+))")


def _kernel_nodes(source: str) -> list[ast.stmt | ast.expr]:
    """Find the kernels. A case may hold its kernel or its IR in a string."""
    nodes = all_nodes(source)
    kernels = [n for n in nodes if isinstance(n, ast.FunctionDef) and is_jit(n)]
    strings = (n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return [*kernels] or [n for n in strings if _KERNEL_IN_TEXT.search(str(n.value))]


def _launch_nodes(source: str) -> list[ast.stmt]:
    """Find the kernels' constants, and the code that makes the arguments and launches."""
    statements = top_statements(source)
    kinds = ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign
    others = [node for node in statements if isinstance(node, kinds) and not is_jit(node)]
    return reachable(others, {"make_inputs", "launch"} | names_in(*filter(is_jit, statements)))


def _text(source: str, nodes: Sequence[ast.stmt | ast.expr]) -> str:
    return "\n\n\n".join(textwrap.dedent(text_of(source, node)) for node in nodes)


def _argument_types(run: Run, record: Record) -> str:
    """Return the last kernel's types, such as `*i8, i32`, or nothing if no TTIR is stored."""
    stages = record.kernels[-1]["ir"] if record.kernels else {}
    with contextlib.suppress(XnbError):
        ttir = run.artifact(stages.get("ttir", "")).decode(errors="replace")
        signature = re.search(r"tt\.func public .*", ttir)
        types = []
        for name, pointee, scalar in _ARGUMENT.findall(signature[0] if signature else ""):
            label = "" if re.fullmatch(r"arg\d+", name) else f"{name}: "
            types.append(label + (scalar or f"*{pointee}"))
        return ", ".join(types)
    return ""


def _marked_original(shrinking: Shrinking) -> str:
    """Number and mark the lines of the original kernels. The marks are a diff's, for their colours."""
    lines = shrinking["original"].split("\n")
    marks = dict.fromkeys(shrinking["kept_lines"], "+")
    if shrinking["offending_line"]:
        marks[shrinking["offending_line"]] = "!"
    nodes = _kernel_nodes(shrinking["original"])
    shown = {at for node in nodes for at in range(first_line(node), (node.end_lineno or 0) + 1)}
    if len(shown) > _WHOLE_LINES:
        shown &= {mark + step for mark in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    numbers = sorted(shown | marks.keys()) if marks else []
    width, rows = len(str(max(numbers, default=0))), []
    for previous, number in zip([None, *numbers], numbers):
        if previous and number > previous + 1:
            rows.append("  ..." if "".join(lines[previous : number - 1]).strip() else "")
        rows.append(f"{marks.get(number, ' ')} {number:>{width}}  {lines[number - 1]}".rstrip())
    return "\n".join(rows)


def cures_of(isolation: Isolation) -> list[Cure]:
    return isolation["passes"]["cures"] if "passes" in isolation else []


def cures_with_ir(isolation: Isolation) -> list[Cure]:
    return [cure for cure in cures_of(isolation) if "before" in cure]


def _comparable(ir: str) -> list[str]:
    """Return the lines without locations and the numbers of values, which one new operation shifts."""
    ir = re.sub(r"(?m)^#loc.*\n?| loc\((?:[^()\n]|\([^()\n]*\))*\)", "", ir)
    ir = re.sub(r"%\d+\b|(%[A-Za-z]\w*?)_\d+\b", lambda match: match[1] or "%_", ir)
    return ir.splitlines()[:MAX_IR_LINES]


def pass_diff(run: Run, name: str | None = None) -> Highlighted:
    """Show what a pass does to the small kernel's IR. The default is the first that is stored."""
    found = [cure for each in isolated_findings(run) for cure in cures_with_ir(each.stored)]
    if not found:
        raise XnbError(
            "No IR around a pass is stored. `isolate()` stores it for each pass that a failure needs."
        )
    name = found[0]["name"] if name is None else name
    require("pass", name, dict.fromkeys(cure["name"] for cure in found))
    cure = next(cure for cure in found if cure["name"] == name)
    if "after" not in cure:
        note = f"// {name} did not finish. This is its input."
        return Highlighted(f"{note}\n{cure['before']}", "ttgir")
    before, after = _comparable(cure["before"]), _comparable(cure["after"])
    lines = difflib.unified_diff(before, after, f"before {name}", f"after {name}", n=2, lineterm="")
    return Highlighted("\n".join(lines) or "The IR is the same.", "diff")


def excerpt(text: str, language: str) -> Block:
    """Show code that is set off from the words around it, and cut if it is long."""
    if len(text) > _MAX_CHARACTERS:
        shown = text[:_MAX_CHARACTERS].rpartition("\n")[0]
        more = text.count("\n") - shown.count("\n")
        text = f"{shown}\n# ... and {more:,} more lines"
    return listing(text, language).indented()


def isolated_blocks(run: Run, findings: groups.Findings) -> list[Block]:
    """Return a section for each isolated finding."""
    blocks = []
    for each in isolated_findings(run, findings):
        title = f"Failure {each.number} of {len(findings)}" if len(findings) > 1 else "The failure"
        blocks.append(Block(f"#### {title}, isolated", f"{title}, isolated:"))
        blocks += _small_case_blocks(each) + _original_blocks(each)
    return blocks


def _small_case_blocks(isolated: Isolated) -> list[Block]:
    """Show the kernel, its result beside the right one, the passes and the versions."""
    source = isolated.small.source.text
    blocks = [paragraph(" ".join(isolated.setting()), bold=isolated.headline())]
    kernel, launch = _text(source, _kernel_nodes(source)), _text(source, _launch_nodes(source))
    is_short = launch.count("\n") < _MAX_LAUNCH_LINES and len(launch) < _MAX_LAUNCH_CHARACTERS
    if kernel:
        whole = f"{kernel}\n\n\n{launch}" if is_short and kernel not in launch else kernel
        blocks.append(excerpt(whole.strip(), "python"))
    if types := _argument_types(isolated.small, isolated.failing):
        blocks.append(paragraph(f"Its arguments were compiled as {code(types)}."))
    cause = " ".join(isolated.cause())
    answers = [(f"{heading}:", " ".join(said)) for heading, said in isolated.answers().items()]
    items = Block(
        bullets([cause, *(f"**{heading}** {said}" for heading, said in answers)]).markdown,
        "\n".join(wrap(item, "- ") for item in [cause, *map(" ".join, answers)]),
    )
    return [*blocks, *_result_blocks(isolated.failing), items]


def value_rows(digest: lanes.LaneDigest) -> list[list[str]]:
    """Return the first wrong values, each with its position and the right value."""
    return [
        [code(lanes.index_in(digest["shape"], at)), *lanes.numbers(got, want, digest["dtype"])]
        for at, got, want in lanes.wrong_values(digest)[:_MAX_VALUES]
    ]


def _result_blocks(record: Record) -> list[Block]:
    if not record.failed:
        return []
    if not record.lanes:
        error = known_errors.gist(record.message)
        return [paragraph(f"The error is: {code(error, 600)}")] if error else []
    blocks = []
    for digest in record.lanes[:_MAX_OUTPUTS]:
        stored, against = digest["output"], digest.get("against", "")
        name = "the output" if stored == "output" else code(lanes.output_name(stored))
        right = _RIGHT.get(against, "the reference")
        rows = [["position", "result", right], *value_rows(digest)]
        kind = code(f"{digest['dtype'].removeprefix('torch.')} {digest['shape']}")
        count, total = digest["count"], digest["total"]
        share = "the only value" if total == 1 else f"{count:,} of {total:,} values"
        differ = "differs" if count == 1 else "differ"
        said = f"In {name} ({kind}), {share} {differ} from {right}"
        said += ", which can be wrong too:" if against == "interpreter" else ":"
        blocks += [paragraph(said), table(rows).indented()]
    return blocks


def _original_blocks(isolated: Isolated) -> list[Block]:
    shrinking = isolated.stored["shrinking"]
    marked = _marked_original(shrinking)
    if not marked:
        return []
    said = f"In the original, `+` marks the lines that are left in {isolated.name}, in some form"
    said += ", and `!` the line that the checks point to:" if shrinking["offending_line"] else ":"
    return [paragraph(said), excerpt(marked, "diff")]
