"""Show progress: a bar in a terminal, and in a notebook a bar over a heat map that fills in."""

from __future__ import annotations

import contextlib
import html
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from xnb.findings import groups
from xnb.model.axes import key_of
from xnb.model.records import Record, Run
from xnb.notes import notebook_kernel
from xnb.views.layout import lay_out

_REDRAW_S = 2.0
_BAR_EVERY_S, _BAR_FOR_EACH = 0.1, 500  # Jupyter drops messages above 1,000 a second
_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def is_watched() -> bool:
    """Return whether someone watches. JupyterLab lets a cell ask for input, and papermill does not."""
    return bool(getattr(notebook_kernel(), "_allow_stdin", False))


@contextlib.contextmanager
def bars_sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Send the HTML of each bar to the listener, and not to a cell's output."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _new_display() -> Any:
    """Make an output that can be updated. A widget's state would be saved into the notebook."""
    from IPython.display import display

    return display({}, raw=True, display_id=True)


def _leave(display: Any, words: str) -> None:
    # As plain text, no words would still take a line.
    display.update({"text/html": html.escape(words), "text/plain": words}, raw=True)


class Bar:
    """A bar that shows how far some work is, and leaves nothing behind."""

    def __init__(self, title: str, total: int | None, unit: str, show: bool, done: int = 0) -> None:
        from tqdm import tqdm  # slow to import, and `xnb show` needs no bar

        self._title, self._total, self._unit, self._done = title, total, unit, done
        self._remark, self._next_showing = "", 0.0
        show = show and total != 0
        self._listener = _listener.get() if show else None
        is_own = show and not self._listener
        self._display = _new_display() if is_own and notebook_kernel() is not None else None
        hidden = None if is_own and not self._display else True  # None asks if stderr is a terminal
        self._tqdm = tqdm(
            desc=title, total=total, initial=done, unit=f" {unit}", leave=False, disable=hidden
        )

    def __enter__(self) -> Bar:
        self._show()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._tqdm.close()
        if self._display:
            _leave(self._display, "")

    def follow(self, steps: Iterable[Any]) -> None:
        for _ in steps:
            self.step()

    def step(self, remark: str = "", done: int | None = None) -> None:
        if remark:
            self._remark = f", {remark}"
            self._tqdm.set_postfix_str(remark, refresh=False)
        done = self._done + 1 if done is None else done
        self._tqdm.update(done - self._done)
        self._done = done
        if done <= _BAR_FOR_EACH or time.monotonic() >= self._next_showing:
            self._show()

    def _show(self) -> None:
        self._next_showing = time.monotonic() + _BAR_EVERY_S
        count = f"{self._done:,} of {self._total:,}" if self._total else f"{self._done:,}"
        words = f"{self._title}: {count} {self._unit}{self._remark}"
        share = f'value="{self._done}" max="{self._total}"' if self._total else ""
        markup = f"<progress {share}></progress> {html.escape(words)}"
        if self._listener:
            self._listener(markup)
        elif self._display:
            self._display.update({"text/html": markup, "text/plain": words}, raw=True)


class Progress(Bar):
    """A sweep's bar. It counts all that its picture shows, also what an earlier call measured."""

    def __init__(
        self, name: str, total: int | None, so_far: Callable[[], Run], show: bool, resumed: int = 0
    ) -> None:
        """`resumed` is the number of configurations that this call need not measure."""
        self._so_far, self._resumed = so_far, resumed
        self._failed = {key: record.failed for key, record in so_far().cells.items()}
        title = f"{name} (resumed)" if resumed else name
        super().__init__(title, total, "configurations", show, len(self._failed))
        self._remark = f", {sum(self._failed.values()):,} failing"
        self._picture = _new_display() if self._display and is_watched() else None

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        super().__exit__(kind)
        if self._display and self._resumed and not kind:
            said = f"an earlier call had measured {self._resumed:,} of {self._done:,}"
            _leave(self._display, f"The sweep resumed: {said} configurations.")
        if self._picture and kind and self._failed:
            self._draw("Interrupted" if kind is KeyboardInterrupt else "Stopped")
        elif self._picture:
            _leave(self._picture, "")

    def follow(self, steps: Iterable[Record]) -> None:
        next_picture, failing = time.monotonic() + _REDRAW_S, sum(self._failed.values())
        for record in steps:
            key = key_of(record.config)
            failing += record.failed - self._failed.get(key, False)  # it may be measured again
            self._failed[key] = record.failed
            self.step(f"{failing:,} failing", len(self._failed))
            if self._picture and (now := time.monotonic()) >= next_picture:
                self._show()
                self._draw("")
                # Drawing must not slow the sweep.
                next_picture = now + max(_REDRAW_S, 10 * (time.monotonic() - now))

    def _draw(self, ending: str) -> None:
        from xnb.views.heatmap import draw

        assert self._picture
        run = self._so_far()
        title = f"{ending}. {groups.verdict(run, groups.find(run))}" if ending else "under way"
        self._picture.update(draw(run, lay_out(run), title))
