"""Run a repro.py, and try the command that reproduces a failure before anyone is sent it."""

from __future__ import annotations

import ast
import contextlib
import math
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from xnb.engine.identity import changed_reads, target_as_swept, was_swept_here
from xnb.engine.pool import reaper, recipe
from xnb.engine.pool.warm import Guard
from xnb.export.reproducer import Reproducer
from xnb.files import read_text
from xnb.findings import known_errors
from xnb.findings.markdown import code
from xnb.findings.signature import Ending, shows_same_failure
from xnb.model.axes import Config, switches_of
from xnb.model.errors import XnbError
from xnb.model.program import FAILED_CHECK
from xnb.model.records import Record
from xnb.pysource.reading import bound_names, top_statements
from xnb.targets.catalog import resolve
from xnb.targets.target import Target

CANNOT_TEST = 125
WITH_FIXES = " with xnb's fixes"  # of the interpreter
Outcome = Literal["passed", "failed", "cannot test"]
_MAX_SCRIPT_BYTES, _MAX_OUTPUT_BYTES = 8 << 20, 1 << 20
_PATIENCE_S = 1800  # the script's own limit for a launch comes first
_LONGEST_HANG_S = 30
# In a traceback: the frame that compares the values, and the class of a guard's error.
_COMPARISON = re.compile(r"in (compare|assert_close)\n(.*\n){1,3}AssertionError: ")
_STRAY = re.compile(r"(<locals>|\bxnb\.[\w.]+)\.OutOfBoundsError: ")
_CONSTANTS = ("FAILING", "PASSING", "SEEN_ON", "TEST", "SWITCHES", "FINISHED")


@dataclass(frozen=True)
class ReproScript:
    """The constants of a repro.py, which are read without running it."""

    path: Path
    failing: Config
    passing: Config | None
    seen_on: str
    switches: dict[str, str]  # that the whole sweep ran under
    finished: int  # the exit code of a check that passes
    expected: str | None  # what the result is compared with

    @classmethod
    def read(cls, path: Path) -> ReproScript:
        text = read_text(path, what="reproducer", limit=_MAX_SCRIPT_BYTES)
        found: dict[str, Any] = {}
        for node in top_statements(text):
            # A name that the case has too gets an underscore, and comes later.
            names = [name.rstrip("_") for name in bound_names(node, with_locals=False)]
            if names == ["FAILING"]:
                found = {}
            if isinstance(node, ast.Assign) and names and names[0] in _CONSTANTS:
                with contextlib.suppress(ValueError):
                    found[names[0]] = ast.literal_eval(node.value)
        found |= found["TEST"] if isinstance(found.get("TEST"), dict) else {}
        if not (isinstance(found.get("FAILING"), dict) and "SEEN_ON" in found):
            raise XnbError(
                f"{path} is not a reproducer that this xnb wrote: it needs FAILING and SEEN_ON. "
                "Write one with `xnb export`, or run a case with `xnb sweep`."
            )
        return cls(
            path=path,
            failing=found["FAILING"],
            passing=found.get("PASSING"),
            seen_on=found["SEEN_ON"],
            switches=found.get("SWITCHES", {}),
            finished=found.get("FINISHED", 0),
            expected=found.get("EXPECTED", "reference" if " expected = " in text else None),
        )


def run(
    script: ReproScript,
    target: Target,
    *,
    passing: bool = False,
    plain: bool = False,
    log: IO[bytes] | None = None,
    timeout: float | None = None,
) -> Outcome:
    """Run a script on a target. `plain` is `python repro.py`, with nothing of xnb under it.

    The guard ends the script and all that it started, even if this process is killed.
    """
    config = script.passing if passing else script.failing
    if config is None:
        raise XnbError(f"{script.path} has no passing configuration, since none passed.")
    if script.expected and not target.abilities.runs:
        raise XnbError(
            f"{script.path} checks a result, and {target.name} only compiles. "
            f"The failure was seen on {script.seen_on}: use a target that runs kernels."
        )
    file = script.path.absolute()
    command = [target.python, str(file)]
    if not plain:
        vendor = target.abilities.vendor if target.abilities.on_device else None
        device = vendor.torch_device if vendor else "cpu"
        command = [*recipe.script_command(target), str(file), "--child", "--device", device]
    command += ["--passing"] if passing else []
    ambient = {name: value for name, value in script.switches.items() if name not in os.environ}
    env = recipe.environment(target, ambient | switches_of(config))
    # As for `python repro.py`, the modules beside it can be imported.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(file.parent)]))
    with contextlib.closing(Guard()) as guard:
        env |= {reaper.TAG: guard.tag, "TRITON_ALWAYS_COMPILE": "1"}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        code = subprocess.call(command, env=env, cwd=file.parent, timeout=timeout, **streams)
    if code == (0 if plain else script.finished):
        return "passed"
    if code == CANNOT_TEST:
        return "cannot test"
    needs_witness = script.expected == "interpreter" and script.passing and not plain
    if needs_witness and (passing or run(script, target, passing=True, log=log) != "passed"):
        return "cannot test"  # the interpreter may be what is wrong
    return "failed"


@dataclass(frozen=True)
class Verification:
    """What came of trying a script."""

    plain: bool  # the command is `python repro.py`, and not `xnb repro`
    words: str
    is_refuted: bool = False  # it was tried, and did not show the failure
    needs_fixes: bool = False  # Triton's own interpreter was tried, and did not show it


