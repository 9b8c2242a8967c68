"""Harmless notes to the user, and what an interrupt says."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


def notebook_kernel() -> Any:
    """The Jupyter kernel that this runs in, if any."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def say(note: str) -> None:
    """In a shell, stdout is for results. In a notebook, stderr is red as if something failed."""
    print(f"xnb: {note}", file=sys.stderr if notebook_kernel() is None else sys.stdout, flush=True)


def explain_interrupt(interrupt: BaseException, line: str) -> None:
    """A notebook then shows this line in place of the traceback. The first line given holds."""
    if notebook_kernel() is not None:
        vars(interrupt).setdefault("_render_traceback_", lambda: [line])


@contextlib.contextmanager
def brief_interrupt() -> Iterator[None]:
    """For slow calls, also as a decorator. The KeyboardInterrupt still stops the caller."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        explain_interrupt(interrupt, "Interrupted.")
        raise
