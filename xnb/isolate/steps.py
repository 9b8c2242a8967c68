"""Isolate each finding of a sweep in turn, and store what is known when the time is up."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from xnb.engine import controls
from xnb.engine.diagnosis import diagnose
from xnb.engine.evaluate import Evaluator
from xnb.engine.identity import note_swept_here, require_same_reads, target_as_swept
from xnb.engine.options import Options
from xnb.engine.parallel import OutOfTime
from xnb.engine.pool.machine import default_jobs
from xnb.engine.session import Session
from xnb.files import StrPath, user_path, write_new
from xnb.findings import blame, edges, groups
from xnb.findings.evidence import results_vary
from xnb.findings.wording import counted
from xnb.isolate.checker import Checked, Checker
from xnb.isolate.clock import Clock
from xnb.isolate.draft import last_line
from xnb.isolate.ir_edits import operations
from xnb.isolate.passes import find_passes
from xnb.isolate.shrink import Shrinker, first_draft
from xnb.isolate.starts import starts
from xnb.isolate.subject import Subject
from xnb.isolate.versions import check_wanted, find_versions
from xnb.model.axes import Config, clean_values, key_of
from xnb.model.isolation import Isolation, Shrinking
from xnb.model.records import Record, Run
from xnb.model.versions import TRITON_AXIS
from xnb.notes import explain_interrupt, say
from xnb.pysource import trees
from xnb.pysource.reading import helper_modules
from xnb.store import lines
from xnb.store.journal import small_run
from xnb.store.lines import lines_of
from xnb.views.progress import Bar

_NO_KERNEL = "Only its sizes could be shrunk, because the kernel's source is not in the test case."
_NO_TIME = "It was not shrunk, because it was stopped before the first step."


def unshrunk(run: Run, group: list[Record]) -> Isolation:
    """Return the isolation that a finding starts with, whose small case is the sweep's own."""
    record = _starting_point(run, group)
    passing = _good_neighbour(run, record)
    configs = [each.config for each in (record, passing) if each]
    plans = [{name: [value] for name, value in config.items()} for config in configs]
    part = dataclasses.replace(run.narrowed(plans, map(key_of, configs)), trials=[], isolations={})
    count = count_statements(run, run.source.text)
    return {
        "config": record.config,
        "status": record.status,
        "cause": record.cause,
        "blame": blame.of_group(run, group).blame,
        "small": list(map(dict, lines_of(part))),
        "failing": record.config,
        "passing": passing.config if passing else None,
        "shrinking": Shrinking(
            original=run.source.text,
            kept_lines=[],
            offending_line=None,
            statements_before=count,
            statements_after=count,
            candidates=0,
            seconds=0,
            note=_NO_TIME,
        ),
    }


def shrunk(
    earlier: Isolation, best: Checked, original: str, candidates: int, seconds: float
) -> Isolation:
    """Return the isolation with `best` as its small case, unless an earlier call got further."""
    count, before = count_statements(best.run, best.draft.text), earlier["shrinking"]
    if before["candidates"] and before["statements_after"] < count:
        return earlier
    found = earlier.copy()
    if best.run.source.text != small_run(earlier).source.text:  # these were for another kernel
        found.pop("passes", None)
        found.pop("versions", None)
    found["small"] = list(map(dict, lines_of(best.run)))
    found["failing"], found["passing"] = best.draft.failing, best.draft.passing
    found["shrinking"] = Shrinking(
        original=original,
        kept_lines=[] if best.draft.verbatim else _kept_lines(original, best.draft.tree),
        offending_line=next(iter(best.offending), None),
        statements_before=count_statements(best.run, original),
        statements_after=count,
        candidates=candidates,
        seconds=round(seconds, 1),
        note="" if best.draft.verbatim or trees.kernels(best.draft.tree) else _NO_KERNEL,
    )
    return found


def count_statements(run: Run, text: str) -> int:
    is_ir = "compile_only" in run.header["case"]
    return operations(text) if is_ir else trees.count_statements(ast.parse(text))


def _starting_point(run: Run, group: list[Record]) -> Record:
    """Return the smallest configuration from which the finding has its blame."""
    wanted = blame.of_group(run, group).blame
    for record in group:
        found = run.controls.get(key_of(record.config))
        if found and blame.judge(run, record, found).blame == wanted:
            return record
    return group[0]


