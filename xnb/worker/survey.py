"""Find what is installed, without importing torch or Triton."""

from __future__ import annotations

import contextlib
import glob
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

from xnb.model.jobs import Survey
from xnb.model.source import Source
from xnb.model.switches import may_be_switch
from xnb.model.vendors import VENDORS
from xnb.pysource.reading import helper_modules
from xnb.stamps import content_stamp, fingerprint, stamp_files

_VISIBILITY = {name for vendor in VENDORS.values() for name in vendor.visibility}
_TRITONS = (
    "triton", "triton-xpu", "pytorch-triton", "pytorch-triton-xpu", "pytorch-triton-rocm",
    "triton-rocm", "triton-windows", "triton-nightly", "flagtree", "fbtriton",
)  # fmt: skip
_DEVICE_NODES = ("/dev/nvidia*", "/dev/dri/render*", "/dev/xpu*", "/dev/dxg")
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
   agama = ($gpus | Where-Object { $_.Name -like '*Intel*' }).DriverVersion -join ', '
   igc = $(if ($igc) { (Get-Item $igc).VersionInfo.FileVersion })
   level_zero = (Get-Item "$system\\ze_loader.dll" -ErrorAction Ignore).VersionInfo.ProductVersion
} | ConvertTo-Json
"""


def take_survey() -> Survey:
    torch, triton = _package_dir("torch"), _package_dir("triton")
    distributions = _triton_distributions(triton) if triton else []
    compilers = list(triton.glob("backends/*/compiler.py")) if triton else []
    backends = sorted(file.parent.name for file in compilers)
    switches = {name: value for name, value in sorted(os.environ.items()) if may_be_switch(name)}
    environment: dict[str, str | None] = {
        "os": _os_name(),
        "python": platform.python_version(),
        **(windows_hardware() if sys.platform == "win32" else linux_hardware()),
        "torch": _version_in(torch / "version.py") if torch else None,
        "triton": _version_in(triton / "__init__.py") if triton else None,
        "triton_distribution": " + ".join(f"{d.name} {d.version}" for d in distributions),
        "triton_commit": _commit(triton, distributions) if triton else None,
        "switches": " ".join(f"{name}={value}" for name, value in switches.items()),
    }
    agama = environment.pop("agama", None)  # stored identities were made without it
    # Versions do not change when a developer rebuilds or edits Triton. Its files do.
    files = [*triton.glob("_C/libtriton*"), *triton.glob("backends/*/*.py")] if triton else []
    has_node = any(map(glob.glob, _DEVICE_NODES))
    return Survey(
        environment=environment,
        python_version="{}.{}".format(*sys.version_info),
        torch_folder=str(torch) if torch else None,
        triton_folder=str(triton) if triton else None,
        lacks_bytecode=torch is not None and _lacks_bytecode(torch),
        backends=backends,
        overlapping=[d.name for d in distributions] if len(distributions) > 1 else [],
        may_have_gpu=sys.platform == "win32" or "xpu" in backends or has_node,
        visible={name: value for name, value in os.environ.items() if name in _VISIBILITY},
        stamp=fingerprint(json.dumps(environment), *_file_times(files)),
        watched=stamp_files([*files, *_places_read(torch, triton), *(c.parent for c in compilers)]),
        agama=agama,
    )


def _places_read(torch: Path | None, triton: Path | None) -> list[Path]:
    """List the places that change when a package, a driver or a device comes or goes."""
    places = [*map(Path, sys.path), *_library_folders(Path("/")), Path("/dev"), Path("/dev/dri")]
    places.append(Path(os.environ.get("SYSTEMROOT", "/"), "System32", "ze_loader.dll"))
    if torch:
        places += [torch / "version.py", _bytecode_of(torch)]
    if triton:
        places += [triton / name for name in ("__init__.py", "_C", "backends", "../../.git")]
    return places


def _os_name() -> str:
    with contextlib.suppress(OSError, KeyError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release()}"
    return platform.platform()


def _library_folders(root: Path) -> list[Path]:
    chosen = [Path(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(":") if p]
    return chosen + [root / folder.lstrip("/") for folder in _LIBRARY_DIRS]


def linux_hardware(root: Path = Path("/")) -> dict[str, str | None]:
    folders = _library_folders(root)
    found = {name: _library_version(folders, library) for name, library in _LIBRARIES.items()}
    gpus = [
        match
        for file in sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
        for match in re.findall(r"Model:\s*(.+)", read_if_there(file))
    ] + [
        f"Intel GPU {read_if_there(device / 'device')}"
        for device in sorted(root.glob("sys/class/drm/renderD*/device"))
        if read_if_there(device / "vendor") == "0x8086"
    ]
    nvidia = read_if_there(root / "proc/driver/nvidia/version")
    others = [found.pop("intel_driver"), read_if_there(root / "sys/module/kunlun/version")]
    drivers = [*re.findall(r"NVRM.*?  (\d+\.[\d.]+)", nvidia), *filter(None, others)]
    if found["igc"]:
        found["agama"] = _agama(read_if_there(root / "var/lib/dpkg/status"))
    return {"gpu": ", ".join(dict.fromkeys(gpus)), "driver": ", ".join(drivers), **found}


def _agama(dpkg_status: str) -> str | None:
    """Find the driver's release in ocloc's package, or before build 38309 in IGC's."""

    def version(package: str, pattern: str) -> re.Match[str] | None:
        entry = rf"^Package: {package}\nStatus: .* installed\n(?:.+\n)*?Version: {pattern}"
        return re.search(entry, dpkg_status, re.MULTILINE)

    ocloc = version("intel-ocloc", r"\d+\.\d+\.((\d+)[\d.]*)")
    if ocloc and int(ocloc[2]) >= 38309:
        return ocloc[1]
    igc = version("libigc2", r".*-(.+)~") or version("libigc1", r".*-(.+)~")
    return igc[1] if igc else None


