"""The safe setting: the largest tile that works, and the fastest configuration that passes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

from xnb.findings import markdown
from xnb.findings.edges import safe_range
from xnb.model.axes import Config, Key, Value, describe, is_int, is_number, key_of, tile_axis
from xnb.model.records import Record, Run

if TYPE_CHECKING:
    import pandas as pd


# The axes' values, then largest_safe, first_failing, margin, scratch_headroom_bytes and evidence.
SafeRow = dict[str, Value | None]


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

    @property
    def df(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.safe)

    def rows(self) -> list[list[str]]:
        names = [name for name in self.safe[0] if any(row[name] is not None for row in self.safe)]
        return [list(map(markdown.plain, names))] + [
            [_show(row[name]) for name in names] for row in self.safe
        ]

    def notes(self) -> list[str]:
        if not (self.safe or self.fastest):
            return ["No tile axis was swept, and no cell has a time."]
        clock = "" if self.ran_on_gpu else " on the CPU, which says little about a GPU"
        return [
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


def _show(value: object) -> str:
    return "–" if value is None else f"{value:,}" if is_int(value) else markdown.plain(value)


def recommend(run: Run) -> Recommendation:
    axes, records = run.axes, [r for r in run.records if r.status != "invalid"]
    tile = tile_axis({name: values for name, values in axes.items() if name != "num_warps"})
    fixed = [name for name, values in axes.items() if len(values) == 1 and name != "num_warps"]
    safe = []
    if tile:
        lines: dict[Key, list[Record]] = {}
        for record in records:
            lines.setdefault(key_of(record.config, tile, "n", *fixed), []).append(record)
        safe = [_safe(tile, key, line, axes[tile]) for key, line in lines.items()]

    # Sizes, dtypes and kernels are different problems. Only tuning knobs compete.
    knobs = [name for name in axes if name != "n" and all(map(is_int, axes[name]))] + ["grf_mode"]
    best: dict[Key, Record] = {}
    for record in records if run.abilities.compiles else ():
        if record.status == "pass" and "run_ms" in record.metrics:
            problem = key_of(record.config, *knobs)
            rival = best.get(problem, record)
            best[problem] = min(rival, record, key=lambda r: r.metrics["run_ms"])
    fastest = [Fastest(config=r.config, run_ms=r.metrics["run_ms"]) for r in best.values()]
    return Recommendation(tile, safe, fastest, run.abilities.on_device)


def _safe(tile: str, key: Key, line: list[Record], planned: list[Value]) -> SafeRow:
    """A tile is safe if it is good at every n, and no smaller one fails."""
    largest, first_failing = safe_range(line, tile)
    chosen = [record for record in line if record.config[tile] == largest]
    headroom = [r.metrics.get("scratch_headroom_bytes") for r in chosen]
    evidence: str | None = chosen[0].status if chosen else None
    skipped = set(planned) - {record.config[tile] for record in line}
    if largest is not None and any(is_number(size) and size < largest for size in skipped):
        evidence = f"{evidence}; some smaller tiles not judged"
    return {
        **dict(key),
        "largest_safe": largest,
        "first_failing": first_failing,
        "margin": f"fails at {first_failing / largest:g}x" if largest and first_failing else None,
        "scratch_headroom_bytes": min(filter(None, headroom), default=None),
        "evidence": evidence,
    }
