"""Find the first launch that differs from the interpreter, freeze it, and find its first wrong line."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xnb.engine import controls
from xnb.engine.evaluate import Evaluation, Evaluator
from xnb.engine.parallel import as_finished
from xnb.findings.signature import signature_of
from xnb.model.axes import ENV_PREFIX, Config
from xnb.model.controls import Blame
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, FrozenJob
from xnb.model.launches import FrozenFacts, Sketch, WrongLine, frozen_source
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.model.vendors import MAIN_OPTIONS, usual_value

_ATTEMPTS = 3  # to make a failure show again
_SLOW_S = 30  # no further configuration is built for a launch that takes so long
_MAX_ALONE = 48  # statements that are watched one at a time


class Recorded:
    """One run of a failing configuration on the target, with its launches frozen in a folder."""

    def __init__(self, evaluator: Evaluator, source: Source, config: Config, folder: str) -> None:
        self._evaluator, self._source, self._config = evaluator, source, config
        for attempt in range(_ATTEMPTS):
            self._folder = Path(folder, f"launches-{attempt}")
            self.record = evaluator.evaluate(source, config, record=str(self._folder)).record
            if self.record.failed or not source.facts.get("is_checked", True):
                break
        self.compared = ""  # once no further launch differs: "all", or why some were left out

    def launches(self) -> list[FrozenFacts]:
        found = (json.loads(file.read_text("utf-8")) for file in self._folder.glob("*.json"))
        return sorted(found, key=lambda facts: facts["number"])

    def suspects(self) -> Iterator[Suspect]:
        """Yield the launch that never ended, or else each that differs from the interpreter."""
        launches = {facts["number"]: facts for facts in self.launches()}
        last = max(launches, default=0)
        if last and not (self._folder / f"{last}.after").exists():
            yield self.suspect(launches[last])
            return
        number = 0
        while self._evaluator.target.abilities.runs:
            answer = self._evaluator.replay(self._source, str(self._folder), self._config, number)
            if answer.status != "wrong":
                self.compared = "all" if answer.status == "pass" else answer.message
                return
            number = answer.found
            yield self.suspect(launches[number], answer)

    def suspect(self, facts: FrozenFacts, replayed: Answer | None = None) -> Suspect:
        source = frozen_source(self._folder / f"{facts['number']}.before", self._source.path)
        switches = {k: v for k, v in self._config.items() if k.startswith(ENV_PREFIX)}
        option, values = self._evaluator.target.abilities.main_option
        usual: Config = {option: usual_value(option, values)}
        options = usual | {k: v for k, v in facts["options"].items() if k in MAIN_OPTIONS}
        kept = self._folder / f"kept-{facts['number']}"
        kept.mkdir(exist_ok=True)
        config = options | switches | {"n": 0}
        return Suspect(self._evaluator, facts, source, config, str(kept), replayed)


@dataclass(frozen=True)
class Portable:
    """A case that stands alone, and fails as a frozen launch does."""

    run: Run
    failing: Config
    passing: Config | None
    lines: list[tuple[int, int]]


@dataclass
class Suspect:
    """One frozen launch, with the very inputs that it had."""

    evaluator: Evaluator
    facts: FrozenFacts
    source: Source
    config: Config
    kept: str  # the folder for its wrong lanes
    replayed: Answer | None  # how it differed in the whole run

    def alone(self) -> Evaluation:
        """Make the launch again by itself, and several times if it passes at first."""
        evaluate = functools.partial(self.evaluator.evaluate, self.source, self.config)
        done = evaluate(keep=self.kept)
        if done.record.good and self.evaluator.target.abilities.runs:
            return evaluate(keep=self.kept, repeats=controls.REPEATS)
        return done

    def first_wrong_line(self) -> WrongLine | None:
        """Return the first line whose value differs from the interpreter's. Call `alone` first."""
        if not Path(self.kept, "wrong").exists():
            return None
        expected = self.evaluator.ask(self.source, FrozenJob("expect", self.config, self.kept))
        if expected.status != "pass" or not expected.found["sites"]:
            return None
        sites, places, store = (expected.found[name] for name in ("sites", "places", "store"))

        def watch(chosen: list[Any]) -> Answer | None:
            """Compare these values on the target. Return None if watching them hides the fault."""
            job = FrozenJob("watch", self.config, self.kept, chosen)
            answer = self.evaluator.ask(self.source, job)
            return answer if answer.status == "wrong" and not answer.stray else None

        together = watch(sites)
        if together and together.found:
            return together.found[1]
        hidden, found = [] if expected.found["is_whole"] else places[-1:], None
        if not together:  # so each value is watched alone
            numbers = range(min(len(sites), _MAX_ALONE))
            answers = dict(as_finished(numbers, lambda at: watch([sites[at]]), self.evaluator.jobs))
            wrong = {at: each.found[1] for at, each in answers.items() if each and each.found}
            first = min(wrong, default=len(sites))
            hidden, found = (
                [places[at] for at in range(first) if not answers.get(at)],
                wrong.get(first),
            )
        if found is None and store is None:
            return None
        line: WrongLine = found if found else {"place": store}
        if hidden and hidden[0]["line"] != line["place"]["line"]:
            return line | {"place": hidden[0], "last": line["place"]}
        return line

    def portable(
        self, like: Record, culprit: Blame | None, name: str, *, only_cut: bool = False
    ) -> Portable | None:
        """Return the plainest case that fails alike. With a `culprit`, it must have that blame.

        With `only_cut`, its tensors must be smaller than the launch's.
        """
        written = self.evaluator.ask(self.source, FrozenJob("sketches", self.config))
        sketches: list[Sketch] = written.found or []
        switches = {k: v for k, v in self.config.items() if k.startswith(ENV_PREFIX)}
        options = {k: v for k, v in self.config.items() if k in MAIN_OPTIONS}
        repeats = controls.REPEATS if like.status == "flaky" else 1
        path = self.source.path and str(Path(self.source.path).with_name(f"{name}.py"))
        for sketch in sketches:
            if only_cut and sketch["config"]["n"] == self.facts["size"]:
                return None
            source = Source(name, sketch["text"], path)
            config = options | sketch["config"] | switches
            try:
                done = self.evaluator.evaluate(source, config, repeats=repeats)
            except XnbError:  # it does not load
                continue
            if signature_of(like).matches(signature_of(done.record), varies=True):
                run, its_own = controls.diagnosed(self.evaluator, source, [done])
                if culprit in (None, its_own):
                    return Portable(run, config, self._add_passing(run, done), sketch["lines"])
        return None

    def _add_passing(self, run: Run, failing: Evaluation) -> Config | None:
        """Look for a passing value of the main option, and add its record to the run."""
        option, values = run.abilities.main_option
        config = failing.record.config
        if failing.record.metrics.get("cell_s", 0) > _SLOW_S:
            return None
        for value in sorted({values[0], values[-1]} - {config[option]}, reverse=True):
            done = self.evaluator.evaluate(run.source, config | {option: value})
            if done.record.good:
                done.add_to(run)
                return done.record.config
        return None
