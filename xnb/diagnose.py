"""Run the controls that findings/blame.py reasons from."""

from __future__ import annotations

from xnb.axes import Config, key_of
from xnb.findings import edges
from xnb.findings.groups import group_failures
from xnb.known_errors import gist
from xnb.records import Json, Record, Run
from xnb.session import Session
from xnb.worker.answers import record_of
from xnb.worker.schedule import in_parallel

CELLS_PER_FINDING = 3
REPEATS = 5


def _boundary_cells(run: Run) -> list[Record]:
    """For each cause, its smallest cell and others spread along its edge."""
    on_edge = {id(e.failing) for axis in run.header["axes"] for e in edges.edges_along(run, axis)}
    chosen = []
    for group in group_failures(run):
        if group[0].status == "out_of_resources":  # the error is all the evidence there is
            continue
        rest = [record for record in group[1:] if id(record) in on_edge] or group[1:]
        more = 0 if group[0].status == "timeout" else CELLS_PER_FINDING - 1
        chosen += [group[0], *rest[:: -max(1, len(rest) // 2)][:more]]
    return chosen


def undiagnosed(run: Run) -> list[Config]:
    return [r.config for r in _boundary_cells(run) if key_of(r.config) not in run.controls]


def diagnose(session: Session, run: Run, configs: list[Config]) -> None:
    todo = [config for config in configs if key_of(config) not in session.run.controls]
    if not todo:  # the file has had them added since `run` was read
        return
    for config, controls in in_parallel(session.pool, todo, lambda c: _controls(session, run, c)):
        line = {"kind": "controls", "run": run.header["id"], "config": config}
        session.store.append(line | {"controls": controls})


def _controls(session: Session, run: Run, config: Config) -> Json:
    record, pool, case = run.cells[key_of(config)], session.pool, run.header["case"]

    def brief(answer: Json) -> Json:
        result = record_of(config, answer, session.target)
        return {
            "status": result.status,
            "cause": result.cause,
            "message": gist(result.message)[:300],
            "max_abs_error": result.metrics.get("max_abs_error", 0),
            "seconds": result.metrics["cell_s"],
        } | {name: answer[name] for name in ("facts", "checksum") if name in answer}

    def experiment(variant: str, at: Config = config) -> Json:
        job = {"do": "experiment", "config": at, "variant": variant}
        return brief(pool.ask("control", job, fresh=True))

    controls: Json = {"interpreter": experiment("traced")}
    if record.status == "timeout":
        if neighbour := edges.nearest_passing(run, record):
            controls["neighbour"] = experiment("traced", neighbour.config)
        return controls
    wrong = record.status in ("wrong", "flaky")
    controls["repeats"] = brief(pool.measure(config, REPEATS if wrong else 1))
    status, facts = controls["interpreter"]["status"], controls["interpreter"].get("facts", {})
    if wrong and case["has_reference"]:
        controls["float64"] = brief(pool.ask("run", {"do": "float64", "config": config}))
    if not wrong or status not in ("pass", "wrong"):
        return controls
    variants = {
        "wide": status == "wrong",
        "rough": status == "pass",
        "garbage": status == "pass" and facts.get("undefined_lanes"),
        "reversed": facts.get("between_programs") or facts.get("atomics"),
    }
    controls |= {variant: experiment(variant) for variant, useful in variants.items() if useful}
    if "checksum" in (backwards := controls.get("reversed", {})):
        differs = backwards["checksum"] != controls["interpreter"]["checksum"]
        controls["order_matters"] = differs and "wrong" in (status, backwards["status"])
    if facts.get("between_lanes") and config.get("num_warps", 1) > 1:
        controls["one_warp"] = brief(pool.measure(config | {"num_warps": 1}, REPEATS))
    return controls
