"""An evaluator turns a source, a configuration and compiler switches into a record.

Sweeping, diagnosing and all other tools measure through it. It gives each job to a worker of its
pool, and `record_of` makes a record of the answer. It stores nothing, and is bound to no source:
a new one costs a new worker, mostly a fork, and a compile.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeVar

from xnb.engine.identity import identity, new_header
from xnb.engine.options import Options
from xnb.engine.parallel import quick_first
from xnb.engine.pool.machine import default_jobs
from xnb.engine.pool.pool import Assignment, Pool
from xnb.engine.selfcheck import Gate
from xnb.findings import known_errors
from xnb.findings.signature import SILENT_DEATHS
from xnb.model import jobs
from xnb.model.axes import Axes, Config, key_of, switches_of
from xnb.model.errors import XnbError
from xnb.model.header import CaseFacts
from xnb.model.jobs import Answer, CellJob, Hello, Steering
from xnb.model.records import FOR_FAILURES, Record, Run
from xnb.model.source import Source
from xnb.pysource.reading import helper_modules
from xnb.stamps import IMPORTED, FileStamps, fingerprint
from xnb.targets import catalog
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target

Result = TypeVar("Result")
Work = Callable[["Evaluator", Source, Config], Result]
_NO_REFERENCE = "the case has no reference, and the interpreter failed. Add reference(inputs)."
_NO_CHECK = "the code checks nothing, and not each launch could be interpreted. Add an assert."
_Asked = jobs.CellJob | jobs.Float64Job | jobs.ExperimentJob | jobs.FrozenJob
_ANY_CASE = "def make_inputs(n, device): ...\ndef launch(inputs): ...\n"
_CELLS_AHEAD = 8  # that each core may compile before the device has run them
_CELLS_AHEAD_OF_ORACLE = 2  # fewer, since a cell that waits for it keeps its tensors on disk
_MAX_PER_DEVICE = 8  # each source's worker takes a second to open the device, and they can overlap
_RUNTIME_GIVES_UP = "execution breaks subgroup semantics"  # the CPU runtime, as it aborts a launch
_VAGUE_CAUSES = (None, "case_error", "build_failure", *SILENT_DEATHS)


class NotSent(XnbError):
    """The case needs a file that another machine lacks. Nothing that was measured there is kept."""


@dataclass(frozen=True)
class Evaluation:
    record: Record
    artifacts: dict[str, str]  # the IR that the record refers to

    def add_to(self, run: Run) -> None:
        run.plans.append({name: [value] for name, value in self.record.config.items()})
        run.cells[key_of(self.record.config)] = self.record
        run.artifacts |= self.artifacts


class Evaluator(contextlib.AbstractContextManager["Evaluator"]):
    """Measures for the length of one call, from any number of threads. Workers start on demand."""

    def __init__(self, target: Target, options: Options, *, many_sources: bool = False) -> None:
        """With `many_sources`, workers may share a device, so times and memory mean little."""
        self.options, self.jobs = options, options.jobs or default_jobs()
        self.tests: Source | None = None  # what its workers collect, if they serve several tests
        vendor = target.abilities.vendor
        shares = many_sources and target.abilities.on_device and vendor and vendor.shares_device
        self._per_device = min(self.jobs, _MAX_PER_DEVICE) if shares else 1
        self._stamp = functools.partial(helpers_stamp, target.python, target.overlay)
        self._stamps: dict[object, str] = {}  # by source, and by what a source imports
        self._reads: dict[Source, FileStamps] = {}
        self._describing = threading.Lock()
        self._open(target)

    def _open(self, target: Target) -> None:
        self.target, self._gate = target, Gate(target)
        self._pool = Pool(target, self.jobs, self.options, self._per_device)
        self._hellos: dict[Source, Hello] = {}

    def use_triton(self, version: str) -> None:
        """Change to another Triton. The old workers end, so `jobs` holds and a device has one user."""
        target = catalog.with_triton(self.target, version)
        self.close()
        self._open(target)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def describe(self, source: Source, expected_cells: int = 1) -> Hello:
        """Return what a worker says of the case and the device. Raise if the case does not load."""
        # The first greeting sets the pool up for the device. Later ones need not take turns.
        with contextlib.nullcontext() if self._pool.device else self._describing:
            source = self._host(source)
            if source not in self._hellos:
                if not self._pool.device:
                    self._gate.require_target()
                self._hellos[source] = self._pool.greet(self._case(source, {}), expected_cells)
            return self._hellos[source]

    def each(
        self, source: Source, configs: list[Config], work: Work[Result]
    ) -> Iterator[tuple[Config, Result]]:
        """Do `work` for the configurations side by side, and yield each with its result."""
        hello, at_once = self.describe(source, len(configs)), self.jobs
        if self._compiles_ahead(source):  # most cells then wait for their turn on the device
            lead = _CELLS_AHEAD if hello.case["has_reference"] else _CELLS_AHEAD_OF_ORACLE
            at_once = lead * self.jobs + len((self._pool.device or hello.device).selectors)
        bound = functools.partial(work, self, source)
        return quick_first(configs, bound, self.jobs, at_once, self.target.abilities.compiles)

    def evaluate(
        self,
        source: Source,
        config: Config,
        switches: Mapping[str, str] | None = None,
        *,
        repeats: int = 1,
        keep: str | None = None,
        emulate_s: float | None = None,
        steering: Steering | None = None,
        record: str | None = None,
    ) -> Evaluation:
        """Compile, run and judge one configuration.

        `switches` are environment variables, on top of those that `config` sets. New ones cost an
        import, and `steering` only a new worker. The other arguments are those of a CellJob.
        """
        case = self._case(source, config, switches)
        handover = self._pool.scratch() / f"cell-{uuid.uuid4().hex}"
        job = CellJob(config, repeats, str(handover), keep=keep, emulate_s=emulate_s, record=record)
        if self._compiles_ahead(source) and not record:
            answer = self._compile_then_run(replace(case, steering=steering), job)
        else:
            answer = self._pool.ask("run", replace(case, steering=steering), job)
        if answer.awaits_oracle and source.program:
            answer = _judged(answer, self.replay(source, str(handover), config), _NO_CHECK)
        elif answer.awaits_oracle:
            oracle = self._interpret(case, jobs.OracleJob(config, str(handover), keep))
            handover.unlink()
            answer = _judged(answer, oracle, _NO_REFERENCE)
        if source.program:
            shutil.rmtree(handover, ignore_errors=True)
        return Evaluation(record_of(config, answer, self.target), answer.artifacts)

    def _compiles_ahead(self, source: Source) -> bool:
        """Return whether other workers compile for the one that has the device."""
        return self.target.abilities.on_device and not source.program

    def _compile_then_run(self, case: Assignment, job: CellJob) -> Answer:
        device = self._pool.device or self.describe(case.source).device
        ahead = self._pool.ask("ahead", case, replace(job, arch=device.arch))
        # The first kernel's compilation does not depend on where the tensors are.
        if ahead.phase == "compile" and not ahead.launches:
            return ahead
        answer = self._pool.ask("run", case, job)
        if "compile_s" in ahead.metrics and "compile_s" in answer.metrics:
            answer.metrics["compile_s"] += ahead.metrics["compile_s"]
        return answer

    def _interpret(self, case: Assignment, job: jobs.Job) -> Answer:
        """Give a job to the clean interpreter, unless that has failed the self-check."""
        changes_process = isinstance(job, jobs.ExperimentJob | jobs.FrozenJob)
        refusal = self._gate.refuse_interpreter()
        return refusal or self._pool.ask("interpreter", case, job, last=changes_process)

    def ask(self, source: Source, job: _Asked) -> Answer:
        """Do a job on the target, or in the interpreter if it is for that."""
        case = self._case(source, job.config)
        step = job.step if isinstance(job, jobs.FrozenJob) else None
        if isinstance(job, jobs.Float64Job) or step in ("watch", "sketches"):
            return self._pool.ask("run", case, job)
        return self._interpret(case, job)

    def replay(self, source: Source, folder: str, config: Config, after: int = 0) -> Answer:
        """Compare the launches that are frozen in the folder with the interpreter."""
        case = self._case(Source("replay", _ANY_CASE, source.path), config)
        return self._interpret(case, jobs.ReplayJob(config, folder, after))

    def survey(self, source: Source, axes: Axes) -> CaseFacts:
        """Find the axes in a program, and learn whether it checks its results."""
        self.describe(source)
        case = self._case(source, {name: values[0] for name, values in axes.items()})
        dry = answer = self._pool.ask("run", case, jobs.SurveyJob(axes))
        is_unsure = dry.found and dry.found["facts"]["unknown"] and not dry.found["is_complete"]
        if self.target.abilities.runs and (is_unsure or dry.status == "timeout"):
            again = self._pool.ask("run", case, jobs.SurveyJob(axes, "launching"))
            answer = again if again.found else dry
        if answer.status in ("crash", "timeout"):  # each configuration will show that
            answer = self._pool.ask("run", case, jobs.SurveyJob(axes, "blind"))
        if not answer.found:
            advice = known_errors.explain(answer.message)
            raise XnbError(" ".join(filter(None, [answer.message, advice])))
        facts: CaseFacts = answer.found["facts"]
        is_checked = bool(dry.found and dry.found["facts"]["has_reference"])
        facts["has_reference"] = facts["program"]["is_checked"] = is_checked
        return facts

    def assemble(self, source: Source, config: Config) -> Evaluation:
        """Compile a configuration and keep all its stages, down to the assembly."""
        device, ahead = self.describe(source).device, self._compiles_ahead(source)
        job = CellJob(config, 1, "", device.arch if ahead else None, assembly=True)
        answer = self._pool.ask("ahead" if ahead else "run", self._case(source, config), job)
        return Evaluation(record_of(config, answer, self.target), answer.artifacts)

    def save_tensors(
        self, source: Source, config: Config, folder: str, ask_interpreter: bool
    ) -> Record:
        """Leave a launch's tensors in the folder. The status is `pass` if the launch returned."""
        self.describe(source)
        case = self._case(source, config)
        handover = str(Path(folder, "handover")) if ask_interpreter else None
        answer = self._pool.ask("run", case, jobs.TensorsJob(config, folder, handover))
        if answer.awaits_oracle:
            self._interpret(case, jobs.TensorsJob(config, folder, handover, as_oracle=True))
        return record_of(config, answer, self.target)

    def run_of(self, source: Source, evaluations: list[Evaluation]) -> Run:
        """Return a run that holds just these evaluations."""
        stamp = identity(source, self.helpers_stamp(source), self.target)
        header = new_header(source, self.target, self.describe(source), stamp)
        header["id"], header["options"] = fingerprint(stamp), self.options.stored()
        header["axes"] = list(evaluations[0].record.config)
        run = Run(header, reads=self.reads(source))
        for each in evaluations:
            each.add_to(run)
        return run

    def temporary_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self._pool.scratch(), ignore_cleanup_errors=True)

    def helpers_stamp(self, source: Source) -> str:
        """Return the stamp of the modules that the source imports. It is taken once."""
        if source not in self._stamps:
            imports = (source.folder(), frozenset(helper_modules(source.whole_text)))
            self._stamps[imports] = self._stamps.get(imports) or self._stamp(source)
            self._stamps[source] = self._stamps[imports]
        return self._stamps[source]

    def reads(self, source: Source) -> FileStamps:
        """Return the stamps of the user's files that the case has read so far."""
        host = self._host(source)
        folder = Path() if host.folder() == source.folder() else host.folder()
        seen = dict(self._reads.get(host, {}))
        return {str(folder / name): stamp for name, stamp in seen.items() if stamp != IMPORTED}

    def imported(self, source: Source) -> list[str]:
        """Return the modules that the case has loaded from the installed packages that it names."""
        seen = dict(self._reads.get(self._host(source), {}))
        return [name for name, stamp in seen.items() if stamp == IMPORTED]

    def _host(self, source: Source) -> Source:
        """Return what the workers for that source load."""
        is_test = source.program and source.program["kind"] == "test"
        return (self.tests if is_test else None) or source.as_written()

    def _case(
        self, source: Source, config: Config, more_switches: Mapping[str, str] | None = None
    ) -> Assignment:
        host, program = self._host(source), source if source.program else None
        switches = switches_of(config) | dict(more_switches or {})
        reads = self._reads.setdefault(host, {})
        return Assignment(host, self.helpers_stamp(host), switches, reads, program=program)


