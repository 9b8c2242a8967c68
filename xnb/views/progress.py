"""Progress: a bar in a terminal, and in a notebook a bar over a heat map that fills in."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from tqdm import tqdm

from xnb.model.notes import notebook_kernel
from xnb.model.records import Record, Run

_REDRAW_S = 2.0


def is_watched() -> bool:
    """JupyterLab lets a cell ask for input, and papermill and nbconvert do not."""
    return bool(getattr(notebook_kernel(), "_allow_stdin", False))


class Progress:
    """It uses plain display updates: widget state would be saved into the notebook."""

    def __init__(self, name: str, total: int | None, so_far: Callable[[], Run], show: bool) -> None:
        self._name, self._total, self._so_far = name, total, so_far
        self._done = self._failed = 0
        self._next_bar = 0.0
        self._next_picture = time.monotonic() + _REDRAW_S
        self._displays = []
        show = show and total != 0
        in_notebook = show and notebook_kernel() is not None
        hidden = None if show and not in_notebook else True  # None: unless it is a terminal
        self._bar = tqdm(desc=name, total=total, unit="cell", leave=False, disable=hidden)
        if in_notebook:
            from IPython.display import display

            self._displays = [display({}, raw=True, display_id=True) for _ in range(2)]
            self._show_bar()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._bar.close()
        if kind is None:  # after an interrupt, what was drawn stays
            for display in self._displays:
                display.update({"text/plain": ""}, raw=True)

    def follow(self, records: Iterable[Record]) -> None:
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        self._done += 1
        self._failed += record.failed
        self._bar.set_postfix_str(f"{self._failed} failing", refresh=False)
        self._bar.update()
        now = time.monotonic()
        if self._displays and now >= self._next_bar:
            self._show_bar()
            self._next_bar = now + 0.1
        if self._displays and is_watched() and now >= self._next_picture:
            from xnb.views.heatmap import draw
            from xnb.views.layout import lay_out

            run = self._so_far()
            self._displays[1].update(draw(run, lay_out(run), "under way"))
            # Drawing must not slow the sweep.
            self._next_picture = now + max(_REDRAW_S, 10 * (time.monotonic() - now))

    def _show_bar(self) -> None:
        share = f'value="{self._done}" max="{self._total}"' if self._total else ""
        count = f"{self._done} of {self._total}" if self._total else self._done
        words = f"{count} cells, {self._failed} failing"
        bundle = {"text/html": f"<progress {share}></progress> {words}", "text/plain": words}
        self._displays[0].update(bundle, raw=True)
