"""A session measures one case on one target, and keeps the results in one file.

`plan` or `resume` opens a run in that file. `measure` has the evaluator run the configurations
that lack a record, and `diagnose` adds the controls. Each result is stored as it arrives, so an
interrupted call resumes, and a finished sweep starts no worker.
"""

from __future__ import annotations

import copy
import functools
import math
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, cast

from xnb.engine import controls, identity, planning
from xnb.engine.diagnosis import diagnose, locate
from xnb.engine.evaluate import Evaluation, Evaluator, NotSent, Result, Work
from xnb.engine.options import Options
from xnb.files import StrPath, cache_dir
from xnb.findings.signature import signature_of, trial_of
from xnb.findings.trials import next_trials
from xnb.model.axes import Axes, Config, Key, check_refinable, grid, key_of, ordered
from xnb.model.controls import Controls
from xnb.model.errors import ClusterError, XnbError
from xnb.model.faults import ProbeFacts
from xnb.model.header import CaseFacts, CaseHeader, Header
from xnb.model.jobs import Device, Hello
from xnb.model.program import Program, Test
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS, version_key
from xnb.notes import explain_interrupt, notebook_kernel
from xnb.stamps import WRITTEN, FileStamps, fingerprint, merged_stamp
from xnb.store import lines
from xnb.store.journal import Store, launch_run
from xnb.store.modules import read_modules
from xnb.targets.target import Target


