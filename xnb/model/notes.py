"""Harmless notes to the user."""

from __future__ import annotations

import sys
from typing import Any


def notebook_kernel() -> Any:
    """The Jupyter kernel that this runs in, if any."""
    ipython = sys.modules.get("IPython")
    return getattr(ipython and ipython.get_ipython(), "kernel", None)


def say(note: str) -> None:
    """In a shell, stdout is for results. In a notebook, stderr is red as if something failed."""
    print(f"xnb: {note}", file=sys.stderr if notebook_kernel() is None else sys.stdout, flush=True)