def _judged(answer: Answer, oracle: Answer, why_not: str) -> Answer:
    """Return the target's answer with the interpreter's verdict on it."""
    if oracle.status != "wrong":  # the worker sent the large stages before that was known
        for kernel in answer.kernels:
            kernel["ir"] = {k: name for k, name in kernel["ir"].items() if k not in FOR_FAILURES}
        kept = (name for kernel in answer.kernels for name in kernel["ir"].values())
        answer.artifacts = {name: answer.artifacts[name] for name in kept}
    if oracle.status not in ("pass", "wrong"):
        message = f"It ran, but cannot be judged: {why_not} The interpreter: {oracle.message}"
        return replace(answer, message=message)
    verdict = ("status", "cause", "message", "lanes", "kernel", "stray")
    answer.metrics |= oracle.metrics
    return replace(answer, **{name: getattr(oracle, name) for name in verdict})


def record_of(config: Config, answer: Answer, target: Target) -> Record:
    """Make a record of a worker's answer, with a known error's cause and with short texts."""
    shared = {f.name: getattr(answer, f.name) for f in fields(Record) if hasattr(answer, f.name)}
    record = Record(config, **shared, inject=target.inject)
    record.metrics = answer.metrics | {"cell_s": round(answer.seconds, 4)}
    if record.failed and record.cause in _VAGUE_CAUSES:
        _recognise(record)
    log = record.log.replace(os.linesep, "\n").rstrip()
    in_kernel = [each for each in known_errors.PLACED.finditer(log) if each.end() == len(log)]
    if in_kernel and not record.stray:  # the log ends with the worker's words for the error
        record.message = in_kernel[0][0]
    if record.failed:
        _rule_out(record)
    metrics = record.metrics
    limit = metrics.pop("scratch_limit_bytes", None) or target.settings.get("scratch_bytes")
    if limit and "spill_bytes" in metrics:
        used = metrics["spill_bytes"] + metrics.get("private_bytes", 0)
        metrics["scratch_headroom_bytes"] = limit - used
    record.metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
    record.message = _shorten(record.message, 1000, 1000)
    log = re.sub(r"\nExtension modules: .*", "", log)  # faulthandler's
    record.log = _shorten(log, 3000, 5000) if record.failed else _shorten(log, 500, 1000)
    return record


