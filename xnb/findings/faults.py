"""Decide which of a probe's known faults are present, and which parts of it were covered."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypedDict, cast

from xnb.findings import blame, edges, lanes, toolchain_notes
from xnb.findings.evidence import OWN_FAULTS
from xnb.findings.known_errors import gist
from xnb.findings.markdown import code, plain
from xnb.model.abilities import INJECTIONS
from xnb.model.axes import Config, is_int, key_of
from xnb.model.faults import Fault, FaultRow, FaultState, Where
from xnb.model.header import TargetHeader
from xnb.model.records import Record, Run
from xnb.model.statuses import FAILING
from xnb.pysource.constants import holds


@dataclass(frozen=True)
class FaultCheck:
    fault: str
    title: str
    state: FaultState
    safe_range: str
    workaround: str
    note: str

    def row(self) -> FaultRow:
        return cast(FaultRow, dataclasses.asdict(self))


def can_show(fault: Fault, target: TargetHeader) -> bool:
    """Return whether the target has the part of the stack with the fault, or has it injected."""
    wanted = fault.get("targets")
    return not wanted or bool({target["name"], target["kind"], target["inject"]} & set(wanted))


def needs_another_target(fault: Fault) -> FaultCheck:
    kinds = {"live": "a real device", "intel-gpu": "an Intel GPU compiler, such as `intel-bmg`"}
    real = [name for name in fault["targets"] if name not in INJECTIONS]
    note = f"Testing it needs {', or '.join(kinds.get(name) or code(name) for name in real)}."
    return FaultCheck(fault["id"], fault["title"], "not testable", "", "", note)


def _faults(run: Run) -> list[Fault]:
    return run.header.get("probe", {}).get("faults", [])


def _cells_where(run: Run, where: Where, among: list[Record]) -> list[Record]:
    return [record for record in among if _lies_in(run, where, record.config)]


def _lies_in(run: Run, where: Where, config: Config) -> bool:
    values = run.header.get("probe", {}).get("implied", {}) | config
    return all(
        holds(str(each), values)
        if name == "needs"
        else values.get(name) in (each if isinstance(each, list) else [each])
        for name, each in where.items()
    )


def known_fault(run: Run, record: Record) -> Fault | None:
    """Return the first of the probe's faults that a failing record shows."""
    for fault in _faults_at(run, record.config):
        is_shown = _is_like(run, record, fault) and not _workaround_fails(run, record, fault)
        if is_shown and can_show(fault, run.header["target"]):
            return fault
    return None


def is_for_another_fault(run: Run, config: Config, example: Record) -> bool:
    """Return whether a family tests another fault there than the one that `example` shows."""
    there = _faults_at(run, config) if run.is_family else []
    return bool(there) and not any(fault in there for fault in _faults_at(run, example.config))


def _faults_at(run: Run, config: Config) -> list[Fault]:
    return [fault for fault in _faults(run) if _lies_in(run, fault.get("where", {}), config)]


def _is_like(run: Run, record: Record, fault: Fault) -> bool:
    """Return whether it has the fault's signs. For a user's kernel, a bare status is no sign."""
    if not run.header["probe"].get("own_case"):
        return _has_sign(record, fault.get("signs"))
    is_injected = record.inject and record.inject == fault.get("injection")
    return bool(is_injected) or _has_sign(record, set(fault.get("signs", ())) - set(FAILING))


def _workaround(run: Run, record: Record, fault: Fault) -> Record | None:
    return run.cells.get(key_of(record.config | fault["control"])) if "control" in fault else None


def _workaround_fails(run: Run, record: Record, fault: Fault) -> bool:
    """Return whether the workaround's cell fails. If it was not swept, the signs alone decide."""
    workaround = _workaround(run, record, fault)
    return workaround is not None and workaround.failed


def check_faults(run: Run) -> list[FaultCheck]:
    return [_check(run, fault) for fault in _faults(run)]


def _check(run: Run, fault: Fault) -> FaultCheck:
    if not can_show(fault, run.header["target"]):
        return needs_another_target(fault)
    cells = _cells_where(run, fault.get("where", {}), run.records)
    failing = sorted((r for r in cells if r.failed), key=edges.size_of)
    candidates = [record for record in failing if not _workaround_fails(run, record, fault)]
    candidates.sort(key=lambda record: _workaround(run, record, fault) is None)
    matching = [r for r in candidates if _is_like(run, r, fault)]
    if matching and run.header["probe"].get("own_case"):
        is_own = blame.of_group(run, matching).blame in (*OWN_FAULTS, "precision")
        matching = [] if is_own else matching
    state: FaultState = "not testable"
    note, is_proven = "", False
    if matching:
        state, note = "present", f"{len(failing):,} of {len(cells):,} configurations fail."
        twin = _workaround(run, matching[0], fault)
        is_proven = bool(twin and twin.good)
        note += " The workaround passes." if twin and twin.status == "pass" else ""
    elif failing:
        why = "the symptoms are different" if candidates else "its workaround fails too"
        seen = failing[0].lanes
        symptom = lanes.describe(seen[0]) if seen else code(failing[0].cause or failing[0].status)
        note = f"Another fault: the test fails, but {why}. {symptom}"
    else:
        note = _why_not_absent(run, fault, cells)
        state = "not testable" if note else "absent"
    cap = _safe_cap(run, cells) if matching else None
    safe = {"present": cap or "none", "absent": "all that was tried"}.get(state, "")
    if cap and _only_tails_fail(cells, edges.cap_axis(run)):
        note += (
            " It fails only when the last tile is partial, so another `n` may fail even in the "
            "safe range."
        )
    others_fail = (r.failed and not _faults_at(run, r.config) for r in run.cells.values())
    if safe and run.is_family and any(others_fail):
        note = f"{note} Other kernels fail, and this safe range does not hold for them.".lstrip()
    # With no form of its own, a workaround is a cap on the tile, which the safe range proves.
    is_proven |= "control" not in fault and cap is not None
    advice = fault.get("workaround", "none") if is_proven else "none passed here"
    return FaultCheck(fault["id"], fault["title"], state, safe, advice if matching else "", note)


