"""Judge one sweep of a report's code: does it show the reported failure, and could it have?"""

from __future__ import annotations

from dataclasses import dataclass

from xnb.api.results import Sweep
from xnb.cases.programs import Subject
from xnb.findings import compiler_text, known_errors
from xnb.findings.known_errors import Match
from xnb.findings.markdown import code, plain
from xnb.importers.logs import Explanation
from xnb.importers.logs.prose import shows
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.vendors import VENDORS
from xnb.triaging.material import has_kernel
from xnb.triaging.stack import line_of

WRONG_VALUES = "mismatch"


@dataclass
class Attempt:
    subject: Subject
    sweep: Sweep
    config: Config  # the reporter's, as far as it is known
    explanation: Explanation
    interpreted: Sweep | None = None  # the same script, if only what it prints can tell

    @property
    def errors(self) -> list[Match]:
        return errors_of(self.explanation)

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
        """Any kernel overflows at some tile, so only the reporter's configuration counts."""
        return [r for r in self.sweep.records if self.config.items() <= r.config.items()]

    @property
    def alike(self) -> list[Record]:
        """Return the failures that can cause the reported error."""
        failed = [record for record in self.sweep.records if record.failed]
        return [r for r in failed if any(_can_cause(r, error) for error in self.errors)]

    @property
    def telling(self) -> Record:
        """Return the record that says most about the report."""
        alike, records = self.alike, self.as_reported or self.sweep.records
        return max(records, key=lambda r: (r in alike, r.failed, self.prints_as_reported(r)))

    @property
    def needs_its_output(self) -> bool:
        """Whether the report is of wrong values, and its script only prints them."""
        program = self.sweep.run.program
        is_unchecked = bool(program and not program.get("is_checked")) and not self.sweep.failed
        is_of_values = {error.cause for error in self.errors} == {WRONG_VALUES}
        return is_unchecked and is_of_values and self.sweep.run.abilities.runs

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
        return self.reproduces if self.errors else self.sweep.failed

    @property
    def rank(self) -> tuple[bool, bool, bool, bool]:
        """Order attempts by how much they tell."""
        is_clear = self.obstacle is None
        return self.settles_it, self.sweep.failed, is_clear, self.sweep.run.abilities.runs

    @property
    def obstacle(self) -> str | None:
        """Say why this could not have shown the failure. None means that it could."""
        run, reported = self.sweep.run, self.explanation.reported
        abilities, target = run.abilities, code(run.header["target"]["name"])
        records = self.as_reported or self.sweep.records
        stages = {known_errors.stage_of(error.cause) for error in self.errors} or {"run"}
        vendor = VENDORS.get(reported.vendor or "")
        if not any(record.good or record.failed for record in records):
            return f"On {target} it was skipped: {code(records[0].message.rpartition(chr(10))[2], 300)}"
        if not self.has_the_kernel:
            return f"The kernel that the report names, {code(str(reported.kernel))}, is not in its code."
        if "source" in stages:
            return None
        reaches = {"pass": abilities.compiles, "build": abilities.builds_for_gpu}
        is_of_values = not self.errors or any(e.cause == WRONG_VALUES for e in self.errors)
        reaches["run"] = abilities.on_device or (
            abilities.runs and abilities.compiles and is_of_values
        )
        if not any(reaches.get(stage or "") for stage in stages):
            return f"The target {target} does not reach the step that fails."
        if vendor and abilities.vendor != vendor:
            return f"It does not fail on {target}, but the report is about {vendor.hardware}."
        if reported.gpu and not (reported.target or abilities.runs):
            return f"It builds on {target}, but xnb has no target for the {plain(reported.gpu)}."
        if any(record.cause == "stopped_early" for record in records):
            return f"Nothing runs on {target}, and the script stopped before its end."
        wanted = reported.versions.get("triton")
        used = [*run.tritons, run.environment.get("triton", "")]
        if wanted and line_of(wanted) not in map(line_of, used):
            return (
                f"It does not fail with Triton {used[0]}, but the report is about {code(wanted)}."
            )
        if stages == {"run"} and not (run.program or abilities.on_device):
            return "The kernel was run on made-up values, and not by the reporter's own code."
        if self.needs_its_output and not shows(self.telling.log, reported.expected):
            return "The script checks nothing, and the report does not say what it should print."
        return None


def errors_of(explanation: Explanation) -> list[Match]:
    """Return the report's errors. With none, a complaint in its prose counts as one."""
    if explanation.matches or not explanation.reported.says_wrong:
        return explanation.matches
    return [Match(WRONG_VALUES, None, "The report says that the values are wrong.", "", {})]


def _can_cause(record: Record, error: Match) -> bool:
    """Two assertions are one cause to the table, but in different files they are two faults."""
    if error.cause == WRONG_VALUES and record.status in ("wrong", "flaky"):
        return True
    text = f"{record.message}\n{record.log}"
    details = {key: str(error.figures.get(key, "")) for key in ("place", "pass", "name")}
    detail = compiler_text.file_of(details["place"]) or details["pass"] or details["name"]
    is_same = record.cause != error.cause or detail in text
    return is_same and known_errors.explains(record.cause or "", error.cause)
