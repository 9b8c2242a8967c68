"""For the comment: what was tested and how, and the kernel's source."""

from __future__ import annotations

import ast
import re
import textwrap

from xnb.export import case_code
from xnb.export.needs import Needs
from xnb.findings.markdown import code, details, fence
from xnb.findings.names import MAX_NAMES, listed
from xnb.model.axes import ENV_PREFIX
from xnb.model.header import FORM_NAMES, CompileOnly
from xnb.model.records import Run

_MAX_OPEN_LINES = 60


def method(run: Run) -> str:
    """What a configuration is, for a reader who did not make the sweep."""
    swept = [name for name, values in run.axes.items() if len(values) > 1]
    words = ["This report is from xnb, a tool that tests a Triton kernel in many configurations."]
    if swept:
        choice = "one value of" if len(swept) == 1 else "one combination of"
        words.append(f"A configuration is {choice} {listed(swept)}.")
    if facts := run.header["case"].get("compile_only"):
        words.append(
            f"The test is the kernel's {FORM_NAMES[facts['form']]}, which is only compiled."
        )
    elif "n" in run.axes:
        words.append("`n` is the size of the input.")
    if any(name.startswith(ENV_PREFIX) for name in run.axes):
        words.append("`env.NAME` is an environment variable.")
    judged = any(record.status in ("pass", "wrong") for record in run.cells.values())
    if judged and run.header["case"].get("has_reference"):
        words.append("Each result is compared with a reference that is computed on the CPU.")
    return " ".join(words)


def kernel_blocks(run: Run, failures: list[Needs], size: int) -> list[str]:
    """The kernels of the failures, each once. With no failure, those of the whole sweep."""
    if facts := run.header["case"].get("compile_only"):
        return [_compiler_input(run, facts, size)]
    launched: dict[str, list[str]] = {}
    for part, record in [(each.run, each.failing) for each in failures]:
        names = launched.setdefault(part.source.text, [])
        names += [kernel["name"] for kernel in record.kernels]
    launched = launched or {run.source.text: []}
    anywhere = [kernel["name"] for record in run.cells.values() for kernel in record.kernels]
    blocks = []
    for source, names in launched.items():  # after a crash a record may name none
        blocks += _of_one_source(source, list(dict.fromkeys(names or anywhere)), size)
    return list(dict.fromkeys(blocks))


def _compiler_input(run: Run, facts: CompileOnly, size: int) -> str:
    form = FORM_NAMES[facts["form"]]
    match case_code.definitions(run.source.text).get("IR"):
        case [ast.Assign(value=ast.Constant(value=str(text)))] if len(text) <= size:
            return details(f"The kernel's {form}", fence(text.rstrip(), "mlir"))
    return (
        f"**The kernel** is {code(facts['kernel'])}. The test case in results.zip holds its {form}."
    )


def _of_one_source(source: str, launched: list[str], size: int) -> list[str]:
    text = textwrap.dedent(case_code.kernel_source(source, tuple(launched)))
    blocks = []
    for name in launched[:MAX_NAMES]:
        if not re.search(rf"\bdef {re.escape(name)}\b", text):
            blocks.append(_naming(source, name))
    if not text:
        return blocks
    if len(text) > size:
        shown = text[:size].rpartition("\n")[0]
        more = text.count("\n") - shown.count("\n")
        text = f"{shown}\n# ... and {more:,} more lines, which are in results.zip"
    if text.count("\n") < _MAX_OPEN_LINES:
        return [*blocks, f"**The kernel:**\n\n{fence(text, 'python')}"]
    return [*blocks, details("The kernel", fence(text, "python"))]


def _naming(source: str, name: str) -> str:
    if full_name := case_code.imported_as(source, name):
        return f"**The kernel** is {code(full_name)}."
    modules = sorted(case_code.other_modules(source))
    through = f" The test reaches it through {listed(modules)}." if modules else ""
    return f"**The kernel** is {code(name)}.{through}"
