"""Recommend the largest tile that works, and the fastest configuration that passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from xnb.findings import edges
from xnb.findings.blocks import Block, Shown, stacked, table
from xnb.findings.evidence import OWN_FAULTS
from xnb.findings.groups import Finding, Findings, find
from xnb.findings.markdown import code, plain
from xnb.findings.signature import signature_in, signature_of
from xnb.model.axes import Config, Key, Value, describe, is_int, is_number, key_of
from xnb.model.records import Record, Run
from xnb.model.vendors import MAIN_OPTIONS

if TYPE_CHECKING:
    import pandas as pd

# The axes' values, then largest_safe, first_failing, margin, scratch_headroom_bytes and evidence.
SafeRow = dict[str, Value | None]
_SOME_NOT_JUDGED = "some smaller tiles not judged"
_MAX_FASTEST, _MAX_CAPS = 12, 4


class Fastest(TypedDict):
    config: Config
    run_ms: float


@dataclass(frozen=True, repr=False)
class Recommendation(Shown):
    """The safe settings. `safe` has a row for each num_warps, and `fastest` one for each problem."""

    tile: str | None
    safe: list[SafeRow]
    fastest: list[Fastest]
    ran_on_gpu: bool
    objection: str | None = None  # why no cap on the tile can be trusted
    uses_trials: bool = False  # a failing value in the table lies outside the sweep

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.safe)

    @property
    def verb(self) -> str:
        """What is true of every safe tile. One that was only compiled did not pass."""
        evidence = [str(row["evidence"]) for row in self.safe if row["largest_safe"]]
        return "passed" if all(each.startswith("pass") for each in evidence) else "compiled"

    def rows(self) -> list[list[str]]:
        """Return the table for a reader. `safe` and `df` have the same under stable names."""
        tile = plain(self.tile)
        headings = {name: plain(name) for name in self.safe[0]}
        headings["largest_safe"] = f"largest {tile} that {self.verb}"
        headings["first_failing"] = f"smallest {tile} that failed"
        headings["scratch_headroom_bytes"] = "free scratch memory (bytes)"
        del headings["margin"], headings["evidence"]
        names = [name for name in headings if any(row[name] is not None for row in self.safe)]
        body = [[_shown(row, name) for name in names] for row in self.safe]
        return [[headings[name] for name in names], *body]

    def notes(self) -> list[str]:
        """Say what the table's headings do not, and which configurations are the fastest."""
        if not (self.safe or self.fastest):
            return [
                "There is nothing to recommend: there are no tile sizes to compare, and no timings "
                "of a compiled kernel that passed."
            ]
        safe = [row for row in self.safe if row["largest_safe"]]
        notes = []
        if any(row["first_failing"] for row in safe):
            notes.append("Values above the smallest that failed are not counted.")
        if self.uses_trials:
            notes.append("The table also counts configurations that tested the condition.")
        if any(_SOME_NOT_JUDGED in str(row["evidence"]) for row in safe):
            notes.append("Some smaller values were not tested.")
        if 0 < len(safe) < len(self.safe):
            notes.append('Where the table says "none", no value is known to be safe.')
        if self.objection:
            notes.append(f"No value of {code(self.tile)} is known to be safe: {self.objection}.")
        clock = "" if self.ran_on_gpu else " on the CPU, which says little about a GPU"
        for best in self.fastest[:_MAX_FASTEST]:
            config = code(describe(best["config"]))
            notes.append(f"Fastest that passed: {config}, in {best['run_ms']:.3g} ms{clock}.")
        return notes

    def _blocks(self) -> list[Block]:
        notes = (Block(note, note) for note in self.notes())
        return [stacked(table(self.rows()) if self.safe else Block(), *notes)]


def _shown(row: SafeRow, name: str) -> str:
    value = row[name]
    if value is None:
        return "none" if name == "largest_safe" else "–"
    return f"{value:,}" if is_int(value) else plain(value)


def recommend(run: Run, findings: Findings | None = None) -> Recommendation:
    axes, records = run.axes, [r for r in run.records if r.status != "invalid"]
    findings = find(run) if findings is None else findings
    tile = edges.cap_axis(run, findings.axes)
    fixed = [name for name, values in axes.items() if len(values) == 1 and name not in MAIN_OPTIONS]
    safe, objection = [], None
    if tile:
        lines: dict[Key, list[Record]] = {}
        for record in records:
            lines.setdefault(key_of(record.config, tile, "n", *fixed), []).append(record)
        for record in _failing_trials(run):
            if all(record.config[name] in axes[name] for name in fixed if name != "n"):
                lines.get(key_of(record.config, tile, "n", *fixed), []).append(record)
        proof = edges.Proof(run, records)
        objections = (_objection(finding, tile) for finding in findings)
        objection = next(filter(None, objections), None)
        safe = [_safe(tile, key, line, axes[tile], proof, objection) for key, line in lines.items()]
    outside = any(tile and row["first_failing"] not in (None, *axes[tile]) for row in safe)
    return Recommendation(tile, safe, _fastest(run), run.abilities.on_device, objection, outside)