class Session(AbstractContextManager["Session"]):
    def __init__(
        self,
        source: Source,
        target: Target,
        options: Options,
        out: StrPath | None,
        tritons: Sequence[str] = (),
        cluster: Remote | None = None,
    ) -> None:
        """`tritons` are the values of the axis `triton`, if there is one. `target` has any of them.

        With a `cluster`, nothing runs on this machine, and `target` is the cluster's.
        """
        self.target, self.options, self._cluster = target, options, cluster
        self.evaluator = (
            cluster.evaluator(source, options)
            if cluster
            else Evaluator(target, options, many_sources=bool(source.program))
        )
        self._tritons = sorted(set(tritons), key=version_key)
        self._tests: list[Source] = []  # those that `beside` has made sessions for
        self._begin(source)
        self._keep = out is not None
        self._store = Store(out) if out is not None else _store_in_cache(self._identity)

    def _begin(self, source: Source) -> None:
        self.source = source
        helpers, by_version = self.evaluator.helpers_stamp(source), bool(self._tritons)
        self._identity = identity.identity(source, helpers, self.target, by_version=by_version)
        self._header: Header | None = None  # it names what this call runs, whatever the file says
        self._header_reads: FileStamps = {}  # a stored header holds only while these files do
        self._stored: Run
        self._outdated: set[Key] = set()
        self._modules_seen: set[str] = set()
        # What this call asked for. The file may hold more.
        self._plans: list[Axes] = []
        self._asked: dict[Key, None] = {}

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            if self._tests:  # their threads must store nothing of the workers that are now killed
                self._store.close()
            if isinstance(self.evaluator, Evaluator):
                self.evaluator.close()
            if error is None and not self._keep:
                self._store.path.unlink(missing_ok=True)
        finally:
            self._store.close()
        if isinstance(error, KeyboardInterrupt) and (self._plans or self._tests):
            results = "The results so far" if self._tests else _results_so_far(self.result())
            line = f"Interrupted. {results} are in {self._store.path}, and the same call resumes."
            explain_interrupt(error, line)
            if notebook_kernel() is None:
                print(f"\nxnb: {line}", file=sys.stderr)

    @property
    def path(self) -> Path | None:
        return self._store.path if self._keep else None

    def result(self) -> Run:
        """Return the configurations that were asked for, as far as they are measured."""
        assert self._header
        asked = [key for key in self._asked if key not in self._outdated]
        return replace(self._stored.narrowed(self._plans, asked), header=self._header)

    # Opening a run

    def plan(
        self, given: Axes, probe: ProbeFacts | None, refine: str | None, grids: Sequence[Axes] = ()
    ) -> list[Axes]:
        """Check the axes against the case, open the run that they belong to, and return its grids."""
        header, runs = self.learn(given), self._store.runs
        plans = planning.plans_for(header["case"], given, self.target, probe, grids)
        axes = planning.axes_of(plans)
        if refine is not None:
            check_refinable(axes, refine)
        extras = {"probe": probe, "program": self.source.program}
        present = {name: value for name, value in extras.items() if value}
        run_id = fingerprint(self._identity, sorted(axes), present, self.options.repeats)
        while run_id in runs and run_id not in self._valid_runs:  # a file that it read has changed
            run_id = fingerprint(run_id)
        new: list[lines.Line] = [lines.plan_line(run_id, p, self._header_reads) for p in plans]
        if run_id not in runs:
            header.update({"id": run_id, "axes": list(axes), "options": self.options.stored()})
            header.pop("probe", None)
            if probe:
                header["probe"] = probe
            self._store.append(header, *new)
        elif list(runs)[-1] != run_id or runs[run_id].plans[-len(plans) :] != plans:
            self._store.append(*new)
        self._open(run_id)
        self._store_reads()
        self._header = identity.as_run_here(self._stored.header, self.source, self.target)
        self._plans = plans
        self._asked = {key_of(config): None for each in plans for config in grid(each)}
        identity.note_swept_here(self._header, self.result().tritons)
        return plans

    def learn(self, given: Axes) -> Header:
        """Return the case's header: from the file if it still holds, or else from a worker."""
        if self._header is None:
            if known := [run for run in self._valid_runs.values() if _was_asked(run, given)]:
                self._header = identity.as_run_here(known[0].header, self.source, self.target)
                self._header_reads = dict(known[0].reads)
            else:
                self._header = self._new_header(given)
            self.source = replace(self.source, program=self._header["case"].get("program"))
        return self._header

    @functools.cached_property
    def _valid_runs(self) -> dict[str, Run]:
        """The file's runs of this case on this toolchain, whose inputs have not changed since."""
        runs = list(self._store.runs.values())
        same_case = [run for run in runs if run.header.get("identity") == self._identity]
        return {run.id: run for run in same_case if not identity.changed_reads(run, self.source)}

    def _new_header(self, given: Axes) -> Header:
        header = identity.new_header(self.source, self.target, self._describe(), self._identity)
        if self.source.program:
            survey = functools.partial(_survey, given)
            ((_, found),) = self.evaluator.each(self.source, [{}], survey)
            header["case"].update(cast(CaseHeader, found))
        if self._tritons:
            del header["target"]["triton"]
            header["environment"] = identity.without_triton(header["environment"])
        if self._cluster:
            facts = self._cluster.facts
            header["target"]["cluster"] = identity.without_triton(facts) if self._tritons else facts
        return header

    def _describe(self) -> Hello:
        """Ask a worker about the case. Of several versions, the newest that loads it answers."""
        errors = []
        for version in self._tritons[::-1] or (self.target.triton,):
            reply = self._greet(version, expected_cells=sys.maxsize)
            if isinstance(reply, Hello):
                return reply
            errors.append(reply)
        raise errors[0]

    def _greet(self, version: str | None, expected_cells: int) -> Hello | XnbError:
        """Start the workers. If only that version cannot load the case, return the error."""
        self._use(version)
        try:
            return self.evaluator.describe(self.source, expected_cells)
        except XnbError as error:
            if not self._tritons or isinstance(error, ClusterError | NotSent):
                raise
            return error

    def _use(self, version: str | None) -> None:
        if version != self.evaluator.target.triton:
            self.evaluator.use_triton(identity.require_exact(version))

    @classmethod
    def resume(
        cls,
        run: Run,
        out: StrPath | None,
        max_timeout: float = math.inf,
        cluster: Remote | None = None,
    ) -> Session:
        """Return a session that carries on with a run that was made earlier."""
        target = cluster.target if cluster else identity.target_as_swept(run, install=True)
        options = Options(**run.header["options"])
        options = replace(options, timeout=min(options.timeout, max_timeout))
        tritons = run.tritons if TRITON_AXIS in run.header["axes"] else []
        session = cls(run.source, target, options, out, tritons, cluster)
        try:
            identity.require_as_swept(run, session.evaluator.helpers_stamp(run.source), target)
            if out is None or run.id not in session._store.runs:
                session._store.append(*lines.lines_of(run))
            session._open(run.id)
        except BaseException:
            session._store.close()
            raise
        session._header = run.header
        session._plans, session._asked = run.plans, dict.fromkeys(run.cells)
        return session

    def _open(self, run_id: str) -> None:
        self._stored = self._store.runs[run_id]
        if not isinstance(self.evaluator, Evaluator):
            self.evaluator.carry_on(self._stored)

    # Measuring

    def measure(self, configs: Iterable[Config], *, again: bool = False) -> Iterator[Record]:
        """Measure the configurations that lack a record, and yield each record once it is stored."""
        by_key = {key_of(config): config for config in configs}
        self._asked |= dict.fromkeys(by_key)
        missing = [config for config in by_key.values() if again or not self.is_done(config)]
        for done in self._evaluations(missing):
            self._store_reads()
            stored = self._stored.artifacts
            new = {name: data for name, data in done.artifacts.items() if name not in stored}
            self._store.append(*lines.cell_lines(self._stored, done.record, new))
            self._outdated.discard(key_of(done.record.config))
            yield done.record

    def is_done(self, config: Config) -> bool:
        record = self._stored.cells.get(key_of(config))
        if record is None or key_of(config) in self._outdated:
            return False
        if record.cause == "host_memory" or (record.status, record.phase) == ("invalid", "startup"):
            return False  # both may depend on the moment
        return record.metrics.get("timeout_s", math.inf) >= self.options.timeout

    def measure_anew(self) -> None:
        """Count the records that the file has so far as missing."""
        self._outdated = set(self._stored.cells)
        if self._stored.trials:
            self._store.append(lines.trials_line(self._stored, []))

    def _evaluations(self, configs: list[Config]) -> Iterator[Evaluation]:
        if problem := self.source.facts.get("problem"):
            yield from (_not_started(config, "case_error", problem) for config in configs)
            return
        evaluate = functools.partial(_evaluate, self.source.program)
        risky = self._stored.header.get("probe", {}).get("risky", {})
        for version, batch in self._by_version(configs):
            if isinstance(error := self._greet(version, len(batch)), XnbError):
                message = f"The case does not start on Triton {version}: {error}"[:2000]
                yield from (_not_started(config, "triton_version", message) for config in batch)
                continue
            # Risky forms go last: after a fault, some devices fail every later launch.
            for is_risky in (False, True):
                if part := [each for each in batch if (each.get("form") in risky) == is_risky]:
                    yield from (d for _, d in self.evaluator.each(self.source, part, evaluate))

    def _by_version(self, configs: list[Config]) -> list[tuple[str | None, list[Config]]]:
        """Group the configurations by their Triton. The one in use is first, as it has workers."""
        in_use = self.evaluator.target.triton
        if not self._tritons:
            return [(in_use, configs)] if configs else []
        versions = ordered(config[TRITON_AXIS] for config in configs)
        versions.sort(key=lambda version: version != in_use)
        return [(str(v), [each for each in configs if each[TRITON_AXIS] == v]) for v in versions]

    def _store_reads(self) -> None:
        """Store the stamps of the files that the case has read, and the source of its modules."""
        run, new = self._stored, {}
        for name, stamp in self.evaluator.reads(self.source).items():
            merged = merged_stamp(run.reads.get(name), stamp)
            if merged != run.reads.get(name, WRITTEN):  # what it only writes need not be stored
                new[name] = merged
        if new:
            self._store.append(lines.plan_line(run.id, run.plans[-1], new))
        if len(self._tests) > 1:  # each would store the whole library again
            return
        files = {name for name in run.reads if name.endswith(".py") and run.reads[name] != WRITTEN}
        if isinstance(self.evaluator, Evaluator):
            files.update(self.evaluator.imported(self.source))
        paths = (self.source.folder() / name for name in sorted(files - self._modules_seen))
        if modules := read_modules(paths, run.modules):
            self._store.append(lines.modules_line(run, modules))
        self._modules_seen |= files

    def trace_boundary(self, plans: list[Axes]) -> Iterator[Record]:
        """Measure only the configurations that trace the edge between passing and failing."""
        # One version at a time: a search takes many steps, and each change starts new workers.
        parts: list[Axes] = [{**axes, TRITON_AXIS: [v]} for v in self._tritons for axes in plans]
        for part in parts or plans:
            for batch in planning.trace_boundary(part, self._record):
                yield from self.measure(batch)

    def refine(self, axis: str) -> Iterator[Record]:
        """Bisect each edge along the axis."""
        run = self.result()
        for part in [run.on_triton(version) for version in self._tritons] or [run]:
            for batch in planning.refine_edges(part, axis, self._record):
                yield from self.measure(batch)

    def _record(self, config: Config) -> Record:
        return self._stored.cells[key_of(config)]

    # Diagnosing

    def locate(self, run: Run, configs: list[Config]) -> Iterator[Config]:
        """Find the first wrong launch of each, so that failures in different ones are told apart."""
        for config, record in self._examine(locate, run, configs):
            self._store.append(*lines.cell_lines(self._stored, record, {}))
            yield config

    def diagnose(self, run: Run, configs: Iterable[Config]) -> Iterator[Config]:
        """Run the controls, and yield each configuration once it has them."""
        # The file may have had controls added since `run` was read.
        missing = [config for config in configs if key_of(config) not in self._stored.controls]
        for config, found in self._examine(diagnose, run, missing):
            self.keep_controls(config, found)
            yield config

    def _examine(
        self, step: Callable[[Evaluator, Run, Config], Result], run: Run, configs: list[Config]
    ) -> Iterator[tuple[Config, Result]]:
        if configs:
            identity.require_same_reads(run)
        # No step needs the IR, which is most of what a cluster would be sent.
        work = functools.partial(_on_run, step, replace(run, artifacts={}))
        for version, batch in self._by_version(configs):
            self._use(version)
            yield from self.evaluator.each(self.source, batch, work)

    def test_rules(self) -> Iterator[Record]:
        """Measure a few configurations outside the grid, and store them apart from it."""
        identity.require_same_reads(self.result())
        while configs := next_trials(self.result()):
            records = {}
            for done in self._evaluations(configs):
                records[key_of(done.record.config)] = done.record
                yield done.record
            trials = [trial_of(records[key_of(config)]) for config in configs]
            self._store.append(lines.trials_line(self._stored, self._stored.trials + trials))

    def rerun(self, config: Config) -> Record:
        """Measure a configuration again. A sweep that was diagnosed is still diagnosed afterwards."""
        key = key_of(config)
        before, found = self._stored.cells.get(key), self._stored.controls.get(key)
        (record,) = self.measure([config], again=True)
        if before is None or found is None or identity.changed_reads(self._stored, self.source):
            return record
        # Controls explain one failure. Other wrong values are another, and may show a race.
        sizes = ("max_abs_error", "wrong_elements")
        same_size = all(before.metrics.get(name) == record.metrics.get(name) for name in sizes)
        if same_size and signature_of(before).matches(signature_of(record)):
            self._store.append(lines.controls_line(self._stored, config, found))
        else:
            list(self.diagnose(self.result(), controls.undiagnosed(self.result())))
        return record

    def keep_controls(self, config: Config, found: Controls) -> None:
        self._store.append(lines.controls_line(self._stored, config, found))
        if "case" in found.get("launch", {}) and not self._cluster:
            frozen = launch_run(found["launch"])
            identity.note_swept_here(frozen.header, frozen.tritons)

    def keep(self, line: lines.Line) -> None:
        """Store what another tool has found out about this run."""
        self._store.append(line)

    # Suites: the source names tests, and each of them gets a session of its own

    def tests(self) -> list[Test]:
        """Return what pytest collects for this source."""
        return self._describe().tests

    def beside(self, test: Source) -> Session:
        """Return a session for one of those tests. It shares this one's file, and needs no closing."""
        session = copy.copy(self)
        if self._cluster:
            session.evaluator = self._cluster.evaluator(test, self.options)
        elif isinstance(self.evaluator, Evaluator) and not self._tritons:
            self.evaluator.tests = self.source
        session._begin(test)
        self._tests.append(test)
        return session

    @property
    def jobs_at_once(self) -> int:
        """How many tests may be swept side by side."""
        if isinstance(self.evaluator, Evaluator) and not self._tritons:
            return self.evaluator.jobs
        return 1

    def give_up(self, given: Axes, problem: str) -> None:
        """Note that this test cannot be run. Its records then say why."""
        assert self.source.program
        option, values = self.target.abilities.main_option
        facts: CaseFacts = {"space": {} if given else {option: [values[0]]}, "required": []}
        facts |= {"accepted": list(given), "program": self.source.program | {"problem": problem}}
        hello = Hello(facts, Device())
        self._header = identity.new_header(self.source, self.target, hello, self._identity)
        self.source = replace(self.source, program=facts["program"])

    @property
    def has_given_up(self) -> bool:
        return "problem" in self.source.facts


