"""xnb.diff: two sweeps side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xnb.api.loading import load
from xnb.api.results import Sweep
from xnb.findings import changes, groups, markdown
from xnb.model.axes import describe
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.join import join
from xnb.model.records import Json
from xnb.views.layout import lay_out
from xnb.views.text import grid_blocks

if TYPE_CHECKING:
    from xnb.views.heatmap import Picture

_LISTED = 12


class Diff:
    """`fixed`, `broken` and `changed` list cells; `environment` maps a name to [a, b]."""

    def __init__(self, a: Sweep, b: Sweep) -> None:
        self.a, self.b = a, b
        self.both = Sweep(join([a.run, b.run], ["a", "b"]))
        self.shared = len(a.run.cells.keys() & b.run.cells.keys())
        found = changes.cell_changes(a.run, b.run)
        self.fixed, self.broken, self.changed = found["fixed"], found["broken"], found["changed"]
        self.environment = changes.environment_changes(a.run, b.run)

    @property
    def verdict(self) -> str:
        counts = f"{len(self.fixed)} fixed, {len(self.broken)} broken, {len(self.changed)} changed"
        alone = len(self.a) + len(self.b) - 2 * self.shared
        text = f"From a to b: {counts}, of {self.shared} cells."
        return f"{text} {alone} are in one only." if alone else text

    def to_json(self) -> Json:
        return {
            "verdict": self.verdict,
            "shared": self.shared,
            **self._cells(),
            "environment": self.environment,
        }

    def _cells(self) -> dict[str, list[changes.CellChange]]:
        return {"fixed": self.fixed, "broken": self.broken, "changed": self.changed}

    def plot(self, metric: str = "status") -> Picture:
        from xnb.views.heatmap import draw

        return draw(self.both.run, lay_out(self.both.run, metric), self.verdict)

    def _blocks(self, *, terminal: bool) -> list[str]:
        table = markdown.aligned if terminal else markdown.table
        blocks = [self.verdict]
        for side, run in (("a", self.a.run), ("b", self.b.run)):
            blocks.append(" ".join([f"{side}: {groups.provenance(run)}", *groups.caveats(run)]))
        facts = [
            [markdown.plain(name), *(markdown.code(value) if value else "" for value in pair)]
            for name, pair in self.environment.items()
        ]
        blocks.append(table([["", "a", "b"], *facts]) if facts else "The environments are alike.")
        for kind, cells in self._cells().items():
            rows = [
                [markdown.code(describe(c["config"])), _side(c["a"]), _side(c["b"])]
                for c in cells[:_LISTED]
            ]
            if len(cells) > _LISTED:
                rows.append([f"and {len(cells) - _LISTED} more", "", ""])
            if rows:
                blocks.append(table([[kind, "a", "b"], *rows]))
        return blocks

    def __repr__(self) -> str:
        grids = grid_blocks(lay_out(self.both.run, "status"), terminal=True)
        return "\n\n".join(self._blocks(terminal=True) + grids)

    def _repr_markdown_(self) -> str:
        return "\n\n".join(self._blocks(terminal=False))


def _side(outcome: changes.Outcome) -> str:
    figures = dict(outcome)
    words = [figures.pop("status"), figures.pop("cause"), describe(figures)]
    return markdown.plain(" ".join(str(word) for word in words if word))


def diff(a: Sweep | StrPath, b: Sweep | StrPath) -> Diff:
    """What changed from `a` to `b`, which are sweeps or results files."""
    first, second = (side if hasattr(side, "findings") else load(side) for side in (a, b))
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        raise XnbError("diff compares single sweeps. From a checkup, take one of its .sweeps.")
    return Diff(first, second)
