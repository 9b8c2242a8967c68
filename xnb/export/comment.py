"""comment.md. It is complete without its pictures, and fits in a GitHub comment."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.findings.groups import Findings
from xnb.findings.markdown import code, details, fence, plain, table
from xnb.findings.recommend import recommend
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import require
from xnb.model.records import Record, Run
from xnb.version import __version__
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


@dataclass(frozen=True)
class Attachments:
    pictures: dict[str, str]  # file name to alt text
    repro: str | None = None
    repro_outcome: str = ""
    ocloc_line: str | None = None


def check_form(form: str | None) -> str:
    name = str(form or "comment").lower().rpartition("/")[2]
    name = {"ixpu": "intel-xpu-backend-for-triton"}.get(name, name)
    require("form", name, FORMS)
    return name


def comment(run: Run, findings: Findings, attachments: Attachments, form: str) -> str:
    """Each attempt shows less of the grid, and then leaves whole blocks out. None is cut."""
    for panels, side in ((8, 24), (3, 16), (1, 8)):
        layout = lay_out(run, max_panels=panels, max_side=side)
        report = summary_blocks(run, findings, panels + 2) + grid_blocks(layout, terminal=False)
        report += [f"![{alt}]({name})" for name, alt in attachments.pictures.items()]
        if findings:
            report += _pair(run, findings[0].smallest, findings[0].neighbour) + _safe_setting(run)
            report += _reproducing(run.cells[key_of(findings[0].smallest)], attachments)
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


def environment_table(run: Run) -> str:
    vendor = run.abilities.vendor
    names = vendor.fact_names if vendor and run.abilities.on_device else {}
    facts = {"target": run.header["target"]["name"], **run.header["environment"]}
    rows = [[plain(names.get(name, name)), code(value)] for name, value in facts.items()]
    return table([["", "version"], *rows[:40]])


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


def _safe_setting(run: Run) -> list[str]:
    advice = recommend(run)
    limited = [row for row in advice.safe if row["first_failing"] is not None]
    if not any(row["largest_safe"] for row in limited):
        return []
    heading, *rows = advice.rows()
    title = f"**Workaround:** keep {code(advice.tile)} at or under its largest safe value."
    body = table([heading, *rows[:40]])
    return [title, body if len(rows) <= 8 else details("Largest safe values", body)]


def _reproducing(record: Record, attachments: Attachments) -> list[str]:
    blocks = []
    if attachments.repro:
        fits = len(attachments.repro) <= MAX_CHARACTERS // 2
        script = fence(attachments.repro, "python") if fits else "It is long, so see the zip."
        intro = f"It needs torch and Triton, and not xnb. {attachments.repro_outcome}"
        blocks.append(details("Reproducer: <code>repro.py</code>", f"{intro}\n\n{script}"))
    if attachments.ocloc_line:
        body = f"Unpack the zip, and run:\n\n{fence(attachments.ocloc_line, 'sh')}"
        blocks.append(details("Reproducer without Python or a GPU", body))
    log = record.log if record.message in record.log else f"{record.log}\n{record.message}"
    # torch-xpu-ops reads a line that starts so as a list of tests to skip.
    return [*blocks, details("Log", fence(log.strip()[-10_000:].replace("Cases:", "Cases :")))]