class Remote(Protocol):
    """Other machines that measure in this one's place. cluster/ provides them."""

    target: Target
    facts: dict[str, str]  # what they all have in common

    def evaluator(self, source: Source, options: Options) -> RemoteEvaluator: ...


class RemoteEvaluator(Protocol):
    """The methods of Evaluator that a session uses, for one source on those machines."""

    target: Target

    def use_triton(self, version: str) -> None: ...
    def helpers_stamp(self, source: Source) -> str: ...
    def reads(self, source: Source) -> FileStamps: ...
    def describe(self, source: Source, expected_cells: int) -> Hello: ...
    def each(
        self, source: Source, configs: list[Config], work: Work[Result]
    ) -> Iterator[tuple[Config, Result]]: ...

    def carry_on(self, run: Run) -> None:
        """From here on, use only machines with that run's device."""


# These three are work for `each`. They are no closures, since a cluster gets them pickled.


def _survey(given: Axes, evaluator: Evaluator, source: Source, _: Config) -> CaseFacts:
    return evaluator.survey(source, given)


def _evaluate(
    program: Program | None, evaluator: Evaluator, source: Source, config: Config
) -> Evaluation:
    source = replace(source, program=program)  # a cluster's does not say where the axes are
    return evaluator.evaluate(source, config, repeats=evaluator.options.repeats)


def _on_run(
    step: Callable[..., Result], run: Run, evaluator: Evaluator, source: Source, config: Config
) -> Result:
    return step(evaluator, identity.with_source(run, source), config)


def _was_asked(run: Run, given: Axes) -> bool:
    """Return whether the run's header knows these axes. A program is searched only for those given."""
    program = run.program
    return program is None or (program.get("given") == sorted(given) and "problem" not in program)


def _not_started(config: Config, cause: str, message: str) -> Evaluation:
    return Evaluation(Record(config, "invalid", cause, message, phase="startup"), {})


def _results_so_far(run: Run) -> str:
    done = f"{len(run.cells):,} of {len(run.cells) + run.unmeasured:,} configurations measured"
    diagnosed = "" if run.unmeasured else f", {len(run.controls):,} diagnosed"
    return f"The results so far ({done}{diagnosed})"


def _store_in_cache(name: str) -> Store:
    """Open a file in the cache, so that a call which names no file can resume too."""
    folder = cache_dir() / "unfinished"
    try:
        return Store(folder / f"{name}.jsonl")
    except XnbError:  # another call has it
        return Store(folder / f"{uuid.uuid4().hex}.jsonl")
