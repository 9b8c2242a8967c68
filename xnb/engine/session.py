"""One case on one target with one results file: measure what is missing, and keep the rest."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from xnb.cluster.batches import ClusterEvaluator
from xnb.cluster.machines import Cluster
from xnb.cluster.parcel import NotSent
from xnb.engine import controls
from xnb.engine import planning as search
from xnb.engine.diagnosis import diagnose
from xnb.engine.evaluate import Evaluation, Evaluator
from xnb.engine.identity import (
    changed_reads,
    identity,
    new_header,
    note_swept_here,
    require_as_swept,
    require_exact,
    require_same_reads,
    target_as_swept,
    with_source,
    without_triton,
)
from xnb.engine.launches import located
from xnb.engine.options import Options
from xnb.engine.planning import axes_of, for_vendor, plans_for
from xnb.engine.pool.machine import default_jobs
from xnb.files import StrPath, cache_dir
from xnb.findings.scope import trial_of
from xnb.findings.signature import signature_of
from xnb.findings.trials import next_trials
from xnb.model.axes import (
    Axes,
    Config,
    Key,
    Value,
    check_refinable,
    grid,
    key_of,
    ordered,
)
from xnb.model.controls import Controls
from xnb.model.errors import ClusterError, XnbError
from xnb.model.faults import ProbeFacts
from xnb.model.header import CaseFacts, CaseHeader, Header
from xnb.model.jobs import Device, Hello
from xnb.model.modules import read_modules
from xnb.model.program import FOUND_BY_RUNNING, Program, Test
from xnb.model.records import Record, Run
from xnb.model.source import Source
from xnb.model.versions import TRITON_AXIS, version_key
from xnb.notes import explain_interrupt, notebook_kernel
from xnb.stamps import WRITTEN, FileStamps, fingerprint, merged_stamp
from xnb.store import lines
from xnb.store.journal import Store, launch_run
from xnb.targets.target import Target


class Session:
    """A finished sweep starts no worker. `plan` or `resume` opens the run."""

    def __init__(
        self,
        source: Source,
        target: Target,
        options: Options,
        out: StrPath | None,
        tritons: Sequence[str] = (),
        cluster: Cluster | None = None,
    ) -> None:
        """`tritons` are the values of the axis `triton`, if there is one. `target` has any of them.

        With a `cluster`, nothing runs on this machine, and `target` is the cluster's.
        """
        self.target, self.options = target, options
        self._cluster = cluster
        self.evaluator = (
            ClusterEvaluator(cluster, source, options)
            if cluster
            else Evaluator(target, options, many_sources=bool(source.program))
        )
        self._tritons = sorted(set(tritons), key=version_key)
        self._others: list[Session] = []
        self._begin(source)
        self._keep = out is not None
        self._store = Store(out) if out is not None else _store_in_cache(self._identity)

    def _begin(self, source: Source) -> None:
        self.source = source
        helpers = self.evaluator.helpers_stamp(source)
        self._identity = identity(source, helpers, self.target, by_version=bool(self._tritons))
        self._learnt: tuple[Header, FileStamps] | None = None
        self._is_one_of_many = False
        self._stored: Run
        self._header: Header  # names what this call runs, whatever the file's own says
        self._outdated: set[Key] = set()
        self._modules_seen: set[str] = set()
        # What this call asked for. The file may hold more.
        self._plans: list[Axes] = []
        self._asked: dict[Key, None] = {}

    def tests(self) -> list[Test]:
        """Return what pytest collects for this source."""
        return self._describe().tests

    def beside(self, test: Source) -> Session:
        """Return a session for one of those tests. It shares this one's file, and needs no closing."""
        session = copy.copy(self)
        if self._cluster:
            session.evaluator = ClusterEvaluator(self._cluster, test, self.options)
        elif self._tritons:
            session.evaluator = Evaluator(self.target, self.options, many_sources=True)
        elif isinstance(self.evaluator, Evaluator):
            self.evaluator.tests = self.source
        session._begin(test)
        session._is_one_of_many = True
        self._others.append(session)
        return session

    @property
    def jobs_at_once(self) -> int:
        """How many tests may be swept side by side."""
        shares = isinstance(self.evaluator, Evaluator) and not self._tritons
        return (self.options.jobs or default_jobs()) if shares else 1

    def rest(self) -> None:
        """End the workers that only this test has."""
        if self._tritons and not self._cluster:
            self.evaluator.close()
            self.evaluator = Evaluator(self.target, self.options, many_sources=True)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            if self._others:  # their threads must store nothing of the workers that are now killed
                self._store.close()
            for session in (self, *self._others):
                session.evaluator.close()
            if error is None and not self._keep:
                self._store.path.unlink(missing_ok=True)
        finally:
            self._store.close()
        if isinstance(error, KeyboardInterrupt) and (self._plans or self._others):
            line = f"Interrupted. {self._work_done()}, and the same call resumes."
            explain_interrupt(error, line)
            if notebook_kernel() is None:
                print(f"\nxnb: {line}", file=sys.stderr)

    def _work_done(self) -> str:
        if self._others:
            return f"The results so far are in {self._store.path}"
        run = self.result()
        done = f"{len(run.cells):,} of {len(run.cells) + run.unmeasured:,} configurations measured"
        if not run.unmeasured:
            done += f", {len(run.controls):,} diagnosed"
        return f"The results so far ({done}) are in {self._store.path}"

    @property
    def path(self) -> Path | None:
        return self._store.path if self._keep else None

    def result(self) -> Run:
        """The cells that were asked for, as far as they are measured."""
        asked = [key for key in self._asked if key not in self._outdated]
        return dataclasses.replace(self._stored.narrowed(self._plans, asked), header=self._header)

    def learn(self, given: Axes) -> Header:
        """Return the case's header: from the file if it still holds, or else from a worker."""
        if self._learnt is None:
            known = [run for run in self._current_runs().values() if _was_asked(run, given)]
            if known:
                self._learnt = self._as_run_here(known[0].header), dict(known[0].reads)
            else:
                self._learnt = self._new_header(given), {}
                self.rest()
            self.source = dataclasses.replace(
                self.source, program=self._learnt[0]["case"].get("program")
            )
        return self._learnt[0]

    def give_up(self, given: Axes, problem: str) -> None:
        """For a test that cannot be run. It then gets a record that says why."""
        assert self.source.program
        option, values = self.target.abilities.main_option
        facts: CaseFacts = {"space": {} if given else {option: [values[0]]}, "required": []}
        facts |= {"accepted": list(given), "program": self.source.program | {"problem": problem}}
        self._learnt = (
            new_header(self.source, self.target, Hello(facts, Device()), self._identity),
            {},
        )
        self.source = dataclasses.replace(self.source, program=facts["program"])

    @property
    def has_given_up(self) -> bool:
        return "problem" in self.source.facts

    def _current_runs(self) -> dict[str, Run]:
        runs = dict(self._store.runs).values()
        same_case = [run for run in runs if run.header.get("identity") == self._identity]
        return {run.id: run for run in same_case if not changed_reads(run, self.source)}

    def plan(
        self, given: Axes, probe: ProbeFacts | None, refine: str | None, grids: Sequence[Axes] = ()
    ) -> list[Axes]:
        """Check the axes against the case, and open the run that they belong to."""
        header, runs, current = self.learn(given), self._store.runs, self._current_runs()
        assert self._learnt
        if problem := header["case"].get("unknown", {}).get("kernel"):
            raise XnbError(problem)
        plans = plans_for(header["case"], given, self.target.name, grids)
        if probe and not probe.get("own_case"):
            plans = for_vendor(plans, given, self.target.abilities, probe)
        axes = axes_of(plans)
        if refine is not None:
            check_refinable(axes, refine)
        run_id = self._run_id(axes, probe, outdated=dict(runs).keys() - current.keys())
        new: list[lines.Line] = []
        if run_id not in runs:
            header.update({"id": run_id, "axes": list(axes), "options": self.options.stored()})
            header.pop("probe", None)
            if probe:
                header["probe"] = probe
            new.append(header)
        if list(runs)[-1:] != [run_id] or runs[run_id].plans[-len(plans) :] != plans:
            # A header that is taken over holds only while the files behind it do.
            reads = self._learnt[1]
            self._store.append(
                *new, *(lines.plan_line(run_id, each, dict(reads)) for each in plans)
            )
        self._open(runs[run_id])
        self._store_reads()
        self._header = self._as_run_here(self._stored.header)
        self._plans = plans
        self._asked = {key_of(config): None for each in plans for config in grid(each)}
        note_swept_here(self._header, self.result().tritons)
        return plans

    def _open(self, run: Run) -> None:
        self._stored = run
        if isinstance(self.evaluator, ClusterEvaluator):
            self.evaluator.carry_on(run)

    def _run_id(self, axes: Axes, probe: ProbeFacts | None, outdated: set[str]) -> str:
        extras: dict[str, object] = {"probe": probe} if probe else {}
        extras |= {"program": self.source.program} if self.source.program else {}
        run_id = fingerprint(self._identity, sorted(axes), extras, self.options.repeats)
        while run_id in outdated:  # a file that it read has changed since
            run_id = fingerprint(run_id)
        return run_id

    def _as_run_here(self, stored: Header) -> Header:
        """The file may be someone else's, so its code and its Python are not taken over."""
        source, header = self.source, stored.copy()
        header["case"] = stored["case"] | {
            "name": source.name,
            "source": source.text,
            "path": source.path,
        }
        if source.program:
            found = {k: v for k, v in stored["case"]["program"].items() if k in FOUND_BY_RUNNING}
            header["case"]["program"] = cast(Program, {**source.program, **found})
        header["target"] = stored["target"] | {
            "name": self.target.name,
            "python": self.target.python,
        }
        return header

    def measure_anew(self) -> None:
        """From here on, the records that the file has so far count as missing."""
        self._outdated = set(self._stored.cells)
        if self._stored.trials:
            self._store.append(lines.trials_line(self._stored, []))

    @classmethod
    def resume(
        cls,
        run: Run,
        out: StrPath | None,
        max_timeout: float = math.inf,
        cluster: Cluster | None = None,
    ) -> Session:
        """Carry on with a run that was made earlier."""
        target = cluster.target if cluster else target_as_swept(run, install=True)
        options = Options(**run.header["options"])
        options = dataclasses.replace(options, timeout=min(options.timeout, max_timeout))
        tritons = run.tritons if TRITON_AXIS in run.header["axes"] else []
        session = cls(run.source, target, options, out, tritons, cluster)
        try:
            require_as_swept(run, session.evaluator.helpers_stamp(run.source), target)
            if out is None or run.id not in session._store.runs:
                session._store.append(*lines.lines_of(run))
            session._open(session._store.runs[run.id])
        except BaseException:
            session._store.close()
            raise
        session._header = run.header
        session._plans, session._asked = run.plans, dict.fromkeys(run.cells)
        return session

    def _new_header(self, given: Axes) -> Header:
        header = new_header(self.source, self.target, self._describe(), self._identity)
        if self.source.program:
            ((_, found),) = self.evaluator.each(
                self.source, [{}], functools.partial(_survey, given)
            )
            header["case"].update(cast(CaseHeader, found))
        if self._tritons:
            del header["target"]["triton"]
            header["environment"] = without_triton(header["environment"])
        if self._cluster:
            facts = self._cluster.facts
            header["target"]["cluster"] = without_triton(facts) if self._tritons else facts
        return header

    def _describe(self) -> Hello:
        """With several versions, the newest on which the case loads speaks for all."""
        errors = []
        for version in reversed(self._tritons):
            self._use(version)
            try:
                return self.evaluator.describe(self.source, expected_cells=sys.maxsize)
            except (ClusterError, NotSent):
                raise
            except XnbError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return self.evaluator.describe(self.source, expected_cells=sys.maxsize)

    def _use(self, version: Value) -> None:
        if version != self.evaluator.target.triton:
            self.evaluator = self.evaluator.with_triton(require_exact(version))

    def _by_version(self, configs: list[Config]) -> Iterator[list[Config]]:
        """The cells of each version in turn, with the evaluator on that version meanwhile."""
        if not self._tritons:
            yield configs
            return
        versions = ordered(config[TRITON_AXIS] for config in configs)
        versions.sort(key=lambda version: version != self.evaluator.target.triton)
        for version in versions:
            self._use(version)
            yield [config for config in configs if config[TRITON_AXIS] == version]

    def _evaluations(self, configs: list[Config]) -> Iterator[Evaluation]:
        if problem := self.source.facts.get("problem"):
            records = (Record(c, "invalid", "case_error", problem, "startup") for c in configs)
            yield from (Evaluation(record, {}) for record in records)
            return
        evaluate = functools.partial(_evaluate, self.source.program)
        for batch in self._by_version(configs):
            try:
                self.evaluator.describe(self.source, len(batch))
            except XnbError as error:
                if not self._tritons or isinstance(error, ClusterError | NotSent):
                    raise
                # The other versions can still answer the question.
                yield from (_not_started(config, error) for config in batch)
                continue
            # After a fault, some devices fail every later launch.
            risky = self._header.get("probe", {}).get("risky", {})
            for is_last in (False, True):
                if part := [each for each in batch if (each.get("form") in risky) == is_last]:
                    yield from (d for _, d in self.evaluator.each(self.source, part, evaluate))

    def is_done(self, config: Config) -> bool:
        record = self._stored.cells.get(key_of(config))
        if record is None or key_of(config) in self._outdated:
            return False
        if record.cause == "host_memory":  # that depends on the moment
            return False
        if (record.status, record.phase) == ("invalid", "startup"):  # and so may this
            return False
        return record.metrics.get("timeout_s", math.inf) >= self.options.timeout

    def measure(self, configs: Iterable[Config], *, again: bool = False) -> Iterator[Record]:
        """Measure the cells that lack a record."""
        by_key = {key_of(config): config for config in configs}
        self._asked |= dict.fromkeys(by_key)
        missing = [config for config in by_key.values() if again or not self.is_done(config)]
        if not missing:
            return
        for done in self._evaluations(missing):
            self._store_reads()
            stored = self._stored.artifacts
            new = {name: data for name, data in done.artifacts.items() if name not in stored}
            self._store.append(*lines.cell_lines(self._stored, done.record, new))
            self._outdated.discard(key_of(done.record.config))
            yield done.record

    def _store_reads(self) -> None:
        run, new = self._stored, {}
        for name, stamp in self.evaluator.reads(self.source).items():
            merged = merged_stamp(run.reads.get(name), stamp)
            if merged != run.reads.get(name, WRITTEN):  # what it only writes need not be stored
                new[name] = merged
        if new:
            self._store.append(lines.plan_line(run.id, run.plans[-1], new))
        if self._is_one_of_many and self._others[1:]:  # each would store the whole library again
            return
        files = {
            name for name, stamp in run.reads.items() if name.endswith(".py") and stamp != WRITTEN
        }
        files.update(
            self.evaluator.imported(self.source) if isinstance(self.evaluator, Evaluator) else ()
        )
        paths = (self.source.folder() / name for name in sorted(files - self._modules_seen))
        if modules := read_modules(paths, run.modules):
            self._store.append(lines.modules_line(run, modules))
        self._modules_seen |= files

    def trace_boundary(self, plans: list[Axes]) -> Iterator[Record]:
        # A search takes many steps, and each change of version starts new workers.
        parts: list[Axes] = [
            {**axes, TRITON_AXIS: [version]} for version in self._tritons for axes in plans
        ]
        for part in parts or plans:
            for batch in search.trace_boundary(part, self._record):
                yield from self.measure(batch)

    def refine(self, axis: str) -> Iterator[Record]:
        run = self.result()
        for part in [run.on_triton(version) for version in self._tritons] or [run]:
            for batch in search.refine_edges(part, axis, self._record):
                yield from self.measure(batch)

    def _record(self, config: Config) -> Record:
        return self._stored.cells[key_of(config)]

    def locate(self, run: Run, configs: list[Config]) -> Iterator[Config]:
        """Find the first wrong launch of each, so that failures in different ones are told apart."""
        require_same_reads(run)
        work = functools.partial(_locate, dataclasses.replace(run, artifacts={}))
        for batch in self._by_version(configs):
            for config, record in self.evaluator.each(self.source, batch, work):
                self._store.append(*lines.cell_lines(self._stored, record, {}))
                yield config

    def diagnose(self, run: Run, configs: Iterable[Config]) -> Iterator[Config]:
        """Run the controls. Each configuration is yielded when it has them."""
        # The file may have had controls added since `run` was read.
        missing = [config for config in configs if key_of(config) not in self._stored.controls]
        if not missing:
            return
        require_same_reads(run)
        # The controls need no IR, which is most of what a cluster would be sent.
        work = functools.partial(_run_controls, dataclasses.replace(run, artifacts={}))
        for batch in self._by_version(missing):
            for config, each in self.evaluator.each(self.source, batch, work):
                self.keep_controls(config, each)
                yield config

    def test_rules(self) -> Iterator[Record]:
        """Measure a few cells outside the grid. They are stored aside, so the grid stays whole."""
        require_same_reads(self.result())
        while True:
            configs = next_trials(self.result())
            if not configs:
                return
            records = {}
            for done in self._evaluations(configs):
                records[key_of(done.record.config)] = done.record
                yield done.record
            trials = [trial_of(records[key_of(config)]) for config in configs]
            self._store.append(lines.trials_line(self._stored, self._stored.trials + trials))

    def keep_controls(self, config: Config, found: Controls) -> None:
        self._store.append(lines.controls_line(self._stored, config, found))
        if "launch" in found and "case" in found["launch"] and not self._cluster:
            frozen = launch_run(found["launch"])
            note_swept_here(frozen.header, frozen.tritons)

    def keep(self, line: lines.Line) -> None:
        """Store what another tool has found out about this run."""
        self._store.append(line)

    def rerun(self, config: Config) -> Record:
        """Measure a cell again. If it was diagnosed, the sweep is still diagnosed afterwards."""
        key = key_of(config)
        before, found = self._stored.cells.get(key), self._stored.controls.get(key)
        (record,) = self.measure([config], again=True)
        if before is None or found is None or changed_reads(self._stored, self.source):
            return record
        if _fails_alike(before, record):
            self._store.append(lines.controls_line(self._stored, config, found))
        else:
            list(self.diagnose(self.result(), controls.undiagnosed(self.result())))
        return record


