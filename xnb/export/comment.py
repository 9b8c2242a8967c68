"""comment.md. It is complete without its pictures, and fits in a GitHub comment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xnb.export import reproducing, small
from xnb.export.evidence import Evidence
from xnb.export.kernels import kernel_blocks, method
from xnb.export.repro import WHAT_HAPPENS
from xnb.export.verification import Verification
from xnb.findings import changes
from xnb.findings.groups import Findings
from xnb.findings.markdown import code, details, plain, table
from xnb.findings.workaround import workaround_blocks
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import require
from xnb.model.join import split
from xnb.model.records import Record, Run
from xnb.version import __version__
from xnb.views.changes import change_blocks
from xnb.views.layout import figure, lay_out
from xnb.views.text import grid_blocks, sweep_blocks

MAX_CHARACTERS = 65_536
# The fields of each tracker's bug form: the report, and the environment.
FORMS = {
    "comment": (None, None),
    "intel-xpu-backend-for-triton": ("Describe the bug", "Environment details"),
    "torch-xpu-ops": ("🐛 Describe the bug", "Versions"),
    "flaggems": ("Describe the bug", None),
}
REPOSITORIES = {
    "intel-xpu-backend-for-triton": "intel/intel-xpu-backend-for-triton",
    "torch-xpu-ops": "intel/torch-xpu-ops",
    "flaggems": "flagos-ai/FlagGems",
}
_SIDE_BY_SIDE = {
    "spill_bytes": "register spills, bytes",
    "scratch_headroom_bytes": "scratch memory left, bytes",
    "shared_bytes": "shared memory, bytes",
    "wrong_elements": "wrong values",
    "max_abs_error": "largest absolute error",
}
# What to show, from most to least: panels, values along a side, scripts, and characters of a log.
# A kernel gets twice a log's characters.
_SIZES = ((8, 24, 4, 10_000), (8, 24, 1, 6000), (3, 16, 0, 3000), (1, 8, 0, 1000), (1, 8, 0, 200))


@dataclass(frozen=True)
class Attachments:
    pictures: dict[str, str]  # file name to alt text
    evidence: list[Evidence]  # for each finding
    verifications: list[Verification]  # of each one's script
    small_cases: list[small.SmallCase]


def check_form(form: str | None) -> str:
    name = str(form or "comment").lower().rpartition("/")[2]
    name = {"ixpu": "intel-xpu-backend-for-triton"}.get(name, name)
    require("form", name, FORMS)
    return name


def comment(
    run: Run,
    findings: Findings,
    attachments: Attachments,
    form: str,
    metric: str | None = None,
    lead: Sequence[str] = (),
) -> str:
    """Each attempt shows less, and then whole blocks are left out. None is cut."""
    changed = [*lead, *_what_changed(run)]
    workaround = workaround_blocks(run, findings) if findings else []
    for panels, side, scripts, log in _SIZES:
        layout = lay_out(run, metric, max_panels=panels, max_side=side)
        verdict, *summary = sweep_blocks(run, findings, panels + 2)
        isolated = _small_cases(attachments.small_cases, len(findings), panels, scripts, log)
        report = [*changed, *isolated, verdict, method(run), *summary]
        report += grid_blocks(layout, terminal=False)
        report += [f"![{alt}]({name})" for name, alt in attachments.pictures.items()]
        report += kernel_blocks(run, [each.needs for each in attachments.evidence], 2 * log)
        for index, finding in enumerate(findings):
            evidence, tried = attachments.evidence[index], attachments.verifications[index]
            if len(findings) > 1:
                report.append(f"**Failure {index + 1} of {len(findings)}:** {finding.headline}")
            report += _pair(run, finding.smallest, finding.neighbour)
            report += workaround if index == 0 else []
            is_first = index == 0 and not isolated
            report += reproducing.blocks(evidence, tried, is_first, index < scripts, log)
        text = assemble(report, run, form)
        if len(text) <= MAX_CHARACTERS:
            break
    while len(text) > MAX_CHARACTERS:
        report.remove(max(report[1:], key=len))
        text = assemble(report, run, form)
    return text


def _small_cases(
    cases: list[small.SmallCase], findings: int, limit: int, scripts: int, log: int
) -> list[str]:
    blocks = []
    for index, case in enumerate(cases[:limit]):
        if findings > 1:
            blocks.append(f"#### Failure {case.isolated.number} of {findings}")
        blocks += small.blocks(case, index == 0, index < scripts, log)
    if len(cases) > limit:
        blocks.append(f"results.zip has such a test for {len(cases) - limit} more of the failures.")
    return [*blocks, "#### The original kernel, in all configurations"] if blocks else []


def assemble(report: list[str], run: Run, form: str) -> str:
    report_field, environment_field = FORMS[form]
    blocks = [f"### {report_field}", *report] if report_field else [*report]
    facts = environment_table(run)
    blocks += (
        [f"### {environment_field}", facts]
        if environment_field
        else [details("Environment", facts)]
    )
    blocks.append(f"<sub>Made with xnb {__version__}. results.zip holds every result.</sub>")
    return "\n\n".join(blocks) + "\n"


def _what_changed(run: Run) -> list[str]:
    sides = changes.before_and_after(run)
    if not sides:
        return []
    a, b = sides.values()
    head = f"**{changes.verdict(a, b)}**"
    if tuple(sides) != changes.SIDES:
        head += " Below, a is {} and b is {}.".format(*map(code, sides))
    return [head, *change_blocks(a, b, terminal=False), "Both together:"]


def environment_table(run: Run) -> str:
    """A joined sweep has a column for each of its first parts."""
    parts = dict(list(split(run).items())[:6]) if "parts" in run.header else {}
    columns = {
        heading: {"target": each.header["target"]["name"], **each.environment}
        for heading, each in (parts or {"version": run}).items()
    }
    vendor = run.abilities.vendor
    names = vendor.fact_names if vendor and run.abilities.on_device else {}
    limit = 600 // len(columns) if parts else 300
    rows = [
        [plain(names.get(name, name))]
        + [code(facts[name], limit) if name in facts else "" for facts in columns.values()]
        for name in dict.fromkeys(name for facts in columns.values() for name in facts)
    ]
    return table([["", *map(plain, columns)], *rows[:40]])


def _pair(run: Run, failing: Config, passing: Config | None) -> list[str]:
    cells = {"smallest that fails": run.cells[key_of(failing)]}
    if passing:
        good = run.cells[key_of(passing)]
        cells[f"nearest that {'passes' if good.status == 'pass' else 'compiles'}"] = good
    metrics = [m for m in _SIDE_BY_SIDE if any(r.metrics.get(m) for r in cells.values())]
    rows = [["", "configuration", "outcome", *(_SIDE_BY_SIDE[m] for m in metrics)]] + [
        [name, code(describe(record.config)), _outcome(record)]
        + [figure(record.metrics[m]) if m in record.metrics else "" for m in metrics]
        for name, record in cells.items()
    ]
    return [table(list(zip(*rows)))]


def _outcome(record: Record) -> str:
    if record.failed:
        return WHAT_HAPPENS[record.status]
    return "passes" if record.status == "pass" else "compiles, and was not run"
