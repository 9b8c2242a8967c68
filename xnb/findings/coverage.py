"""What a probe's sweep tested of its family, and what it did not. It follows from what really ran."""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.findings.faults import cells_where
from xnb.findings.markdown import code, plain
from xnb.model.faults import Where
from xnb.model.records import Run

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
    cells = [] if where is None else [r for r in cells_where(run, where) if r.status != "invalid"]
    if where is None or not cells:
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
        if not cells_where(run, {name: value}, cells)
    ]
    return Covered(what=what, state=state, configurations=len(cells), without=without)


def sentences(run: Run) -> list[str]:
    """One for each state, in Markdown."""
    texts: dict[State, list[str]] = {state: [] for state in _LEADS}
    for item in coverage(run):
        without = f" (but not {code(', '.join(item['without']))})" if item["without"] else ""
        texts[item["state"]].append(plain(item["what"]) + without)
    said = [f"{_LEADS[state]}: {'; '.join(each)}." for state, each in texts.items() if each]
    if texts["not covered"] and not run.is_family:
        said[-1] += " The probe covers more when it is given no axis, or `--full` (`full=True`)."
    return said
