"""Sweep a Triton kernel over its launch parameters, see where it breaks, and report it."""

from __future__ import annotations

from xnb import files as files  # released notebooks use it
from xnb import probes
from xnb.api.checkup import Checkup
from xnb.api.comparison import Diff, diff
from xnb.api.loading import load, recorded
from xnb.api.magic import load_ipython_extension as load_ipython_extension
from xnb.api.magic import register_magic
from xnb.api.parameters import parameters
from xnb.api.results import Sweep
from xnb.api.running import run
from xnb.api.suite import Suite
from xnb.api.sweeping import build_everywhere, sweep
from xnb.capturing.capture import capture
from xnb.cases.case import Case
from xnb.findings.groups import Finding
from xnb.hunting.operations import Operation
from xnb.hunting.result import Hunt
from xnb.hunting.steps import hunt
from xnb.importers.attachments import import_cases
from xnb.importers.inductor import import_inductor
from xnb.importers.logs import explain
from xnb.model.axes import pow2
from xnb.model.errors import XnbError
from xnb.model.records import Record
from xnb.targets.catalog import main_axis
from xnb.triaging.outcome import Triage
from xnb.triaging.steps import triage
from xnb.version import __version__

__all__ = [
    "Case",
    "Checkup",
    "Diff",
    "Finding",
    "Hunt",
    "Operation",
    "Record",
    "Suite",
    "Sweep",
    "Triage",
    "XnbError",
    "__version__",
    "build_everywhere",
    "capture",
    "diff",
    "explain",
    "hunt",
    "import_cases",
    "import_inductor",
    "load",
    "main_axis",
    "parameters",
    "pow2",
    "probes",
    "recorded",
    "run",
    "sweep",
    "triage",
]

register_magic()
