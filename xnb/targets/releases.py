"""Install any release of Triton, beside the others in xnb's cache and nowhere else."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import filelock
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from xnb.files import user_path
from xnb.model.errors import XnbError
from xnb.model.versions import LATEST, WHEEL_MARK, is_from_wheel, is_version, version_key
from xnb.notes import say
from xnb.targets import toolchain
from xnb.targets.deadline import seconds_left

XPU_INDEX = "https://download.pytorch.org/whl/xpu"
XPU_INDEX_VARIABLE = "XNB_XPU_INDEX"
_UNREACHABLE = re.compile(r"Could not fetch URL \S+ (?!404|403)")  # those two mean "no such name"


@dataclass(frozen=True)
class Index:
    title: str
    projects: tuple[str, ...]  # the names that Triton has had there
    url: str | None = None  # with none, pip's own settings decide

    def pip_environment(self) -> dict[str, str]:
        if self.url is None:
            return dict(os.environ)
        # The extra index too, or a stranger's package of the same name elsewhere could be taken.
        env = os.environ | dict.fromkeys(("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"), self.url)
        if self.url.startswith("file:"):  # also a plain folder of wheels
            env["PIP_FIND_LINKS"] = self.url
        return env

    def releases(self, python_version: str) -> dict[str, str] | None:
        """Map each version with a wheel for that Python to its project. None if out of reach."""
        found: dict[str, str] = {}
        env = self.pip_environment() | {"PIP_QUIET": "0"}
        options = ["--only-binary=:all:", f"--python-version={python_version}", "--retries=1"]
        options += ["--pre", "-vv", "--disable-pip-version-check", "--no-input"]
        for project in self.projects:
            command = [sys.executable, "-m", "pip", "index", "versions", project, *options]
            if not (done := toolchain.run_quietly(command, timeout=seconds_left(), env=env)):
                return None
            if listed := re.search(r"^Available versions: (.+)", done.stdout, re.MULTILINE):
                found |= dict.fromkeys(listed[1].strip().split(", "), project)
            elif _UNREACHABLE.search(done.stdout + done.stderr):
                return None
        return found


def _intel_indexes() -> list[Index]:
    # PyPI has only some betas. On PyTorch's index the name lost its prefix with 3.6.
    url = os.environ.get(XPU_INDEX_VARIABLE) or XPU_INDEX
    title = "PyTorch's XPU index" if url == XPU_INDEX else f"${XPU_INDEX_VARIABLE}"
    if "://" not in url:
        url = user_path(url).absolute().as_uri()
    return [Index("PyPI", ("triton-xpu",)), Index(title, ("pytorch-triton-xpu", "triton-xpu"), url)]


# The folder comes first on sys.path, so a copy there would replace the user's own.
_WITH_TORCH = re.compile(
    r"(py)?torch.*|triton.*|numpy|setuptools|filelock|packaging|typing-extensions"
    r"|(nvidia|intel|onemkl|cuda)-.*"
)


@functools.cache
def _install_requirements(folder: Path, python_version: str) -> None:
    """Add what that Triton requires. A failure is only noted, since the user may have it."""
    asked: set[str] = set()
    while missing := sorted(_missing(folder, python_version) - asked):
        asked.update(missing)
        try:
            with filelock.FileLock(f"{folder}.lock"):
                if _missing(folder, python_version).issuperset(missing):  # or another did it
                    toolchain.download_wheels(folder, python_version, missing)
        except (XnbError, OSError) as error:
            say(f"Triton requires {', '.join(missing)}, which xnb could not get: {error}")


def _missing(folder: Path, python_version: str) -> set[str]:
    present = [metadata.Distribution.at(each) for each in folder.glob("*.dist-info")]
    names = {canonicalize_name(each.name or "") for each in present}
    python = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    missing = set()
    for each in (Requirement(text) for found in present for text in found.requires or ()):
        name = canonicalize_name(each.name)
        applies = not each.marker or each.marker.evaluate(python | {"extra": ""})
        if applies and name not in names and not _WITH_TORCH.fullmatch(name):
            missing.add(f"{name}{each.specifier}")
    return missing


Origin = tuple[Index, str] | None  # where a release is and its name there, unless it is installed


@dataclass(frozen=True)
class TritonLine:
    """One maker's releases. Makers use the same numbers for different compilers."""

    title: str
    prefix: str  # of its folders in the cache
    indexes: Callable[[], list[Index]]
    oldest: str = "3.0.0"  # before it, Triton had no back ends to stand in for

    def is_too_old(self, version: str) -> bool:
        line = re.match(r"\d+\.\d+", version)
        return line is not None and Version(line[0]) < Version(self.oldest)

    def folder(self, version: str, python_version: str) -> Path:
        return toolchain.toolchain_dir() / f"{self.prefix}-{version}-py{python_version}"

    def installed(self, python_version: str) -> list[str]:
        suffix = f"-py{python_version}"
        names = (path.name for path in toolchain.toolchain_dir().glob(f"{self.prefix}-*{suffix}"))
        versions = (name.removeprefix(f"{self.prefix}-").removesuffix(suffix) for name in names)
        return [version for version in versions if is_version(version)]


UPSTREAM = TritonLine("upstream Triton", "triton", lambda: [Index("PyPI", ("triton",))])
# The wheel of 3.0.0b2 lacks its compiler, and downloads that when it is imported.
INTEL = TritonLine("Intel's Triton", "triton-xpu", _intel_indexes, oldest="3.1.0")
_WHEELS = TritonLine("Triton", "triton-wheel", list)


