"""A failing cell with its controls, and the questions that every kind of failure asks of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xnb.findings.markdown import code, plain
from xnb.findings.signature import corrupts_values
from xnb.model.axes import Config, is_number, is_tile_name
from xnb.model.controls import Blame, ControlName, Controls, TraceFacts
from xnb.model.launches import WrongLine
from xnb.model.program import Piece
from xnb.model.records import Record, Run
from xnb.model.statuses import Status
from xnb.model.strays import Place
from xnb.model.vendors import is_compiler_option

RAN: tuple[Status, ...] = ("pass", "wrong")
CPU_RUNTIME = "the OpenCL CPU runtime that was used in place of a GPU"
_OPENINGS: dict[Blame, str] = {
    "kernel": "Likely cause: the kernel or its launch code.",
    "compiler": "Likely cause: the compiler.",
    "race": "Likely cause: a data race.",
    "precision": "Likely cause: floating-point rounding.",
    "resources": "Likely cause: a resource limit.",
    "unknown": "The cause is not known.",
}


@dataclass(frozen=True)
class Diagnosis:
    blame: Blame
    reason: str
    checks: tuple[str, ...] = ()  # each is a sentence, with the result
    place: Place | None = None  # the kernel's line that is at fault
    may_be_rounding: bool = False  # the only doubt, which a wider dtype can remove
    config: Config | None = None  # of a group: the smallest configuration that shows this
    where: tuple[str, ...] = ()  # sentences on the first wrong launch and line
    kernel: str | None = None  # of that launch
    line: WrongLine | None = None
    functions: tuple[Piece, ...] = ()  # the source of that kernel, if it was frozen

    def sentences(self) -> list[str]:
        return [f"{_OPENINGS[self.blame]} {self.reason}", *self.where, *self.checks]


def undecided(suspects: str, reason: str) -> Diagnosis:
    return Diagnosis("unknown", f"It may be {suspects}. {reason}")


def results_vary(record: Record, controls: Controls | None) -> bool:
    """Whether one configuration gives different results, so that a pass or a failure is chance."""
    if record.status == "flaky":
        return True
    if controls is None or "repeats" not in controls:
        return False
    again = controls["repeats"]
    if all(
        corrupts_values(s, c)
        for s, c in ((again["status"], again.get("cause")), (record.status, record.cause))
    ):
        return again["status"] != record.status  # such as a wrong value, and then a wrong address
    return again["status"] in ("flaky", "pass")


def line_of(place: Place) -> str:
    return f"line {place['line']} of {code(place['file'])} ({code(place['source'])})"


@dataclass(frozen=True)
class Evidence:
    run: Run
    record: Record
    controls: Controls

    @property
    def facts(self) -> TraceFacts:
        return self.controls["interpreter"].get("facts", {})

    @property
    def has_reference(self) -> bool:
        return bool(self.run.header["case"].get("has_reference"))

    @property
    def looked_for_undefined(self) -> bool:
        """Controls in older files did not."""
        return "undefined" in self.facts

    def status(self, name: ControlName) -> Status | None:
        return self.controls[name]["status"] if name in self.controls else None

    @property
    def hazard(self) -> str | None:
        """A conflict of accesses in words, unless it is known not to reach what failed."""
        if "hazard" not in self.facts or self.status("racing") == "pass":
            return None
        culprit = self.controls["racing"].get("culprit") if "racing" in self.controls else None
        if culprit is None:
            return plain(self.facts["hazard"])
        return f"{plain(culprit['what'])}, in {line_of(culprit)}"

    @property
    def varies(self) -> bool:
        return results_vary(self.record, self.controls)

    def undefined_behaviour(self) -> Diagnosis | None:
        """If there is some, and it reaches what failed."""
        if self.status("garbage") != "wrong":
            return None
        culprit = self.controls["garbage"].get("culprit")
        if culprit is None:
            return Diagnosis(
                "kernel",
                "The kernel uses the masked-out values of a `tl.load` that has no `other`. "
                "Those values are undefined.",
            )
        if culprit["rule"] == "assume":
            why = "After a false assumption, the compiler may do anything."
        elif culprit["rule"] == "overflow":
            why = "The wrong values depend on this overflow."
        else:
            why = "The result of this is undefined in Triton, and the failure depends on it."
        what = plain(culprit["what"])
        return Diagnosis(
            "kernel", f"The kernel, in {line_of(culprit)}, {what}. {why}", place=culprit
        )

    def doubt_about_the_source(self) -> str | None:
        """A sentence on why the trace does not show that the kernel is sound."""
        needed: list[ControlName] = ["rough", "garbage", "reversed"]
        if self.hazard:
            return f"There may be a data race. {self.hazard}."
        if self.facts.get("incomplete"):
            return "Not all of its memory accesses could be checked."
        if any(self.status(name) not in (None, *RAN) for name in needed):
            return "One of the checks did not finish."
        if any(self.controls[name].get("stray") for name in needed if name in self.controls):
            return "With other rounding, or another order of the programs, it goes out of bounds."
        if self.facts.get("random") and (self.varies or self.run.abilities.on_device):
            return "The launch code uses random numbers."
        return None

    def cpu_runtime_at_fault(self) -> Diagnosis | None:
        """The CPU runtime has a compiler of its own, which is no part of a GPU's stack."""
        if self.status("runtime") != "pass":
            return None
        suspect = f"It looks like a fault of {CPU_RUNTIME}."
        if self.status("repeats") == "flaky":  # the emulator runs the warps in one order only
            suspect = f"It may be the compiler, or {CPU_RUNTIME}."
        return Diagnosis(
            "unknown",
            f"{suspect} In an emulator, the SPIR-V from Triton gives the correct result. "
            "Try it on a GPU before you report it.",
        )

    def witness(self) -> Config | None:
        """A configuration of the same problem in which the target agrees with the interpreter."""
        if self.status("witness") == "pass":
            return self.controls["witness"].get("config", {})
        config = self.record.config
        free = {name for name in config if is_tile_name(name) or is_compiler_option(name)}
        fixed = [name for name in config if name not in free and not name.startswith("env.")]
        for other in self.run.cells.values():
            if other.status == "pass" and all(other.config[name] == config[name] for name in fixed):
                return other.config
        return None

    def accuse_compiler(self, in_interpreter: str, *more_checks: str) -> Diagnosis:
        """`in_interpreter` is what happened there. `more_checks` are for this kind of failure."""
        if diagnosis := self.cpu_runtime_at_fault():
            return diagnosis
        checks = ["Checked the source for out-of-bounds accesses: none was found."]
        if self.looked_for_undefined:
            checks.append(
                "Checked for data races and undefined behavior: none affects the failure."
            )
        else:
            checks.append("Checked for data races: none was found.")
        checks += more_checks
        if self.status("runtime") in ("wrong", "crash"):
            checks.append("Checked in a SPIR-V emulator, without the CPU runtime: it also fails.")
        elif self.status("runtime") is not None:
            checks.append(f"Not checked: whether the fault is in {CPU_RUNTIME}.")
        reason = f"In Triton's interpreter, which uses no compiler, {in_interpreter}."
        return Diagnosis("compiler", reason, tuple(checks))


def scale_between(one: Config, other: Config) -> float:
    """By what factor the sizes of two configurations differ."""
    scale = 1.0
    for name, value in one.items():
        pair = [value, other[name]]
        sizes = [abs(each) for each in pair if is_number(each) and each]
        if pair[0] != pair[1]:
            scale *= max(sizes) / min(sizes) if len(sizes) == 2 else math.inf
    return scale
