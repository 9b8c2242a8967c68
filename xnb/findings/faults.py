"""Is a known fault present? A probe's FAULTS say which cells show it, and by what signs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xnb.axes import key_of, tile_axis
from xnb.findings import edges, lanes
from xnb.known_errors import gist
from xnb.markdown import code, plain
from xnb.records import Json, Record, Run
from xnb.targets.catalog import INJECTIONS


@dataclass(frozen=True)
class FaultCheck:
    fault: str
    title: str
    state: str  # "present", "absent" or "not testable"
    safe_range: str
    workaround: str
    note: str


def can_show(fault: Json, target: Json) -> bool:
    """Some faults lie in a part of the stack that a target lacks, unless it is injected."""
    wanted = fault.get("targets")
    return not wanted or bool({target["name"], target["kind"], target["inject"]} & set(wanted))


def needs_another_target(fault: Json) -> FaultCheck:
    kinds = {"live": "a live device", "intel-gpu": "a target such as `intel-bmg`"}
    real = [name for name in fault["targets"] if name not in INJECTIONS]
    note = f"It needs {', or '.join(kinds.get(name) or code(name) for name in real)}."
    return _result(fault, "not testable", "", note)


def _result(fault: Json, state: str, safe: str, note: str) -> FaultCheck:
    return FaultCheck(
        fault["id"], fault["title"], state, safe, fault.get("workaround", "none"), note
    )


def check_faults(run: Run) -> list[FaultCheck]:
    return [_check(run, fault) for fault in run.header.get("probe", {}).get("faults", [])]


def _check(run: Run, fault: Json) -> FaultCheck:
    if not can_show(fault, run.header["target"]):
        return needs_another_target(fault)
    where = fault.get("where", {})
    cells = [r for r in run.records if all(r.config.get(k) == v for k, v in where.items())]
    failing = sorted((r for r in cells if r.failed), key=edges.size_of)
    twins = {id(r): run.cells.get(key_of(r.config | fault.get("control", {}))) for r in failing}
    spared = [r for r in failing if "control" not in fault or not (twins[id(r)] or r).failed]
    # With the workaround not swept, the signs alone must decide.
    spared += [r for r in failing if twins[id(r)] is None]
    showing = [r for r in spared if _has_sign(r, fault.get("signs"))]
    enough = ("pass", "built") if fault.get("shows_at_build") else ("pass",)
    state, note = "not testable", ""
    if showing:
        state, note = "present", f"{len(failing):,} of {len(cells):,} cells fail."
        twin = twins[id(showing[0])]
        if twin and twin.status == "pass":
            note += " The workaround passes."
    elif failing:
        why = "not with this fault's signs" if spared else "so does the workaround"
        seen = failing[0].lanes
        symptom = lanes.describe(seen[0]) if seen else code(failing[0].cause or failing[0].status)
        note = f"Another fault: it fails, but {why}. {symptom}"
    elif any(record.status in enough for record in cells):
        state = "absent"
    elif cells:
        last_line = gist(cells[0].message)
        note = "It compiled, and was not run." if cells[0].good else code(last_line, 120)
    else:
        note = "None of its cells was swept."
    safe = _safe_range(run, cells) if state != "not testable" else ""
    return _result(fault, state, safe, note)


def _has_sign(record: Record, signs: Iterable[str] | None) -> bool:
    seen = {record.status, record.cause, *(k for k, v in record.metrics.items() if v > 0)}
    seen |= {name for digest in record.lanes for name in digest["patterns"]}
    return signs is None or not seen.isdisjoint(signs)


def _safe_range(run: Run, cells: list[Record]) -> str:
    if not any(record.failed for record in cells):
        return "all that was tried"
    tile = tile_axis(run.axes)
    if tile is None:
        return "none"
    first_failing = min(record.config[tile] for record in cells if record.failed)
    safe = [r.config[tile] for r in cells if r.good and r.config[tile] < first_failing]
    return code(f"{tile} <= {max(safe)}") if safe else "none"


def fault_rows(checks: Iterable[FaultCheck]) -> list[list[str]]:
    return [["fault", "here", "safe range", "workaround", "note"]] + [
        [f"{plain(c.fault)}: {plain(c.title)}", c.state, c.safe_range, plain(c.workaround), c.note]
        for c in checks
    ]