def _good_neighbour(run: Run, record: Record) -> Record | None:
    """Return a passing neighbour. One with the same inputs can confirm the interpreter."""
    run = run.on_triton(run.triton_of(record.config))
    problem = {name: value for name, value in record.config.items() if edges.is_problem(run, name)}
    alike = [key for key, other in run.cells.items() if problem.items() <= other.config.items()]
    nearest = edges.nearest_passing(run.narrowed(run.plans, alike), record, run.axes)
    return nearest or edges.nearest_passing(run, record)


def _kept_lines(original: str, small: ast.Module) -> list[int]:
    left = [each for kernel in trees.kernels(small) for each in trees.statements(kernel)]
    kept = {line for each in left for line in trees.origins(each)}
    found = [each for each in trees.statements(ast.parse(original)) if each.lineno in kept]
    return sorted({line for each in found for line in range(each.lineno, last_line(each) + 1)})


_MIN_TIMEOUT_S, _SLOWER = 20, 10  # a candidate that is so much slower than the original has hung
_NOT_AGAIN = "It was not shrunk, because it did not fail in the same way when it was run again."
_NO_LAUNCH = "It was not shrunk, because no single launch shows the failure."
_FIRST_SHARE = 0.7  # of the time that is left, for a step that others follow
_OF_THE_COMPILER = ("compiler", "unknown", "resources")  # the others have no pass and no version


def isolate_findings(
    session: Session,
    triton: str | Iterable[str] | None,
    seconds: float,
    progress: bool,
    only: list[Record] | None = None,
) -> None:
    """Isolate each finding of the session's sweep, or `only` the one with those records."""
    clock = Clock(time.monotonic() + seconds, session.options.jobs or default_jobs())
    wanted = None
    if triton is not None:
        listed = clean_values(TRITON_AXIS, triton) if triton else []
        wanted = check_wanted(session.target, list(map(str, listed)))
    require_same_reads(session.result())
    found = [only] if only else groups.group_failures(session.result())[: groups.MAX_RULES]
    if not found:
        say("no configuration fails, so there is nothing to isolate.")
    try:
        for done, group in enumerate(found):
            title = session.source.name
            if len(found) > 1:
                title += f" ({done + 1} of {len(found)})"
            share = clock.share(1 / (len(found) - done))
            with Bar(f"Diagnosing {title}", None, "configurations", progress) as bar:
                diagnose_group(session, group, share.share(0.5), bar)
            _Job(session, group, title, progress).do(wanted, share)
    except KeyboardInterrupt as interrupt:
        explain_interrupt(interrupt, "Interrupted. The smallest kernel so far is kept.")
        raise


def diagnose_group(session: Session, group: list[Record], clock: Clock, bar: Bar) -> None:
    """Diagnose one finding as Sweep.diagnose does, but within the time."""
    run, members = session.result(), {key_of(record.config) for record in group}
    missing = [config for config in controls.undiagnosed(run) if key_of(config) in members]
    with contextlib.suppress(OutOfTime):
        for triton in dict.fromkeys(map(run.triton_of, missing)):
            configs = [config for config in missing if run.triton_of(config) == triton]
            target = target_as_swept(run, configs[0], install=True)
            with Evaluator(target, session.options, many_sources=bool(run.program)) as evaluator:
                work = functools.partial(diagnose, evaluator, run)
                for config, found in clock.each(configs, work):
                    session.keep_controls(config, found)
                    bar.step()


def impatient(options: Options, original: Record) -> Options:
    """Return the options with a time limit that suits changed copies of the original."""
    if original.status == "timeout":
        return options
    enough = _MIN_TIMEOUT_S + _SLOWER * original.metrics.get("cell_s", math.inf)
    return dataclasses.replace(options, timeout=min(options.timeout, enough))


