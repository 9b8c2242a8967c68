"""Write comment.md: what fails, where and why, on one screen. The rest is folded, or in the zip."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xnb.export import case_code
from xnb.export.failure import Failure
from xnb.export.finding_text import FindingText, telling, where
from xnb.export.repro import plain_script
from xnb.findings import changes, groups, toolchain_notes
from xnb.findings.blocks import as_markdown
from xnb.findings.markdown import code, details, fence, plain
from xnb.findings.wording import counted, listed
from xnb.model.errors import require
from xnb.model.faults import FORM_AXES
from xnb.model.header import what_ran_where
from xnb.model.records import Run
from xnb.store.join import split
from xnb.version import __version__
from xnb.views import culprit
from xnb.views.layout import Layout, lay_out, versions
from xnb.views.text import grid_blocks, source_diff
from xnb.views.workaround import workaround_blocks

MAX_LINES, MAX_OPEN_LINES = 150, 40  # the second does not count the kernel, or a diff
MAX_CHARACTERS = 65_536  # GitHub's limit
_FIXED_LINES = 10  # of the three folds and a fence
_MAX_PARTS = 6  # of a joined sweep
_GRID_SIDES = (10, 6, 4, 2)  # values along a side, from most to fewest
_MAX_FURTHER = 8  # findings
_MAX_LOG_LINES, _MAX_LINE, _MAX_CODE = 20, 400, 20_000
_OTHERS_FRAME = re.compile(r'^  File "(?:[^"\n]*[/\\])?(?:xnb|triton)[/\\].*\n(?:    .*\n)*', re.M)


class BugForm(NamedTuple):
    """A tracker, and the headings that its form has for the report and the environment."""

    repository: str = ""
    report: str = ""
    environment: str = ""


FORMS = {
    "comment": BugForm(),
    "intel-xpu-backend-for-triton": BugForm(
        "intel/intel-xpu-backend-for-triton", "Describe the bug", "Environment details"
    ),
    "torch-xpu-ops": BugForm("intel/torch-xpu-ops", "🐛 Describe the bug", "Versions"),
    "flaggems": BugForm("flagos-ai/FlagGems", "Describe the bug"),
}


@dataclass(frozen=True)
class Report:
    run: Run
    texts: list[FindingText]
    pictures: dict[str, str]  # file name to alt text
    metric: str | None
    lead: list[str]


def check_form(form: str | None) -> str:
    name = str(form or "comment").lower().rpartition("/")[2]
    require("form", name, FORMS)
    return name


def comment(report: Report, form: str) -> str:
    sides = changes.before_and_after(report.run)
    first = report.texts[0] if report.texts else None
    for side in _GRID_SIDES:
        before, after = _open_parts(report, sides, side)
        if _lines([*before, *after]) + _FIXED_LINES <= MAX_OPEN_LINES:
            break
    folded = _checks(report) + _build_alone(first)
    room = MAX_LINES - _lines([assemble([*before, *after, *folded], report.run, form)])
    diff = source_diff(report.run, room // 2).markdown if sides else ""
    middle = [diff] if diff else []
    if first:
        kernel, script = _code(first, room - _lines(middle), shows_kernel=not middle)
        middle, folded = middle + kernel, [script, *folded]
        folded += _log(first.shown, room - _lines([*middle, script]))
    blocks = [*report.lead, *before, *middle, *after, *folded]
    while len(text := assemble(blocks, report.run, form)) > MAX_CHARACTERS:
        blocks.remove(max(blocks[1:], key=len))
    return text


def about_patch(report: Report, form: str) -> str:
    """Describe a workaround: the patch first, and then the failures that it fixes."""
    patch = [block.markdown for block in workaround_blocks(report.run)]
    picture = "![The sweep before the patch and after it](workaround.png)"
    failures = [f"Before the patch: {e.headline()} {e.reason()}".strip() for e in report.texts]
    blocks = [*patch[:2], picture, *failures[:_MAX_FURTHER], *patch[2:], _footer(report)]
    return assemble(blocks, report.run, form)


def assemble(report: list[str], run: Run, form: str) -> str:
    """Put the blocks and the environment under the headings of a form."""
    headings = FORMS[form]
    facts = f"{environment(run)}\n\nMade with xnb {__version__}. results.zip holds every result."
    blocks = [f"### {headings.report}", *report] if headings.report else [*report]
    if headings.environment:
        blocks += [f"### {headings.environment}", facts]
    else:
        blocks += [details("Environment", facts)]
    return "\n\n".join(blocks) + "\n"


def _lines(blocks: Sequence[str]) -> int:
    return sum(block.count("\n") + 2 for block in blocks)


def _open_parts(report: Report, sides: dict[str, Run], side: int) -> tuple[list[str], list[str]]:
    """Return what goes before the kernel or the diff, and what goes after it."""
    run, texts = report.run, report.texts
    before = [f"**{changes.verdict(sides)}** {changes.context(sides)}".strip()] if sides else []
    after = []
    if texts:
        first, opening = texts[0], changes.opening(sides, texts[0].side)
        headline = f"{opening}{first.headline()}" if sides else f"**{first.headline()}**"
        is_fixed = first.side == next(iter(sides), None)
        before += [f"{headline} {first.reason()}".strip(), "" if is_fixed else first.workaround()]
        after += [f"{first.symptom(first.shown)} {first.isolation()}".strip()]
    elif not sides:
        before += [_all_good(run)]
    if layout := _grid(report, sides, side):
        after += [as_markdown(grid_blocks(layout))]
    if layout or (len(run.cells) > 1 and any(record.failed for record in run.cells.values())):
        after += [f"![{report.pictures['heatmap.png']}](heatmap.png)"]
    after += [_further(texts[1:], sides), _footer(report)]
    return [each for each in before if each], [each for each in after if each]


def _all_good(run: Run) -> str:
    names = {kernel["name"] for record in run.cells.values() for kernel in record.kernels}
    subject = listed(sorted(names)) if 0 < len(names) < 4 else f"the test {code(run.name)}"
    swept = [code(f"{k} = {', '.join(map(str, v))}", 120) for k, v in list(run.axes.items())[:8]]
    tested = f"This is {subject} {where(run)}, with {'; '.join(swept)}."
    return f"**{groups.verdict(run, groups.Findings())}** {tested}"


def _grid(report: Report, sides: dict[str, Run], side: int) -> Layout | None:
    """Return the one panel that holds the example. A table in which all passes says nothing."""
    run, about, example, x, y = report.run, [], {}, None, None
    if report.texts:
        first = report.texts[0]
        run, about, example = first.run, first.finding.axes, first.finding.smallest
    if sides:
        run, x, y = report.run, lay_out(next(iter(sides.values())), about=about).x, "target"
    drawn = lay_out(run, report.metric, x, y, max_side=side, about=about, example=example)
    records = [record for record in drawn.records if record]
    has_figures = report.metric or any(drawn.text_of(record)[1] for record in records)
    is_mixed = len({record.status for record in records}) > 1
    if len(records) < 2 or not (is_mixed or has_figures):
        return None
    ((facet, cells),) = drawn.panels
    return replace(drawn, panels=[({}, cells)], fixed=telling(drawn.fixed | facet, FORM_AXES))


def _further(texts: list[FindingText], sides: dict[str, Run]) -> str:
    items = []
    for text in texts[:_MAX_FURTHER]:
        failure = text.shown
        said = [f"{changes.opening(sides, text.side)}**{text.headline()}**", text.symptom(failure)]
        said += [text.isolation(), text.workaround()]
        said += [f"{code(failure.name)} in results.zip is its test."] if failure.script else []
        said += [failure.tried.words] if failure.tried.is_refuted else []
        items.append(f"- {' '.join(filter(None, said))}")
    if more := len(texts[_MAX_FURTHER:]):
        items.append(f"- results.zip has {counted(more, 'more failure')}.")
    return "\n".join(["Other failures:", "", *items]) if items else ""


def _footer(report: Report) -> str:
    """Say what ran where. This, a simulation and any doubt are never folded."""
    run, said = report.run, []
    parts = list(split(run).items())[:_MAX_PARTS] or [("", run)]
    tools_differ = len({versions(part) for _, part in parts}) > 1
    for label, part in parts:
        summary = what_ran_where(part.header)
        said += [f"{plain(summary[0].upper() + summary[1:])}."]
        whose = f" for {code(label)}" if tools_differ else ""
        said += [f"The tools{whose} were {plain(versions(part, dated=True))}."]
        said += groups.doubts(part)
        said += [] if report.texts else toolchain_notes.left_out(part)
    if report.texts and run.unmeasured:
        left = counted(run.unmeasured, "configuration")
        said.append(f"The sweep was stopped, with {left} to go.")
    if report.texts and (failure := report.texts[0].shown).tried.is_refuted:
        said.append(f"For {code(failure.command)}: {failure.tried.words}")
    return " ".join(dict.fromkeys(said))


def _code(text: FindingText, room: int, shows_kernel: bool) -> tuple[list[str], str]:
    """Return the kernel and the folded script. If both do not fit, the script is the one copy."""
    failure = text.shown
    name, test = text.kernel_of(failure), failure.test
    kernel, marked = _kernel(text, name) if name and shows_kernel else ("", 0)
    intro = _introduction(text, name, has_source=bool(kernel)) if name and shows_kernel else []
    ending = _how_to_run(failure)
    cannot_show = test.only_in_interpreter and test.stray and test.stray["access"] == "read"
    script = "" if cannot_show else plain_script(test)
    body = f"{_about_script(failure)}{fence(script, 'python')}\n\n{ending}"
    whole = details("Script to reproduce it", body)
    shown = [*intro, fence(kernel, "python")] if kernel else intro
    if script and len(script) <= _MAX_CODE:
        if _lines([*shown, whole]) <= room:
            return shown, whole
        is_long = kernel.count("\n") > MAX_OPEN_LINES and f"def {name}(" in script
        if _lines([*intro, whole]) <= room and (is_long or not kernel):
            return [], whole
    short = details("How to reproduce it", ending)
    if kernel:
        shown = [*intro, fence(_cut(kernel, room - _lines([*intro, short]) - 6, marked), "python")]
    return shown, short


def _how_to_run(failure: Failure) -> str:
    command = fence(failure.command, "sh")
    if not failure.script:
        again = f"xnb, which made this comment, runs it so:\n\n{command}" if failure.command else ""
        return f"`source.py` in results.zip is the code. {again}"
    needs = " It needs xnb, which is not on PyPI: `pip install .` in its source folder installs it."
    return (
        f"{code(failure.name)} in results.zip is this test for a shell or `git bisect`: it exits "
        f"with 1 while the failure is there. {failure.tried.words}"
        f"{'' if failure.tried.plain else needs}\n\n{command}"
    )


def _about_script(failure: Failure) -> str:
    test = failure.test
    said = ["This makes the first wrong launch by itself."] if failure.is_launch else []
    if test.inject:
        said.append("The fault is simulated, so this script alone does not show it.")
    elif test.abilities.compiles and not test.abilities.on_device:
        said.append("This is written for a GPU, and was not run on one.")
    return f"{' '.join(said)}\n\n" if said else ""


def _kernel(text: FindingText, name: str) -> tuple[str, int]:
    """Return the kernel's source with a mark on the line at fault, and that line's place in it."""
    if text.shown.isolated:
        source = text.shown.test.case["source"]
    else:
        finding, test = text.finding, text.failure.test
        pieces = list(finding.basis.diagnosis.functions) or culprit.pieces_of(test.run, finding)
        lines = (line for piece in pieces for _, line in [*culprit.marked(piece, finding), (0, "")])
        source = "\n".join(lines)
    kernel = case_code.kernel_source(source, name)
    return kernel, kernel[: max(0, kernel.find(culprit.MARK))].count("\n")


def _introduction(text: FindingText, name: str, has_source: bool) -> list[str]:
    isolated = text.shown.isolated
    if isolated and isolated.is_shrunk:
        shrinking = isolated.stored["shrinking"]
        before, after = shrinking["statements_before"], shrinking["statements_after"]
        said = f"The kernel was shrunk from {before:,} statements to {after:,}, and still fails."
        return [f"{said} The line numbers in it are those of the original."]
    full_name = None if has_source else case_code.imported_as(text.shown.test.case["source"], name)
    return [f"The kernel is {code(full_name)}."] if full_name else []


def _cut(source: str, room: int, around: int) -> str:
    lines = [line[:_MAX_LINE] for line in source.split("\n")]
    start = max(0, min(around - room // 2, len(lines) - room))
    kept = lines[start : start + max(room, 1)]
    more = [f"# ... and {len(lines) - len(kept):,} more lines, which are in results.zip"]
    return "\n".join(kept + more if len(kept) < len(lines) else kept)


def _checks(report: Report) -> list[str]:
    said = report.texts[0].checks() if report.texts else []
    blocks = ["\n".join(f"- {each}" for each in said)] if said else []
    others = {name: alt for name, alt in report.pictures.items() if name != "heatmap.png"}
    blocks += [" ".join(f"![{alt}]({name})" for name, alt in others.items())] if others else []
    return [details("What was checked", "\n\n".join(blocks))] if blocks else []


def _build_alone(text: FindingText | None) -> list[str]:
    line = text.shown.ocloc_line if text else None
    if not line:
        return []
    body = f"results.zip holds the SPIR-V that Triton wrote:\n\n{fence(line, 'sh')}"
    return [details("The build alone, with no Python and no GPU", body)]


def _log(failure: Failure, room: int) -> list[str]:
    """Fold the log, or both ends of a long one. That of a wrong result is not worth reading."""
    if failure.test.failing.status in ("wrong", "flaky") or failure.test.failing.good:
        return []
    log = re.sub(
        r"(?m)^xnb\.[\w.]+\.(Refusal|OutOfBoundsError): ", "", _OTHERS_FRAME.sub("", failure.log)
    ).strip()
    # torch-xpu-ops reads a line that starts so as a list of tests to skip.
    lines = [line[:_MAX_LINE] for line in log.replace("Cases:", "Cases :").split("\n")]
    count = min(_MAX_LOG_LINES, room - 8)
    if len(lines) > count:
        lines[count // 2 : 1 - count // 2] = ["[... the whole log is in results.zip ...]"]
    return [details("The log", fence("\n".join(lines)))] if log and count >= 4 else []


def environment(run: Run) -> str:
    """List the target and the toolchain. A joined sweep has a line for each of its first parts."""
    parts = dict(list(split(run).items())[:_MAX_PARTS]) if "parts" in run.header else {}
    lines = []
    for label, part in (parts or {"": run}).items():
        vendor = part.abilities.vendor
        names = vendor.fact_names if vendor and part.abilities.on_device else {}
        facts = list(({"target": part.header["target"]["name"]} | part.environment).items())[:40]
        said = " · ".join(f"{plain(names.get(k, k))} {code(v, 200)}" for k, v in facts)
        lines.append(f"- {plain(label)}: {said}" if parts else said)
    return "\n".join(lines)