def _was_asked(run: Run, given: Axes) -> bool:
    """What is known of a program depends on the axes that were looked for in it."""
    program = run.program
    return program is None or (program.get("given") == sorted(given) and "problem" not in program)


def _survey(given: Axes, evaluator: Evaluator, source: Source, _: Config) -> CaseFacts:
    return evaluator.survey(source, given)


def _evaluate(
    program: Program | None, evaluator: Evaluator, source: Source, config: Config
) -> Evaluation:
    """A cluster has the source as it was written, without what its axes are bound to."""
    source = dataclasses.replace(source, program=program)
    return evaluator.evaluate(source, config, repeats=evaluator.options.repeats)


def _locate(run: Run, evaluator: Evaluator, source: Source, config: Config) -> Record:
    return located(evaluator, with_source(run, source).source, run.cells[key_of(config)])


def _run_controls(run: Run, evaluator: Evaluator, source: Source, config: Config) -> Controls:
    return diagnose(evaluator, with_source(run, source), config)


def _not_started(config: Config, error: XnbError) -> Evaluation:
    message = f"The case does not start on Triton {config[TRITON_AXIS]}: {error}"
    record = Record(config, "invalid", "triton_version", message[:2000], phase="startup")
    return Evaluation(record, {})


def _fails_alike(before: Record, after: Record) -> bool:
    """Controls explain one failure. Other wrong values are another, and may show a race."""
    sizes = ("max_abs_error", "wrong_elements")
    same_size = all(before.metrics.get(name) == after.metrics.get(name) for name in sizes)
    return signature_of(before) == signature_of(after) and same_size


def _store_in_cache(name: str) -> Store:
    """With no file named, one in the cache lets an interrupted call resume all the same."""
    folder = cache_dir() / "unfinished"
    try:
        return Store(folder / f"{name}.jsonl")
    except XnbError:  # another call has it
        return Store(folder / f"{uuid.uuid4().hex}.jsonl")
