"""comment.md. It is complete without its pictures, and fits in a GitHub comment."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.export.evidence import Evidence
from xnb.findings import changes
from xnb.findings.groups import Findings
from xnb.findings.markdown import code, details, fence, plain, table
from xnb.findings.workaround import workaround_blocks
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import require
from xnb.model.join import split
from xnb.model.records import Run
from xnb.version import __version__
from xnb.views.changes import change_blocks
from xnb.views.layout import figure, lay_out
from xnb.views.text import grid_blocks, summary_blocks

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
_SIDE_BY_SIDE = ("spill_bytes", "scratch_headroom_bytes", "shared_bytes", "max_abs_error")
# What to show, from most to least: panels, values along a side, scripts, and characters of a log.
_SIZES = ((8, 24, 4, 10_000), (8, 24, 1, 3000), (3, 16, 1, 1000), (1, 8, 1, 500), (1, 8, 0, 200))


@dataclass(frozen=True)
class Attachments:
    pictures: dict[str, str]  # file name to alt text
    evidence: list[Evidence]  # for each finding
    outcomes: list[str]  # of trying each one's script


def check_form(form: str | None) -> str:
    name = str(form or "comment").lower().rpartition("/")[2]
    name = {"ixpu": "intel-xpu-backend-for-triton"}.get(name, name)
    require("form", name, FORMS)
    return name


def comment(run: Run, findings: Findings, attachments: Attachments, form: str) -> str:
    """Each attempt shows less, and then whole blocks are left out. None is cut."""
    changed = _what_changed(run)
    workaround = workaround_blocks(run, findings) if findings else []
    for panels, side, scripts, log in _SIZES:
        layout = lay_out(run, max_panels=panels, max_side=side)
        report = changed + summary_blocks(run, findings, panels + 2)
        report += grid_blocks(layout, terminal=False)
        report += [f"![{alt}]({name})" for name, alt in attachments.pictures.items()]
        for index, evidence in enumerate(attachments.evidence):
            finding = evidence.finding
            if len(findings) > 1:
                report.append(f"**Finding {index + 1}:** {finding.headline}")
            report += _pair(run, finding.smallest, finding.neighbour)
            report += workaround if index == 0 else []
            report += _reproducing(evidence, attachments.outcomes[index], index < scripts, log)
        text = assemble(report, run, form)
        if len(text) <= MAX_CHARACTERS:
            break
    while len(text) > MAX_CHARACTERS:
        report.remove(max(report[1:], key=len))
        text = assemble(report, run, form)
    return text


def assemble(report: list[str], run: Run, form: str) -> str:
    report_field, environment_field = FORMS[form]
    blocks = [f"### {report_field}", *report] if report_field else [*report]
    facts = environment_table(run)
    blocks += (
        [f"### {environment_field}", facts]
        if environment_field
        else [details("Environment", facts)]
    )
    blocks.append(f"<sub>Made with xnb {__version__}. The zip holds every record and the IR.</sub>")
    return "\n\n".join(blocks) + "\n"


def _what_changed(run: Run) -> list[str]:
    sides = changes.before_and_after(run)
    if not sides:
        return []
    a, b = sides.values()
    head = f"**{changes.verdict(a, b)}**"
    if tuple(sides) != changes.SIDES:
        head += " Below, a is {} and b is {}.".format(*map(code, sides))
    return [head, *change_blocks(a, b, terminal=False), "Both sweeps together:"]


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
    cells = {"smallest failing": run.cells[key_of(failing)]}
    if passing:
        cells["nearest good"] = run.cells[key_of(passing)]
    metrics = [m for m in _SIDE_BY_SIDE if any(r.metrics.get(m) for r in cells.values())]
    rows = [["", "configuration", "status", *metrics]] + [
        [name, code(describe(record.config)), record.status]
        + [figure(record.metrics[m]) if m in record.metrics else "" for m in metrics]
        for name, record in cells.items()
    ]
    return [table(list(zip(*rows)))]


def _reproducing(evidence: Evidence, outcome: str, with_script: bool, log_size: int) -> list[str]:
    fits = with_script and len(evidence.script) <= MAX_CHARACTERS // 2
    script = fence(evidence.script, "python") if fits else "It is long, so see the zip."
    body = f"{evidence.about_script} {outcome}\n\n{script}"
    blocks = [details(f"Reproducer: <code>{evidence.script_name}</code>", body)]
    if evidence.ocloc_line:
        body = f"Unpack the zip, and run:\n\n{fence(evidence.ocloc_line, 'sh')}"
        blocks.append(details("Reproducer without Python or a GPU", body))
    # torch-xpu-ops reads a line that starts so as a list of tests to skip.
    log = evidence.log[-log_size:].replace("Cases:", "Cases :")
    return [*blocks, details("Log", fence(log))]