def windows_hardware() -> dict[str, str | None]:
    command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY]
    try:
        found = json.loads(subprocess.run(command, capture_output=True, timeout=60).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        found = {}
    names = ("gpu", "driver", "igc", "level_zero", "agama")
    return {name: found.get(name) or None for name in names}


def _library_version(folders: list[Path], library: str) -> str | None:
    for folder in folders:
        for file in sorted(folder.glob(f"{library}*")):
            return file.resolve().name.partition(".so.")[2] or "present"
    return None


def _package_dir(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _bytecode_of(package: Path) -> Path:
    return Path(importlib.util.cache_from_source(str(package / "__init__.py")))


def _lacks_bytecode(package: Path) -> bool:
    """Tell whether no bytecode is installed and none may be written, as in many containers."""
    can_write = not sys.dont_write_bytecode and os.access(package, os.W_OK)
    return not (can_write or _bytecode_of(package).exists())


def _triton_distributions(triton: Path) -> list[importlib.metadata.Distribution]:
    def search(path: list[str]) -> list[importlib.metadata.Distribution]:
        found = (importlib.metadata.distributions(name=name, path=path) for name in _TRITONS)
        return [distribution for each in found for distribution in each]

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


def _version_in(file: Path) -> str:
    match = re.search(r"^__version__\s*=\s*['\"]([^'\"]+)", read_if_there(file), re.MULTILINE)
    return match[1] if match else "unknown"


def read_if_there(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _file_times(files: Iterable[Path]) -> list[str]:
    stats = ((file, file.stat()) for file in sorted(files) if file.exists())
    return [f"{file.name} {stat.st_size} {stat.st_mtime_ns}" for file, stat in stats]


def stamp_helpers() -> list[str]:
    """Read a case from the standard input, and stamp the modules that it imports."""
    fields, by_content = json.load(sys.stdin)
    case = Source(**fields)
    sys.path.insert(0, str(case.folder()))
    seen = {"__main__"}
    stamps: list[str] = []
    pending = [case.whole_text]
    while pending:
        for name in sorted(helper_modules(pending.pop()) - seen):
            seen.add(name)
            spec = importlib.util.find_spec(name)
            if folders := spec and spec.submodule_search_locations:
                files = [f for each in folders for f in Path(each).rglob("*.py")]
                stamps += sorted(map(content_stamp, files)) if by_content else _file_times(files)
            elif spec and spec.origin and spec.origin.endswith(".py"):
                source = read_if_there(Path(spec.origin))
                stamps.append(source)
                pending.append(source)
    return stamps
