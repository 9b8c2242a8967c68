"""xnb doctor and xnb setup: what is installed, which targets work, and fetching the rest."""

from __future__ import annotations

from xnb.errors import XnbError
from xnb.files import StrPath, cache_dir
from xnb.markdown import aligned
from xnb.records import Json
from xnb.targets import catalog, toolchain
from xnb.version import __version__

_FACTS = ("os", "python", "gpu", "driver", "igc", "level_zero", "torch", "triton", "triton_commit")


def examine(python: StrPath | None = None) -> Json:
    """It installs nothing."""
    python = catalog.find_python(python)
    report = catalog.survey(python)
    vendor = catalog.live_vendor(python, report)
    overlay = toolchain.intel_triton_dir(report["python"]).exists()
    has_intel = "intel" in report["backends"] or overlay
    obstacle = toolchain.unsupported_platform()
    if not has_intel and report["python"] not in toolchain.TRITON_PYTHONS:
        obstacle = "Intel's Triton is on PyPI for Python 3.10 to 3.12 only"

    def state(name: str, kind: str) -> tuple[bool, str]:
        if not report["torch"]:
            return False, "torch is not installed"
        if kind == "live":
            outcome = "found" if name == vendor else "not found"
            return name == vendor, f"{catalog.LIVE[name]} was {outcome}"
        if kind in ("interpreter", "cuda-sm"):
            backends = report["backends"] or (["nvidia"] if overlay else [])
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

    warnings = []
    if report["overlapping"]:
        warnings.append(
            f"{' and '.join(report['overlapping'])} are installed over each other, so the files "
            "of `triton` are a mix. Uninstall all of them, then install the one that you want."
        )
    states = {name: state(name, kind) for name, kind in catalog.KINDS.items()}
    return {
        "xnb": __version__,
        "environment": {name: value or None for name, value in report["environment"].items()},
        "cache": str(cache_dir()),
        "targets": {name: {"works": works, "note": note} for name, (works, note) in states.items()},
        "warnings": warnings,
    }


def describe(found: Json) -> str:
    facts = {name: v for name, v in found["environment"].items() if v or name in _FACTS}
    rows = [["xnb", found["xnb"]], *([name, v or "not found"] for name, v in facts.items())]
    targets = [
        [name, "yes" if t["works"] else "no", t["note"]] for name, t in found["targets"].items()
    ]
    blocks = [
        aligned([*rows, ["cache", found["cache"]]]),
        aligned([["target", "works", ""], *targets]),
    ]
    return "\n\n".join(blocks + [f"Warning: {warning}" for warning in found["warnings"]])


def set_up(python: StrPath | None = None) -> str:
    """Install all that can be, even if one part cannot."""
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
