"""Hold a failing cell with its controls, and ask what matters for every kind of failure."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.findings.markdown import code, plain
from xnb.findings.signature import corrupts_values
from xnb.model.axes import Config, is_tile_name
from xnb.model.controls import Blame, ControlName, Controls, TraceFacts, Undefined
from xnb.model.launches import WrongLine
from xnb.model.program import Piece
from xnb.model.records import Record, Run
from xnb.model.statuses import Status
from xnb.model.strays import Place
from xnb.model.vendors import is_compiler_option

RAN: tuple[Status, ...] = ("pass", "wrong")
OWN_FAULTS: tuple[Blame, ...] = ("kernel", "race")  # the user must change the code
KERNEL_OR_COMPILER = "the kernel or the compiler"
CPU_RUNTIME = "the OpenCL CPU runtime that was used in place of a GPU"
OPENINGS: dict[Blame, str] = {
    "kernel": "Likely cause: the kernel or its launch code.",
    "compiler": "Likely cause: the compiler.",
    "race": "Likely cause: a data race.",
    "precision": "Likely cause: floating-point rounding.",
    "resources": "Likely cause: a resource limit.",
    "unknown": "The cause is not known.",
}
_WHY_UNDEFINED = {
    "assume": "After a false assumption, the compiler may do anything.",
    "overflow": "The wrong values depend on this overflow.",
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
        return [f"{OPENINGS[self.blame]} {self.reason}", *self.where, *self.checks]


def undecided(suspects: str, reason: str) -> Diagnosis:
    return Diagnosis("unknown", f"It may be {suspects}. {reason}")


def results_vary(record: Record, controls: Controls | None) -> bool:
    """Return whether one configuration gives different results, so that its status is chance."""
    if record.status == "flaky":
        return True
    again = controls.get("repeats") if controls else None
    if again is None:
        return False
    is_corrupt = corrupts_values(record.status, record.cause)
    if is_corrupt and corrupts_values(again["status"], again.get("cause")):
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
        """Whether the trace looked for undefined operations. One in an older file did not."""
        return "undefined" in self.facts

    def status(self, name: ControlName) -> Status | None:
        return self.controls[name]["status"] if name in self.controls else None

    def culprit(self, name: ControlName) -> Undefined | None:
        return self.controls[name].get("culprit") if name in self.controls else None

    @property
    def hazard(self) -> str | None:
        """A conflict of accesses in words, unless it is known not to reach what failed."""
        if "hazard" not in self.facts or self.status("racing") == "pass":
            return None
        if culprit := self.culprit("racing"):
            return f"{plain(culprit['what'])}, in {line_of(culprit)}"
        return plain(self.facts["hazard"])

    @property
    def varies(self) -> bool:
        return results_vary(self.record, self.controls)

    def undefined_behaviour(self) -> Diagnosis | None:
        """Blame the kernel if it has undefined behaviour that reaches what failed."""
        if self.status("garbage") != "wrong":
            return None
        culprit = self.culprit("garbage")
        if culprit is None:
            return Diagnosis(
                "kernel",
                "The kernel uses the masked-out values of a `tl.load` that has no `other`. "
                "Those values are undefined.",
            )
        usual = "The result of this is undefined in Triton, and the failure depends on it."
        what, why = plain(culprit["what"]), _WHY_UNDEFINED.get(culprit["rule"], usual)
        reason = f"The kernel, in {line_of(culprit)}, {what}. {why}"
        return Diagnosis("kernel", reason, place=culprit)

    def doubt_about_the_source(self) -> str | None:
        """Say why the trace does not show that the kernel is sound. None means that it does."""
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
        """Suspect the CPU runtime if an emulator is right. Its compiler is no part of a GPU's stack."""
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
        """Find a configuration of this problem in which the target agrees with the interpreter."""
        if self.status("witness") == "pass":
            return self.controls["witness"].get("config", {})
        config = self.record.config
        free = {name for name in config if is_tile_name(name) or is_compiler_option(name)}
        fixed = [name for name in config if name not in free and not name.startswith("env.")]
        for other in self.run.cells.values():
            if other.status == "pass" and all(other.config[name] == config[name] for name in fixed):
                return other.config
        return None

    def accuse_compiler(self, in_interpreter: str, *more: str) -> Diagnosis:
        """Blame the compiler, with what happened in the interpreter and any `more` checks."""
        if diagnosis := self.cpu_runtime_at_fault():
            return diagnosis
        races = "Checked for data races: none was found."
        if self.looked_for_undefined:
            races = "Checked for data races and undefined behavior: none affects the failure."
        checks = ["Checked the source for out-of-bounds accesses: none was found.", races, *more]
        if self.status("runtime") in ("wrong", "crash"):
            checks.append("Checked in a SPIR-V emulator, without the CPU runtime: it also fails.")
        elif self.status("runtime") is not None:
            checks.append(f"Not checked: whether the fault is in {CPU_RUNTIME}.")
        reason = f"In Triton's interpreter, which uses no compiler, {in_interpreter}."
        return Diagnosis("compiler", reason, tuple(checks))
