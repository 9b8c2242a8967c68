"""What is installed, found without importing torch or Triton. Runs in the target's Python."""

from __future__ import annotations

import ast
import contextlib
import glob
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Switches that change what compilers and drivers do.
_SWITCHES = re.compile(r"TRITON|IGC_|MLIR_|LLVM_|DISABLE_|NEO|SYCL_|CL_CONFIG|PTXAS|XMLIR_")
_NOT_SWITCHES = re.compile(r"TRITON_(CACHE_DIR|HOME|INTERPRET)|.*(TOKEN|KEY|SECRET|PASSWORD)")
_VISIBILITY = re.compile(r"(CUDA|XPU)_VISIBLE_DEVICES|ZE_AFFINITY_MASK|ONEAPI_DEVICE_SELECTOR")
_TRITONS = ("triton", "triton-xpu", "pytorch-triton", "pytorch-triton-xpu", "pytorch-triton-rocm")
_TRITONS_TOO = ("triton-rocm", "triton-windows", "triton-nightly", "flagtree", "fbtriton")
_LIBRARY_DIRS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/local/lib", "/usr/lib/wsl/lib")
_LIBRARIES = {
    "igc": "libigc.so",
    "level_zero": "libze_loader.so",
    "intel_driver": "libze_intel_gpu.so",
    "kunlunxin_runtime": "libxpurt.so",
}
_WINDOWS_QUERY = """
$gpus = Get-CimInstance Win32_VideoController
$system = "$env:SystemRoot\\System32"
$igc = $gpus.InstalledDisplayDrivers -split ',' | Where-Object { $_ -like '*\\*' } |
  ForEach-Object { Join-Path (Split-Path $_) 'igc64.dll' } | Where-Object { Test-Path $_ } |
  Select-Object -First 1
@{ gpu = $gpus.Name -join ', '
   driver = $gpus.DriverVersion -join ', '
   igc = $(if ($igc) { (Get-Item $igc).VersionInfo.FileVersion })
   level_zero = (Get-Item "$system\\ze_loader.dll" -ErrorAction Ignore).VersionInfo.ProductVersion
} | ConvertTo-Json
"""


def report() -> dict[str, Any]:
    """Standard input has the `source` and `path` of the case, if there is one."""
    request = json.load(sys.stdin)
    torch, triton = _package_dir("torch"), _package_dir("triton")
    distributions = _triton_distributions(triton) if triton else []
    backends = (
        sorted(p.parent.name for p in triton.glob("backends/*/compiler.py")) if triton else []
    )
    switches = {
        name: value
        for name, value in sorted(os.environ.items())
        if _SWITCHES.match(name) and not _NOT_SWITCHES.match(name)
    }
    environment = {
        "os": _os_name(),
        "python": platform.python_version(),
        **(windows_hardware() if sys.platform == "win32" else linux_hardware()),
        "torch": torch and _assigned(torch / "version.py", "__version__"),
        "triton": triton and _assigned(triton / "__init__.py", "__version__"),
        "triton_distribution": " + ".join(f"{d.name} {d.version}" for d in distributions),
        "triton_commit": triton and _commit(triton, distributions),
        "switches": " ".join(f"{name}={value}" for name, value in switches.items()),
    }
    # Versions do not change when a developer rebuilds or edits Triton. Its files do.
    files = [*triton.glob("_C/libtriton*"), *triton.glob("backends/*/*.py")] if triton else []
    nodes = ("/dev/nvidia*", "/dev/dri/render*", "/dev/xpu*", "/dev/dxg")
    return {
        "environment": environment,
        "python": "{}.{}".format(*sys.version_info),
        "torch": torch is not None,
        "lacks_bytecode": torch is not None and _lacks_bytecode(torch),
        "backends": backends,
        "overlapping": [d.name for d in distributions] if len(distributions) > 1 else [],
        "may_have_gpu": sys.platform == "win32" or "xpu" in backends or any(map(glob.glob, nodes)),
        "visible": {k: v for k, v in os.environ.items() if _VISIBILITY.fullmatch(k)},
        "stamp": _hash([json.dumps(environment), *_stats(files)]),
        "imports": _hash(_import_stamps(request.get("source", ""), request.get("path"))),
    }


