"""Check that a smaller case still shows the same fault, and no other that shrinking has made."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xnb.engine.controls import diagnosed
from xnb.engine.evaluate import Evaluation, Evaluator
from xnb.findings.evidence import RAN
from xnb.isolate.draft import Draft
from xnb.isolate.subject import Subject
from xnb.model.axes import Config, key_of
from xnb.model.controls import Blame, Controls
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, ExperimentJob
from xnb.model.lanes import LaneDigest
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.pysource import trees

_TRACE_SECONDS = 10
_DEFECTS = ("out_of_bounds", "misaligned", "hazard", "incomplete", "stuck")


@dataclass(frozen=True)
class Checked:
    """A draft that shows the fault."""

    draft: Draft
    run: Run  # of its one or two configurations, diagnosed
    trace: Answer
    defects: set[str]
    blame: Blame
    offending: list[int]  # lines of the original

    @property
    def record(self) -> Record:
        return self.run.cells[key_of(self.draft.failing)]


@dataclass(frozen=True)
class Checker:
    """Checks drafts, the cheap steps first. Nothing runs on the target before it was traced."""

    evaluator: Evaluator
    original: Subject

    def source_of(self, draft: Draft) -> Source:
        name, path = f"{self.original.source.name}_small", self.original.source.path
        return Source(name, draft.text, path and str(Path(path).with_name(f"{name}.py")))

    def check(
        self,
        draft: Draft,
        parent: Checked | None = None,
        resized: bool = False,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> Checked | None:
        """Return the draft if it shows the fault. The original has no `parent`."""
        try:
            return self._check(draft, parent, resized, is_wanted)
        except XnbError:  # it does not load
            return None

    def _check(
        self, draft: Draft, parent: Checked | None, resized: bool, is_wanted: Callable[[], bool]
    ) -> Checked | None:
        source = self.source_of(draft)
        trace = self._trace(source, draft, draft.failing)
        defects = defects_of(trace)
        if parent and not (defects <= parent.defects and is_wanted()):
            return None
        # A reference knows only the original's meaning, so against it any edit can be "wrong".
        keeps_values = not resized and "reference" in trees.writes(draft.tree.body)
        if parent and keeps_values and _values(trace.lanes) - _values(parent.trace.lanes):
            return None
        failing = self._evaluate(source, draft.failing)
        if not (self.original.fails_alike(failing.record, "edits") and is_wanted()):
            return None
        keeps_values = keeps_values and self.original.repeats == 1
        if parent and keeps_values and _values(failing.record.lanes) - _values(parent.record.lanes):
            return None
        evaluations = [failing]
        if draft.passing:
            defects |= defects_of(self._trace(source, draft, draft.passing))
            if parent and not (defects <= parent.defects and is_wanted()):
                return None
            evaluations.append(self._evaluate(source, draft.passing))
            if not (evaluations[1].record.good and is_wanted()):
                return None
        found = self._diagnosed(draft, source, evaluations, trace, defects)
        return found if parent is None or _has_same_cause(found, parent) else None

    def _trace(self, source: Source, draft: Draft, config: Config) -> Answer:
        if draft.verbatim:
            return Answer("pass")
        job = ExperimentJob(config, "traced", seconds=_TRACE_SECONDS)
        return self.evaluator.ask(source, job)

    def _evaluate(self, source: Source, config: Config) -> Evaluation:
        return self.evaluator.evaluate(source, config, repeats=self.original.repeats)

    def _diagnosed(
        self,
        draft: Draft,
        source: Source,
        evaluations: list[Evaluation],
        trace: Answer,
        defects: set[str],
    ) -> Checked:
        # With no good configuration, nothing can confirm the interpreter.
        run, culprit = diagnosed(self.evaluator, source, evaluations, not draft.passing)
        record, controls = evaluations[0].record, run.controls.get(key_of(draft.failing))
        line = _offending_line(source, record, controls) if culprit != "compiler" else None
        offending = draft.origins_of(line) if line else []
        return Checked(draft, run, trace, defects, culprit, offending)


def defects_of(trace: Answer) -> set[str]:
    """Name the kinds of thing that keep a kernel from being well defined."""
    facts = trace.facts or {}
    found = {name for name in _DEFECTS if facts.get(name)}
    found |= {each["rule"] for each in facts.get("undefined", [])}
    return found if trace.status in RAN else found | {trace.status}


def _values(lanes: list[LaneDigest]) -> set[str]:
    return {repr((each["count"], each["total"], each["samples"])) for each in lanes}


def _offending_line(source: Source, record: Record, controls: Controls | None) -> int | None:
    if placed := re.match(r"In \w+, line (\d+)", record.message):
        return int(placed[1])
    if controls is None:
        return None
    facts = controls["interpreter"].get("facts", {})
    places = [facts.get("stray"), facts.get("misaligned")]
    places += [controls[name].get("culprit") for name in ("garbage", "racing") if name in controls]
    places += [facts.get("loop")] if record.status == "timeout" else []
    return next((p["line"] for p in places if p and p["file"] == f"{source.name}.py"), None)


def _has_same_cause(found: Checked, parent: Checked) -> bool:
    if parent.offending and set(parent.offending).isdisjoint(found.offending):
        return False
    # What the interpreter could not run may now be gone, and the compiler still fails as it did.
    clears_up = parent.blame == "unknown" and parent.trace.status not in RAN
    clears_up = clears_up and found.record.phase == "compile" and found.blame == "compiler"
    return found.blame == parent.blame or clears_up
