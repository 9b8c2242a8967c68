"""Fetch a current ocloc from Debian with a private apt, which checks the signatures.

It needs a newer C library than stable systems have, so that comes along and ocloc is
started through its loader.
"""

from __future__ import annotations

import json
import os
import platform
import shutil
import subprocess
import threading
from pathlib import Path

from xnb.model.errors import XnbError
from xnb.model.notes import say
from xnb.targets.deadline import seconds_left

SUITE = "forky"
PACKAGES = ("intel-ocloc", "libigc2", "libigdfcl2", "libc6", "libstdc++6", "libgcc-s1", "zlib1g")
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_LAUNCHER = """#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
lib=$root/usr/lib/x86_64-linux-gnu
exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" "$root/usr/bin/{program}" "$@"
"""


def unpack_ocloc(folder: Path) -> None:
    """Leave a runnable `ocloc` and a `versions.json` in the folder."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise XnbError("it comes from Debian, and this system has no apt-get")
    if not KEYRING.exists():
        raise XnbError("Debian's signing keys (the package debian-archive-keyring) are missing")
    state = folder / "apt"
    env = {**os.environ, "APT_CONFIG": str(_private_apt(state))}
    run_showing_progress(["apt-get", "update", "--error-on=any"], env=env)
    run_showing_progress(["apt-get", "download", *PACKAGES], env=env, cwd=state)
    versions = {}
    for package in state.glob("*.deb"):
        run_showing_progress(["dpkg-deb", "-x", str(package), str(folder)])
        name, version, _ = package.name.split("_")
        versions[name] = version.rpartition("-")[0]
    shutil.rmtree(state)
    program = max((folder / "usr" / "bin").glob("ocloc*"))
    (folder / "ocloc").write_text(_LAUNCHER.format(program=program.name))
    (folder / "ocloc").chmod(0o755)
    run_showing_progress([str(folder / "ocloc"), "--version"])
    found = {"ocloc": versions["intel-ocloc"], "igc": versions["libigc2"]}
    (folder / "versions.json").write_text(json.dumps(found))


def _private_apt(state: Path) -> Path:
    for name in ("lists/partial", "cache", "empty"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(
        f"deb [arch=amd64 signed-by={KEYRING}] {_mirror()} {SUITE} main\n"
    )
    # The system's proxy settings carry over. Its hooks, which write to the system, do not.
    network = [
        line
        for line in _output("apt-config", "dump", "Acquire").splitlines()
        if line.lower().startswith(("acquire::http", "acquire::check", "acquire::retries"))
    ]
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


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def run_showing_progress(
    command: list[str], env: dict[str, str] | None = None, cwd: Path | None = None
) -> None:
    """Pass a program's download lines on, so that they also show in a notebook."""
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
