"""Ask questions of a target's Python, which may be another environment and need not have xnb."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from typing import Any

from xnb.files import PACKAGE, StrPath, cache_dir, user_path
from xnb.model.errors import XnbError
from xnb.model.jobs import Survey
from xnb.model.source import Source
from xnb.model.vendors import VENDORS, Vendor
from xnb.notes import say
from xnb.pysource.reading import helper_modules
from xnb.stamps import fingerprint, unchanged

_SURVEY_HOLDS_S = 300  # not every change of a driver shows in a file that the survey watches
_surveys: dict[str, tuple[float, Survey]] = {}
_cpu_only: set[str] = set()


def find_python(python: StrPath | None) -> str:
    if python is None:
        return sys.executable
    given = user_path(python)
    inside = [given / name for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    for candidate in (given, f"{given}.exe", *inside):
        if found := shutil.which(str(candidate)):  # on Windows it takes no Path before Python 3.12
            return os.path.abspath(found)  # resolving the link would leave the environment
    raise XnbError(f"There is no Python at {python}. Give the path of an environment's python.")


def boot_command(python: str, role: str, overlay: str | None = None) -> list[str]:
    return [python, "-u", str(PACKAGE / "worker" / "boot.py"), role, overlay or ""]


def inherited_environment() -> dict[str, str]:
    """Return our environment, in a form that means the same after a change of directory."""
    env = dict(os.environ)
    env.pop("PYTEST_CURRENT_TEST", None)  # or no two tests could share warm workers
    if env.get("PYTHONPATH"):
        folders = env["PYTHONPATH"].split(os.pathsep)
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))
    return env


def ask(python: str, role: str, request: object = None, overlay: str | None = None) -> Any:
    """Start that role of `worker/boot.py`, and return its reply."""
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


def survey_of(python: str, overlay: str | None = None) -> Survey:
    """Return what that Python has. A survey is reused while all that it looked at is the same."""
    env = inherited_environment()
    env.pop("TRITON_CACHE_DIR", None)
    key, now = fingerprint(python, overlay, env), time.monotonic()
    for old, (taken, _) in list(_surveys.items()):
        if now - taken > _SURVEY_HOLDS_S:
            _surveys.pop(old, None)
    _, survey = _surveys.get(key, (now, None))
    if survey is None or not unchanged(survey.watched):
        survey = Survey(**ask(python, "survey", overlay=overlay))
        _surveys[key] = (now, survey)
    return survey


def helpers_stamp(
    python: str, overlay: str | None, source: Source, *, by_content: bool = False
) -> str:
    """Return a stamp of the modules that a case imports. They are read anew at each call.

    `by_content` is slower, and gives the same for a copy on another machine.
    """
    request = (vars(source), by_content)
    stamps = ask(python, "helpers", request, overlay) if helper_modules(source.whole_text) else []
    return fingerprint(*stamps)


def live_vendor(python: str, survey: Survey, *, afresh: bool = False) -> Vendor | None:
    """Return whose device works here, if any. Asking takes seconds.

    It raises for a GPU that Triton cannot open: on another target the user's bug may pass.
    """
    if not (survey.may_have_gpu and survey.torch_folder):
        return None
    key = fingerprint(python, survey.stamp, survey.visible)
    remembered = cache_dir() / "vendors" / key
    if not afresh and remembered.exists() and remembered.read_text() in VENDORS:
        return VENDORS[remembered.read_text()]
    if key in _cpu_only:
        return None
    found = ask(python, "detect")
    if "error" in found:
        raise XnbError(
            f"{found['error']}. To go on without the GPU, name another target; "
            "`xnb doctor` lists them."
        )
    if "unknown" in found:
        say(f"torch sees a GPU, but {found['unknown']}.")
    elif found["vendor"]:
        remembered.parent.mkdir(parents=True, exist_ok=True)
        remembered.write_text(found["vendor"])
    elif found["cpu_only"]:  # any other no is not kept, since a missing GPU may come back
        _cpu_only.add(key)
    return VENDORS.get(found["vendor"])
