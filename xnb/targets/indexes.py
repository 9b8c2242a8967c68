"""Where releases of Triton are published, asked through pip so that its settings apply."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from dataclasses import dataclass

from xnb.model.files import user_path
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
        """From each version with a wheel for that Python to its project. None if out of reach."""
        found: dict[str, str] = {}
        for project in self.projects:
            versions = self._versions(project, python_version)
            if versions is None:
                return None
            found |= dict.fromkeys(versions, project)
        return found

    def _versions(self, project: str, python_version: str) -> list[str] | None:
        command = [sys.executable, "-m", "pip", "index", "versions", project, "--pre", "-vv"]
        options = ["--only-binary=:all:", f"--python-version={python_version}", "--retries=1"]
        try:
            done = subprocess.run(
                [*command, *options, "--disable-pip-version-check", "--no-input"],
                env=self.pip_environment() | {"PIP_QUIET": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds_left(),
            )
        except subprocess.TimeoutExpired:
            return None
        if listed := re.search(r"^Available versions: (.+)", done.stdout, re.MULTILINE):
            return listed[1].strip().split(", ")
        return None if _UNREACHABLE.search(done.stdout + done.stderr) else []


def upstream_indexes() -> list[Index]:
    return [Index("PyPI", ("triton",))]


def intel_indexes() -> list[Index]:
    """PyPI has only some betas. On PyTorch's index the name lost its prefix with 3.6."""
    url = os.environ.get(XPU_INDEX_VARIABLE) or XPU_INDEX
    title = "PyTorch's XPU index" if url == XPU_INDEX else f"${XPU_INDEX_VARIABLE}"
    if "://" not in url:
        url = user_path(url).absolute().as_uri()
    return [Index("PyPI", ("triton-xpu",)), Index(title, ("pytorch-triton-xpu", "triton-xpu"), url)]