def _os_name() -> str:
    with contextlib.suppress(OSError, KeyError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}"
    return platform.platform()


def linux_hardware(root: Path = Path("/")) -> dict[str, str | None]:
    folders = [Path(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(":") if p]
    folders += [root / folder.lstrip("/") for folder in _LIBRARY_DIRS]
    found = {name: _library_version(folders, library) for name, library in _LIBRARIES.items()}
    gpus = [
        match
        for file in sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
        for match in re.findall(r"Model:\s*(.+)", _text(file))
    ] + [
        f"Intel GPU {_text(device / 'device')}"
        for device in sorted(root.glob("sys/class/drm/renderD*/device"))
        if _text(device / "vendor") == "0x8086"
    ]
    drivers = re.findall(r"NVRM.*?  (\d+\.[\d.]+)", _text(root / "proc/driver/nvidia/version"))
    drivers += filter(None, [found.pop("intel_driver"), _text(root / "sys/module/kunlun/version")])
    return {"gpu": ", ".join(dict.fromkeys(gpus)), "driver": ", ".join(drivers), **found}


def windows_hardware() -> dict[str, str | None]:
    command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY]
    try:
        found = json.loads(subprocess.run(command, capture_output=True, timeout=60).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        found = {}
    return {name: found.get(name) or None for name in ("gpu", "driver", "igc", "level_zero")}


def _library_version(folders: list[Path], library: str) -> str | None:
    for folder in folders:
        for file in sorted(folder.glob(f"{library}*")):
            return file.resolve().name.partition(".so.")[2] or "present"
    return None


def _package_dir(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _lacks_bytecode(package: Path) -> bool:
    """As in many container images: none was installed, and none may be written."""
    compiled = importlib.util.cache_from_source(str(package / "__init__.py"))
    can_write = not sys.dont_write_bytecode and os.access(package, os.W_OK)
    return not (can_write or os.path.exists(compiled))


def _triton_distributions(triton: Path) -> list[importlib.metadata.Distribution]:
    def search(path: list[str]) -> list[importlib.metadata.Distribution]:
        names = (*_TRITONS, *_TRITONS_TOO)
        return [d for name in names for d in importlib.metadata.distributions(name=name, path=path)]

    return search([str(triton.parent)]) or search(sys.path)  # the latter finds editable installs


def _commit(triton: Path, distributions: list[importlib.metadata.Distribution]) -> str | None:
    for distribution in distributions:
        origin = f"{distribution.version} {distribution.read_text('direct_url.json')}"
        if match := re.search(r'(?:git|"commit_id": ")([0-9a-f]{7,40})', origin):
            return match[1]
    if (triton.parent.parent / ".git").exists():
        with contextlib.suppress(OSError):
            command = ["git", "-C", str(triton), "rev-parse", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return None


def _import_stamps(source: str, path: str | None) -> list[str]:
    """The state of the modules that a case imports: editing them is editing the case."""
    home = str(Path(path).parent) if path else os.getcwd()
    sys.path.insert(0, home)
    seen = {"torch", "triton", "numpy", "xnb", *sys.stdlib_module_names}
    stamps, pending = [], [source]
    while pending:
        for name in sorted(_imported(pending.pop()) - seen):
            seen.add(name)
            spec = importlib.util.find_spec(name) if name != "__main__" else None
            if spec and spec.submodule_search_locations:
                folders = spec.submodule_search_locations
                stamps += _stats(file for each in folders for file in Path(each).rglob("*.py"))
            elif spec and spec.origin and spec.origin.endswith(".py"):
                stamps.append(_text(Path(spec.origin)))
                pending.append(stamps[-1])
    return stamps


def _imported(source: str) -> set[str]:
    names = []
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _assigned(file: Path, name: str) -> str:
    match = re.search(rf"^{name}\s*=\s*['\"]([^'\"]+)", _text(file), re.MULTILINE)
    return match[1] if match else "unknown"


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _stats(files: Iterable[Path]) -> list[str]:
    stats = ((file, file.stat()) for file in sorted(files) if file.exists())
    return [f"{file.name} {stat.st_size} {stat.st_mtime_ns}" for file, stat in stats]


def _hash(parts: list[str]) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