def _recognise(record: Record) -> None:
    match = known_errors.recognise(f"{record.message}\n{record.log}")
    if match is None or (record.cause, match.cause) == ("case_error", "undefined_name"):
        return
    record.cause, record.status = match.cause, match.status or record.status
    record.metrics |= {name: v for name, v in match.figures.items() if isinstance(v, int)}
    if match.line.strip() not in record.message:
        record.message += f"\n{match.line.strip()}"


def _rule_out(record: Record) -> None:
    """Mark a failure as invalid if it says nothing of the kernel or of the target's compiler."""
    if record.stage == "opencl" or _RUNTIME_GIVES_UP in record.log:
        record.status, record.cause = "invalid", "cpu_runtime"
        record.message += (
            "\nThe CPU runtime that stands in for the GPU cannot take this kernel. A GPU does not "
            "use that runtime, so try intel-bmg or a GPU."
        )
    elif record.stage == "parse" and record.status != "timeout":
        said = re.search(r"error: (.{1,200})", record.log)
        record.status, record.cause = "invalid", "triton_version"
        record.message = (
            "This Triton cannot read the IR, which is probably from another version or vendor, or "
            "was edited. Choose the Triton that wrote it with --triton."
        ) + (f" The parser says: {said[1]}" if said else "")
    elif record.status in ("compile_error", "runtime_error"):
        _, _, raised = record.log.partition("Traceback (most recent call last)")
        if mismatch := known_errors.explain(f"{record.message}\n{raised}"):
            if placed := known_errors.PLACED.match(record.message):
                mismatch = f"{placed['place']}: {mismatch}{placed['calls']}"
            record.status, record.cause, record.message = "invalid", "triton_version", mismatch


def _shorten(text: str, head: int, tail: int) -> str:
    text = text.replace(os.linesep, "\n").strip()
    return text if len(text) <= head + tail else f"{text[:head]}\n[... cut ...]\n{text[-tail:]}"
