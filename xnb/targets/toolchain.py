"""Intel's GPU-free toolchain, installed on first use into the user's cache and nowhere else."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

from xnb.files import cache_dir
from xnb.model.errors import XnbError
from xnb.notes import say
from xnb.targets.deadline import seconds_left

TRITON_VERSION = "3.3.0b1"  # the newest on PyPI
TRITON_PYTHONS = ("3.10", "3.11", "3.12")
OPENCL_VERSION = "2026.2.1"
_INSTEAD = "The targets interpreter and cuda-sm90 work without it."
SUITE = "forky"
PACKAGES = ("intel-ocloc", "libigc2", "libigdfcl2", "libc6", "libstdc++6", "libgcc-s1", "zlib1g")
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_LAUNCHER = """#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
lib=$root/usr/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root/usr/bin/{program}" "$@"
"""


@dataclass(frozen=True)
class Ocloc:
    program: str
    versions: dict[str, str]
    stamp: str


def toolchain_dir() -> Path:
    return cache_dir() / "toolchain"


def intel_triton_dir(python_version: str) -> Path:
    return toolchain_dir() / f"triton-xpu-{TRITON_VERSION}-py{python_version}"


def opencl_dir() -> Path:
    return toolchain_dir() / f"opencl-{OPENCL_VERSION}"


def ocloc_dir() -> Path:
    return toolchain_dir() / "ocloc"


def intel_triton(python_version: str) -> Path:
    def build(folder: Path) -> None:
        if python_version not in TRITON_PYTHONS:
            raise XnbError(f"it is published for Python 3.10 to 3.12, not {python_version}")
        download_wheels(folder, python_version, [f"triton-xpu=={TRITON_VERSION}"])

    fix = "Pass python= (--python) an environment that has Intel's Triton, or Python 3.10 to 3.12."
    return _install_intel(intel_triton_dir(python_version), "Intel's Triton", build, fix)


def opencl_runtime() -> Path:
    def build(folder: Path) -> None:
        wheels = [f"{name}=={OPENCL_VERSION}" for name in ("intel-opencl-rt", "intel-cmplr-lib-rt")]
        download_wheels(folder, TRITON_PYTHONS[0], [*wheels, "tbb==2023.*"])

    fix = "The target intel-bmg compiles without it."
    folder = _install_intel(opencl_dir(), "Intel's OpenCL runtime for CPUs", build, fix)
    return folder / "lib" / "libintelocl.so"


def own_ocloc(device: str) -> Ocloc | None:
    """Return $XNB_OCLOC, or else the ocloc on the PATH if it knows the GPU."""
    chosen = os.environ.get("XNB_OCLOC")
    program = shutil.which(chosen or "ocloc")
    if not (program and re.search(r"\d+\.\d+\.\d+", _ask_ocloc(program, "ids", device))):
        if chosen:
            raise XnbError(
                f"XNB_OCLOC={chosen} is not an ocloc that knows the GPU {device}. "
                "Unset it, and xnb fetches one that does."
            )
        return None
    program = os.path.abspath(program)
    versions = {"ocloc": _ask_ocloc(program, "query", "OCL_DRIVER_VERSION") or "unknown"}
    revision = _ask_ocloc(program, "query", "IGC_REVISION")
    return Ocloc(program, versions, f"{program} {versions} {revision} {os.stat(program).st_mtime}")


def ocloc(device: str) -> Ocloc:
    if own := own_ocloc(device):
        return own
    fix = "Install your distribution's intel-ocloc package, or set XNB_OCLOC to an ocloc."
    folder = _install_intel(ocloc_dir(), "Intel's GPU compiler (ocloc)", _unpack_ocloc, fix)
    versions = (folder / "versions.json").read_text()
    return Ocloc(str(folder / "ocloc"), json.loads(versions), versions)


def _ask_ocloc(program: str, *arguments: str) -> str:
    with tempfile.TemporaryDirectory() as folder:  # it writes its answer to a file as well
        return _output(os.path.abspath(program), *arguments, cwd=folder, timeout=60)


def unsupported_platform() -> str | None:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        return None
    return f"it is built for Linux on x86-64, and this is {platform.system()} {platform.machine()}"


def _install_intel(final: Path, title: str, build: Callable[[Path], None], fix: str) -> Path:
    if (reason := unsupported_platform()) and not final.exists():
        raise XnbError(f"Cannot install {title}: {reason}. {fix} {_INSTEAD}")
    return install(final, title, build, f"{fix} {_INSTEAD}")


def install(final: Path, title: str, build: Callable[[Path], None], fix: str) -> Path:
    """Build beside `final` and rename, so that it is either whole or absent."""
    if final.exists():
        return final
    partial = final.with_name(final.name + ".partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        say(f"installing {title} into {final}")
        left = seconds_left()
        with filelock.FileLock(f"{final}.lock", timeout=-1 if left is None else left):
            if not final.exists():
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    build(partial)
                    partial.rename(final)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except (XnbError, OSError, zipfile.BadZipFile) as error:
        raise XnbError(f"Cannot install {title}: {error}. {fix}") from None
    return final


def download_wheels(
    folder: Path, python_version: str, requirements: list[str], env: dict[str, str] | None = None
) -> None:
    # `pip download`, unlike `pip install`, cannot touch the user's environment.
    downloads = folder / "wheels"
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={python_version}"]
    pip = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check"]
    shutil.rmtree(downloads, ignore_errors=True)
    downloads.mkdir()
    env = {**(env or os.environ), "TMPDIR": str(downloads)}  # a pip that is killed leaves its files
    _run_showing_progress([*pip, *options, "--dest", str(downloads), *requirements], env)
    for wheel in sorted(downloads.glob("*.whl")):
        unpack_wheel(wheel, folder)
    shutil.rmtree(downloads)


def unpack_wheel(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        label = f"  unpacking {wheel.name.partition('-')[0]}"
        for member in tqdm(archive.infolist(), label, unit="file", disable=None, leave=False):
            if seconds_left() == 0:
                raise XnbError("the time is up")
            member.filename = re.sub(r"^[^/]+\.data/(data|purelib|platlib)/", "", member.filename)
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)


def _unpack_ocloc(folder: Path) -> None:
    """Leave a runnable `ocloc` and a `versions.json` in the folder."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise XnbError("it comes from Debian, and this system has no apt-get")
    if not KEYRING.exists():
        raise XnbError("Debian's signing keys (the package debian-archive-keyring) are missing")
    state = folder / "apt"
    env = {**os.environ, "APT_CONFIG": str(_private_apt(state))}
    _run_showing_progress(["apt-get", "update", "--error-on=any"], env=env)
    _run_showing_progress(["apt-get", "download", *PACKAGES], env=env, cwd=state)
    versions = {}
    for package in state.glob("*.deb"):
        _run_showing_progress(["dpkg-deb", "-x", str(package), str(folder)])
        name, version, _ = package.name.split("_")
        versions[name] = version.rpartition("-")[0]
    shutil.rmtree(state)
    program = max((folder / "usr" / "bin").glob("ocloc*"))
    (folder / "ocloc").write_text(_LAUNCHER.format(program=program.name))
    (folder / "ocloc").chmod(0o755)
    _run_showing_progress([str(folder / "ocloc"), "--version"])
    found = {"ocloc": versions["intel-ocloc"], "igc": versions["libigc2"]}
    (folder / "versions.json").write_text(json.dumps(found))


