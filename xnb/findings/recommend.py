"""The safe setting: the largest tile that works, and the fastest configuration that passes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from xnb.findings import edges, markdown
from xnb.findings.groups import Finding, Findings, find
from xnb.findings.scope import signature_in
from xnb.findings.signature import signature_of
from xnb.model.axes import Config, Key, Value, describe, is_int, is_number, key_of
from xnb.model.records import Record, Run

if TYPE_CHECKING:
    import pandas as pd


# The axes' values, then largest_safe, first_failing, margin, scratch_headroom_bytes and evidence.
SafeRow = dict[str, Value | None]
SOME_NOT_JUDGED = "some smaller tiles not judged"


class Fastest(TypedDict):
    config: Config
    run_ms: float


@dataclass(frozen=True)
class Recommendation:
    """`safe` has a row for each num_warps (and other axis), and `fastest` one for each problem."""

    tile: str | None
    safe: list[SafeRow]
    fastest: list[Fastest]
    ran_on_gpu: bool
    objection: str | None = None  # why no cap on the tile can be trusted

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.safe)

    def rows(self) -> list[list[str]]:
        names = [name for name in self.safe[0] if any(row[name] is not None for row in self.safe)]
        return [list(map(markdown.plain, names))] + [
            [show_value(row[name]) for name in names] for row in self.safe
        ]

    def notes(self) -> list[str]:
        if not (self.safe or self.fastest):
            return ["No tile axis was swept, and no cell has a time."]
        clock = "" if self.ran_on_gpu else " on the CPU, which says little about a GPU"
        objections = [f"No cap on the tile is safe: {self.objection}."] if self.objection else []
        return objections + [
            f"Fastest passing: {markdown.code(describe(best['config']))}, "
            f"{best['run_ms']:.3g} ms{clock}."
            for best in self.fastest[:12]
        ]

    def __str__(self) -> str:
        table = [markdown.aligned(self.rows())] if self.safe else []
        return "\n".join(table + self.notes())

    def _repr_markdown_(self) -> str:
        table = [markdown.table(self.rows())] if self.safe else []
        return "\n\n".join(table + self.notes())


def show_value(value: object, missing: str = "–") -> str:
    return missing if value is None else f"{value:,}" if is_int(value) else markdown.plain(value)


def recommend(run: Run, findings: Findings | None = None) -> Recommendation:
    axes, records = run.axes, [r for r in run.records if r.status != "invalid"]
    tile = edges.cap_axis(run)
    fixed = [name for name, values in axes.items() if len(values) == 1 and name != "num_warps"]
    safe, objection = [], None
    if tile:
        lines: dict[Key, list[Record]] = {}
        for record in records:
            lines.setdefault(key_of(record.config, tile, "n", *fixed), []).append(record)
        for record in _failing_trials(run):
            if all(record.config[name] in axes[name] for name in fixed if name != "n"):
                lines.get(key_of(record.config, tile, "n", *fixed), []).append(record)
        proof = edges.Proof(run, records)
        objections = (_objection(f, tile) for f in (find(run) if findings is None else findings))
        objection = next(filter(None, objections), None)
        safe = [_safe(tile, key, line, axes[tile], proof, objection) for key, line in lines.items()]

    # Sizes, dtypes and kernels are different problems. Only tuning knobs compete.
    knobs = [name for name in axes if all(map(is_int, axes[name]))] + ["grf_mode"]
    knobs = [name for name in knobs if not edges.is_problem(run, name)]
    best: dict[Key, Record] = {}
    for record in records if run.abilities.compiles else ():
        if record.status == "pass" and "run_ms" in record.metrics:
            problem = key_of(record.config, *knobs)
            rival = best.get(problem, record)
            best[problem] = min(rival, record, key=lambda r: r.metrics["run_ms"])
    fastest = [Fastest(config=r.config, run_ms=r.metrics["run_ms"]) for r in best.values()]
    return Recommendation(tile, safe, fastest, run.abilities.on_device, objection)


def _failing_trials(run: Run) -> list[Record]:
    """Cells outside the grid that fail like one in it: a cap must stay under those too."""
    known = {signature_of(record) for record in run.cells.values() if record.failed}
    alike = [trial for trial in run.trials_beside() if signature_in(trial) in known]
    return [Record(trial["config"], trial["status"]) for trial in alike]


def _objection(finding: Finding, tile: str) -> str | None:
    """Why the smaller tiles that passed may have been only lucky."""
    if finding.blame in ("kernel", "race"):
        return "the fault is in the kernel, and other inputs may show it with any tile"
    if finding.status == "timeout":  # it may be a stall, which says nothing of the other tiles
        return None
    if finding.varies:
        return "the results vary from run to run, so a pass may be chance"
    n, size = finding.smallest.get("n"), finding.smallest[tile]
    if "tail_tile" in finding.patterns and is_int(n) and is_int(size) and size and n % size:
        return "only the last, partial tile is wrong, and any tile can be partial"
    # A remainder, or a tile that is too large for n: then another n moves the edge.
    moving_edge = re.compile(rf" % |\bn [*/<=!]=? {re.escape(tile)}\b")
    for rule in (finding.rule or "", *finding.rivals):
        if moving_edge.search(rule):
            return f"the failures fit {markdown.code(rule)}, so other sizes may fail with any tile"
    return None


def _safe(
    tile: str,
    key: Key,
    line: list[Record],
    planned: list[Value],
    proof: edges.Proof,
    objection: str | None,
) -> SafeRow:
    """A tile is safe if it is good at every n that fails anywhere, and no smaller one fails."""
    largest, first_failing = edges.safe_range(line, tile, proof)
    if objection:
        largest = None
    chosen = [record for record in line if record.config[tile] == largest]
    headroom = [r.metrics.get("scratch_headroom_bytes") for r in chosen]
    evidence: str | None = chosen[0].status if chosen else None
    judged = {(record.config[tile], record.config.get("n")) for record in line}
    smaller = [size for size in planned if is_number(size) and size < (largest or 0)]
    sizes = {n for _, n in judged if not proof.sizes} | proof.sizes
    if any((size, n) not in judged for size in smaller for n in sizes):
        evidence = f"{evidence}; {SOME_NOT_JUDGED}"
    return {
        **dict(key),
        "largest_safe": largest,
        "first_failing": first_failing,
        "margin": f"fails at {first_failing / largest:g}x" if largest and first_failing else None,
        "scratch_headroom_bytes": min(filter(None, headroom), default=None),
        "evidence": evidence,
    }
