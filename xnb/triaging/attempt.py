"""Judge one sweep of a report's code: does it show the reported failure, and could it have?"""

from __future__ import annotations

import re
from dataclasses import dataclass

from xnb.api.results import Sweep
from xnb.cases.programs import Subject
from xnb.findings import known_errors
from xnb.findings.markdown import code, plain
from xnb.findings.signature import MISMATCH, can_cause
from xnb.findings.toolchain_notes import is_old_intel
from xnb.importers.logs import Explanation
from xnb.importers.logs.prose import shows
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.vendors import VENDORS
from xnb.triaging.material import has_kernel


@dataclass
class Attempt:
    subject: Subject
    sweep: Sweep
    config: Config  # the reporter's, as far as it is known
    explanation: Explanation
    interpreted: Sweep | None = None  # the same script, if only what it prints can tell

    @property
    def causes(self) -> set[str]:
        """The causes of the reported errors."""
        return {error.cause for error in self.explanation.errors}

    @property
    def tiles(self) -> dict[str, dict[str, tuple[int, bool]]]:
        return self.sweep.run.source.facts.get("tiles", {})

    @property
    def has_the_kernel(self) -> bool:
        name = self.explanation.reported.kernel
        built = {kernel["name"] for record in self.sweep.records for kernel in record.kernels}
        return not name or name in {*built, *self.tiles} or has_kernel(self.sweep.run.source, name)

    @property
    def as_reported(self) -> list[Record]:
        """The records of the reporter's configuration. Any kernel overflows at some other tile."""
        return [r for r in self.sweep.records if self.config.items() <= r.config.items()]

    @property
    def alike(self) -> list[Record]:
        """The failures that can cause the reported error."""
        failed = [record for record in self.sweep.records if record.failed]
        return [r for r in failed if any(can_cause(r, e) for e in self.explanation.errors)]

    @property
    def telling(self) -> Record:
        """The record that says most about the report."""
        alike, records = self.alike, self.as_reported or self.sweep.records
        return max(records, key=lambda r: (r in alike, r.failed, self.prints_as_reported(r)))

    @property
    def needs_its_output(self) -> bool:
        """Whether the report is of wrong values, and its script only prints them."""
        program = self.sweep.run.program
        is_unchecked = bool(program and not program.get("is_checked")) and not self.sweep.failed
        return is_unchecked and self.causes == {MISMATCH} and self.sweep.run.abilities.runs

    def prints_as_reported(self, record: Record) -> bool:
        got, expected = self.explanation.reported.got, self.explanation.reported.expected
        is_by_chance = len(got) == 1 and got[0].rstrip(".0").isdigit() or got in (["0"], ["0."])
        is_right_too = shows(record.log, expected)
        return record.good and shows(record.log, got) and not (is_by_chance and is_right_too)

    @property
    def reproduces(self) -> bool:
        record = self.telling
        return record in self.alike or (self.needs_its_output and self.prints_as_reported(record))

    @property
    def settles_it(self) -> bool:
        """Whether no further attempt is needed."""
        return self.reproduces if self.causes else self.sweep.failed

    @property
    def rank(self) -> tuple[bool, bool, bool, bool]:
        """A key that orders attempts by how much they tell."""
        is_clear = self.obstacle is None
        return self.settles_it, self.sweep.failed, is_clear, self.sweep.run.abilities.runs

    @property
    def obstacle(self) -> str | None:
        """Why this could not have shown the failure, or None if it could."""
        run, reported = self.sweep.run, self.explanation.reported
        abilities, target = run.abilities, code(run.header["target"]["name"])
        records = self.as_reported or self.sweep.records
        stages = set(map(known_errors.stage_of, self.causes)) or {"run"}
        vendor = VENDORS.get(reported.vendor or "")
        if not any(record.good or record.failed for record in records):
            last_line = records[0].message.rpartition("\n")[2]
            return f"On {target} it was skipped: {code(last_line)}"
        if not self.has_the_kernel:
            return f"The kernel that the report names, {code(str(reported.kernel))}, is not in its code."
        if "source" in stages:
            return None
        is_of_values = not self.causes or MISMATCH in self.causes
        runs = abilities.on_device or (abilities.runs and abilities.compiles and is_of_values)
        reaches = {"pass": abilities.compiles, "build": abilities.builds_for_gpu, "run": runs}
        if not any(reaches.get(stage or "") for stage in stages):
            if not self.causes:
                lack = "compiles nothing" if abilities.runs else "runs nothing"
                return f"The target {target} {lack}, and the report shows no known error."
            return f"The target {target} does not reach the step that fails."
        if vendor and abilities.vendor != vendor:
            return f"It does not fail on {target}, but the report is about {vendor.hardware}."
        if reported.gpu and not (reported.target or abilities.runs):
            return f"It builds on {target}, but xnb has no target for the {plain(reported.gpu)}."
        if any(record.cause == "stopped_early" for record in records):
            return f"Nothing runs on {target}, and the script stopped before its end."
        wanted = reported.failing_triton
        used = [*run.tritons, run.environment.get("triton", "")]
        if wanted and release_line(wanted) not in map(release_line, used):
            return (
                f"It does not fail with Triton {used[0]}, but the report is about {code(wanted)}."
            )
        if not wanted and is_old_intel(run):
            return f"It does not fail with Triton {used[0]}, which is old, and the report names no version."
        if stages == {"run"} and not (run.program or abilities.on_device):
            return "The kernel was run on made-up values, and not by the reporter's own code."
        if self.needs_its_output and not shows(self.telling.log, reported.expected):
            return "The script checks nothing, and the report does not say what it should print."
        return None


def release_line(version: str) -> str:
    """Return "3.5" for a version such as "3.5.0+git1b04", however the report spells it."""
    return ".".join(re.findall(r"\d+", version)[:2])