def _why_not_absent(run: Run, fault: Fault, cells: list[Record]) -> str:
    """Return why these configurations, none of which fails, could not have shown the fault."""
    enough = ("pass", "built") if fault.get("shows_at_build") else ("pass",)
    good = [record for record in cells if record.status in enough]
    if not cells:
        return "The sweep has no configuration that can show it."
    if not good:
        first = cells[0]
        return "It compiled, but was not run." if first.good else code(gist(first.message), 120)
    if not (run.abilities.compiles or "interpreter" in fault.get("targets", ())):
        return "The interpreter compiles nothing."
    if run.header["probe"].get("own_case"):
        return "" if fault.get("shows_at_build") else "Your kernel passes, but may not trigger it."
    irs = toolchain_notes.ttirs(run, good)
    if "in_ttir" in fault and not any(re.search(fault["in_ttir"], ir) for ir in irs):
        return "This Triton compiles the kernel in another way."
    if "needs" in fault and not _cells_where(run, {"needs": fault["needs"]}, good):
        return f"It shows only where {code(fault['needs'])}, and no such configuration was judged."
    return ""


def _only_tails_fail(cells: list[Record], tile: str | None) -> bool:
    """Return whether the small tiles may have passed only because they divide n."""
    if tile is None or not all(is_int(r.config.get("n")) and r.config[tile] for r in cells):
        return False
    judged = [record for record in cells if record.status != "invalid"]
    return all(r.failed == (r.number("n") % r.number(tile) != 0) for r in judged)


def _has_sign(record: Record, signs: Iterable[str] | None) -> bool:
    seen = {record.status, record.cause, *(k for k, v in record.metrics.items() if v > 0)}
    seen |= {name for output in record.lanes for name in output["patterns"]}
    return signs is None or not seen.isdisjoint(signs)


def _safe_cap(run: Run, cells: list[Record]) -> str | None:
    """Return the largest tile that is safe, as a condition in Markdown."""
    tile = edges.cap_axis(run)
    if tile is None or blame.of_group(run, [r for r in cells if r.failed]).blame in OWN_FAULTS:
        return None
    largest, _ = edges.safe_range(cells, tile, edges.Proof(run, cells))
    return None if largest is None else code(f"{tile} <= {largest}")


def fault_rows(checks: Iterable[FaultCheck]) -> list[list[str]]:
    rows = [["known fault", "result", "safe range", "workaround", "note"]]
    for c in checks:
        name = f"{plain(c.fault)}: {plain(c.title)}"
        rows.append([name, c.state, c.safe_range, c.workaround and plain(c.workaround), c.note])
    return rows


State = Literal["passes", "fails", "only compiled", "only interpreted", "not covered"]
_LEADS: dict[State, str] = {
    "passes": "Covered, and passing",
    "fails": "Covered, with failures",
    "only compiled": "Compiled, but not run",
    "only interpreted": "Right in the interpreter, but not compiled",
    "not covered": "Not covered",
}


class Covered(TypedDict):
    what: str
    state: State
    configurations: int
    without: list[str]  # the values that belong to it, and were skipped or not swept


def coverage(run: Run) -> list[Covered]:
    covers = run.header.get("probe", {}).get("covers", {})
    return [_covered(run, what, where) for what, where in covers.items()]


def _covered(run: Run, what: str, where: Where | None) -> Covered:
    judged = [record for record in run.records if record.status != "invalid"]
    if where is None or not (cells := _cells_where(run, where, judged)):
        return Covered(what=what, state="not covered", configurations=0, without=[])
    state: State = "only compiled"
    if any(record.failed for record in cells):
        state = "fails"
    elif any(record.status == "pass" for record in cells):
        state = "passes" if run.abilities.compiles else "only interpreted"
        cells = [record for record in cells if record.status == "pass"]
    without = [
        f"{name}={value}"
        for name, values in where.items()
        if isinstance(values, list)
        for value in values
        if not _cells_where(run, {name: value}, cells)
    ]
    return Covered(what=what, state=state, configurations=len(cells), without=without)


def sentences(run: Run) -> list[str]:
    """Say in Markdown what was covered, with one sentence for each state."""
    texts: dict[State, list[str]] = {state: [] for state in _LEADS}
    for item in coverage(run):
        without = f" (but not {code(', '.join(item['without']))})" if item["without"] else ""
        texts[item["state"]].append(plain(item["what"]) + without)
    said = [f"{_LEADS[state]}: {'; '.join(each)}." for state, each in texts.items() if each]
    if texts["not covered"] and not run.is_family:
        said[-1] += " The probe covers more when it is given no axis, or `--full` (`full=True`)."
    return said
