"""Find the passes that a failure needs, and the settings that make it go away.

A pass whose absence cures a failure need not be the faulty one: it may only expose the fault.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from xnb.engine.evaluate import Evaluator
from xnb.isolate.clock import Clock
from xnb.isolate.pass_log import PassLog, PassTurn
from xnb.isolate.subject import Subject
from xnb.model.axes import Config
from xnb.model.isolation import Cure, Passes
from xnb.model.jobs import Setting, Steering
from xnb.model.records import Record
from xnb.model.source import Source

Verdict = Literal["cures", "fails", "undecided", "idle"]
_PATIENCE, _MIN_TIMEOUT_S = 10, 20.0  # a kernel that lacks a pass may hang, and hold the device
_LOWERING = "llir"  # the stage
_MODULE_ATTRIBUTES = re.compile(r"^module attributes (.*)", re.MULTILINE)


@dataclass(frozen=True)
class _Change:
    name: str
    kind: Literal["pass", "switch", "option"]
    steering: Steering


@dataclass(frozen=True)
class _Experiment:
    record: Record
    journal: PassLog


def find_passes(
    evaluator: Evaluator, small: Subject, original: Subject, clock: Clock
) -> Iterator[Passes]:
    """Yield the whole result so far, after each trial."""
    return map(copy.deepcopy, _PassSearch(evaluator, small, original, clock).run())


def compiler_settings(evaluator: Evaluator, source: Source, config: Config) -> list[Setting]:
    """Ask the target's Triton how a user can turn parts of it off."""
    return _steered(evaluator, source, config, 1, Steering("", stepwise=True)).journal.settings


def _steered(
    evaluator: Evaluator, source: Source, config: Config, repeats: int, steering: Steering
) -> _Experiment:
    with evaluator.temporary_folder() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        steering = replace(steering, journal=str(journal))
        done = evaluator.evaluate(source, config, repeats=repeats, steering=steering)
        return _Experiment(done.record, PassLog.read(journal))


