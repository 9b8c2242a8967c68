"""What a Triton wheel requires, unpacked beside it in xnb's cache."""

from __future__ import annotations

import functools
import re
from importlib import metadata
from pathlib import Path

import filelock
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from xnb.model.errors import XnbError
from xnb.model.notes import say
from xnb.targets import toolchain

# The folder comes first on sys.path, so a copy there would replace the user's own.
_WITH_TORCH = re.compile(
    r"(py)?torch.*|triton.*|numpy|setuptools|filelock|packaging|typing-extensions"
    r"|(nvidia|intel|onemkl|cuda)-.*"
)


@functools.cache
def install_beside(folder: Path, python_version: str) -> None:
    """With no index in reach, the user's environment may still have them."""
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
