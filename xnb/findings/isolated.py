"""Which finding an isolation belongs to, and what it shows, in words."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.findings import blame, cures, groups, version_edges
from xnb.findings.evidence import Diagnosis
from xnb.findings.groups import Finding
from xnb.findings.markdown import code, plain
from xnb.findings.wording import FAILURES, counted
from xnb.model.axes import describe, key_of
from xnb.model.controls import Blame
from xnb.model.header import what_ran_where
from xnb.model.isolation import Isolation
from xnb.model.records import Json, Record, Run
from xnb.model.store import small_run

_POINTS_TO: dict[Blame, str] = {
    "kernel": "point to its own code",
    "compiler": "find no cause in its code",
    "race": "point to a data race",
    "precision": "point to floating-point rounding",
    "resources": "point to a resource limit",
    "unknown": "do not find the cause",
}
_STOPS = {
    "time": "The time ran out before everything was tried.",
    "interrupt": "The search was interrupted before everything was tried.",
}


def isolation_of(run: Run, finding: Finding) -> Isolation | None:
    """The latest that started from one of its configurations, while that still fails as it did."""
    members = {key_of(record.config): record for record in finding.basis.group}
    for key, isolation in reversed(run.isolations.items()):
        record = members.get(key)
        if record and (record.status, record.cause) == (isolation["status"], isolation["cause"]):
            return isolation
    return None


@dataclass(frozen=True)
class Isolated:
    """A finding with its isolation. Its sentences are in Markdown."""

    number: int  # of the finding, from 1
    finding: Finding
    start: Record  # in the sweep
    stored: Isolation
    small: Run

    @property
    def failing(self) -> Record:
        return self.small.cells[key_of(self.stored["failing"])]

    @property
    def passing(self) -> Record | None:
        config = self.stored["passing"]
        record = self.small.cells[key_of(config)] if config else None
        return record if record and record.good else None

    @property
    def is_shrunk(self) -> bool:
        shrinking = self.stored["shrinking"]
        return shrinking["statements_after"] < shrinking["statements_before"]

    @property
    def name(self) -> str:
        """What the sentences call the case."""
        return "the small kernel" if self.is_shrunk else "the isolated test"

    def headline(self) -> str:
        unit = "operation" if "compile_only" in self.small.header["case"] else "statement"
        size = counted(self.stored["shrinking"]["statements_after"], unit)
        subject = f"a kernel of {size}" if self.is_shrunk else "this kernel"
        what = FAILURES.get(self.failing.status, "The last test showed no failure")
        mark = "SIMULATED: " if self._inject else ""
        return f"{mark}{what} for {subject}, with {code(describe(self.failing.config))}."

    @property
    def _inject(self) -> str | None:
        return self.small.header["target"]["inject"] or self.start.inject

    def setting(self) -> list[str]:
        """What ran where, and how the case came about."""
        shrinking, header = self.stored["shrinking"], self.small.header
        said = [groups.injected(self._inject)] if self._inject else []
        if self.passing:
            verb = cures.verb(self.passing.status)
            said.append(f"It {verb} with {code(describe(self.passing.config))}.")
        if self.is_shrunk:
            said.append(
                f"xnb shrank it from a kernel of {shrinking['statements_before']:,}, which fails "
                f"with {code(describe(self.start.config))}."
            )
        elif not shrinking["note"]:
            start = code(describe(self.start.config))
            said.append(f"xnb started from {start}, and did not make the kernel shorter.")
        said += cures.note_sentences(shrinking["note"])
        triton = self.small.triton_of(self.failing.config) or self.small.environment.get("triton")
        version = f", with Triton {plain(triton)}" if triton else ""
        target, summary = code(header["target"]["name"]), plain(what_ran_where(header))
        return [*said, f"The target is {target}{version}: {summary}."]

    def cause(self) -> list[str]:
        said = [Diagnosis(self.finding.blame, "").sentences()[0].strip()]
        if line := self.stored["shrinking"]["offending_line"]:
            source = self.stored["shrinking"]["original"].split("\n")[line - 1]
            said.append(f"The checks point to line {line} of the original: {code(source)}.")
        return said + self.doubt()

    def doubt(self) -> list[str]:
        said = []
        own = blame.of_group(self.small, [self.failing]) if self.failing.failed else None
        if own and own.blame != self.finding.blame:
            said.append(
                f"That cause is the original kernel's. For {self.name}, the checks "
                f"{_POINTS_TO[own.blame]}, so it may not show the same fault."
            )
            said += [] if own.blame == "compiler" else [own.reason]
        return said

    def passes(self) -> list[str]:
        if "passes" not in self.stored:
            return ["The compiler's passes were not tested."]
        return cures.sentences(self.stored["passes"], self.name, self.finding.blame)

    def versions(self) -> list[str]:
        if "versions" not in self.stored or not self.stored["versions"]["results"]:
            return ["Other versions of Triton were not tested."]
        return version_edges.sentences(self.stored["versions"])

    def answers(self) -> dict[str, list[str]]:
        """The sentences under each heading."""
        found = self.stored["passes"]["cures"] if "passes" in self.stored else []
        answers = {
            "Passes": self.passes(),
            "Workaround": cures.workarounds(found, self.finding.blame),
            "Versions": self.versions(),
            "Incomplete": [_STOPS[self.stored["stopped"]]] if "stopped" in self.stored else [],
        }
        return {heading: said for heading, said in answers.items() if said}

    def to_json(self) -> Json:
        stored, shrinking = self.stored, self.stored["shrinking"]
        found = stored["passes"]["cures"] if "passes" in stored else []
        results = stored["versions"]["results"] if "versions" in stored else {}
        answers = [sentence for said in self.answers().values() for sentence in said]
        return {
            "status": self.finding.status,
            "blame": self.finding.blame,
            "config": stored["config"],
            "small_config": stored["failing"],
            "passing_config": self.passing.config if self.passing else None,
            "statements": shrinking["statements_after"],
            "passes": [cure["name"] for cure in found if cure["kind"] == "pass"],
            "switches": [cure["name"] for cure in found if cure["kind"] != "pass"],
            "versions": {version: result["status"] for version, result in results.items()},
            "kept_lines": shrinking["kept_lines"],
            "stopped": stored.get("stopped"),
            "text": " ".join([self.headline(), *self.setting(), *self.cause(), *answers]),
        }


def isolated_findings(run: Run, findings: groups.Findings | None = None) -> list[Isolated]:
    """In the order of the findings."""
    if not run.isolations:
        return []
    found = []
    for number, finding in enumerate(groups.find(run) if findings is None else findings, 1):
        if stored := isolation_of(run, finding):
            start = run.cells[key_of(stored["config"])]
            found.append(Isolated(number, finding, start, stored, small_run(stored)))
    return found
