"""Find what differs between two runs, and between the IR of two cells."""

from __future__ import annotations

import difflib
import itertools
import re
from typing import Literal, TypedDict

from xnb.findings import edges, groups
from xnb.findings.markdown import code, plain
from xnb.findings.wording import counted
from xnb.model.axes import Config, describe, key_of
from xnb.model.errors import XnbError
from xnb.model.records import ASSEMBLY, FOR_FAILURES, Record, Run
from xnb.model.switches import publishable
from xnb.store.join import split
from xnb.store.modules import text_diff

SIDES = ("before", "after")  # a diff's values on the axis `target`
_STABLE_METRICS = ("spill_bytes", "shared_bytes", "registers", "grf_count")
_VALUE = re.compile(r"%(\d+|[A-Za-z]\w*?(?=_\d+\b))(_\d+)?\b")
_MAX_FACTS = 8
MAX_IR_LINES = 5000  # difflib is quadratic

Change = Literal["fixed", "broken", "changed"]
Outcome = dict[str, str | float | None]  # the status, the cause, and the metrics that moved


class CellChange(TypedDict):
    config: Config
    a: Outcome
    b: Outcome


def _kind_of_change(before: Record, after: Record) -> Change | None:
    """Classify a change. `built` says nothing of a failure that only running would show."""
    if before.failed and after.good and (after.status == "pass" or edges.fails_at_build(before)):
        return "fixed"
    if before.good and after.failed and (before.status == "pass" or edges.fails_at_build(after)):
        return "broken"
    if (before.status, before.cause) != (after.status, after.cause) or _moved(before, after):
        return "changed"
    return None


def _moved(before: Record, after: Record) -> list[str]:
    shared = [name for name in _STABLE_METRICS if name in before.metrics and name in after.metrics]
    return [name for name in shared if before.metrics[name] != after.metrics[name]]


def cell_changes(a: Run, b: Run) -> dict[Change, list[CellChange]]:
    def outcome(record: Record, moved: list[str]) -> Outcome:
        figures = {name: record.metrics[name] for name in moved}
        return {"status": record.status, "cause": record.cause, **figures}

    changes: dict[Change, list[CellChange]] = {"fixed": [], "broken": [], "changed": []}
    for before in a.records:
        after = b.cells.get(key_of(before.config))
        if after and (kind := _kind_of_change(before, after)):
            moved = _moved(before, after)
            changes[kind].append(
                {"config": before.config, "a": outcome(before, moved), "b": outcome(after, moved)}
            )
    return changes


def verdict(sides: dict[str, Run]) -> str:
    """Say what the change fixes and breaks, and how the second side then stands."""
    (first, a), (second, b) = sides.items()
    found = cell_changes(a, b)
    names = f" from {code(first)} to {code(second)}" if _are_named(sides) else ""
    failures = sum(record.failed for record in a.cells.values())
    fixed, broken, deeds = len(found["fixed"]), len(found["broken"]), []
    if fixed == failures > 0:
        deeds.append(f"fixes all {fixed:,} failures" if fixed > 1 else "fixes the only failure")
    elif failures:
        deeds.append(f"fixes {fixed or 'none'} of {counted(failures, 'failure')}")
    if broken or not failures:
        deeds.append(f"breaks {counted(broken, 'configuration') if broken else 'nothing'}")
    text = f"The change{names} {' and '.join(deeds)}."
    judged = {key for key, record in b.cells.items() if record.status != "invalid"}
    if not a.cells.keys() & b.cells.keys():
        text = "The two sweeps have no configuration in common."
    elif untested := sum(record.failed and key not in judged for key, record in a.cells.items()):
        text += f" {untested:,} of the failures could not be tested again."
    after = groups.verdict(b, groups.Findings())
    return f"{text} With it, {after[0].lower()}{after[1:]}"


def _are_named(sides: dict[str, Run]) -> bool:
    """Return whether the user named the sides. Other names are xnb's, or those of targets."""
    target = next(iter(sides.values())).header["target"]["name"]
    return tuple(sides) != SIDES and not all(name.startswith(target) for name in sides)


def opening(sides: dict[str, Run], side: str) -> str:
    """Return the words that put a sentence on one side of a diff."""
    if side and _are_named(sides):
        return f"With {code(side)}: "
    return dict(zip(sides, ("Before the change: ", "After the change: "))).get(side, "")


def context(sides: dict[str, Run]) -> str:
    """Say what differs beside the source."""
    a, b = sides.values()
    moved = [
        f"{plain(name)} from {code(old or 'none', 80)} to {code(new or 'none', 80)}"
        for name, (old, new) in environment_changes(a, b).items()
        if name != "case"
    ]
    return f"It changes {'; '.join(moved[:_MAX_FACTS])}." if moved else ""


def before_and_after(run: Run) -> dict[str, Run]:
    """Return the two sides, if it is a diff, or joins two sweeps on one target."""
    parts = split(run)
    targets = {(p.header["target"]["name"], p.header["target"]["inject"]) for p in parts.values()}
    is_diff = "diff" in run.header or (len(targets) == 1 and "parts" in run.header)
    return parts if len(parts) == 2 and is_diff else {}


def source_diff(both: Run) -> str:
    """Return a unified diff of the two sides' case, and of the modules that it imports."""
    a, b = before_and_after(both).values()
    return text_diff(b.source.facts["file"], a.source.text, b.source.text) + both.header.get(
        "diff", ""
    )


def environment_changes(a: Run, b: Run) -> dict[str, list[str | None]]:
    def facts(run: Run) -> dict[str, str | None]:
        target = run.header["target"]
        environment = publishable(run.environment)
        return {"target": target["name"], "inject": target["inject"], **environment}

    first, second = facts(a), facts(b)
    changes = {k: [first.get(k), second.get(k)] for k in first | second}
    if a.header["case"]["source"] != b.header["case"]["source"]:
        changes["case"] = [a.name, b.name if a.name != b.name else f"{b.name}, edited"]
    return {name: pair for name, pair in changes.items() if pair[0] != pair[1]}


def ir_diff(run: Run, passing: Record, failing: Record, stage: str | None = None) -> str:
    """Return a unified diff, by default of the last stage that both cells reached."""
    good, bad = run.ir(passing), run.ir(failing)
    shared = [name for name in bad if name in good and not name.endswith(".spv")]
    stages = list(dict.fromkeys(name.rpartition(".")[2] for name in shared))
    if stage in FOR_FAILURES or stage in ASSEMBLY:
        raise XnbError(
            f"No {stage} is stored for a configuration that passes. `.assembly()` compiles any "
            "configuration again, and gives every stage."
        )
    if not stages or (stage and stage not in stages):
        raise XnbError(
            f"The two configurations have no {stage or 'IR'} in common; they share "
            f"{', '.join(stages) or 'no stage'}. The interpreter and crashed workers leave no IR."
        )
    diffs = (
        difflib.unified_diff(
            _normalised(good[name]),
            _normalised(bad[name]),
            f"{name} at {describe(passing.config)} ({passing.status})",
            f"{name} at {describe(failing.config)} ({failing.status})",
            lineterm="",
        )
        for name in shared
        if name.endswith(f".{stage or stages[-1]}")
    )
    return "\n".join(itertools.chain.from_iterable(diffs)) or "The IR is the same."


def _normalised(ir: bytes) -> list[str]:
    # One more operation renumbers every later value, which would swamp the diff.
    text = _VALUE.sub(lambda v: "%_" if v[1].isdigit() else f"%{v[1]}", ir.decode(errors="replace"))
    return text.splitlines()[:MAX_IR_LINES]