def not_tried(test: Reproducer, reason: str = "") -> Verification:
    plain = ways(test)[0 if test.abilities.on_device else -1]
    return Verification(plain, f"This command was not tried{reason and f': {reason}'}.")


def ways(test: Reproducer) -> list[bool]:
    """Return the values of `plain` to try. Plain Python is first, since every reader has that."""
    run = test.run
    if run.header["target"]["kind"] == "joined":  # an older file, which kept no single target
        return [True]
    if test.inject or run.triton_of(test.failing.config):
        return [False]
    if test.only_in_interpreter and test.stray and test.stray["access"] == "read":
        return [False]
    # Under xnb the interpreter has its fixes, and every target has its guards.
    return [False] if test.abilities.compiles and not test.abilities.on_device else [True, False]


def command(test: Reproducer, script_name: str, plain: bool) -> list[str]:
    if plain:
        return ["python", script_name]
    triton = test.run.triton_of(test.failing.config)
    words = ["xnb", "repro", script_name, "--target", test.target]
    words += ["--triton", triton] if triton else []
    return words + (["--inject", test.inject] if test.inject else [])


def try_it(test: Reproducer, script: str) -> Verification:
    """Run the script where that is possible and safe, and say what happened.

    `test` has the unscrubbed run, which knows its Python and its case's folder.
    """
    run, failing = test.run, test.failing
    if "cluster" in run.header["target"]:
        return not_tried(test, "the test ran on another machine")
    if not was_swept_here(run.header, run.tritons):  # someone's results must not run their code
        return not_tried(test, "these results were made elsewhere")
    if failing.metrics.get("timeout_s", 0) > _LONGEST_HANG_S:
        return not_tried(test, "it would wait for the whole time limit")
    if failing.cause == "host_memory":
        return not_tried(test, "nothing would stop it from filling the memory")
    if changed_reads(run, run.source):
        return not_tried(test, "a file that the reproducer reads has changed since the test")
    try:
        target = target_as_swept(run, failing.config)
        if test.moves_to_interpreter:
            target = resolve(test.target, python=target.python, triton=target.triton)
    except XnbError:
        return not_tried(test, "the toolchain has changed since the test, or does not work here")
    for plain in ways(test):
        problem = _problem(test, target, script, plain)
        if not problem:
            break
    said = problem or "reproduced the failure."
    needs_fixes = plain != ways(test)[0] and not test.abilities.compiles
    return Verification(plain, f"This command was tried, and it {said}", bool(problem), needs_fixes)


def _problem(test: Reproducer, target: Target, script: str, plain: bool) -> str | None:
    """Run the script, and say how its ending differs from the failure, if it does."""
    failing = test.failing
    outcome, output = _attempt(target, script, plain)
    # The gist is never the script's own verdict, and of assert_close's lines it is the count.
    errors = re.sub(r"(?m)^(FAILS on |Cannot test\.).*", "", output)
    mismatches = re.search(r"Mismatched elements: .*", errors)
    gist = code(mismatches[0] if mismatches else known_errors.gist(errors))
    differs = f"failed in ANOTHER way: {gist}"
    if outcome == "passed":
        return "did NOT reproduce the failure."
    if outcome == "cannot test":
        return f"could NOT test: {gist}"
    if failing.stray or test.only_in_interpreter:
        return None if _STRAY.search(output) else differs
    is_check = failing.cause == FAILED_CHECK and failing.message.partition(":")[0] in output
    if is_check and "Traceback" in output:
        return None
    if not shows_same_failure(failing, _ending(output), output):
        return differs
    # The sweep's interpreter has xnb's fixes. Triton's own has none, and may be all that is off.
    is_unfixed = test.expected == "interpreter" or (plain and not target.abilities.compiles)
    if failing.status == "wrong" and is_unfixed and not _has_same_values(failing, output):
        return f"{differs}. It relies on Triton's interpreter, which may be what is wrong."
    return None


def _ending(output: str) -> Ending:
    if _COMPARISON.search(output) and ", in launch\n" not in output:  # not the case's own check
        return "wrong"
    if re.search(r"^Timeout \(\d+:", output, re.MULTILINE):  # from faulthandler
        return "timeout"
    return "raised" if "Traceback (most recent" in output else "died"


def _has_same_values(record: Record, output: str) -> bool:
    """Return whether about as many values are wrong as in the sweep."""
    if not record.lanes:  # it is about shapes or dtypes
        return "Mismatched elements" not in output
    counted = re.search(r"Mismatched elements: (\d+) /", output)
    count = int(counted[1]) if counted else 1  # a scalar has no count
    return math.isclose(count, record.lanes[0]["count"], rel_tol=0.01)  # interpreters round apart


def _attempt(target: Target, text: str, plain: bool) -> tuple[Outcome, str]:
    """Run the script in a folder that holds nothing else, as its reader will."""
    with contextlib.closing(Guard()) as guard, open(guard.folder / "log", "w+b") as log:
        file = guard.folder / "repro.py"
        file.write_text(text, encoding="utf-8")
        try:
            script = ReproScript.read(file)
            outcome = run(script, target, plain=plain, log=log, timeout=_PATIENCE_S)
        except (XnbError, subprocess.TimeoutExpired) as error:
            return "cannot test", str(error)
        log.seek(max(0, log.seek(0, 2) - _MAX_OUTPUT_BYTES))
        return outcome, log.read().decode(errors="replace").replace("\r\n", "\n")
