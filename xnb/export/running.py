"""Running a repro.py on a target. `xnb repro` does this, and export does to verify it."""

from __future__ import annotations

import ast
import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from xnb.engine.pool import reaper, recipe
from xnb.engine.pool.warm import Guard
from xnb.export import case_code
from xnb.model.abilities import Abilities
from xnb.model.axes import Config, switches_of
from xnb.model.errors import XnbError
from xnb.model.files import read_text
from xnb.targets.target import Target

CANNOT_TEST = 125
WITH_FIXES = " with xnb's fixes"  # of the interpreter
Outcome = Literal["passed", "failed", "cannot test"]
_MAX_SCRIPT_BYTES = 8 << 20
_CONSTANTS = ("FAILING", "PASSING", "SEEN_ON", "TEST", "SWITCHES", "FINISHED")


@dataclass(frozen=True)
class ReproScript:
    """What a repro.py says of itself. It is read, and not run, to learn this."""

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
        for node in case_code.statements(text):
            # A name that the case has too gets an underscore, and comes later.
            names = [name.rstrip("_") for name in case_code.names_bound_by(node)]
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


def place_of(name: str, abilities: Abilities, inject: str | None) -> str:
    """Where a script runs, as it says that. It knows a GPU only by torch's name for it."""
    if abilities.on_device and abilities.vendor:
        name = abilities.vendor.torch_device
    return f"{name} with the simulated fault {inject}" if inject else name


def run(
    script: ReproScript,
    target: Target,
    *,
    passing: bool = False,
    plain: bool = False,
    log: IO[bytes] | None = None,
    timeout: float | None = None,
) -> Outcome:
    """`plain` is `python repro.py`, with nothing of xnb under it.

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
