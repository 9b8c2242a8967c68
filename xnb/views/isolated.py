"""An isolated finding, as Markdown and for a terminal."""

from __future__ import annotations

import ast
import contextlib
import difflib
import re
import textwrap
import warnings
from collections.abc import Iterable

from xnb.findings import groups, known_errors
from xnb.findings.blocks import Block, bullets, listing, paragraph, table
from xnb.findings.changes import MAX_IR_LINES
from xnb.findings.isolated import Isolated, isolated_findings
from xnb.findings.markdown import code, wrap
from xnb.model import lanes
from xnb.model.errors import XnbError, require
from xnb.model.isolation import Cure, Isolation, Shrinking
from xnb.model.records import Record, Run
from xnb.model.source import first_line, is_jit
from xnb.views.code import Highlighted

_WHOLE_LINES = 60  # of a longer original, only the surroundings of the marks are shown
_CONTEXT = 2
_KERNEL_IN_TEXT = re.compile(r"(?m)^[ \t]*(@triton\.jit|tt\.func)\b")
_ARGUMENT = re.compile(r"%([\w.]+): (?:!tt\.ptr<(\w+)[^>]*>|([\w!.]+))")


def _statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")  # of escapes such as "\d"
        return ast.parse(source).body
    return []


def _span(node: ast.stmt | ast.expr) -> range:
    first = first_line(node)
    return range(first, (node.end_lineno or first) + 1)


def _kernel_spans(source: str) -> list[range]:
    """The numbers of each kernel's lines. A case may hold its kernel or its IR in a string."""
    nodes = [node for statement in _statements(source) for node in ast.walk(statement)]
    kernels = [_span(n) for n in nodes if isinstance(n, ast.FunctionDef) and is_jit(n)]
    strings = (n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    return kernels or [_span(n) for n in strings if _KERNEL_IN_TEXT.search(str(n.value))]


def _text(source: str, spans: list[range]) -> str:
    lines = source.split("\n")
    parts = ("\n".join(lines[span.start - 1 : span.stop - 1]) for span in spans)
    return "\n\n\n".join(map(textwrap.dedent, parts))


def kernel_text(source: str) -> str:
    return _text(source, _kernel_spans(source))


def launch_text(source: str) -> str:
    """The kernels' constants, and the code that makes the arguments and so gives their shapes."""
    statements = _statements(source)
    body = [node for node in statements if not is_jit(node)]
    wanted = {"make_inputs", "launch"} | _names_read(filter(is_jit, statements))
    used: set[ast.stmt] = set()
    while new := [node for node in body if node not in used and _names_bound(node) & wanted]:
        used.update(new)
        wanted |= _names_read(new)
    return _text(source, [_span(node) for node in body if node in used])


def _names_read(nodes: Iterable[ast.stmt]) -> set[str]:
    return {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}


def _names_bound(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    names = ast.walk(node) if isinstance(node, ast.Assign | ast.AnnAssign) else ()
    return {n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def argument_types(run: Run, record: Record) -> str:
    """As the last kernel was compiled, such as `*i8, i32`. Empty if no TTIR is stored."""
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


def marked_original(shrinking: Shrinking) -> str:
    """The kernels with line numbers. The marks are a diff's, which every renderer colours."""
    lines = shrinking["original"].split("\n")
    marks = dict.fromkeys(shrinking["kept_lines"], "+")
    if shrinking["offending_line"]:
        marks[shrinking["offending_line"]] = "!"
    shown = {number for span in _kernel_spans(shrinking["original"]) for number in span}
    if len(shown) > _WHOLE_LINES:
        shown &= {mark + step for mark in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    numbers = sorted(shown | marks.keys()) if marks else []
    width, rows = len(str(max(numbers, default=0))), []
    for previous, number in zip([None, *numbers], numbers):
        if previous and number > previous + 1:
            rows.append("  ..." if "".join(lines[previous : number - 1]).strip() else "")
        rows.append(f"{marks.get(number, ' ')} {number:>{width}}  {lines[number - 1]}".rstrip())
    return "\n".join(rows)


def cures_with_ir(isolation: Isolation) -> list[Cure]:
    cures = isolation["passes"]["cures"] if "passes" in isolation else []
    return [cure for cure in cures if "before" in cure]


def diff_around(cure: Cure) -> str:
    """Empty also for a pass that never returned, which has no IR after it."""
    if "after" not in cure:
        return ""
    before, after = _comparable(cure["before"]), _comparable(cure["after"])
    names = f"before {cure['name']}", f"after {cure['name']}"
    return "\n".join(difflib.unified_diff(before, after, *names, n=2, lineterm=""))


def _comparable(ir: str) -> list[str]:
    """Without source locations and the numbers of values, which one new operation shifts."""
    ir = re.sub(r"(?m)^#loc.*\n?| loc\((?:[^()\n]|\([^()\n]*\))*\)", "", ir)
    return re.sub(r"%\d+\b|(%[A-Za-z]\w*?)_\d+\b", lambda m: m[1] or "%_", ir).splitlines()[
        :MAX_IR_LINES
    ]


def pass_diff(run: Run, name: str | None = None) -> Highlighted:
    found = [cure for each in isolated_findings(run) for cure in cures_with_ir(each.stored)]
    if not found:
        raise XnbError(
            "No IR around a pass is stored. `isolate()` stores it for each pass that a failure needs."
        )
    name = found[0]["name"] if name is None else name
    require("pass", name, dict.fromkeys(cure["name"] for cure in found))
    cure = next(cure for cure in found if cure["name"] == name)
    if "after" not in cure:
        return Highlighted(
            f"// {name} did not finish. This is its input.\n{cure['before']}", "ttgir"
        )
    return Highlighted(diff_around(cure) or "The IR is the same.", "diff")


_MAX_VALUES = 4
_MAX_CHARACTERS = 8000
_MAX_OUTPUTS = 2
_MAX_LAUNCH_LINES = 30
_MAX_LAUNCH_CHARACTERS = 2000
_RIGHT = {"interpreter": "Triton's interpreter", "repeat": "another run"}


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
    kernel, launch = kernel_text(source), launch_text(source)
    is_short = launch.count("\n") < _MAX_LAUNCH_LINES and len(launch) < _MAX_LAUNCH_CHARACTERS
    if kernel:
        whole = f"{kernel}\n\n\n{launch}" if is_short and kernel not in launch else kernel
        blocks.append(excerpt(whole.strip(), "python"))
    if types := argument_types(isolated.small, isolated.failing):
        blocks.append(paragraph(f"Its arguments were compiled as {code(types)}."))
    cause = " ".join(isolated.cause())
    answers = [(f"{heading}:", " ".join(said)) for heading, said in isolated.answers().items()]
    items = Block(
        bullets([cause, *(f"**{heading}** {said}" for heading, said in answers)]).markdown,
        "\n".join(wrap(item, "- ") for item in [cause, *map(" ".join, answers)]),
    )
    return [*blocks, *_result_blocks(isolated.failing), items]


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
        rows = [["position", "result", right]]
        for at, got, want in lanes.wrong_values(digest)[:_MAX_VALUES]:
            place = str(lanes.index_in(digest["shape"], at))
            rows.append([code(place), *lanes.numbers(got, want, digest["dtype"])])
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
    marked = marked_original(shrinking)
    if not marked:
        return []
    said = f"In the original, `+` marks the lines that are left in {isolated.name}, in some form"
    said += ", and `!` the line that the checks point to:" if shrinking["offending_line"] else ":"
    return [paragraph(said), excerpt(marked, "diff")]
