"""Try repro.py before it is sent to anyone."""

from __future__ import annotations

import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any

from xnb import known_errors
from xnb.errors import XnbError
from xnb.export.repro import WRONG_ANSWER, time_limit
from xnb.markdown import code as code_span
from xnb.records import Record, Run
from xnb.session import as_swept, swept_here
from xnb.targets import catalog
from xnb.worker import launcher, reaper


def try_it(run: Run, failing: Record, text: str) -> str:
    """Run the script where that is possible and safe, and say what happened.

    `run` is the unscrubbed one, which knows its Python and its case's folder.
    """
    if not swept_here(run.header).exists():  # opening someone's results must not run their code
        return "It was not run: these results were made elsewhere."
    if failing.metrics.get("timeout_s", 0) > 30:
        return "It was not run: it would wait for the whole time limit."
    try:
        target = as_swept(run)[1]
    except XnbError:
        return "It was not run: the sweep's toolchain has changed, or does not work here."
    code, output = _run(target, failing, text)
    match = known_errors.recognise(output)
    if failing.status in ("wrong", "flaky"):
        same = code == WRONG_ANSWER
    elif failing.status == "timeout":
        same = code is None
    elif failing.status == "crash":
        same = code not in (0, None, WRONG_ANSWER) and "Traceback (most recent" not in output
    elif match and match.cause == failing.cause:
        same = code != 0
    else:
        same = code != 0 and known_errors.gist(failing.message) in output
    where = f"on the target {code_span(target.name)}"
    if target.inject:
        where += ", with the fault injected"
    if same:
        return f"xnb ran it {where}, and it reproduced the failure."
    if code == 0 or (code == WRONG_ANSWER and target.kind in ("intel-gpu", "cuda-sm")):
        return f"xnb ran it {where}, and it did NOT reproduce the failure."
    last_line = known_errors.gist(output)
    return f"xnb ran it {where}, and it failed in ANOTHER way: {code_span(last_line)}"


def _run(target: catalog.Target, failing: Record, text: str) -> tuple[int | None, str]:
    """The exit status, or None on a timeout, and the end of the output."""
    tag = uuid.uuid4().hex
    env = launcher.environment(target, failing.config) | {
        reaper.TAG: tag,
        "TRITON_ALWAYS_COMPILE": "1",
    }
    live = target.kind == "live"
    runner = [target.python] if live and not target.inject else launcher.script_command(target)
    command = [*runner, "repro.py", "--child"]
    if not live:
        command += ["--device", "cpu"]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+b") as log:
        Path(folder, "repro.py").write_text(text, encoding="utf-8")
        try:
            limit = time_limit(failing)
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            code = subprocess.run(command, cwd=folder, env=env, timeout=limit, **streams).returncode
        except subprocess.TimeoutExpired:
            code = None
        finally:
            reaper.kill_tagged(tag)
        log.seek(max(0, log.seek(0, 2) - (1 << 20)))
        return code, log.read().decode(errors="replace")