class _PassSearch:
    def __init__(
        self, evaluator: Evaluator, small: Subject, original: Subject, clock: Clock
    ) -> None:
        self._evaluator, self._clock = evaluator, clock
        self._small, self._original = small, original
        self._found = Passes(cures=[], tried=[], undecided=[], idle=[], complete=False, note="")
        self._steps: list[PassTurn] = []
        self._stages: dict[str, set[str]] = {}  # by pass
        self._binaries: set[str] = set()  # those that fail, if all were built

    def run(self) -> Iterator[Passes]:
        found = self._found
        controls = dict(self._clock.each([True, False], self._control))
        stepwise, plain = controls[True], controls[False]
        if not self._small.fails_alike(plain.record):
            found["note"] = "It did not fail in the same way again, so no pass was left out."
            yield found
            return
        changes = self._plan(stepwise, plain)
        yield found
        cures = []
        for change, (verdict, trial) in self._clock.each(changes, self._decide):
            found["idle" if verdict == "idle" else "tried"].append(change.name)
            if verdict == "undecided":
                found["undecided"].append(change.name)
                if trial.record.status == "built" and self._is_vital(change.name):
                    said = f"Without {change.name} it builds, but the kernel may need that pass."
                    found["note"] = f"{found['note']} {said}".strip()
            elif verdict == "cures":
                cure = Cure(name=change.name, kind=change.kind, status=trial.record.status)
                if steps := self._turns_of(change.name):
                    _show(cure, steps[0])
                cures.append((change, cure))
                cures.sort(key=lambda each: changes.index(each[0]))
                found["cures"] = [cure for _, cure in cures]
            yield found
        yield from self._try_on_original(cures)
        yield from self._find_turns(cures)
        for names in (found["tried"], found["undecided"]):  # as a second call would list them
            names.sort(key=[change.name for change in changes].index)
        found["idle"].sort()
        found["complete"] = True
        yield found

    def _control(self, stepwise: bool) -> _Experiment:
        return self._try(self._small, Steering("", stepwise=stepwise))

    def _plan(self, stepwise: _Experiment, plain: _Experiment) -> list[_Change]:
        """List the passes and settings to try. A pass that left the IR as it was needs no trial."""
        journal, names = plain.journal, list(plain.journal.added)
        self._stages = journal.added
        self._binaries = set() if journal.unfinished else journal.binaries
        is_faithful = stepwise.journal.binaries == journal.binaries and (
            not journal.unfinished or self._small.fails_alike(stepwise.record)
        )
        if not names:
            self._found["note"] = "No pass of Triton's ran, so none was left out."
        elif is_faithful:
            self._steps = stepwise.journal.steps
            ran = dict.fromkeys(step.name for step in self._steps)
            names = [name for name in ran if self._turns_of(name)]
            self._found["idle"] = [name for name in ran if name not in names]
        else:
            self._found["note"] = (
                "The compiler gave another result when its passes ran one by one, so there is "
                "no IR from between them."
            )
        passes = [_Change(name, "pass", Steering("", left_out=name)) for name in names]
        return passes + [_change_for(setting) for setting in stepwise.journal.settings]

    def _try(self, subject: Subject, steering: Steering) -> _Experiment:
        steering = replace(steering, timeout=_timeout_for(subject.record))
        return _steered(self._evaluator, subject.source, subject.config, subject.repeats, steering)

    def _decide(self, change: _Change) -> tuple[Verdict, _Experiment]:
        # Where a pass fails there is no binary to show whether a setting has had any effect.
        stepwise = change.kind != "pass" and any(step.after is None for step in self._steps)
        trial = self._try(self._small, replace(change.steering, stepwise=stepwise))
        journal = trial.journal
        if stepwise and journal.steps == self._steps:
            return "idle", trial
        if self._binaries and journal.binaries == self._binaries and not journal.unfinished:
            # The code is the same, so any other result is chance.
            return ("fails" if change.kind == "pass" else "idle"), trial
        if self._is_cured(self._small, change, trial):
            trial = self._try(self._small, change.steering)  # a failure may come and go
            return ("cures" if self._is_cured(self._small, change, trial) else "undecided"), trial
        return ("fails" if self._small.fails_alike(trial.record) else "undecided"), trial

    def _is_cured(self, subject: Subject, change: _Change, trial: _Experiment) -> bool:
        record, journal = trial.record, trial.journal
        if not (record.good and journal.binaries) or journal.unfinished:
            return False
        if record.status == "pass":
            return True
        reached_it = record.metrics["launches"] > subject.record.metrics.get("launches", 0)
        return (reached_it or record.cause != "stopped_early") and not self._is_vital(change.name)

    def _is_vital(self, name: str) -> bool:
        """Tell if a kernel needs the pass. It may build without, but lose its work or barriers."""
        steps = self._turns_of(name)
        stages = {step.stage for step in steps} or self._stages.get(name)
        return stages == {_LOWERING} or any(map(_describes_module, steps))

    def _turns_of(self, name: str) -> list[PassTurn]:
        """Return the runs of a pass that changed the IR, and first one that did not return."""
        steps = [step for step in self._steps if step.name == name and step.changed]
        return sorted(steps, key=lambda step: step.after is not None)

    def _try_on_original(self, cures: list[tuple[_Change, Cure]]) -> Iterator[Passes]:
        small, original = self._small, self._original
        if (original.source, original.config) == (small.source, small.config):
            for _, cure in cures:
                cure["original"] = cure["status"]
            return
        trials = self._clock.each(cures, lambda each: self._try(original, each[0].steering))
        for (change, cure), trial in trials:
            if not trial.record.good or self._is_cured(original, change, trial):
                cure["original"] = trial.record.status
            yield self._found

    def _find_turns(self, cures: list[tuple[_Change, Cure]]) -> Iterator[Passes]:
        """Find the first turn whose absence is enough, for a pass that acts several times."""

        def first_needed(change: _Change) -> PassTurn | None:
            steps = self._turns_of(change.name)
            turns = sorted({step.turn for step in steps})
            if len(turns) < 2 or steps[0].after is None:
                return None
            for turn in turns:
                trial = self._try(self._small, replace(change.steering, only_turn=turn))
                if self._is_cured(self._small, change, trial):
                    return next(step for step in steps if step.turn == turn)
            return None

        for (_, cure), step in self._clock.each(cures, lambda each: first_needed(each[0])):
            if step:
                _show(cure, step)
                yield self._found


def _timeout_for(failure: Record) -> float | None:
    """Return the limit for a trial. Only a failure after compiling tells how long one takes."""
    if failure.phase == "compile":
        return None
    seconds = sum(failure.metrics.get(name, 0) for name in ("compile_s", "cell_s"))
    return max(_MIN_TIMEOUT_S, _PATIENCE * seconds)


def _change_for(setting: Setting) -> _Change:
    name, value = setting["name"], setting["value"]
    if setting["kind"] == "option":
        return _Change(f"{name}={value}", "option", Steering("", options={name: value}))
    variables = dict.fromkeys(name.split(), str(value))
    label = " ".join(f"{each}={value}" for each in variables)
    return _Change(label, "switch", Steering("", variables=variables))


def _describes_module(step: PassTurn) -> bool:
    """Tell if a pass notes what later stages rely on, such as the memory to reserve."""
    find = _MODULE_ATTRIBUTES.findall
    return step.after is not None and find(step.before) != find(step.after)


def _show(cure: Cure, step: PassTurn) -> None:
    cure["stage"], cure["before"] = step.stage, step.before
    if step.after is not None:
        cure["after"] = step.after
