"""xnb doctor and xnb setup: what is installed, which targets work, and fetching the rest."""

from __future__ import annotations

from typing import TypedDict

from xnb.engine.selfcheck import Check, run_checks
from xnb.files import StrPath, cache_dir
from xnb.findings.markdown import aligned
from xnb.model.abilities import Kind
from xnb.model.errors import XnbError
from xnb.model.switches import publishable
from xnb.model.vendors import VENDORS
from xnb.targets import catalog, toolchain
from xnb.targets.python import find_python, live_vendor, survey_of
from xnb.version import __version__

_FACTS = ("os", "python", "gpu", "driver", "level_zero", "torch", "triton", "triton_commit")


class TargetState(TypedDict):
    works: bool
    note: str
    triton: str | None  # the one that this target uses, which need not be the environment's
    igc: str | None


class Examination(TypedDict):
    xnb: str
    environment: dict[str, str | None]
    cache: str
    targets: dict[str, TargetState]
    checks: dict[str, list[Check]]  # the self-checks, on one target of each kind that works
    warnings: list[str]


def examine(python: StrPath | None = None) -> Examination:
    """List the environment and the targets that work here. This installs nothing."""
    python = find_python(python)
    survey = survey_of(python)
    warnings = []
    try:
        vendor, does_not_open = live_vendor(python, survey, afresh=True), False
    except XnbError as error:
        vendor, does_not_open = None, True
        warnings.append(str(error))
    overlay = toolchain.intel_triton_dir(survey.python_version).exists()
    has_intel = "intel" in survey.backends or overlay
    obstacle = toolchain.unsupported_platform()
    if not has_intel and survey.python_version not in toolchain.TRITON_PYTHONS:
        obstacle = "Intel's Triton is on PyPI for Python 3.10 to 3.12 only"

    def state(name: str, kind: Kind) -> tuple[bool, str]:
        if not survey.torch_folder:
            return False, "torch is not installed"
        if kind == "live" and does_not_open:
            return False, "Triton cannot open the GPU; see the warning"
        if kind == "live":
            found = VENDORS[name] is vendor
            return found, f"{VENDORS[name].hardware} was {'found' if found else 'not found'}"
        if kind in ("interpreter", "cuda-sm"):
            backends = survey.backends or (["nvidia"] if overlay else [])
            works = "nvidia" in backends if kind == "cuda-sm" else bool(backends)
            return works, "" if works else "needs upstream Triton: pip install triton"
        if kind == "intel-cpu":
            has_tool = toolchain.opencl_dir().exists()
        else:
            gpu = catalog.INTEL_GPUS[name.removeprefix("intel-")]["ocloc"]
            try:
                has_tool = bool(toolchain.own_ocloc(gpu)) or toolchain.ocloc_dir().exists()
            except XnbError as error:
                return False, str(error)
        if has_intel and has_tool:
            return True, ""
        return False, obstacle or "installs itself on first use, or with `xnb setup`"

    def target(name: str, kind: Kind) -> TargetState:
        works, note = state(name, kind)
        if not works:
            return {"works": False, "note": note, "triton": None, "igc": None}
        used = catalog.resolve(name, python=python).facts_that_took_part()  # all is installed
        triton = used.get("triton_distribution") or used.get("triton")
        igc = used.get("igc") or (f"that of ocloc {used['ocloc']}" if "ocloc" in used else None)
        return {"works": True, "note": note, "triton": triton, "igc": igc}

    if survey.overlapping:
        warnings.append(
            f"{' and '.join(survey.overlapping)} are installed over each other, so the files "
            "of `triton` are a mix. Uninstall all of them, then install the one that you want."
        )
    targets = {name: target(name, kind) for name, kind in catalog.KINDS.items()}
    return {
        "xnb": __version__,
        "environment": dict.fromkeys(survey.environment)
        | publishable({name: value for name, value in survey.environment.items() if value}),
        "cache": str(cache_dir()),
        "targets": targets,
        "checks": _checks([name for name in targets if targets[name]["works"]], python),
        "warnings": warnings,
    }


def _checks(working: list[str], python: str) -> dict[str, list[Check]]:
    first_of_kind: dict[Kind, str] = {}
    for name in working:
        first_of_kind.setdefault(catalog.KINDS[name], name)
    found = {}
    for name in first_of_kind.values():
        try:
            found[name] = run_checks(catalog.resolve(name, python=python))
        except XnbError as error:
            found[name] = [Check(name="the target starts", outcome="fail", detail=str(error))]
    return found


def describe(found: Examination) -> str:
    facts = {name: v for name, v in found["environment"].items() if v or name in _FACTS}
    rows = [["xnb", found["xnb"]], *([name, v or "not found"] for name, v in facts.items())]
    targets = [
        [name, "yes" if t["works"] else "no", t["triton"] or "", t["igc"] or "", t["note"]]
        for name, t in found["targets"].items()
    ]
    blocks = [
        aligned([*rows, ["cache", found["cache"]]]),
        aligned([["target", "works", "Triton", "IGC", ""], *targets]),
    ]
    checks = [
        [name, check["name"], check["outcome"], " ".join(check["detail"].split())]
        for name, each in found["checks"].items()
        for check in each
    ]
    if checks:
        blocks.append(aligned([["self-check on", "checks that", "result", ""], *checks]))
    return "\n\n".join(blocks + [f"Warning: {warning}" for warning in found["warnings"]])


def set_up(python: StrPath | None = None) -> str:
    """Install Intel's toolchains. One that cannot be installed does not stop the other."""
    problems, lines = [], []
    for name in ("intel-cpu", "intel-bmg"):
        try:
            settings = catalog.resolve(name, python=python).settings
            lines.append(f"{name} is ready, with {settings.get('program') or settings['library']}")
        except XnbError as error:
            problems.append(str(error))
    if problems:
        raise XnbError("\n".join([*dict.fromkeys(problems), *lines]))
    return "\n".join(lines)
