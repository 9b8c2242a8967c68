"""A failing cell with its controls, and the questions that every kind of failure asks of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xnb.findings.markdown import code, plain
from xnb.model.axes import Config, describe, is_number, is_tile_name
from xnb.model.controls import Blame, ControlName, Controls, Place, TraceFacts
from xnb.model.records import Record, Run
from xnb.model.statuses import Status

Verdict = tuple[Blame, str]  # the blame, and the reason in words
RAN: tuple[Status, ...] = ("pass", "wrong")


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

    def undefined_behaviour(self) -> Verdict | None:
        """If there is some, and it reaches what failed."""
        if self.status("garbage") != "wrong":
            return None
        culprit = self.controls["garbage"].get("culprit")
        if culprit is None:
            return "kernel", "It uses lanes of a masked load with no `other`, which are undefined."
        why = {
            "assume": "The compiler may then do anything.",
            "overflow": "The wrong values depend on it.",
        }.get(culprit["rule"], "Triton leaves that result open, and the failure depends on it.")
        return "kernel", f"The kernel, in {line_of(culprit)}, {plain(culprit['what'])}. {why}"

    def doubt_about_the_source(self) -> str | None:
        """Why the trace does not show that the kernel is sound."""
        needed: list[ControlName] = ["rough", "garbage", "reversed"]
        if hazard := self.hazard:
            return hazard[:1].lower() + hazard[1:]
        if self.facts.get("incomplete"):
            return "not all of its accesses could be checked"
        if any(self.status(name) not in (None, *RAN) for name in needed):
            return "a control did not finish"
        return None

    def stand_in_at_fault(self) -> Verdict | None:
        """The CPU runtime has a compiler of its own, which is no part of a GPU's stack."""
        if self.status("runtime") != "pass":
            return None
        suspect = "It looks like a fault of the CPU runtime that stands in for the GPU"
        if self.status("repeats") == "flaky":  # the emulator runs the warps in one order only
            suspect = "Either the compiler or the CPU runtime that stands in for the GPU"
        return "unknown", (
            f"{suspect}: the SPIR-V that Triton wrote gives the right answer when it is emulated. "
            "Try it on a GPU before you report it."
        )

    def witness(self) -> Config | None:
        """A configuration for the same inputs in which the target agrees with the oracle."""
        if self.status("witness") == "pass":
            return self.controls["witness"].get("config", {})
        config, case = self.record.config, self.run.header["case"]
        tiles = {name for name in config if is_tile_name(name)} - set(case.get("input_axes", []))
        free = tiles | {"num_warps", "num_stages", "threads_per_warp", "warp_size", "grf_mode"}
        fixed = [name for name in config if name not in free and not name.startswith("env.")]
        passing = (record.config for record in self.run.cells.values() if record.status == "pass")
        return next((c for c in passing if all(c[name] == config[name] for name in fixed)), None)

    def accuse_compiler(self, *checks: str) -> Verdict:
        """`checks` are those that only this kind of failure has had."""
        if verdict := self.stand_in_at_fault():
            return verdict
        found = ["there is no stray access"]
        if self.looked_for_undefined:
            found.append("no race and no undefined operation reaches the failure")
        else:
            found.append("there is no race")
        emulated = self.status("runtime")
        if emulated in ("wrong", "crash"):
            found.append("the SPIR-V also fails when it is emulated without the CPU runtime")
        reason = f"Checked: {'; '.join([checks[0], *found, *checks[1:]])}."
        if emulated not in (None, "wrong", "crash"):
            reason += " Not checked: a fault of the CPU runtime that stands in for the GPU."
        return "compiler", reason


def scale_between(one: Config, other: Config) -> float:
    """By what factor the sizes of two configurations differ."""
    scale = 1.0
    for name, value in one.items():
        pair = [value, other[name]]
        sizes = [abs(each) for each in pair if is_number(each) and each]
        if pair[0] != pair[1]:
            scale *= max(sizes) / min(sizes) if len(sizes) == 2 else math.inf
    return scale


def named(config: Config) -> str:
    return code(describe(config))
