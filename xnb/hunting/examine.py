"""Judge a reduced kernel. A fault is swept, diagnosed, isolated and exported."""

from __future__ import annotations

import ast
import itertools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from xnb.engine import controls
from xnb.engine.session import Session
from xnb.export.folder import export
from xnb.export.scrub import save_scrubbed
from xnb.findings import blame, groups
from xnb.findings.evidence import CPU_RUNTIME, Evidence
from xnb.findings.isolated import isolated_findings
from xnb.findings.known_errors import gist
from xnb.hunting import case_text
from xnb.hunting.causes import failure_of
from xnb.hunting.generate import MAX_PER_THREAD
from xnb.hunting.log import Outcome, SmallFinding, Verdict
from xnb.hunting.program import INPUT_LENGTH
from xnb.hunting.reduce import Reduced
from xnb.hunting.screen import HuntPlan, reason_of
from xnb.isolate.steps import isolate_findings
from xnb.model.axes import Axes, Config, grid, key_of
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.pysource import trees
from xnb.targets.target import Target

ISOLATE_S = 100.0
EXPORT_S = 20.0


@dataclass(frozen=True)
class Examined:
    outcome: Outcome
    files: dict[str, bytes] = field(default_factory=dict)  # for a fault's folder


def case_of(plan: HuntPlan, number: int, reduced: Reduced) -> str:
    about = (
        f"Reduced from kernel {number} of `xnb hunt --seed {plan.seed}`. NumPy is its reference."
    )
    return case_text.single(reduced.program, _axes_around(plan, reduced), about)


def _axes_around(plan: HuntPlan, reduced: Reduced) -> Axes:
    """Choose a few tiles at which the kernel is exact too, and options that suit them."""
    option, values = plan.main_option
    m, n, value = (int(reduced.record.number(name)) for name in ("M", "N", option))
    ms, ns = [m], [n]
    for sizes, size in ((ms, m), (ns, n)):
        for other in (size // 2, size * 2):
            sizes.append(other)
            if other > 1 and all(map(reduced.program.holds_at, itertools.product(ms, ns))):
                break
            sizes.pop()
    suited = [each for each in values if max(ms) * max(ns) <= 2 * MAX_PER_THREAD * 32 * each]
    return {"M": sorted(ms), "N": sorted(ns), option: sorted({value, *suited})}


def examine(
    plan: HuntPlan, number: int, reduced: Reduced, seconds: float, target: Target
) -> Examined:
    clock, source = plan.clock(seconds), Source(f"hunt_{number}", case_of(plan, number, reduced))
    config = reduced.record.config | {"n": INPUT_LENGTH}
    cause = reduced.cause
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # With no file of its own, a session that the hunt's end cuts short is resumed next time.
        with Session(source, target, plan.options, None) as session:
            (axes,) = session.plan({}, None, None)
            list(session.measure([config]))
            record = session.result().cells[key_of(config)]
            if doubt := _doubt(session, reduced, record):
                return Examined(Outcome(number, *doubt, cause))
            list(session.measure(grid(axes)))
            list(session.diagnose(session.result(), _undiagnosed(session.result(), record)))
            group = _group_of(session.result(), record)
            diagnosis = blame.of_group(session.result(), group)
            if diagnosis.blame != "compiler":
                return Examined(Outcome(number, "unexplained", diagnosis.reason, cause))
            if not reduced.known:  # a known fault needs no smaller kernel, and no passes
                left = max(1.0, min(ISOLATE_S, clock.left - EXPORT_S))
                isolate_findings(session, [], left, progress=False, only=group)
            run = session.result()
        save_scrubbed(run, folder / "results.jsonl")
        export(run, folder, None, run_repro=clock.left > EXPORT_S / 2)
        files = {file.name: file.read_bytes() for file in folder.glob("[!.]*")}
    example, is_complete = record, True
    for isolated in isolated_findings(run):
        is_complete, passes = "stopped" not in isolated.stored, isolated.stored.get("passes")
        cause.passes = isolated.to_json()["passes"] if passes and passes["complete"] else None
        example = isolated.start
        if blame.of_group(isolated.small, [isolated.failing]).blame == "compiler":
            source, example = isolated.small.source, isolated.failing
    finding, files["case.py"] = _finding(source, example, is_complete), source.text.encode()
    return Examined(Outcome(number, "fault", reason_of(record), cause, finding=finding), files)


def _doubt(session: Session, reduced: Reduced, record: Record) -> tuple[Verdict, str] | None:
    """Say why this one configuration does not accuse the compiler, if it does not."""
    emulated = session.target.abilities.emulates
    if not record.failed or failure_of(record) != failure_of(reduced.record):
        if emulated:
            return "stand-in", (
                f"Its status is {reduced.record.status} in xnb's emulator, but {record.status} on "
                f"{CPU_RUNTIME}. Try it on a GPU."
            )
        return "unexplained", "It did not fail in the same way again."
    list(session.diagnose(session.result(), [record.config]))
    run = session.result()
    found = run.controls[key_of(record.config)]
    if found["interpreter"]["status"] != "pass":
        said = gist(found["interpreter"]["message"])
        return "interpreter", f"Triton's interpreter does not agree with NumPy either: {said}"
    if diagnosis := Evidence(run, record, found).cpu_runtime_at_fault():
        return "stand-in", diagnosis.reason
    diagnosis = blame.judge(run, record, found)
    return None if diagnosis.blame == "compiler" else ("unexplained", diagnosis.reason)


def _group_of(run: Run, record: Record) -> list[Record]:
    alike = (g for g in groups.group_failures(run) if any(r.config == record.config for r in g))
    return next(alike)


def _undiagnosed(run: Run, record: Record) -> list[Config]:
    members = [each.config for each in _group_of(run, record)]
    return [config for config in controls.undiagnosed(run) if config in members]


def _finding(source: Source, record: Record, is_complete: bool) -> SmallFinding:
    tree = ast.parse(source.text)
    kernels = [ast.get_source_segment(source.text, each) or "" for each in trees.kernels(tree)]
    return SmallFinding(
        case="case.py",
        status=record.status,
        config=record.config,
        blame="compiler",
        statements=trees.count_statements(tree),
        kernel_text="\n\n".join(kernels),
        complete=is_complete,
    )