def _fastest(run: Run) -> list[Fastest]:
    """Compare only tuning knobs, since sizes, dtypes and kernels are different problems."""
    knobs = [name for name, values in run.axes.items() if all(map(is_int, values))] + ["grf_mode"]
    knobs = [name for name in knobs if not edges.is_problem(run, name)]
    best: dict[Key, Record] = {}
    for record in run.records if run.abilities.compiles else ():
        if record.status == "pass" and "run_ms" in record.metrics:
            problem = key_of(record.config, *knobs)
            best[problem] = min(
                best.get(problem, record), record, key=lambda r: r.metrics["run_ms"]
            )
    return [Fastest(config=r.config, run_ms=r.metrics["run_ms"]) for r in best.values()]


def _failing_trials(run: Run) -> list[Record]:
    """Return the cells outside the grid that fail like one in it. A cap must stay under those too."""
    known = {signature_of(record) for record in run.cells.values() if record.failed}
    alike = [trial for trial in run.trials_beside() if signature_in(trial) in known]
    return [Record(trial["config"], trial["status"]) for trial in alike]


def _objection(finding: Finding, tile: str) -> str | None:
    """Say why the smaller tiles that passed may have been only lucky."""
    if finding.blame in OWN_FAULTS:
        return "the fault is in the kernel, and other inputs may show it with any tile"
    if finding.status == "timeout":  # it may be a stall, which says nothing of the other tiles
        return None
    if finding.varies:
        return "the results change from run to run, so a pass may be chance"
    n, size = finding.smallest.get("n"), finding.smallest[tile]
    if "tail_tile" in finding.patterns and is_int(n) and is_int(size) and size and n % size:
        return "only the last, partial tile is wrong, and any tile can be partial"
    if finding.size_dependent_rule:
        rule = code(finding.size_dependent_rule)
        return f"the failures fit {rule}, so other sizes may fail with any tile"
    return None


def _safe(
    tile: str,
    key: Key,
    line: list[Record],
    planned: list[Value],
    proof: edges.Proof,
    objection: str | None,
) -> SafeRow:
    """Return a row. A tile is safe if it is good at each n that fails, and no smaller one fails."""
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
        evidence = f"{evidence}; {_SOME_NOT_JUDGED}"
    return {
        **dict(key),
        "largest_safe": largest,
        "first_failing": first_failing,
        "margin": f"fails at {first_failing / largest:g}x" if largest and first_failing else None,
        "scratch_headroom_bytes": min(filter(None, headroom), default=None),
        "evidence": evidence,
    }


def safe_settings(run: Run, finding: Finding) -> str:
    """Return a sentence in Markdown, or nothing if no cap on the tile is known to be true."""
    advice = recommend(run, Findings([finding]))
    # Among failures with no rule, the tiles below the first one prove nothing.
    is_scattered = finding.rule is None and finding.status != "out_of_resources"
    if advice.tile is None or advice.objection or is_scattered:
        return ""
    option = next((name for name in MAIN_OPTIONS if name in run.axes), "")
    by_option: dict[object, list[SafeRow]] = {}
    for row in advice.safe:
        by_option.setdefault(row.get(option), []).append(row)
    caps: dict[object, float] = {}
    free = []
    for value, rows in by_option.items():
        largest = [row["largest_safe"] for row in rows if row["first_failing"]]
        if largest and all(largest):
            caps[value] = min(size for size in largest if isinstance(size, int | float))
        elif not largest and value and all(row["largest_safe"] for row in rows):
            free.append(value)
    if not caps:
        return ""
    ways = [
        f"{code(f'{advice.tile} <= {cap}')} at {code(f'{option}={value}')}"
        for value, cap in caps.items()
    ]
    if len(set(caps.values())) == 1 and not free and len(caps) == len(by_option):
        is_alone = len(caps) > 1 or None in caps
        ways = [code(f"{advice.tile} <= {min(caps.values())}")] if is_alone else ways
    said = f"Use {', or '.join(ways[:_MAX_CAPS])}."
    if free:
        values = " or ".join(code(f"{option}={value}") for value in free[:_MAX_CAPS])
        said += f" With {values}, every tested {code(advice.tile)} {advice.verb}."
    return said
