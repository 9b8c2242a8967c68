"""Target names, and what each needs before a worker can start on it."""

from __future__ import annotations

import json
from dataclasses import replace

from xnb.files import StrPath, bundled
from xnb.model.abilities import INJECTIONS, Kind, abilities_of
from xnb.model.axes import Axes, clean_axes
from xnb.model.errors import XnbError, require
from xnb.model.jobs import Settings, Survey
from xnb.model.vendors import INTEL, NVIDIA, VENDORS
from xnb.notes import brief_interrupt, say
from xnb.targets import releases, toolchain
from xnb.targets.python import find_python, live_vendor, survey_of
from xnb.targets.target import Target

DEFAULT_FALLBACK = "intel-cpu"
INTEL_GPUS: dict[str, Settings] = json.loads((bundled("data") / "intel_gpus.json").read_text())
CUDA_GPUS: dict[str, Settings] = json.loads((bundled("data") / "cuda_gpus.json").read_text())
KINDS: dict[str, Kind] = {
    **dict.fromkeys(VENDORS, "live"),
    **{f"intel-{gpu}": "intel-gpu" for gpu in INTEL_GPUS},
    "intel-cpu": "intel-cpu",
    **{f"cuda-sm{arch}": "cuda-sm" for arch in CUDA_GPUS},
    "interpreter": "interpreter",
}
ALIASES = {f"intel-{gpu['ocloc']}": f"intel-{name}" for name, gpu in INTEL_GPUS.items()}


@brief_interrupt()
def resolve(
    name: str,
    *,
    python: StrPath | None = None,
    inject: str | None = None,
    fallback: str = DEFAULT_FALLBACK,
    triton: str | None = None,
) -> Target:
    """Get a target ready, installing Intel's toolchain if it is needed and missing.

    `fallback` is the GPU-free target that suits the job, for `auto` to try first. `triton` is
    what `releases.install` takes.
    """
    name = canonical(name)
    if inject is not None:
        require("injectable fault", inject, INJECTIONS)
    python = find_python(python)
    survey = survey_of(python)
    if not survey.torch_folder:
        raise XnbError(
            f"{python} has no torch. Install your vendor's build, or with no GPU: pip install torch"
        )
    if name != "auto":
        return _prepare(name, python, inject, survey, triton)
    vendor = live_vendor(python, survey)
    chosen = vendor.name if vendor else fallback
    reason = "a live device" if vendor else "no live device was found"
    try:
        target = _prepare(chosen, python, inject, survey, triton)
    except XnbError as error:
        if triton or not survey.backends:  # the interpreter would take another maker's Triton
            raise
        target = _prepare("interpreter", python, inject, survey)
        reason += f", and {chosen} is not available: {error}"
    say(f"target auto is {target.name} ({reason})")
    return target


def main_axis(target: str, num_warps: list[int] | None, python: StrPath | None = None) -> Axes:
    """Return the axis of `num_warps`, or of the option that counts on a target that ignores it."""
    name, python = canonical(target), find_python(python)
    vendor = live_vendor(python, survey_of(python)) if name == "auto" else VENDORS.get(name)
    option, values = (vendor or NVIDIA).main_option
    return clean_axes({option: num_warps if option == "num_warps" and num_warps else values})


def canonical(name: str) -> str:
    name = str(name).strip().lower().replace("_", "-")
    name = ALIASES.get(name, name)
    require("target", name, ["auto", *KINDS])
    return name


def with_triton(target: Target, triton: str) -> Target:
    """Return the same target on another version of Triton, which is installed if it is missing."""
    return _prepare(target.name, target.python, target.inject, survey_of(target.python), triton)


def family_of(name: str) -> releases.TritonLine | None:
    """Return whose releases a version number means on that target."""
    vendor = abilities_of(name, KINDS[name]).vendor
    return {None: releases.UPSTREAM, NVIDIA: releases.UPSTREAM, INTEL: releases.INTEL}.get(vendor)


def _prepare(
    name: str, python: str, inject: str | None, survey: Survey, triton: str | None = None
) -> Target:
    kind, vendor = KINDS[name], abilities_of(name, KINDS[name]).vendor
    if triton:
        release = releases.install(triton, family_of(name), survey.python_version)
        triton = release.version
    overlay = str(release.folder) if triton else _overlay(name, python, survey)
    if overlay:
        survey = survey_of(python, overlay)
    needed = {None: None, INTEL: "intel", NVIDIA: "nvidia"}.get(vendor)
    if triton and needed and needed not in survey.backends:
        raise XnbError(
            f"Triton {triton} has no {needed} back end, which {name} needs. It has: "
            f"{', '.join(survey.backends) or 'none'}. Choose another Triton or another target."
        )
    settings: Settings = {}
    tools = {}
    if kind == "intel-gpu":
        settings = INTEL_GPUS[name.removeprefix("intel-")].copy()
        ocloc = toolchain.ocloc(settings["ocloc"])
        settings |= {"program": ocloc.program, "version": ocloc.stamp}
        tools = ocloc.versions
    elif kind == "intel-cpu":
        settings = {"library": str(toolchain.opencl_runtime())}
        tools = {"opencl_cpu": toolchain.OPENCL_VERSION}
    elif kind == "cuda-sm":
        if "nvidia" not in survey.backends:
            raise XnbError(f"The Triton in {python} has no NVIDIA back end. Use another python=.")
        arch = name.removeprefix("cuda-sm")
        settings = CUDA_GPUS[arch] | {"arch": int(arch), "title": f"sm_{arch}"}
    elif kind == "live" and (limit := VENDORS[name].scratch_bytes):
        settings = {"scratch_bytes": limit}
    return Target(name, kind, python, survey, inject, overlay, settings, tools, triton)


def _overlay(name: str, python: str, survey: Survey) -> str | None:
    """Return the folder of a Triton that xnb installed, where the user's own will not do."""
    abilities = abilities_of(name, KINDS[name])
    if abilities.vendor is INTEL and not abilities.on_device and "intel" not in survey.backends:
        return str(toolchain.intel_triton(survey.python_version))
    if survey.backends:
        return None
    # Intel's Triton has the interpreter and NVIDIA's back end too.
    installed = toolchain.intel_triton_dir(survey.python_version)
    if abilities.on_device or not installed.exists():
        raise XnbError(
            f"The target {name} needs Triton, and {python} has none. Install your vendor's "
            "build, or with no GPU run `pip install triton` or `xnb setup`."
        )
    return str(installed)


def interpreter_for(target: Target) -> Target:
    """Return the clean interpreter of the target's own Triton, since versions differ in meaning."""
    clean = replace(target, inject=None, settings={}, tools={})
    return replace(clean, name="interpreter", kind="interpreter")