@dataclass(frozen=True)
class Release:
    version: str  # exact, and with no path in it, so that it can be stored and published
    folder: Path  # to put first on sys.path


def is_installed(version: str, family: TritonLine | None, python_version: str) -> bool:
    owner = _WHEELS if is_from_wheel(version) else family
    return owner is not None and version in owner.installed(python_version)


def install(wanted: str, family: TritonLine | None, python_version: str) -> Release:
    """Install a version, the newest of a line such as 3.5, `latest`, or a wheel's path."""
    if wanted.endswith(".whl"):
        release = _install_wheel(user_path(wanted), python_version)
    elif is_from_wheel(wanted):
        release = Release(wanted, _WHEELS.folder(wanted, python_version))
        if not release.folder.exists():
            raise XnbError(f"Triton {wanted} came from a wheel that is not here. Give its path.")
    else:
        release = _install_from_index(wanted, family, python_version)
    _install_requirements(release.folder, python_version)
    return release


def _install_from_index(wanted: str, family: TritonLine | None, python_version: str) -> Release:
    version, origin = _choose(wanted, family, python_version)
    assert family
    folder = family.folder(version, python_version)
    if origin:
        index, project = origin
        pinned, env = [f"{project}==={version}"], index.pip_environment()
        toolchain.install(
            folder,
            f"{family.title} {version}",
            lambda partial: toolchain.download_wheels(partial, python_version, pinned, env),
            "Try again, or give triton= the path of its wheel.",
        )
    return Release(version, folder)


def exact(wanted: str, family: TritonLine | None, python_version: str) -> str:
    """Return the version that `install` would give, and download no Triton."""
    if wanted.endswith(".whl") or is_from_wheel(wanted):
        return install(wanted, family, python_version).version
    return _choose(wanted, family, python_version)[0]


def available(
    family: TritonLine, python_version: str, enough: str | None = None
) -> tuple[dict[str, Origin], str]:
    """Return the releases, and words on any index that is out of reach. Stop at `enough`."""
    known: dict[str, Origin] = dict.fromkeys(family.installed(python_version))
    unreachable = []
    for index in family.indexes():
        if enough in known:
            break
        releases = index.releases(python_version)
        if releases is None:
            unreachable.append(index.title)
        for version, project in (releases or {}).items():
            if is_version(version) and not family.is_too_old(version):
                known.setdefault(version, (index, project))
    return known, f"{' and '.join(unreachable)} cannot be reached" if unreachable else ""


def _choose(wanted: str, family: TritonLine | None, python_version: str) -> tuple[str, Origin]:
    """Return the exact version, and where to get it unless it is installed."""
    if family is None:
        raise XnbError(
            f"This vendor's Triton is on no index that xnb knows, so it cannot take {wanted}. "
            "Give triton= the path of a wheel."
        )
    known, out_of_reach = available(family, python_version, enough=wanted)
    if wanted in known:
        return wanted, known[wanted]
    fitting = [version for version in known if _fits(version, wanted)]
    if not fitting:
        why = out_of_reach or f"it does not exist, or has no wheel for Python {python_version}"
        if family.is_too_old(wanted):
            why = f"xnb needs {family.oldest} or later"
        listed = ", ".join(sorted(known, key=version_key)) or "none"
        raise XnbError(
            f"Cannot get {family.title} {wanted}: {why}. Available: {listed}. "
            "triton= also takes the path of a wheel."
        )
    version = max(fitting, key=version_key)
    if out_of_reach:
        say(f"{out_of_reach}, so Triton {wanted} is taken as {version}.")
    return version, known[version]


def _fits(version: str, wanted: str) -> bool:
    if wanted.count(".") == 1:  # a line
        return version.startswith(f"{wanted}.")
    return wanted in (LATEST, version.partition("+")[0])


def _install_wheel(wheel: Path, python_version: str) -> Release:
    if not wheel.is_file():
        raise XnbError(f"There is no wheel at {wheel}. Check the path.")
    try:
        _, number, _, wheel_tags = parse_wheel_filename(wheel.name)
    except (InvalidWheelFilename, InvalidVersion):
        raise XnbError(
            f"{wheel.name} is not named as a wheel is. Keep the name that it was built with."
        ) from None
    python = tuple(map(int, python_version.split(".")))
    if wheel_tags.isdisjoint([*tags.cpython_tags(python), *tags.compatible_tags(python)]):
        raise XnbError(
            f"{wheel.name} is not for Python {python_version} on this system. Take its "
            f"cp{python_version.replace('.', '')} wheel, or pass python= (--python)."
        )
    # Two builds of one version may differ, as before and after a fix.
    checksum = hashlib.sha256(wheel.read_bytes()).hexdigest()[:8]
    local = [number.local] if number.local else []
    release = ".".join(map(str, (*number.release, 0, 0)[:3]))
    stage = "".join(map(str, number.pre or ()))
    version = f"{release}{stage}+{'.'.join([*local, WHEEL_MARK, checksum])}"

    def build(folder: Path) -> None:
        toolchain.unpack_wheel(wheel, folder)
        if not (folder / "triton" / "__init__.py").exists():
            raise XnbError("it holds no package named triton")

    folder = _WHEELS.folder(version, python_version)
    toolchain.install(folder, wheel.name, build, "Give a whole wheel of Triton.")
    return Release(version, folder)
