"""xnb.diff: two sweeps side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xnb.api.loading import load
from xnb.api.results import Sweep
from xnb.findings import changes
from xnb.model.errors import XnbError
from xnb.model.files import StrPath
from xnb.model.join import join
from xnb.model.records import Json
from xnb.views.changes import change_blocks
from xnb.views.layout import lay_out
from xnb.views.text import grid_blocks

if TYPE_CHECKING:
    from xnb.export.folder import Export
    from xnb.views.heatmap import Picture


class Diff:
    """`fixed`, `broken` and `changed` list configurations; `environment` maps a name to [a, b]."""

    def __init__(self, a: Sweep, b: Sweep) -> None:
        self.a, self.b = a, b
        self.both = Sweep(join([a.run, b.run], changes.SIDES))
        self.shared = len(a.run.cells.keys() & b.run.cells.keys())
        found = changes.cell_changes(a.run, b.run)
        self.fixed, self.broken, self.changed = found["fixed"], found["broken"], found["changed"]
        self.environment = changes.environment_changes(a.run, b.run)

    @property
    def verdict(self) -> str:
        return changes.verdict(self.a.run, self.b.run)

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

    def export(self, folder: StrPath, *, form: str | None = None, run_repro: bool = True) -> Export:
        """As a sweep's export. The comment starts with what was fixed or broken."""
        return self.both.export(folder, form=form, run_repro=run_repro)

    def _blocks(self, *, terminal: bool) -> list[str]:
        return [self.verdict, *change_blocks(self.a.run, self.b.run, terminal=terminal)]

    def __repr__(self) -> str:
        grids = grid_blocks(lay_out(self.both.run, "status"), terminal=True)
        return "\n\n".join(self._blocks(terminal=True) + grids)

    def _repr_markdown_(self) -> str:
        return "\n\n".join(self._blocks(terminal=False))


def diff(a: Sweep | StrPath, b: Sweep | StrPath) -> Diff:
    """What changed from `a` to `b`, which are sweeps or results files."""
    first, second = (side if hasattr(side, "findings") else load(side) for side in (a, b))
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        raise XnbError("diff compares single sweeps. From a checkup, take one of its .sweeps.")
    return Diff(first, second)
