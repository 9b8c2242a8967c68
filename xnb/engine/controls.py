"""Run the controls that findings/blame.py reasons from."""

from __future__ import annotations

from xnb.engine.answers import record_of
from xnb.engine.evaluate import Evaluator
from xnb.findings import edges
from xnb.findings.groups import group_failures
from xnb.findings.known_errors import gist
from xnb.model.axes import Config, key_of
from xnb.model.controls import Control, Controls, Variant
from xnb.model.jobs import ExperimentJob, Float64Job
from xnb.model.records import Record, Run

CELLS_PER_FINDING = 3
REPEATS = 5


def undiagnosed(run: Run) -> list[Config]:
    return [r.config for r in _boundary_cells(run) if key_of(r.config) not in run.controls]


def _boundary_cells(run: Run) -> list[Record]:
    """For each finding, its smallest cell and others spread along its edge."""
    on_edge = {id(e.failing) for axis in run.header["axes"] for e in edges.edges_along(run, axis)}
    chosen = []
    for smallest, *others in group_failures(run):
        if smallest.status == "out_of_resources":  # the error is all the evidence there is
            continue
        chosen.append(smallest)
        if smallest.status != "timeout":  # there each control takes the whole time limit
            candidates = [record for record in others if id(record) in on_edge] or others
            largest_first = candidates[::-1]
            step = max(1, len(candidates) // 2)
            chosen += largest_first[::step][: CELLS_PER_FINDING - 1]
    return chosen


def run_controls(evaluator: Evaluator, run: Run, config: Config) -> Controls:
    record = run.cells[key_of(config)]

    def control(job: Float64Job | ExperimentJob) -> Control:
        answer = evaluator.run_control(run.source, job)
        found = _control_of(record_of(job.config, answer, evaluator.target))
        if answer.facts is not None:
            found["facts"] = answer.facts
        if answer.checksum is not None:
            found["checksum"] = answer.checksum
        return found

    def interpreted(variant: Variant) -> Control:
        return control(ExperimentJob(config, variant))

    def on_target(at: Config, repeats: int) -> Control:
        return _control_of(evaluator.evaluate(run.source, at, repeats=repeats).record)

    traced = interpreted("traced")
    controls: Controls = {"interpreter": traced}
    if record.status == "timeout":
        if neighbour := edges.nearest_passing(run, record):
            controls["neighbour"] = control(ExperimentJob(neighbour.config, "traced"))
        return controls
    wrong = record.status in ("wrong", "flaky")
    controls["repeats"] = on_target(config, REPEATS if wrong else 1)
    if wrong and run.header["case"]["has_reference"]:
        controls["float64"] = control(Float64Job(config))
    if not wrong or traced["status"] not in ("pass", "wrong"):
        return controls

    facts = traced.get("facts", {})
    if traced["status"] == "wrong":
        controls["wide"] = interpreted("wide")
    else:
        controls["rough"] = interpreted("rough")
        if facts.get("undefined_lanes"):
            controls["garbage"] = interpreted("garbage")
    if facts.get("between_programs") or facts.get("atomics"):
        controls["reversed"] = backwards = interpreted("reversed")
        if "checksum" in backwards:
            differs = backwards["checksum"] != traced["checksum"]
            one_is_wrong = "wrong" in (traced["status"], backwards["status"])
            controls["order_matters"] = differs and one_is_wrong
    if facts.get("between_lanes") and "num_warps" in config and record.number("num_warps") > 1:
        controls["one_warp"] = on_target(config | {"num_warps": 1}, REPEATS)
    return controls


def _control_of(record: Record) -> Control:
    return {
        "status": record.status,
        "cause": record.cause,
        "message": gist(record.message)[:300],
        "max_abs_error": record.metrics.get("max_abs_error", 0),
        "seconds": record.metrics["cell_s"],
    }
