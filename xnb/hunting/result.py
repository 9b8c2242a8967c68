"""Hunt: what a hunt's folder holds, for people and as JSON."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from xnb.api.loading import load
from xnb.api.results import Sweep
from xnb.files import StrPath, user_path
from xnb.findings import groups
from xnb.findings.blocks import Block, Shown, listing, paragraph, table
from xnb.findings.evidence import CPU_RUNTIME
from xnb.findings.markdown import code, plain
from xnb.findings.wording import FAILURES, counted
from xnb.hunting.log import NAME, HuntLog, Outcome, Verdict
from xnb.model.axes import Config, describe
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.faults import KNOWN_FAULTS
from xnb.model.records import Json
from xnb.model.statuses import GOOD, Status

_APART: dict[Verdict, str] = {
    "stand-in": "the stand-in's own",
    "interpreter": "the interpreter differs too",
    "unexplained": "cause not found",
    "slow": "too slow",
    "refused": "not supported",
}
_MAX_APART = 12


@dataclass(frozen=True)
class HuntedFault:
    """A distinct fault of the compiler. Its case's folder has the comment."""

    case: Path
    status: Status
    blame: Blame
    config: Config  # in which the case fails
    statements: int
    kernel: int  # the generated one that showed it first
    kernel_text: str
    needs: list[str]  # the operations
    passes: list[str] | None  # those whose absence cures it, if all were tried
    known: str | None  # the id of a known fault that it looks like
    repeats: list[int]  # the later kernels that were merged with it
    complete: bool  # the time was enough to isolate it

    @property
    def sweep(self) -> Sweep:
        """Open the sweep of the reduced kernel, with what `isolate` found."""
        own = self.case.with_name("results.jsonl")
        return load(own if own.exists() else own.with_suffix(".zip"))

    @property
    def text(self) -> str:
        said = [
            f"{FAILURES[self.status]} for a kernel of {counted(self.statements, 'statement')}, "
            f"with {code(describe(self.config))}."
        ]
        if self.known in KNOWN_FAULTS:
            said.append(f"It looks like the known fault {self.known}: {KNOWN_FAULTS[self.known]}.")
        else:
            said.append("It looks like no fault that xnb knows.")
        if self.passes:
            said.append(f"It goes away without {' or '.join(map(code, self.passes))}.")
        if self.repeats:
            said.append(f"{counted(len(self.repeats), 'more kernel')} failed like it.")
        if not self.complete:
            said.append("The time ran out while it was isolated.")
        return " ".join(said)

    def to_json(self) -> Json:
        return dataclasses.asdict(self) | {"case": str(self.case), "text": self.text}


def tally(log: HuntLog) -> str:
    counts = [counted(log.kernels, "kernel"), counted(len(log.faults), "fault")]
    if repeats := sum(each.verdict == "repeat" for each in log.outcomes.values()):
        counts.append(counted(repeats, "repeat"))
    if log.waiting:
        counts.append(f"{counted(len(log.waiting), 'alarm')} to examine")
    return ", ".join(counts)


class HuntedFaults(list[HuntedFault]):
    """`hunt.findings` and `hunt.findings()` are the same, as for a sweep."""

    def __call__(self) -> HuntedFaults:
        return self


