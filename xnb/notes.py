"""Harmless notes to the user, and what an interrupt says."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


def notebook_kernel() -> Any:
    """Return the Jupyter kernel that this runs in, if any."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def say(note: str) -> None:
    """Print a note: to stderr in a shell, and to stdout in a notebook, where stderr is red."""
    print(f"xnb: {note}", file=sys.stderr if notebook_kernel() is None else sys.stdout, flush=True)


def explain_interrupt(interrupt: BaseException, line: str) -> None:
    """Make a notebook show this line in place of the traceback. The first line given holds."""
    if notebook_kernel() is not None:
        vars(interrupt).setdefault("_render_traceback_", lambda: [line])


@contextlib.contextmanager
def brief_interrupt() -> Iterator[None]:
    """Show an interrupt of a slow call without its traceback. It still stops the caller."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        explain_interrupt(interrupt, "Interrupted.")
        raise
