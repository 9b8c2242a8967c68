"""xnb.diff: two sweeps side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xnb.api.loading import load
from xnb.api.results import Sweep
from xnb.files import StrPath
from xnb.findings import changes
from xnb.findings.blocks import Block, Shown
from xnb.model.errors import XnbError
from xnb.model.records import Json
from xnb.store.join import join
from xnb.views.layout import Layout, lay_out
from xnb.views.text import diff_blocks

if TYPE_CHECKING:
    from xnb.export.folder import Export
    from xnb.views.heatmap import Picture


class Diff(Shown):
    """What changed between two sweeps.

    `fixed`, `broken` and `changed` list configurations, and `environment` maps a name to [a, b].
    """

    def __init__(self, a: Sweep, b: Sweep, names: Sequence[str] = changes.SIDES) -> None:
        self.a, self.b = a, b
        self.both = Sweep(join([a.run, b.run], names))
        self._sides = dict(zip(names, (a.run, b.run)))
        self.shared = len(a.run.cells.keys() & b.run.cells.keys())
        found = changes.cell_changes(a.run, b.run)
        self.fixed, self.broken, self.changed = found["fixed"], found["broken"], found["changed"]
        self.environment = changes.environment_changes(a.run, b.run)

    @property
    def verdict(self) -> str:
        return changes.verdict(self._sides)

    def to_json(self) -> Json:
        return {
            "verdict": self.verdict,
            "shared": self.shared,
            "fixed": self.fixed,
            "broken": self.broken,
            "changed": self.changed,
            "environment": self.environment,
            "source": changes.source_diff(self.both.run),
        }

    def plot(self, metric: str = "status") -> Picture:
        from xnb.views.heatmap import draw

        return draw(self.both.run, self._layout(metric), self.verdict)

    def _layout(self, metric: str) -> Layout:
        about = [*self.b.findings.axes, *self.a.findings.axes]
        return lay_out(self.both.run, metric, about=about)

    def export(self, folder: StrPath, *, form: str | None = None, run_repro: bool = True) -> Export:
        """Export both sides as one sweep. The comment starts with what was fixed or broken."""
        return self.both.export(folder, form=form, run_repro=run_repro)

    def _blocks(self) -> list[Block]:
        details = diff_blocks(self.both.run, self._sides, self._layout("status"))
        return [Block(self.verdict, self.verdict), *details]


def diff(a: Sweep | StrPath, b: Sweep | StrPath, *, names: Sequence[str] | None = None) -> Diff:
    """Return what changed from `a` to `b`, which are sweeps or results files.

    names: what to call the two sides, such as ("main", "patch").
    """
    first, second = (side if hasattr(side, "findings") else load(side) for side in (a, b))
    if not (isinstance(first, Sweep) and isinstance(second, Sweep)):
        raise XnbError("diff compares single sweeps. Of several, take one of their .sweeps.")
    given = names.split(",") if isinstance(names, str) else names or changes.SIDES
    words = [str(name).strip() for name in given]
    if len(words) != 2 or len(set(filter(None, words))) != 2:
        raise XnbError(f"The sides need two different names, such as main,patch, not {names!r}.")
    return Diff(first, second, words)
