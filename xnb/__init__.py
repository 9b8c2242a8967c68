"""Sweep a Triton kernel over its launch parameters, see where it breaks, and report it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from xnb.api.magic import load_ipython_extension as load_ipython_extension
from xnb.api.magic import register_magic
from xnb.version import __version__

# A public name is imported on first use, so that `import xnb` is quick.
_NAMES_IN = {
    "api.checkup": ["Checkup"],
    "api.comparison": ["Diff", "diff"],
    "api.loading": ["load", "recorded"],
    "api.parameters": ["parameters"],
    "api.results": ["Sweep"],
    "api.running": ["run"],
    "api.suite": ["Suite"],
    "api.sweeping": ["build_everywhere", "sweep"],
    "capturing.capture": ["capture"],
    "cases.case": ["Case"],
    "findings.groups": ["Finding"],
    "hunting.operations": ["Operation"],
    "hunting.result": ["Hunt"],
    "hunting.steps": ["hunt"],
    "importers.attachments": ["import_cases"],
    "importers.inductor": ["import_inductor"],
    "importers.logs": ["explain"],
    "model.axes": ["pow2"],
    "model.errors": ["XnbError"],
    "model.records": ["Record"],
    "targets.catalog": ["main_axis"],
    "triaging.outcome": ["Triage"],
    "triaging.steps": ["triage"],
}
_MODULE_OF = {name: module for module, names in _NAMES_IN.items() for name in names}
_SUBMODULES = ("files", "importers", "probes")

if TYPE_CHECKING:
    from xnb import files as files
    from xnb import importers as importers
    from xnb import probes as probes
    from xnb.api.checkup import Checkup as Checkup
    from xnb.api.comparison import Diff as Diff
    from xnb.api.comparison import diff as diff
    from xnb.api.loading import load as load
    from xnb.api.loading import recorded as recorded
    from xnb.api.parameters import parameters as parameters
    from xnb.api.results import Sweep as Sweep
    from xnb.api.running import run as run
    from xnb.api.suite import Suite as Suite
    from xnb.api.sweeping import build_everywhere as build_everywhere
    from xnb.api.sweeping import sweep as sweep
    from xnb.capturing.capture import capture as capture
    from xnb.cases.case import Case as Case
    from xnb.findings.groups import Finding as Finding
    from xnb.hunting.operations import Operation as Operation
    from xnb.hunting.result import Hunt as Hunt
    from xnb.hunting.steps import hunt as hunt
    from xnb.importers.attachments import import_cases as import_cases
    from xnb.importers.inductor import import_inductor as import_inductor
    from xnb.importers.logs import explain as explain
    from xnb.model.axes import pow2 as pow2
    from xnb.model.errors import XnbError as XnbError
    from xnb.model.records import Record as Record
    from xnb.targets.catalog import main_axis as main_axis
    from xnb.triaging.outcome import Triage as Triage
    from xnb.triaging.steps import triage as triage
else:
    __all__ = [*_MODULE_OF, "__version__", "probes"]

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"xnb.{name}")
        if name in _MODULE_OF:
            return getattr(importlib.import_module(f"xnb.{_MODULE_OF[name]}"), name)
        raise AttributeError(f"module 'xnb' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*_MODULE_OF, *_SUBMODULES, "__version__"])


register_magic()
