"""Find the first launch that differs from the interpreter, freeze it, and find its first wrong line."""

from __future__ import annotations

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xnb.engine import controls
from xnb.engine.evaluate import Evaluation, Evaluator
from xnb.findings import blame
from xnb.findings.signature import corrupts_values, signature_of
from xnb.model.axes import ENV_PREFIX, Config, key_of
from xnb.model.controls import Blame, Controls
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, FrozenJob
from xnb.model.launches import FIRST_WRONG_LAUNCH, FrozenFacts, Sketch, WrongLine, frozen_source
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
        done = self.evaluator.evaluate(self.source, self.config, keep=self.kept)
        if done.record.good and self.evaluator.target.abilities.runs:
            how: dict[str, Any] = {"keep": self.kept, "repeats": controls.REPEATS}
            done = self.evaluator.evaluate(self.source, self.config, **how)
        return done

    def diagnosed(self, source: Source, done: Evaluation) -> tuple[Run, Controls | None, Blame]:
        """The blame takes the interpreter to be right, which the caller may know better."""
        run, record = self.evaluator.run_of(source, [done]), done.record
        if record.status == "out_of_resources":  # the error is all the evidence there is
            return run, None, "resources"
        found = run.controls[key_of(record.config)] = controls.run_controls(
            self.evaluator, run, record.config
        )
        return run, found, blame.judge(run, record, controls.with_witness(found)).blame

    def first_wrong_line(self) -> WrongLine | None:
        """It must have been run `alone`, and been wrong."""
        if not Path(self.kept, "wrong").exists():
            return None
        expected = self.evaluator.ask(self.source, FrozenJob("expect", self.config, self.kept))
        if expected.status != "pass" or not expected.found["sites"]:
            return None
        sites, places, store = (expected.found[name] for name in ("sites", "places", "store"))

        def watch(chosen: list[Any]) -> Answer:
            return self.evaluator.ask(
                self.source, FrozenJob("watch", self.config, self.kept, chosen)
            )

        together = watch(sites)
        if _still_fails(together) and together.found:
            return together.found[1]
        hidden, found = places[-1:] * (not expected.found["is_whole"]), None
        if not _still_fails(together):  # so each value is watched alone
            with ThreadPoolExecutor(self.evaluator.jobs) as threads:
                answers = list(threads.map(watch, ([site] for site in sites[:_MAX_ALONE])))
            first = next((at for at, e in enumerate(answers) if _still_fails(e) and e.found), None)
            unseen = (at for at in range(len(sites)) if not _still_fails(*answers[at : at + 1]))
            hidden = [places[at] for at in unseen if first is None or at < first]
            found = None if first is None else answers[first].found[1]
        if found is None and store is None:
            return None
        line: WrongLine = found if found else {"place": store}
        if hidden and hidden[0]["line"] != line["place"]["line"]:
            return line | {"place": hidden[0], "last": line["place"]}
        return line

    def portable(
        self, like: Record, culprit: Blame | None, name: str, *, only_cut: bool = False
    ) -> Portable | None:
        """Return the plainest form that fails alike. With a `culprit`, it must have that blame."""
        written = self.evaluator.ask(self.source, FrozenJob("sketches", self.config))
        sketches: list[Sketch] = written.found or []
        switches = {k: v for k, v in self.config.items() if k.startswith(ENV_PREFIX)}
        path = self.source.path and str(Path(self.source.path).with_name(f"{name}.py"))
        for sketch in sketches:
            if only_cut and sketch["config"]["n"] == self.facts["size"]:
                return None
            source = Source(name, sketch["text"], path)
            config = {k: v for k, v in self.config.items() if k in MAIN_OPTIONS}
            config |= sketch["config"] | switches
            try:
                repeats = controls.REPEATS if like.status == "flaky" else 1
                done = self.evaluator.evaluate(source, config, repeats=repeats)
            except XnbError:  # it does not load
                continue
            if not _fails_alike(done.record, like):
                continue
            run, _, its_own = self.diagnosed(source, done)
            if culprit in (None, its_own):
                passing = self._add_passing(run, config)
                return Portable(run, config, passing, sketch["lines"])
        return None

    def _add_passing(self, run: Run, failing: Config) -> Config | None:
        option, values = run.abilities.main_option
        if run.cells[key_of(failing)].metrics.get("cell_s", 0) > _SLOW_S:
            return None
        for value in sorted({values[0], values[-1]} - {failing[option]}, reverse=True):
            done = self.evaluator.evaluate(run.source, failing | {option: value})
            if done.record.good:
                run.plans.append({name: [each] for name, each in done.record.config.items()})
                run.cells[key_of(done.record.config)] = done.record
                run.artifacts |= done.artifacts
                return done.record.config
        return None


def _still_fails(answer: Answer | None = None) -> bool:
    return answer is not None and answer.status == "wrong" and not answer.stray


def _fails_alike(record: Record, like: Record) -> bool:
    both_corrupt = all(corrupts_values(each.status, each.cause) for each in (record, like))
    return both_corrupt or signature_of(record) == signature_of(like)


def located(evaluator: Evaluator, source: Source, record: Record) -> Record:
    """Return the record of a wrong result with its first wrong launch."""
    with evaluator.temporary_folder() as folder:
        suspect = next(Recorded(evaluator, source, record.config, folder).suspects(), None)
    if suspect is None:
        return replace(record, metrics=record.metrics | {FIRST_WRONG_LAUNCH: 0})
    return replace(
        record,
        kernel=suspect.facts["kernel"],
        lanes=record.lanes or (suspect.replayed.lanes if suspect.replayed else []),
        metrics=record.metrics | {FIRST_WRONG_LAUNCH: suspect.facts["number"]},
    )
