"""Word one finding for a comment, for a maintainer who has never seen xnb."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from dataclasses import dataclass

from xnb.export import case_code
from xnb.export.failure import Failure
from xnb.findings import blame, cures, faults, groups, known_errors, lanes, strays
from xnb.findings.groups import Finding
from xnb.findings.isolated import Isolated
from xnb.findings.markdown import code, plain
from xnb.findings.recommend import safe_settings
from xnb.findings.wording import counted, listed, what_happens
from xnb.model.axes import Config, describe, key_of
from xnb.model.controls import Blame
from xnb.model.faults import FORM_AXES
from xnb.model.isolation import Cure
from xnb.model.records import Record, Run
from xnb.pysource.reading import helper_modules
from xnb.views.isolated import cures_of

_CAUSES: dict[Blame, str] = {
    "kernel": "and the likely cause is the kernel or its launch code",
    "compiler": "and the likely cause is the compiler",
    "race": "and the likely cause is a data race",
    "precision": "and the likely cause is floating-point rounding",
    "resources": "because it exceeds a hardware limit",
    "unknown": "and the cause is not known",
}


def where(run: Run) -> str:
    """Name the place as its vendor would. xnb's names for targets mean nothing to a reader."""
    target, abilities = run.header["target"], run.abilities
    if target["kind"] == "joined":
        return "on several targets"
    if not abilities.compiles:
        return "in Triton's interpreter"
    if abilities.emulates:
        return "with Intel's Triton on a CPU"
    hardware = re.search(r"(?:run on|compiled for) (?!and )(.*?)(?: by |;|$)", target["summary"])
    return f"{'on' if abilities.runs else 'for'} {plain(hardware[1]) if hardware else code(target['name'])}"


def telling(config: Config, hidden: Collection[str]) -> Config:
    """Leave out the hidden axes and those at their default, which tell a reader nothing."""
    return {k: v for k, v in config.items() if k not in hidden and v != "default"}


def with_forms(run: Run, configs: list[Config]) -> Run:
    """Return the part of a probe that has the kernels of these configurations."""
    probe = run.header.get("probe", {})
    names = [] if probe.get("own_case") or not probe else [n for n in FORM_AXES if n in run.axes]
    wanted = {name: {config[name] for config in configs} for name in names}
    plans = [p | {n: [v for v in p[n] if v in wanted[n]] for n in names} for p in run.plans]
    keys = [key for key, r in run.cells.items() if all(r.config[n] in wanted[n] for n in names)]
    return run.narrowed([plan for plan in plans if all(plan.values())], keys) if names else run


