"""The nearest target and Triton to a reporter's, and how they differ from it."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from xnb.files import StrPath
from xnb.findings import known_errors
from xnb.findings.markdown import code, plain
from xnb.importers.attachments import kind_of, target_for, vendor_of
from xnb.importers.logs import Explanation
from xnb.importers.logs.errors import DEATHS
from xnb.model.abilities import abilities_of
from xnb.model.errors import XnbError
from xnb.model.records import Run
from xnb.model.vendors import INTEL, NVIDIA, VENDORS
from xnb.notes import say
from xnb.targets import catalog
from xnb.targets.python import find_python, live_vendor, survey_of

_USUAL_GPU = {INTEL.name: "intel-bmg", NVIDIA.name: "cuda-sm90"}
_RUNS_COMPILED_CODE = "intel-cpu"


@dataclass
class Stack:
    target: str
    tritons: list[str] = field(default_factory=list)  # none leaves the target its own
    missing: list[str] = field(default_factory=list)  # why each other version could not be had


def nearest_targets(
    explanation: Explanation, case: Path | None, python: StrPath | None
) -> list[str]:
    """Those to try in turn. With no GPU, one target builds for it and another runs kernels."""
    reported, interpreter = explanation.reported, find_python(python)
    if case and kind_of(case) != "kernel":  # it only compiles, and may be for one back end
        fits = vendor_of(case) in (None, reported.vendor)
        return [(fits and reported.target) or target_for(case) or _USUAL_GPU[INTEL.name]]
    live = live_vendor(interpreter, survey_of(interpreter))
    if live and reported.vendor in (None, live.name):
        return [live.name]
    stages = {known_errors.stage_of(match.cause) for match in explanation.matches}
    if not stages and reported.says_wrong:
        stages = {"run"}
    elif any(match.cause in DEATHS for match in explanation.matches):  # it may be the compiler's
        stages = set()
    builds = reported.target or _USUAL_GPU.get(reported.vendor or INTEL.name)
    if builds is None or stages == {"run"}:
        return [_RUNS_COMPILED_CODE]
    return [builds] if stages and "run" not in stages else [builds, _RUNS_COMPILED_CODE]


def nearest_stack(target: str, explanation: Explanation, python: StrPath | None) -> Stack:
    """With the failing version, and beside it the one that is said to work."""
    reported = explanation.reported
    stack, vendor = Stack(target), abilities_of(target, catalog.KINDS[target]).vendor
    if vendor and reported.vendor not in (None, vendor.name):  # its numbers mean another compiler
        return stack
    failing = reported.versions.get("triton") or next(iter(reported.fails_on), None)
    if not failing:  # the good version alone would only seem to contradict the report
        return stack
    for version in [failing, *reported.works_on[-1:]]:
        try:
            release = _nearest_release(target, version, python)
        except XnbError as error:
            stack.missing.append(f"Triton {plain(version)} could not be had for {code(target)}.")
            say(str(error))
            if version == failing:
                break
        else:
            if release not in stack.tritons:
                stack.tritons.append(release)
    return stack


def _nearest_release(target: str, version: str, python: StrPath | None) -> str:
    """It is installed, if it is missing."""
    if re.fullmatch(r"\d+\.\d+\.\d+", version):
        with contextlib.suppress(XnbError):
            return str(catalog.resolve(target, python=python, triton=version).triton)
    return str(catalog.resolve(target, python=python, triton=line_of(version)).triton)


def line_of(version: str) -> str:
    return ".".join(re.findall(r"\d+", version)[:2])


def side_by_side(explanation: Explanation, run: Run) -> list[list[str]]:
    """Rows of a table, in Markdown: what the report names, and what was used."""
    reported, here = explanation.reported, run.environment
    vendor = VENDORS.get(reported.vendor or "")
    triton = reported.versions.get("triton") or ", ".join(reported.fails_on)
    if reported.works_on:
        triton += f" (works on {', '.join(reported.works_on)})"
    rows = {
        "GPU": (reported.gpu or (vendor and vendor.hardware), run.header["target"]["summary"]),
        "Triton": (triton.strip(), here.get("triton")),
        "torch": (reported.versions.get("torch"), here.get("torch")),
        "driver": (
            reported.versions.get("driver"),
            here.get("driver") or here.get("agama") or "none",
        ),
        "IGC": (reported.versions.get("igc"), here.get("igc") or here.get("ocloc")),
        "system": (reported.os, here.get("os", "").partition(",")[0]),
    }
    return [
        [name, plain(there or "not given"), plain(used or "none")]
        for name, (there, used) in rows.items()
        if there or used
    ]
