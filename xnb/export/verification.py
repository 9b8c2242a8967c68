"""The command that reproduces a failure, and trying it before it is sent to anyone."""

from __future__ import annotations

import contextlib
import math
import re
import subprocess
from dataclasses import dataclass

from xnb.engine.identity import changed_reads, target_as_swept
from xnb.engine.pool.warm import Guard
from xnb.engine.trust import was_swept_here
from xnb.export import running
from xnb.export.needs import Needs
from xnb.findings import known_errors
from xnb.findings.markdown import code
from xnb.findings.signature import Ending, shows_same_failure
from xnb.model.errors import XnbError
from xnb.model.records import Record
from xnb.targets.target import Target

_PATIENCE_S = 1800  # the script's own limit for a launch comes first
_MAX_OUTPUT_BYTES = 1 << 20
_COMPARISON = re.compile(r"in (compare|assert_close)\n(.*\n){1,3}AssertionError: ")
_NOT_TRIED = "This command was not tried"


@dataclass(frozen=True)
class Verification:
    """`plain` is for `python repro.py`, and otherwise the command is `xnb repro`."""

    plain: bool
    words: str
    needs_fixes: bool = False  # Triton's own interpreter was tried, and did not show it


def not_tried(needs: Needs, reason: str = "") -> Verification:
    return Verification(ways(needs)[-1], f"{_NOT_TRIED}: {reason}." if reason else f"{_NOT_TRIED}.")


def ways(needs: Needs) -> list[bool]:
    """The values of `plain` to try. Plain Python is first, since every reader has that."""
    run = needs.run
    if run.header["target"]["kind"] == "joined":  # an older file, which kept no single target
        return [True]
    if run.header["target"]["inject"] or run.triton_of(needs.failing.config):
        return [False]
    if run.abilities.on_device:
        return [True]
    return [False] if run.abilities.compiles else [True, False]


def command(needs: Needs, script_name: str, plain: bool) -> list[str]:
    if plain:
        return ["python", script_name]
    target, triton = needs.run.header["target"], needs.run.triton_of(needs.failing.config)
    words = ["xnb", "repro", script_name, "--target", target["name"]]
    words += ["--triton", triton] if triton else []
    return words + (["--inject", target["inject"]] if target["inject"] else [])


def try_it(needs: Needs, script: str) -> Verification:
    """Run the script where that is possible and safe, and say what happened.

    `needs` has the unscrubbed run, which knows its Python and its case's folder.
    """
    run, failing = needs.run, needs.failing
    if "cluster" in run.header["target"]:
        return not_tried(needs, "the test ran on another machine")
    if not was_swept_here(run.header, run.tritons):  # someone's results must not run their code
        return not_tried(needs, "these results were made elsewhere")
    if failing.metrics.get("timeout_s", 0) > 30:
        return not_tried(needs, "it would wait for the whole time limit")
    if failing.cause == "host_memory":
        return not_tried(needs, "nothing would stop it from filling the memory")
    if changed_reads(run, run.source):
        return not_tried(needs, "a file that the reproducer reads has changed since the test")
    try:
        target = target_as_swept(run, failing.config)
    except XnbError:
        return not_tried(needs, "the toolchain has changed since the test, or does not work here")
    for plain in ways(needs):
        problem = _problem(needs, target, script, plain)
        if not problem:
            break
    said = problem or "reproduced the failure."
    return Verification(
        plain, f"This command was tried, and it {said}", needs_fixes=plain != ways(needs)[0]
    )


def _problem(needs: Needs, target: Target, script: str, plain: bool) -> str | None:
    failing = needs.failing
    outcome, output = _attempt(target, script, plain)
    gist = code(_gist(output))
    if outcome == "passed":
        return "did NOT reproduce the failure."
    if outcome == "cannot test":
        return f"could NOT test: {gist}"
    if not shows_same_failure(failing, _ending(output), output):
        return f"failed in ANOTHER way: {gist}"
    # The sweep's interpreter has xnb's fixes. Triton's own has none, and may be all that is off.
    if failing.status == "wrong" and (needs.oracle or (plain and not target.abilities.compiles)):
        doubt = "It relies on Triton's interpreter, which may be what is wrong."
        if not _has_same_values(failing, output):
            return f"failed in ANOTHER way: {gist}. {doubt}"
        if needs.oracle and needs.passing and not plain:  # the script does this for itself
            outcome, _ = _attempt(target, script, plain, passing=True)
            if outcome == "failed":
                return f"could NOT test: the passing configuration fails too. {doubt}"
    return None


def _gist(output: str) -> str:
    """Not the script's own verdict, and of assert_close's lines the one with the count."""
    output = re.sub(r"(?m)^(FAILS on |Cannot test: see ).*", "", output)
    counted = re.search(r"Mismatched elements: .*", output)
    return counted[0] if counted else known_errors.gist(output)


def _ending(output: str) -> Ending:
    if _COMPARISON.search(output) and ", in launch\n" not in output:  # not the case's own check
        return "wrong"
    if re.search(r"^Timeout \(\d+:", output, re.MULTILINE):  # from faulthandler
        return "timeout"
    return "raised" if "Traceback (most recent" in output else "died"


def _has_same_values(record: Record, output: str) -> bool:
    """About as many are wrong, and in the same way."""
    if not record.lanes:  # it is about shapes or dtypes
        return "Mismatched elements" not in output
    digest = record.lanes[0]
    if "values of" in output and "were never written\n" in output:
        return record.cause == "never_written" or "never_written" in digest["patterns"]
    counted = re.search(r"Mismatched elements: (\d+) /", output)
    count = int(counted[1]) if counted else 1  # a scalar has no count
    return math.isclose(count, digest["count"], rel_tol=0.01)  # the two interpreters round apart


def _attempt(
    target: Target, text: str, plain: bool, passing: bool = False
) -> tuple[running.Outcome, str]:
    """In a folder that holds the script alone, as its reader's does."""
    with contextlib.closing(Guard()) as guard, open(guard.folder / "log", "w+b") as log:
        file = guard.folder / "repro.py"
        file.write_text(text, encoding="utf-8")
        try:
            script = running.Script.read(file)
            outcome = running.run(
                script, target, passing=passing, plain=plain, log=log, timeout=_PATIENCE_S
            )
        except (XnbError, subprocess.TimeoutExpired) as error:
            return "cannot test", str(error)
        log.seek(max(0, log.seek(0, 2) - _MAX_OUTPUT_BYTES))
        return outcome, log.read().decode(errors="replace").replace("\r\n", "\n")