class _Job:
    """Isolates one finding. What an earlier call has finished is not done again."""

    def __init__(self, session: Session, group: list[Record], title: str, progress: bool) -> None:
        self._session, self._title, self._progress = session, title, progress
        self._run = run = session.result()
        self._found = found = unshrunk(run, group)
        self._target = target_as_swept(run, found["config"], install=True)
        varies = any(results_vary(each, run.controls.get(key_of(each.config))) for each in group)
        self._repeats = controls.REPEATS if varies else 1
        self._original = self._small()
        self._earlier = earlier = run.isolations.get(key_of(found["config"]))
        if earlier and all(earlier[name] == found[name] for name in ("status", "cause", "blame")):
            self._found = earlier.copy()

    def do(self, wanted: list[str] | None, clock: Clock) -> None:
        was_stopped = self._found.pop("stopped", None)
        asks_compiler = self._found["blame"] in _OF_THE_COMPILER and self._run.abilities.compiles
        try:
            if was_stopped or not self._found["shrinking"]["candidates"]:
                self._shrink(clock.share(_FIRST_SHARE if asks_compiler else 1))
            has_passes = "passes" in self._found and self._found["passes"]["complete"]
            if asks_compiler and not has_passes:
                self._find_passes(clock.share(1 if wanted == [] else _FIRST_SHARE))
            has_versions = "versions" in self._found and not was_stopped
            if wanted or (wanted is None and asks_compiler and not has_versions):
                self._find_versions(wanted, clock)
        except KeyboardInterrupt:
            self._found["stopped"] = "interrupt"
            raise
        finally:
            if self._found != self._earlier:
                self._session.keep(lines.isolation_line(self._run, self._found))

    @contextlib.contextmanager
    def _stage(self, what: str, unit: str) -> Iterator[Bar]:
        try:
            with Bar(f"{what} {self._title}", None, unit, self._progress) as bar:
                yield bar
        except OutOfTime:
            self._found["stopped"] = "time"

    def _small(self) -> Subject:
        run, passing = small_run(self._found), self._found["passing"]
        record = run.cells[key_of(self._found["failing"])]
        record = dataclasses.replace(record, config=_without_version(record.config))
        return Subject(run.source, record, passing and _without_version(passing), self._repeats)

    def _evaluator(self) -> Evaluator:
        options = impatient(self._session.options, self._original.record)
        return Evaluator(self._target, options, many_sources=True)

    def _shrink(self, clock: Clock) -> None:
        began, is_ir = time.monotonic(), "compile_only" in self._run.header["case"]
        with self._stage("Shrinking", "candidates") as bar, self._evaluator() as evaluator:
            clock.call(lambda: evaluator.describe(self._original.source))
            start = clock.call(lambda: self._start(evaluator, is_ir))
            if start is None:
                is_logic = self._run.program and self._found["blame"] != "compiler"
                note = _NO_LAUNCH if is_logic else _NOT_AGAIN
                self._found["shrinking"] = self._found["shrinking"] | {"note": note}
                return
            original, shrinker = start
            try:
                for best in shrinker.steps(clock):
                    count = count_statements(self._run, best.draft.text)
                    bar.step(f"{counted(count, 'statement')} left")
            finally:
                best, seconds = shrinker.best, time.monotonic() - began
                self._found = shrunk(self._found, best, original, shrinker.tried, seconds)
                note_swept_here(best.run.header, best.run.tritons)

    def _start(self, evaluator: Evaluator, is_ir: bool) -> tuple[str, Shrinker] | None:
        found = self._run.controls.get(key_of(self._found["config"]))
        launch = found.get("launch") if found else None
        for start in starts(evaluator, self._run, self._original, launch):
            checker, is_own = Checker(evaluator, start.subject), start.subject is self._original
            if first := first_draft(
                checker, start, is_ir, None if is_own else self._found["blame"]
            ):
                return start.original, Shrinker(checker, first)
        return None

    def _find_passes(self, clock: Clock) -> None:
        with self._stage("Skipping passes for", "tried") as bar, self._evaluator() as evaluator:
            for passes in find_passes(evaluator, self._small(), self._original, clock):
                self._found["passes"] = passes
                bar.step()

    def _find_versions(self, wanted: list[str] | None, clock: Clock) -> None:
        with self._stage("Trying versions for", "tried") as bar:
            options = self._session.options
            for versions in find_versions(self._target, options, self._small(), wanted, clock):
                self._found["versions"] = versions
                bar.step()


def _without_version(config: Config) -> Config:
    return {name: value for name, value in config.items() if name != TRITON_AXIS}


def write_case(small: Run, number: int, folder: StrPath) -> Path:
    """Write the small case of finding `number`. A file that holds anything else is kept."""
    source = small.source
    stem = "".join(c if c.isalnum() else "_" for c in source.name.removesuffix("_small"))[:100]
    stem += "_small" if number == 1 else f"_small_{number}"
    user_path(folder).mkdir(parents=True, exist_ok=True)
    files = (user_path(folder) / f"{stem}{'_new' * more}.py" for more in itertools.count())
    file = write_new(files, source.text)
    beside = [*small.reads, *(f"{name}.py" for name in helper_modules(source.text))]
    beside += helper_modules(source.text)
    if needed := [
        n for n in beside if not Path(n).is_absolute() and (source.folder() / n).exists()
    ]:
        say(f"{file.name} needs {', '.join(needed)} beside it, from {source.folder()}.")
    return file