class Hunt(Shown):
    """The faults in a hunt's folder. Opening it runs no code."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = user_path(folder)
        self._log = HuntLog(self.folder / NAME)
        if self._log.start is None:
            raise XnbError(f"{self.folder} holds no hunt. Name the folder that has {NAME}.")
        self._start = self._log.start
        self.kernels = self._log.kernels
        self.findings = HuntedFaults(map(self._fault, self._log.faults))

    def _repeats(self, first: Outcome) -> list[int]:
        return [o.kernel for o in self._log.outcomes.values() if o.repeats == first.kernel]

    def _fault(self, outcome: Outcome) -> HuntedFault:
        found, cause = outcome.finding, outcome.cause
        assert found and cause
        return HuntedFault(
            case=self.folder / found.case,
            status=found.status,
            blame=found.blame,
            config=found.config,
            statements=found.statements,
            kernel=outcome.kernel,
            kernel_text=found.kernel_text,
            needs=cause.ingredients,
            passes=cause.passes,
            known=cause.known,
            repeats=self._repeats(outcome),
            complete=found.complete,
        )

    @property
    def set_apart(self) -> list[Json]:
        """List the alarms that do not accuse the compiler, merged by their reason."""
        merged: dict[tuple[Verdict, str], Json] = {}

        def add(verdict: Verdict, reason: str, kernels: list[int], case: str | None) -> None:
            path = case and str(self.folder / case)
            new: Json = {"verdict": verdict, "reason": reason, "kernels": [], "case": path}
            merged.setdefault((verdict, reason), new)["kernels"] += kernels

        for first in self._log.outcomes.values():
            if first.verdict in _APART:
                add(first.verdict, first.message, [first.kernel, *self._repeats(first)], first.case)
        for each in self._log.tried.values():
            if each.alarm and each.alarm.verdict:
                add(each.alarm.verdict, each.alarm.message, [each.kernel], None)
        return sorted(merged.values(), key=lambda each: list(_APART).index(each["verdict"]))

    @property
    def covered(self) -> dict[str, int]:
        """Count the kernels that were good in some configuration, by family of operations."""
        good = [each for each in self._log.tried.values() if set(each.statuses) & set(GOOD)]
        return dict(sorted(Counter(name for each in good for name in each.families).items()))

    @property
    def verdict(self) -> str:
        found = counted(len(self.findings), "distinct fault") if self.findings else "no fault"
        whose = "" if self._start.target == "interpreter" else " of the compiler"
        refused = {
            k for each in self.set_apart if each["verdict"] == "refused" for k in each["kernels"]
        }
        invalid = {k for k, each in self._log.tried.items() if set(each.statuses) == {"invalid"}}
        skipped = len(refused | invalid)
        text = f"{counted(self.kernels - skipped, 'kernel')} showed {found}{whose}."
        unexplained = sum(
            len(e["kernels"]) for e in self.set_apart if e["verdict"] == "unexplained"
        )
        waiting = len(self._log.waiting)
        if not self.findings and (waiting or unexplained):
            text = f"{counted(self.kernels, 'kernel')} ran."
        elif skipped:
            text += f" {skipped:,} more could not be tested."
        if unexplained:
            text += f" {counted(unexplained, 'kernel')} failed for a reason that was not found."
        if not self.kernels:
            text = "No kernel was tried in the time."
        apart = [each for each in self.set_apart if each["verdict"] == "interpreter"]
        if differing := sum(len(each["kernels"]) for each in apart):
            text += f" Triton's interpreter differs from NumPy on {counted(differing, 'kernel')}."
        if waiting:
            verb = "is" if waiting == 1 else "are"
            text += f" {counted(waiting, 'kernel')} failed and {verb} not yet examined."
            text += " Run this again, for a minute or more, to go on."
        return f"SIMULATED: {text}" if self._start.inject else text

    def _setting(self) -> list[str]:
        start, tried = self._start, self._log.tried.values()
        statuses = Counter(status for each in tried for status in each.statuses)
        triton = start.environment.get("triton")
        version = f", with Triton {plain(triton)}" if triton else ""
        said = [groups.injected(start.inject)] if start.inject else []
        said.append(f"The target is {code(start.target)}{version}: {plain(start.summary)}.")
        if start.target == "intel-cpu":
            said.append(
                "Most kernels ran in xnb's SPIR-V emulator. A fault counts only if it also shows on "
                f"{CPU_RUNTIME}."
            )
        said.append(f"The seed is {start.seed}. Of {counted(statuses.total(), 'configuration')},")
        if statuses["built"]:
            said.append(f"{statuses['built']:,} compiled and were not run.")
        else:
            said.append(f"{statuses['pass']:,} passed.")
        if skipped := len(tried) - self.kernels:
            said.append(f"It skipped {counted(skipped, 'kernel')} like those that had failed.")
        if machines := sorted({each.machine for each in tried if each.machine}):
            said.append(f"They ran on the Dask workers {', '.join(map(code, machines))}.")
        return said

    def _blocks(self) -> list[Block]:
        blocks = [paragraph(bold=self.verdict), paragraph(" ".join(self._setting()))]
        for number, fault in enumerate(self.findings, 1):
            said = f"{fault.text} The comment is {code(fault.case.with_name('comment.md'))}."
            blocks += [
                paragraph(said, bold=f"Fault {number}."),
                listing(fault.kernel_text, "python"),
            ]
        if apart := self.set_apart:
            rows = [["set apart", "kernels", "reason", "case"]] + [
                [
                    _APART[each["verdict"]],
                    f"{len(each['kernels']):,}",
                    code(each["reason"], 160),
                    code(each["case"]) if each["case"] else "",
                ]
                for each in apart[:_MAX_APART]
            ]
            blocks.append(table(rows))
            if more := len(apart[_MAX_APART:]):
                blocks.append(paragraph(f"`set_apart` (`--json`) lists {more:,} more."))
        if covered := self.covered:
            counts = ", ".join(f"{plain(name)} {count:,}" for name, count in covered.items())
            blocks.append(paragraph(f"Good kernels, by the operations in them: {counts}."))
        return blocks

    def to_json(self) -> Json:
        start = self._start
        return {
            "verdict": self.verdict,
            "target": start.target,
            "inject": start.inject,
            "what_ran_where": " ".join(self._setting()),
            "seed": start.seed,
            "kernels": self.kernels,
            "findings": [each.to_json() for each in self.findings],
            "set_apart": self.set_apart,
            "unexamined": [each.kernel for each in self._log.waiting],
            "covered": self.covered,
        }
