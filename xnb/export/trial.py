"""Try repro.py before it is sent to anyone."""

from __future__ import annotations

import contextlib
import math
import re
import subprocess
from dataclasses import dataclass
from typing import Any

from xnb.engine.identity import changed_reads, target_as_swept
from xnb.engine.pool import reaper, recipe
from xnb.engine.pool.warm import Guard
from xnb.engine.trust import was_swept_here
from xnb.export.repro import PATIENCE_S, uses_interpreter
from xnb.findings import known_errors
from xnb.findings.markdown import code
from xnb.findings.signature import Ending, shows_same_failure
from xnb.model.axes import Config, switches_of
from xnb.model.errors import XnbError
from xnb.model.records import Record, Run
from xnb.targets.target import Target

_MAX_OUTPUT_BYTES = 1 << 20
_WRONG_VALUES = re.compile(
    r"([\d,]+) of [\d,]+ values of .* at index (\d+) it is \S+, against (\S+)\."
)


@dataclass(frozen=True)
class _Attempt:
    state: str  # the harness's last: "right", "wrong", "running", or why it cannot test
    output: str

    @property
    def ending(self) -> Ending:
        if self.state == "wrong":
            return "wrong"
        if re.search(r"^Timeout \(\d+:", self.output, re.MULTILINE):  # from faulthandler
            return "timeout"
        return "raised" if "Traceback (most recent" in self.output else "died"


def try_it(run: Run, failing: Record, passing: Config | None, script: str) -> str:
    """Run the script where that is possible and safe, and say what happened.

    `run` is the unscrubbed one, which knows its Python and its case's folder.
    """
    if not was_swept_here(
        run.header, run.tritons
    ):  # opening someone's results must not run their code
        return "It was not run: these results were made elsewhere."
    if failing.metrics.get("timeout_s", 0) > 30:
        return "It was not run: it would wait for the whole time limit."
    if failing.cause == "host_memory":
        return "It was not run: nothing would stop it from filling the memory."
    if changed_reads(run, run.source):
        return "It was not run: a file that the case reads has changed since the sweep."
    try:
        target = target_as_swept(run, failing.config)
    except XnbError:
        return "It was not run: the sweep's toolchain has changed, or does not work here."
    ran = f"xnb ran it on the target {code(target.name)}"
    if target.triton:
        ran += f" with Triton {code(target.triton)}"
    if target.inject:
        ran += ", with the fault injected"
    attempt = _attempt(target, failing.config, script)
    gist = code(known_errors.gist(attempt.output))
    if attempt.state == "right" or (attempt.state == "wrong" and not target.abilities.runs):
        return f"{ran}, and it did NOT reproduce the failure."
    if attempt.state not in ("wrong", "running"):
        said = f" {gist}" if attempt.output.strip() else ""
        return f"{ran}, and it could NOT test: {attempt.state}.{said}"
    if not shows_same_failure(failing, attempt.ending, attempt.output):
        return f"{ran}, and it failed in ANOTHER way: {gist}"
    as_oracle = uses_interpreter(run, failing)
    if failing.status == "wrong" and (as_oracle or not target.abilities.compiles):
        # The sweep's interpreter has xnb's fixes. The script's has none, and may be all that is off.
        doubt = "Triton's own interpreter lacks xnb's fixes, and may be what is wrong"
        if not _has_same_values(failing, attempt.output):
            return f"{ran}, and it failed in ANOTHER way: {gist} {doubt}."
        if (
            as_oracle
            and passing
            and _attempt(target, passing, script, "--passing").state == "wrong"
        ):
            return f"{ran}, and it could NOT test: it fails where the sweep passed too. {doubt}."
    return f"{ran}, and it reproduced the failure."


def _has_same_values(record: Record, output: str) -> bool:
    """As many are wrong, from the same index, and the same value is expected there."""
    seen = _WRONG_VALUES.search(output)
    if not (seen and record.lanes):
        return not (seen or record.lanes)  # both are about shapes or dtypes
    digest = record.lanes[0]
    index, _, expected = digest["samples"][0]
    alike = seen[3] == str(expected) or math.isclose(
        float(seen[3]), float(expected), rel_tol=digest["rtol"], abs_tol=digest["atol"]
    )
    return alike and (seen[1], seen[2]) == (f"{digest['count']:,}", str(index))


def _attempt(target: Target, config: Config, script: str, *flags: str) -> _Attempt:
    """The guard ends the script and all that it started, even if this process is killed."""
    abilities = target.abilities
    # As its reader will run it, wherever no stand-in or injected fault is needed.
    plain = not target.inject and (abilities.on_device or not abilities.compiles)
    command = [target.python] if plain else recipe.script_command(target)
    with contextlib.closing(Guard()) as guard, open(guard.folder / "log", "w+b") as log:
        (guard.folder / "repro.py").write_text(script, encoding="utf-8")
        command += ["repro.py", *flags, "--child", str(guard.folder)]
        command += [] if abilities.on_device else ["--device", "cpu"]
        env = recipe.environment(target, switches_of(config))
        env |= {reaper.TAG: guard.tag, "TRITON_ALWAYS_COMPILE": "1"}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with contextlib.suppress(subprocess.TimeoutExpired):  # the script's own limits come first
            subprocess.run(command, cwd=guard.folder, env=env, timeout=3 * PATIENCE_S, **streams)
        log.seek(max(0, log.seek(0, 2) - _MAX_OUTPUT_BYTES))
        state = guard.folder / "state"
        reached = state.read_text() if state.exists() else "it did not start"
        return _Attempt(reached, log.read().decode(errors="replace"))