def _private_apt(state: Path) -> Path:
    """Write the settings for an apt that keeps all its state in that folder."""
    for name in ("lists/partial", "cache", "empty"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(
        f"deb [arch=amd64 signed-by={KEYRING}] {_mirror()} {SUITE} main\n"
    )
    # The system's proxy settings carry over. Its hooks, which write to the system, do not.
    system = _output("apt-config", "dump", "Acquire")
    network = re.findall(r"(?im)^acquire::(?:http|check|retries).*", system)
    settings = {
        "Dir::Etc::Main": state / "status",
        "Dir::Etc::Parts": state / "empty",
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::Etc::Preferences": state / "status",
        "Dir::Etc::PreferencesParts": state / "empty",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
        "Dir::Cache": state / "cache",
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",  # as root, apt's own user cannot write to our cache
    }
    lines = network + [f'{name} "{value}";' for name, value in settings.items()]
    (state / "apt.conf").write_text("\n".join(lines) + "\n")
    return state / "apt.conf"


def _mirror() -> str:
    if chosen := os.environ.get("XNB_DEBIAN_MIRROR"):
        return chosen
    system = platform.freedesktop_os_release()
    if system.get("ID") == "debian":
        form = "$(RELEASE) $(REPO_URI)"
        sources = _output("apt-get", "indextargets", "--no-release-info", "--format", form)
        suites = (system.get("VERSION_CODENAME"), "stable", "testing", "unstable", "sid")
        found = [line.split()[1] for line in sources.splitlines() if line.split()[0] in suites]
        if found:  # other vendors' repositories use the same suite names
            return min(found, key=lambda uri: not uri.rstrip("/").endswith("/debian"))
    raise XnbError("apt knows no Debian mirror here; set XNB_DEBIAN_MIRROR to the address of one")


def run_quietly(command: list[str], **how: Any) -> subprocess.CompletedProcess[str] | None:
    """Run a program for its output. Return None if it cannot be started, or takes too long."""
    how |= {"stdin": subprocess.DEVNULL, "capture_output": True}
    try:
        return subprocess.run(command, text=True, errors="replace", **how)
    except (OSError, subprocess.TimeoutExpired):
        return None


def _output(*command: str, **how: Any) -> str:
    done = run_quietly(list(command), **how)
    return done.stdout.strip("\x00 \r\n") if done and done.returncode == 0 else ""


def _run_showing_progress(
    command: list[str], env: dict[str, str] | None = None, cwd: Path | None = None
) -> None:
    """Run a program, and pass its download lines on, so that they also show in a notebook."""
    lines = []
    with subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        timer = threading.Timer(seconds_left() or 0, process.kill)
        try:
            if seconds_left() is not None:
                timer.start()
            for line in process.stdout or ():
                lines.append(line.strip())
                if lines[-1].startswith(("Downloading", "Using cached", "Get:", "Fetched")):
                    say(lines[-1])
        except KeyboardInterrupt:
            process.kill()
            raise
        finally:
            timer.cancel()
    if process.returncode:
        program = "pip" if "pip" in command else Path(command[0]).name
        raise XnbError(f"{program} failed ({' '.join(lines[-3:])})")
