"""Progress: a bar in a terminal, and in a notebook a bar over a heat map that fills in."""

from __future__ import annotations

import contextlib
import html
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from xnb.model.axes import key_of
from xnb.model.records import Record, Run
from xnb.notes import notebook_kernel

_REDRAW_S = 2.0
_BAR_EVERY_S, _BAR_FOR_EACH = 0.1, 500  # Jupyter drops messages above 1,000 a second
_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def is_watched() -> bool:
    """JupyterLab lets a cell ask for input, and papermill and nbconvert do not."""
    return bool(getattr(notebook_kernel(), "_allow_stdin", False))


@contextlib.contextmanager
def bars_sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Meanwhile a bar is no output of a notebook's cell: the listener gets its HTML."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _new_display() -> Any:
    """Plain display updates, since a widget's state would be saved into the notebook."""
    from IPython.display import display

    return display({}, raw=True, display_id=True)


def _leave(display: Any, words: str) -> None:
    # As plain text, no words would still take a line.
    display.update({"text/html": html.escape(words), "text/plain": words}, raw=True)


class Bar:
    """How far some work is. It leaves nothing behind."""

    def __init__(self, title: str, total: int | None, unit: str, show: bool, done: int = 0) -> None:
        from tqdm import tqdm  # slow to import, and `xnb show` needs no bar

        self._title, self._total, self._unit, self._done = title, total, unit, done
        self._remark = ""
        show = show and total != 0
        self._listener = _listener.get() if show else None
        self._display = None
        hidden: bool | None = True
        if show and not self._listener:
            if notebook_kernel() is None:
                hidden = None  # tqdm then shows it if stderr is a terminal
            else:
                self._display = _new_display()
        self._tqdm = tqdm(
            desc=title, total=total, initial=done, unit=f" {unit}", leave=False, disable=hidden
        )

    def __enter__(self) -> Bar:
        self._show()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._tqdm.close()
        if self._display:
            _leave(self._display, self._last_words(kind))

    def _last_words(self, error: type[BaseException] | None) -> str:
        return ""

    def follow(self, steps: Iterable[Any]) -> None:
        for _ in steps:
            self.step()

    def step(self, remark: str = "", done: int | None = None) -> None:
        if remark:
            self._remark = f", {remark}"
            self._tqdm.set_postfix_str(remark, refresh=False)
        self._advance_to(self._done + 1 if done is None else done)
        self._show()

    def _advance_to(self, done: int) -> None:
        self._tqdm.update(done - self._done)
        self._done = done

    def _show(self) -> None:
        count = f"{self._done:,} of {self._total:,}" if self._total else f"{self._done:,}"
        words = f"{self._title}: {count} {self._unit}{self._remark}"
        share = f'value="{self._done}" max="{self._total}"' if self._total else ""
        markup = f"<progress {share}></progress> {html.escape(words)}"
        if self._listener:
            self._listener(markup)
        elif self._display:
            self._display.update({"text/html": markup, "text/plain": words}, raw=True)


class Progress(Bar):
    """A sweep's. It counts all that its picture shows, also what an earlier call measured."""

    def __init__(
        self,
        name: str,
        total: int | None,
        so_far: Callable[[], Run],
        show: bool,
        *,
        resumed: int = 0,
    ) -> None:
        """`resumed` is the number of configurations that this call need not measure."""
        run = so_far()
        self._so_far, self._resumed = so_far, resumed
        self._seen = set(run.cells)
        self._failing = {key for key, record in run.cells.items() if record.failed}
        title = f"{name} (resumed)" if resumed else name
        super().__init__(title, total, "configurations", show, len(self._seen))
        self._remark = f", {len(self._failing):,} failing"
        self._picture = _new_display() if self._display and is_watched() else None
        self._next_showing, self._next_picture = 0.0, time.monotonic() + _REDRAW_S

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        super().__exit__(kind)
        if self._picture and kind is not None and self._seen:
            self._draw("Interrupted" if kind is KeyboardInterrupt else "Stopped")
        elif self._picture:
            _leave(self._picture, "")

    def _last_words(self, error: type[BaseException] | None) -> str:
        if error or not self._resumed:
            return ""
        count = f"{self._resumed:,} of {len(self._seen):,}"
        return f"The sweep resumed: an earlier call had measured {count} configurations."

    def follow(self, steps: Iterable[Record]) -> None:
        for record in steps:
            self._add(record)

    def _add(self, record: Record) -> None:
        key = key_of(record.config)
        self._seen.add(key)
        self._failing.discard(key)
        if record.failed:
            self._failing.add(key)
        self._remark = f", {len(self._failing):,} failing"
        self._tqdm.set_postfix_str(f"{len(self._failing)} failing", refresh=False)
        self._advance_to(len(self._seen))
        now = time.monotonic()
        redraws = self._picture and now >= self._next_picture
        if redraws or now >= self._next_showing or self._done <= _BAR_FOR_EACH:
            self._show()
            self._next_showing = now + _BAR_EVERY_S
        if redraws:
            self._draw("")
            # Drawing must not slow the sweep.
            self._next_picture = now + max(_REDRAW_S, 10 * (time.monotonic() - now))

    def _draw(self, ending: str) -> None:
        from xnb.findings import groups
        from xnb.views.heatmap import draw
        from xnb.views.layout import lay_out

        assert self._picture
        run = self._so_far()
        title = f"{ending}. {groups.verdict(run, groups.find(run))}" if ending else "under way"
        self._picture.update(draw(run, lay_out(run), title))
