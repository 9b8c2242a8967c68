"""Checkup: the sweeps of all probes on one target, as one table of faults."""

from __future__ import annotations

import re

from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.findings import faults as coverage
from xnb.findings import groups, markdown, toolchain_notes
from xnb.findings.faults import FaultCheck, fault_rows, known_fault
from xnb.model.records import Json
from xnb.views.layout import versions
from xnb.views.text import faults_for_terminal


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(4)  # so that K10 follows K9


class Checkup(Suite):
    """`sweeps` has each probe's Sweep by name, and `df` a row for each fault."""

    def faults(self) -> list[FaultCheck]:
        skipped = [FaultCheck(**check) for check in self._first.header["probe"]["skipped"]]
        checked = [check for sweep in self.sweeps.values() for check in sweep.faults()]
        return sorted(skipped + checked, key=lambda check: re.sub(r"\d+", _padded, check.fault))

    def _to_diagnose(self) -> list[Sweep]:
        return [sweep for sweep in self.sweeps.values() if sweep.failed]

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if none was judged."""
        groups.check([sweep.run for sweep in self.sweeps.values()], self.verdict)

    def _rows(self) -> list[dict[str, object]]:
        return [{**check.row()} for check in self.faults()]

    def _table(self) -> list[list[str]]:
        return fault_rows(self.faults())

    @property
    def verdict(self) -> str:
        states = [check.state for check in self.faults()]
        present, absent = states.count("present"), states.count("absent")
        unknown = len(states) - present - absent
        text = f"Known faults: {present} present, {absent} absent, {unknown} not testable here."
        others = [
            markdown.code(name)
            for name, sweep in self.sweeps.items()
            if any(r.failed and not known_fault(sweep.run, r) for r in sweep.records)
        ]
        return f"{text} A failure in {', '.join(others)} is no known fault." if others else text

    def _coverage(self) -> list[str]:
        said = {name: coverage.sentences(sweep.run) for name, sweep in self.sweeps.items()}
        lines = [
            " ".join([f"{markdown.code(name)}:", *each]) for name, each in said.items() if each
        ]
        return [*lines, "A probe that is run alone covers more."] if lines else []

    def _setting(self) -> list[str]:
        return [*super()._setting(), markdown.plain(versions(self._first, dated=True))]

    def _notes(self) -> list[str]:
        """Return what only xnb's own user needs, and a comment leaves out."""
        runs = (sweep.run for sweep in self.sweeps.values())
        notes = dict.fromkeys(note for run in runs for note in toolchain_notes.caveats(run))
        return [*notes, *self._coverage()]

    def to_json(self) -> Json:
        parts = {name: sweep.to_json() for name, sweep in self.sweeps.items()}
        return {
            "target": self._first.header["target"],
            "environment": self._first.environment,
            "verdict": self.verdict,
            "faults": [check.row() for check in self.faults()],
        } | {
            key: [{"probe": name, **item} for name, part in parts.items() for item in part[key]]
            for key in ("cells", "findings", "coverage")
        }

    def __repr__(self) -> str:
        blocks = ["\n".join([self.verdict, *self._setting()]), faults_for_terminal(self.faults())]
        return "\n\n".join([*blocks, *map(markdown.wrap, self._notes())])

    def _repr_markdown_(self) -> str:
        return "\n\n".join([*self._blocks(), *self._notes()])
