"""Checkup: the sweeps of all probes on one target, as one table of faults."""

from __future__ import annotations

import re

from xnb.api.results import Sweep
from xnb.api.suite import Suite
from xnb.findings import faults, groups, toolchain_notes
from xnb.findings.blocks import Block, paragraph
from xnb.findings.faults import FaultCheck
from xnb.findings.markdown import code, plain
from xnb.model.records import Json
from xnb.views.layout import versions
from xnb.views.text import fault_table


class Checkup(Suite):
    """A suite of probes. `sweeps` has each probe's Sweep by name, and `df` a row for each fault."""

    def faults(self) -> list[FaultCheck]:
        """Say of each known fault whether it is present. K10 follows K9."""
        checks = [FaultCheck(**check) for check in self._runs[0].header["probe"]["skipped"]]
        checks += [check for sweep in self.sweeps.values() for check in sweep.faults()]
        return sorted(checks, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(4), each.fault))

    @property
    def verdict(self) -> str:
        states = [check.state for check in self.faults()]
        present, absent = states.count("present"), states.count("absent")
        unknown = len(states) - present - absent
        text = f"Known faults: {present} present, {absent} absent, {unknown} not testable here."
        others = [
            code(name)
            for name, sweep in self.sweeps.items()
            if any(r.failed and not faults.known_fault(sweep.run, r) for r in sweep.records)
        ]
        return f"{text} A failure in {', '.join(others)} is no known fault." if others else text

    def check(self) -> None:
        """Raise XnbError if a configuration fails, or if none was judged."""
        groups.check(self._runs, self.verdict)

    def to_json(self) -> Json:
        parts = {name: sweep.to_json() for name, sweep in self.sweeps.items()}
        return {
            "target": self._runs[0].header["target"],
            "environment": self._runs[0].environment,
            "verdict": self.verdict,
            "faults": self._rows(),
        } | {
            key: [{"probe": name, **item} for name, part in parts.items() for item in part[key]]
            for key in ("cells", "findings", "coverage")
        }

    def _to_diagnose(self) -> list[Sweep]:
        return [sweep for sweep in self.sweeps.values() if sweep.failed]

    def _rows(self) -> list[dict[str, object]]:
        return [{**check.row()} for check in self.faults()]

    def _table(self) -> Block:
        return fault_table(self.faults())

    def _setting(self) -> list[str]:
        return [*super()._setting(), plain(versions(self._runs[0], dated=True))]

    def _blocks(self) -> list[Block]:
        """Add to the report what only xnb's own user needs, and a comment leaves out."""
        caveats = dict.fromkeys(note for run in self._runs for note in toolchain_notes.caveats(run))
        coverage = [
            " ".join([f"{code(name)}:", *sentences])
            for name, sweep in self.sweeps.items()
            if (sentences := faults.sentences(sweep.run))
        ]
        if coverage:
            coverage.append("A probe that is run alone covers more.")
        return [*self._report(), *map(paragraph, [*caveats, *coverage])]
