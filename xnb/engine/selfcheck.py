"""xnb checks itself on each new stack, since a false verdict is worse than none."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import threading
from pathlib import Path
from typing import Literal, TypedDict

from xnb.engine.options import Options
from xnb.engine.pool.pool import Assignment, Pool, Role
from xnb.files import PACKAGE, cache_dir
from xnb.findings.known_errors import gist
from xnb.model.axes import Config, Value
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, CellJob
from xnb.model.source import Source
from xnb.model.statuses import GOOD
from xnb.model.vendors import KUNLUNXIN
from xnb.notes import say
from xnb.stamps import content_stamp, fingerprint
from xnb.targets.catalog import interpreter_for
from xnb.targets.target import Target
from xnb.version import __version__

SWITCH = "XNB_SELF_CHECK"
ONCE = "a launch happens exactly once"
ANEW = "a changed option compiles anew"
AHEAD = "compiling ahead launches nothing"
WRONG = "a wrong answer is seen as wrong"
INTERPRETER = "the interpreter computes"
_NO_INTERPRETER = (
    "This Triton's interpreter fails xnb's self-check, so it is not used for expected values or "
    "to find a failure's cause. `xnb doctor` shows the check."
)


class Check(TypedDict):
    name: str
    outcome: Literal["pass", "fail", "skipped"]
    detail: str


def is_on() -> bool:
    return os.environ.get(SWITCH) != "0"


def run_checks(target: Target) -> list[Check]:
    """Run the checks that apply to this target. Only passes are remembered for its stack."""
    checks = _checks_of(target)
    if target.abilities.compiles:  # even one that runs nothing needs it for its controls
        checks += _checks_of(interpreter_for(target))
    return checks


class Gate:
    """Keeps a call from using what fails its checks. The interpreter is checked when needed."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._lock = threading.Lock()
        self._interpreter_fault: str | None = None

    def require_target(self) -> None:
        if failures := _failures(self._target):
            raise XnbError(
                f"xnb's self-check failed on {self._target.name}, so its results could be false.\n"
                f"{failures}\nPlease report this to xnb, with the output of `xnb doctor`. If the "
                f"toolchain itself is broken, set {SWITCH}=0 to sweep anyway."
            )

    def refuse_interpreter(self) -> Answer | None:
        """Return an answer in place of the interpreter's, if that must not judge."""
        with self._lock:
            if self._interpreter_fault is None:
                self._interpreter_fault = _failures(interpreter_for(self._target))
                if self._interpreter_fault:
                    say(f"{_NO_INTERPRETER}\n{self._interpreter_fault}")
        return Answer("invalid", "no_oracle", _NO_INTERPRETER) if self._interpreter_fault else None


def _failures(target: Target) -> str:
    failed = [check for check in _checks_of(target) if check["outcome"] == "fail"]
    return "\n".join(f"Failed: {check['name']}. {check['detail']}" for check in failed)


def _checks_of(target: Target) -> list[Check]:
    can, marker = target.abilities, _pass_marker(target)
    applies = {AHEAD: can.on_device, ONCE: True, ANEW: True, WRONG: can.runs}
    names = [name for name in applies if applies[name]] if can.compiles else [INTERPRETER]
    if not is_on():
        return [Check(name=name, outcome="skipped", detail=f"{SWITCH}=0") for name in names]
    faults = dict.fromkeys(names, "")
    if not marker.exists():
        # An injected fault is meant to be found by the sweep.
        pool = Pool(dataclasses.replace(target, inject=None), 1, Options())
        with contextlib.closing(pool):
            checker = _Checker(pool, target)
            faults = {name: checker.fault(name) for name in names}
        if not any(faults.values()):
            with contextlib.suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
    return [Check(name=k, outcome="fail" if v else "pass", detail=v) for k, v in faults.items()]


def _pass_marker(target: Target) -> Path:
    survey, vendor = target.survey, target.abilities.vendor
    # The interpreter is NumPy code, and the stamp does not cover NumPy.
    numpy = content_stamp(Path(survey.torch_folder or "").parent / "numpy" / "version.py")
    stack = (survey.stamp, numpy, target.kind, vendor and vendor.name, __version__)
    return cache_dir() / "checked" / fingerprint(stack)


class _Checker:
    def __init__(self, pool: Pool, target: Target) -> None:
        text = (PACKAGE / "engine" / "selfcheck_case.py.in").read_text(encoding="utf-8")
        self._pool, self._case = pool, Assignment(Source("self_check", text), "", {}, {})
        vendor = target.abilities.vendor
        # The interpreter must ignore an option that upstream does not have.
        self._option, self._usual, self._other = (vendor or KUNLUNXIN).sample_option
        # If the target does not start, this raises what a sweep would.
        self._arch = pool.greet(self._case, 1).device.arch if vendor else None

    def _ask(self, role: Role, **change: Value) -> Answer:
        config: Config = {"n": 64, self._option: self._usual, **change}
        return self._pool.ask(role, self._case, CellJob(config, 1, "", self._arch))

    def fault(self, check: str, role: Role = "run") -> str:
        """Run a check. Return what went wrong, or "" if nothing did."""
        if check == INTERPRETER:
            return self.fault(ONCE, "interpreter") or self.fault(WRONG, "interpreter")
        if check == AHEAD:
            return _fault(self._ask("ahead", mode="ahead"))
        if check == ANEW:
            answer = self._ask(role, mode="option", **{self._option: self._other})
            return "" if answer.status == "wrong" else _fault(answer)  # that is for ONCE to report
        if check == WRONG:
            answer = self._ask(role, mode="wrong")
            passed = "A kernel that adds 5 passed, although the reference adds 3."
            return "" if answer.status == "wrong" else _fault(answer) or passed
        for _ in range(2):  # the second finds the kernel in every cache
            answer = self._ask(role)
            if fault := _fault(answer):
                return fault
            if answer.metrics["launches"] != 1:
                return f"One launch was seen {answer.metrics['launches']} times."
        return ""


def _fault(answer: Answer) -> str:
    if answer.status in GOOD and answer.cause is None:
        return ""
    if found := re.search(r"CheckFailed\W+([^'\"]+)", answer.message):
        return found[1]
    return f"A kernel that adds 3 to 64 numbers ended as {answer.status!r}: {gist(answer.message)}"
