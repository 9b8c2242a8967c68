"""What a notebook keeps of an explorer: the sweep's summary and its picture.

JupyterLab shows an error for a widget whose kernel is gone. So no widget is put out there: the
summary is marked with the explorer's id, and explorer.js puts the explorer in its place.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

from xnb.views import text
from xnb.views.explorer.markup import from_markdown
from xnb.views.heatmap import WIDTH_IN

if TYPE_CHECKING:
    from xnb.api.results import Sweep

PICTURE_SIZE = {"image/png": {"width": int(100 * WIDTH_IN)}}


def picture_of(sweep: Sweep) -> dict[str, Any]:
    return {"image/png": sweep.plot().png(), "text/plain": str(sweep)}


class SavedOutput:
    def __init__(self, sweep: Sweep, explorer_id: str) -> None:
        self._sweep, self._explorer_id = sweep, explorer_id
        self._summary, self._picture = DisplayHandle(), DisplayHandle()

    def show(self, *, update: bool = False) -> None:
        sweep = self._sweep
        summary = from_markdown(*text.summary_blocks(sweep.run, sweep.findings()))
        place = f'<div class="xnb-{self._explorer_id}"><div class="xnb-saved">{summary}</div></div>'
        picture = picture_of(sweep)
        self._summary.display({"text/html": place}, raw=True, update=update)
        self._picture.display(picture, raw=True, metadata=PICTURE_SIZE, update=update)
