"""Try repro.py before it is sent to anyone."""

from __future__ import annotations

import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any

from xnb.engine.identity import changed_reads, target_as_swept
from xnb.engine.pool import reaper, recipe
from xnb.engine.trust import was_swept_here
from xnb.export.repro import WRONG_ANSWER, time_limit
from xnb.findings import known_errors
from xnb.findings.markdown import code as code_span
from xnb.findings.signature import Ending, shows_same_failure
from xnb.model.axes import switches_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.targets.target import Target


def try_it(run: Run, failing: Record, text: str) -> str:
    """Run the script where that is possible and safe, and say what happened.

    `run` is the unscrubbed one, which knows its Python and its case's folder.
    """
    if not was_swept_here(run.header):  # opening someone's results must not run their code
        return "It was not run: these results were made elsewhere."
    if failing.metrics.get("timeout_s", 0) > 30:
        return "It was not run: it would wait for the whole time limit."
    if changed_reads(run, run.source):
        return "It was not run: a file that the case reads has changed since the sweep."
    try:
        target = target_as_swept(run)
    except XnbError:
        return "It was not run: the sweep's toolchain has changed, or does not work here."
    code, output = _run(target, failing, text)
    where = f"on the target {code_span(target.name)}"
    if target.inject:
        where += ", with the fault injected"
    if code != 0 and shows_same_failure(failing, _ending(code, output), output):
        return f"xnb ran it {where}, and it reproduced the failure."
    if code == 0 or (code == WRONG_ANSWER and not target.abilities.runs):
        return f"xnb ran it {where}, and it did NOT reproduce the failure."
    last_line = known_errors.gist(output)
    return f"xnb ran it {where}, and it failed in ANOTHER way: {code_span(last_line)}"


def _ending(code: int | None, output: str) -> Ending:
    if code is None:
        return "timeout"
    if code == WRONG_ANSWER:
        return "wrong"
    return "raised" if code > 0 and "Traceback (most recent" in output else "died"


def _run(target: Target, failing: Record, text: str) -> tuple[int | None, str]:
    """The exit status, or None on a timeout, and the end of the output."""
    tag = uuid.uuid4().hex
    env = recipe.environment(target, switches_of(failing.config)) | {
        reaper.TAG: tag,
        "TRITON_ALWAYS_COMPILE": "1",
    }
    live = target.abilities.on_device
    runner = [target.python] if live and not target.inject else recipe.script_command(target)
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
