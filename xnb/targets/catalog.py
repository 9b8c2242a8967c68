"""Target names, and what each needs before a worker can start on it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from xnb.case import Source
from xnb.errors import XnbError, require
from xnb.files import PACKAGE, bundled, cache_dir
from xnb.records import Json
from xnb.targets import toolchain

LIVE = {"xpu": "an Intel GPU", "kunlunxin": "a Kunlunxin XPU", "cuda": "an NVIDIA GPU"}
INTEL_GPUS = json.loads((bundled("data") / "intel_gpus.json").read_text())
CUDA_GPUS = json.loads((bundled("data") / "cuda_gpus.json").read_text())
KINDS = {
    **dict.fromkeys(LIVE, "live"),
    **{f"intel-{gpu}": "intel-gpu" for gpu in INTEL_GPUS},
    "intel-cpu": "intel-cpu",
    **{f"cuda-sm{arch}": "cuda-sm" for arch in CUDA_GPUS},
    "interpreter": "interpreter",
}
ALIASES = {f"intel-{gpu['ocloc']}": f"intel-{name}" for name, gpu in INTEL_GPUS.items()}
INJECTIONS = (
    "merge-masked-loads",
    "coarse-tail-mask",
    "drop-sum-lanes",
    "misplace-folded-store",
    "downcast-fp64",
    "break-loops",
    "break-bit-tricks",
    "break-variance",
    "break-strided-copy",
    "lose-int8-matmul",
)
_NEED_A_COMPILER = ("break-loops", "break-bit-tricks", "break-variance", "lose-int8-matmul")
_SUMMARIES = {
    "live": "compiled for and run on {hardware}",
    "intel-gpu": "compiled for Intel {hardware} by Intel's GPU compiler; nothing was run",
    "intel-cpu": "compiled by Intel's Triton, run on the CPU; no GPU was involved",
    "cuda-sm": "compiled for NVIDIA {hardware} by ptxas; nothing was run",
    "interpreter": "run by Triton's interpreter on the CPU; nothing was compiled",
}


@dataclass(frozen=True)
class Target:
    """All that a worker needs. `settings` goes to the back end of that `kind`."""

    name: str
    kind: str
    python: str
    inject: str | None = None
    overlay: str | None = None  # a folder that holds Intel's Triton, put first on sys.path
    settings: Json = field(default_factory=dict)
    report: Json = field(default_factory=dict)

    def header(self, device: str | None = None) -> Json:
        hardware = device or self.settings.get("title") or LIVE.get(self.name)
        return {
            "name": self.name,
            "kind": self.kind,
            "inject": self.inject,
            "summary": _SUMMARIES[self.kind].format(hardware=hardware),
            "python": self.python,
            "limits": {k: v for k, v in self.settings.items() if k.endswith("_bytes")},
            "ocloc_device": self.settings.get("ocloc"),
        }


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def boot_command(python: str, role: str, overlay: str | None = None) -> list[str]:
    return [python, "-u", str(PACKAGE / "worker" / "boot.py"), role, overlay or ""]


def find_python(python: str | os.PathLike[str] | None) -> str:
    if python is None:
        return sys.executable
    given = Path(python).expanduser()
    for candidate in (given, given / "bin" / "python", given / "Scripts" / "python.exe"):
        if found := shutil.which(candidate):
            return os.path.abspath(found)  # resolving the link would leave the environment
    raise XnbError(f"There is no Python at {python}. Give the path of an environment's python.")


def ask(python: str, role: str, request: Json, overlay: str | None = None) -> Json:
    """One question to another Python, which need not have xnb."""
    try:
        done = subprocess.run(
            boot_command(python, role, overlay),
            input=json.dumps(request),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=300,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise XnbError(f"Cannot run {python}: {error}") from None
    for line in reversed(done.stdout.splitlines()):
        if line.startswith('{"xnb":'):
            return json.loads(line)["xnb"]
    raise XnbError(
        f"{python} failed when asked about its environment; it must be Python 3.10 or later, "
        f"with a torch and a Triton that import.\n{done.stderr[-1000:]}"
    )


def survey(python: str, source: Source | None = None, overlay: str | None = None) -> Json:
    request = {"source": source.text, "path": source.path} if source else {}
    return ask(python, "report", request, overlay)


def live_vendor(python: str, report: Json) -> str | None:
    """The live target that works here, if any."""
    if not (report["may_have_gpu"] and report["torch"] and report["backends"]):
        return None
    # Asking takes seconds. Only a yes is kept, since a missing GPU may come back.
    remembered = cache_dir() / "vendors" / digest(python, report["stamp"], report["visible"])
    if remembered.exists() and remembered.read_text() in LIVE:
        return remembered.read_text()
    vendor = ask(python, "detect", {})["vendor"]
    if vendor:
        remembered.parent.mkdir(parents=True, exist_ok=True)
        remembered.write_text(vendor)
    return vendor


def _check_names(name: str, inject: str | None) -> str:
    name = str(name).strip().lower().replace("_", "-")
    name = ALIASES.get(name, name)
    require("target", name, ["auto", *KINDS])
    if inject is not None:
        require("injectable fault", inject, INJECTIONS)
    return name


def resolve(
    name: str,
    source: Source | None = None,
    *,
    python: str | os.PathLike[str] | None = None,
    inject: str | None = None,
    fallback: str = "intel-cpu",
) -> Target:
    """Get a target ready, installing Intel's toolchain if it is needed and missing.

    `fallback` is the GPU-free target that suits the job, for `auto` to try first.
    """
    name = _check_names(name, inject)
    python = find_python(python)
    report = survey(python, source)
    if not report["torch"]:
        raise XnbError(
            f"{python} has no torch. Install your vendor's build, or with no GPU: pip install torch"
        )
    if name != "auto":
        return _prepare(name, python, inject, source, report)
    chosen, reason = live_vendor(python, report), "a live device"
    if chosen is None:
        chosen, reason = fallback, "no live device was found"
    try:
        target = _prepare(chosen, python, inject, source, report)
    except XnbError as error:
        if not report["backends"]:
            raise
        target = _prepare("interpreter", python, inject, source, report)
        reason += f", and {chosen} is not available: {error}"
    print(f"xnb: target auto is {target.name} ({reason})", file=sys.stderr)
    return target


def _prepare(
    name: str, python: str, inject: str | None, source: Source | None, report: Json
) -> Target:
    kind = KINDS[name]
    if kind == "interpreter" and inject in _NEED_A_COMPILER:
        raise XnbError(f"{inject} breaks a compiler, and the interpreter has none. Use intel-cpu.")
    settings: Json = {}
    overlay = None
    if kind.startswith("intel") and "intel" not in report["backends"]:
        overlay = str(toolchain.intel_triton(report["python"]))
    elif not report["backends"]:
        # Intel's Triton has the interpreter and NVIDIA's back end too.
        installed = toolchain.intel_triton_dir(report["python"])
        if kind == "live" or not installed.exists():
            raise XnbError(
                f"The target {name} needs Triton, and {python} has none. Install your vendor's "
                "build, or with no GPU run `pip install triton` or `xnb setup`."
            )
        overlay = str(installed)
    if overlay:
        report = survey(python, source, overlay)
    tools = {}
    if kind == "intel-gpu":
        settings = dict(INTEL_GPUS[name.removeprefix("intel-")])
        ocloc = toolchain.ocloc(settings["ocloc"])
        settings |= {"program": ocloc.program, "version": ocloc.stamp}
        tools = ocloc.versions
    elif kind == "intel-cpu":
        settings = {"library": str(toolchain.opencl_runtime())}
        tools = {"opencl_cpu": toolchain.OPENCL_VERSION}
    elif kind == "cuda-sm":
        if "nvidia" not in report["backends"]:
            raise XnbError(f"The Triton in {python} has no NVIDIA back end. Use another python=.")
        arch = name.removeprefix("cuda-sm")
        settings = {**CUDA_GPUS[arch], "arch": int(arch), "title": f"sm_{arch}"}
    elif name == "xpu":
        settings = {"scratch_bytes": INTEL_GPUS["bmg"]["scratch_bytes"]}  # alike on all of them
    report["environment"] |= tools
    return Target(name, kind, python, inject, overlay, settings, report)


def ahead_of(target: Target) -> Target:
    """What compiles for a live target. Only NVIDIA's can without opening the device."""
    return replace(target, kind="cuda-ahead" if target.name == "cuda" else "live-ahead")


def control_for(target: Target) -> Target:
    """The clean interpreter, from the user's own Triton where there is one."""
    if target.overlay:
        return resolve("interpreter", python=target.python)
    return Target("interpreter", "interpreter", target.python, report=target.report)