@dataclass(frozen=True)
class FindingText:
    """The sentences on one finding, in Markdown. A sentence is empty if its step was not run."""

    whole_run: Run
    whole_finding: Finding
    failure: Failure
    small: Failure | None
    isolated: (
        Isolated | None
    )  # also if the comment shows the launch, since the kernel did not shrink
    side: str  # of a diff, or empty

    @functools.cached_property
    def run(self) -> Run:
        return with_forms(self.whole_run, [r.config for r in self.whole_finding.basis.group])

    @functools.cached_property
    def finding(self) -> Finding:
        """The same finding among its own kernel's results, where its rule need not name a form."""
        found = groups.find(self.run) if self.run is not self.whole_run else []
        smallest = self.whole_finding.smallest
        return next((each for each in found if each.smallest == smallest), self.whole_finding)

    @property
    def shown(self) -> Failure:
        """The small kernel's failure, if there is one."""
        return self.small or self.failure

    @property
    def _cures(self) -> list[Cure]:
        return cures_of(self.isolated.stored) if self.isolated else []

    def kernel_of(self, failure: Failure) -> str | None:
        test, record = failure.test, failure.test.failing
        if failure is self.failure and self.finding.kernel:
            return self.finding.kernel
        place = self.finding.basis.diagnosis.place if self.finding.kernel else None
        if name := groups.failing_kernel(test.run, record, place):
            return name
        if test.run.program:
            return None
        # A crash leaves no list of kernels, but the code may have only one.
        source = test.failing_code.source
        launched = case_code.launched_in(source)
        is_alone = len(launched) == 1 and not helper_modules(source)
        is_in_a_kernel = record.phase in ("compile", "run") and not record.kernels
        name = launched.pop() if is_alone and is_in_a_kernel else None
        return name if name and case_code.kernel_source(source, name) else None

    def headline(self) -> str:
        finding, test = self.finding, self.failure.test
        kernel = self.kernel_of(self.failure)
        others = {groups.failing_kernel(self.run, r) for r in finding.basis.group} - {kernel, None}
        subject = code(kernel) if kernel else f"The test {code(test.run.name)}"
        subject += f", like {counted(len(others), 'other kernel')}," if kernel and others else ""
        judged = sum(record.status != "invalid" for record in self.run.cells.values())
        if test.failing.good:
            when = f"with {self._config(test.failing)}"
        elif finding.basis.condition:
            when = f"when {finding.basis.condition}"
        elif finding.count < judged:
            when = f"in {finding.count:,} of {judged:,} configurations"
        elif judged > 1:
            when = f"in all {judged:,} configurations"
        else:
            when = f"at {self._config(test.failing)}"
        is_spread = len({record.config.get("target") for record in finding.basis.group}) > 1
        place = "" if test.failing.good else f"{where(self.run if is_spread else test.run)} "
        mark = "SIMULATED: " if test.inject else ""
        return f"{mark}{subject} {what_happens(test.failing, test.stray)} {place}{when}, {_CAUSES[finding.blame]}."

    def reason(self) -> str:
        diagnosis, record = self.finding.basis.diagnosis, self.failure.test.failing
        if diagnosis.blame == "resources":
            return known_errors.meaning(record.cause) or ""
        if diagnosis.reason == blame.NOT_DIAGNOSED:
            return "No checks were run to find it."
        return diagnosis.reason

    def workaround(self) -> str:
        switch = " ".join(cures.workarounds(self._cures, self.finding.blame))
        ways = filter(None, [self._rewrite(), safe_settings(self.run, self.finding), switch])
        said = " Or ".join(way[0].lower() + way[1:] for way in ways)
        return said and f"**Workaround:** {said}"

    def _rewrite(self) -> str:
        """Give a probe's own workaround, if it passed wherever it was tried for this failure."""
        run, group = self.whole_run, self.finding.basis.group
        fault = faults.known_fault(run, group[0]) if "probe" in run.header else None
        if not (fault and "control" in fault and "workaround" in fault):
            return ""
        twins = [run.cells.get(key_of(record.config | fault["control"])) for record in group]
        tried = [record.status for record in twins if record and record.status != "invalid"]
        if not tried or not set(tried) <= {"pass", "built"}:
            return ""
        share = f"all {len(tried):,} failing configurations"
        share = "the failing configuration" if len(tried) == 1 else share
        share += "" if len(tried) == len(group) else " that it was tried in"
        return f"{plain(fault['workaround'])}. That fixes {share}."

    def _config(self, record: Record) -> str:
        is_probe = self.run is not self.whole_run
        return code(describe(telling(record.config, FORM_AXES if is_probe else ())))

    def symptom(self, failure: Failure) -> str:
        failure = self.failure if failure.is_launch else failure  # in the user's own terms
        test, record = failure.test, failure.test.failing
        if test.stray and (record.stray or record.good):
            said = strays.words(test.stray)
            if test.moves_to_interpreter:
                place = where(test.run)
                said += f" Triton's interpreter shows that; it did no visible harm {place}."
        elif record.lanes:
            said = lanes.describe(record.lanes[0])
            said = said[0].lower() + said[1:]
        else:
            said = f"the error is {code(known_errors.gist(record.message))}."
        names = list(dict.fromkeys(kernel["name"] for kernel in record.kernels))
        if len(names) > 1 and not self.kernel_of(failure):
            said += f" The test launches {listed(names)}, and it is not known which is at fault."
        found = [] if failure.isolated else self.finding.basis.diagnosis.where
        return " ".join([f"With {self._config(record)}, {said}", *found])

    def isolation(self) -> str:
        """Say which passes the failure needs, which versions have it, and any doubt."""
        isolated = self.isolated
        if isolated is None:
            return ""
        stored, said = isolated.stored, []
        if needed := [cure["name"] for cure in self._cures if cure["kind"] == "pass"]:
            which = "the pass" if len(needed) == 1 else "any one of the passes"
            said.append(f"It goes away without {which} {listed(needed)}.")
        if len(stored["versions"]["results"] if "versions" in stored else ()) > 1:
            said += isolated.versions()[:1]
        return " ".join([*said, *isolated.doubt()])

    def checks(self) -> list[str]:
        finding, isolated = self.finding, self.isolated
        said = [*finding.basis.diagnosis.checks, " ".join(finding.basis.doubts)]
        shown = self.failure if self.shown.is_launch else self.shown
        if test := shown.test.passing:
            good = shown.test.run.cells[key_of(test)]
            said.append(f"It {cures.verb(good.status)} with {self._config(good)}.")
        if isolated:
            said += [" ".join(isolated.passes())] if "passes" in isolated.stored else []
            said += [" ".join(isolated.versions()[1:])] if "versions" in isolated.stored else []
        return [each for each in said if each]
