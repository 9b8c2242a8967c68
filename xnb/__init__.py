"""Sweep a Triton kernel over its launch parameters, see where it breaks, and report it."""

from __future__ import annotations

import importlib
from typing import Any

from xnb import probes
from xnb.axes import pow2
from xnb.case import Case
from xnb.checkup import Checkup
from xnb.comparison import Diff, diff
from xnb.errors import XnbError
from xnb.findings.groups import Finding
from xnb.loading import load, recorded
from xnb.notebook import parameters
from xnb.records import Record
from xnb.results import Sweep
from xnb.sweeping import sweep
from xnb.version import __version__

_IMPORTERS = {"capture": "capture", "explain": "logs", "import_inductor": "inductor"}


def __getattr__(name: str) -> Any:
    if name in _IMPORTERS:
        return getattr(importlib.import_module(f"xnb.importers.{_IMPORTERS[name]}"), name)
    raise AttributeError(name)


__all__ = [
    "Case",
    "Checkup",
    "Diff",
    "Finding",
    "Record",
    "Sweep",
    "XnbError",
    "__version__",
    "diff",
    "load",
    "parameters",
    "pow2",
    "probes",
    "recorded",
    "sweep",
]
