"""Sweep a Triton kernel over its launch parameters, see where it breaks, and report it."""

from __future__ import annotations

from xnb import probes
from xnb.axes import pow2
from xnb.case import Case
from xnb.checkup import Checkup
from xnb.comparison import Diff, diff
from xnb.errors import XnbError
from xnb.findings.groups import Finding
from xnb.importers.capture import capture
from xnb.importers.inductor import import_inductor
from xnb.importers.logs import explain
from xnb.loading import load, recorded
from xnb.notebook import parameters
from xnb.records import Record
from xnb.results import Sweep
from xnb.sweeping import sweep
from xnb.version import __version__

__all__ = [
    "Case",
    "Checkup",
    "Diff",
    "Finding",
    "Record",
    "Sweep",
    "XnbError",
    "__version__",
    "capture",
    "diff",
    "explain",
    "import_inductor",
    "load",
    "parameters",
    "pow2",
    "probes",
    "recorded",
    "sweep",
]
