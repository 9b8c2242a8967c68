"""From a source, a configuration and compiler switches to a record.

Sweeping, diagnosing and all other tools measure through this. It stores nothing, and is bound to
no source: a new one costs a new worker, mostly a fork, and a compile.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from xnb.engine.identity import identity, new_header
from xnb.engine.options import Options
from xnb.engine.pool.machine import default_jobs
from xnb.engine.pool.pool import Assignment, Pool
from xnb.engine.pool.schedule import Capacity, in_parallel
from xnb.engine.selfcheck import Gate
from xnb.findings import known_errors
from xnb.findings import known_errors as triton_versions
from xnb.findings.signature import SILENT_DEATHS
from xnb.model.axes import Axes, Config, key_of, switches_of
from xnb.model.errors import XnbError
from xnb.model.header import CaseFacts
from xnb.model.jobs import (
    Answer,
    CellJob,
    Device,
    ExperimentJob,
    Float64Job,
    FrozenJob,
    Hello,
    OracleJob,
    ReplayJob,
    Steering,
    SurveyJob,
    TensorsJob,
)
from xnb.model.records import FOR_FAILURES, Record, Run
from xnb.model.source import Source, helper_modules
from xnb.stamps import IMPORTED, FileStamps, fingerprint
from xnb.targets import catalog
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target

_RUNTIME_GIVES_UP = "execution breaks subgroup semantics"  # the CPU runtime, as it aborts a launch
_VAGUE_CAUSES = (None, "case_error", "build_failure", *SILENT_DEATHS)


def record_of(config: Config, answer: Answer, target: Target) -> Record:
    record = Record(
        config,
        answer.status,
        answer.cause,
        answer.message,
        phase=answer.phase,
        stage=answer.stage,
        metrics=answer.metrics | {"cell_s": round(answer.seconds, 4)},
        log=answer.log,
        lanes=answer.lanes,
        kernels=answer.kernels,
        inject=target.inject,
        device=answer.device,
        kernel=answer.kernel,
        stray=answer.stray,
    )
    if record.failed and record.cause in _VAGUE_CAUSES:
        _recognise(record)
    if not record.stray and (placed := _error_in_kernel(record.log)):
        record.message = placed
    if record.failed:
        _rule_out(record)
    metrics = record.metrics
    limit = metrics.pop("scratch_limit_bytes", None) or target.settings.get("scratch_bytes")
    if limit and "spill_bytes" in metrics:
        used = metrics["spill_bytes"] + metrics.get("private_bytes", 0)
        metrics["scratch_headroom_bytes"] = limit - used
    record.metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}
    record.message = _shorten(record.message, 1000, 1000)
    log = re.sub(r"\nExtension modules: .*", "", record.log)  # faulthandler's
    record.log = _shorten(log, 3000, 5000) if record.failed else _shorten(log, 500, 1000)
    return record


def _error_in_kernel(log: str) -> str | None:
    """The worker's words for it, if the log ends with them."""
    log = log.replace(os.linesep, "\n").rstrip()
    found = [match for match in known_errors.PLACED.finditer(log) if match.end() == len(log)]
    return found[0][0] if found else None


def _recognise(record: Record) -> None:
    match = known_errors.recognise(f"{record.message}\n{record.log}")
    if match is None or (record.cause, match.cause) == ("case_error", "undefined_name"):
        return
    record.cause, record.status = match.cause, match.status or record.status
    record.metrics |= {name: v for name, v in match.figures.items() if isinstance(v, int)}
    if match.line.strip() not in record.message:
        record.message += f"\n{match.line.strip()}"


def _rule_out(record: Record) -> None:
    """Failures that say nothing of the kernel or of the target's compiler."""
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
        if mismatch := triton_versions.explain(f"{record.message}\n{raised}"):
            if placed := known_errors.PLACED.match(record.message):
                mismatch = f"{placed['place']}: {mismatch}{placed['calls']}"
            record.status, record.cause, record.message = "invalid", "triton_version", mismatch


def _shorten(text: str, head: int, tail: int) -> str:
    text = text.replace(os.linesep, "\n").strip()
    if len(text) <= head + tail:
        return text
    return f"{text[:head]}\n[... cut ...]\n{text[-tail:]}"


Result = TypeVar("Result")
Work = Callable[["Evaluator", Source, Config], Result]  # it can be pickled, for another machine
_NO_REFERENCE = "the case has no reference, and the interpreter failed. Add reference(inputs)."
_NO_CHECK = "the code checks nothing, and not each launch could be interpreted. Add an assert."
_ANY_CASE = "def make_inputs(n, device): ...\ndef launch(inputs): ...\n"
_CELLS_AHEAD = 8  # that each core may compile before the device has run them
_CELLS_AHEAD_OF_ORACLE = 2  # fewer, since a cell that waits for it keeps its tensors on disk
_MAX_PER_DEVICE = 8  # each source's worker takes a second to open the device, and they can overlap


@dataclass(frozen=True)
class Evaluation:
    record: Record
    artifacts: dict[str, str]  # the IR that the record refers to


class Evaluator:
    """For the length of one call, from any number of threads. Workers start when first needed."""

    def __init__(self, target: Target, options: Options, *, many_sources: bool = False) -> None:
        """With `many_sources`, workers may share a device, so times and memory mean little."""
        self.target, self.options, self._many_sources = target, options, many_sources
        self.jobs = options.jobs or default_jobs()
        vendor = target.abilities.vendor
        shares = many_sources and target.abilities.on_device and vendor and vendor.shares_device
        per_device = min(self.jobs, _MAX_PER_DEVICE) if shares else 1
        self._pool = Pool(target, self.jobs, options.timeout, options.memory_gb, per_device)
        self._helper_stamps: dict[tuple[Path, frozenset[str]], str] = {}  # by what is imported
        self._stamps: dict[Source, str] = {}
        self._reads: dict[Source, FileStamps] = {}
        self._hellos: dict[Source, Hello] = {}
        self._describing = threading.Lock()
        self._gate = Gate(target)
        self.tests: Source | None = None  # what its workers collect, if more than one test

    def __enter__(self) -> Evaluator:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def with_triton(self, version: str) -> Evaluator:
        """It takes this one's place, so that `jobs` holds and a device has one user."""
        target = catalog.with_triton(self.target, version)
        self.close()
        return Evaluator(target, self.options, many_sources=self._many_sources)

    def helpers_stamp(self, source: Source) -> str:
        if source not in self._stamps:
            target = self.target
            imports = (source.folder(), frozenset(helper_modules(source.whole_text)))
            if imports not in self._helper_stamps:
                self._helper_stamps[imports] = helpers_stamp(target.python, target.overlay, source)
            self._stamps[source] = self._helper_stamps[imports]
        return self._stamps[source]

    def reads(self, source: Source) -> FileStamps:
        """The user's files that the case has read so far."""
        host = self._host(source)
        folder = Path() if host.folder() == source.folder() else host.folder()
        seen = dict(self._reads.get(host, {}))
        return {str(folder / name): stamp for name, stamp in seen.items() if stamp != IMPORTED}

    def imported(self, source: Source) -> list[str]:
        """The modules that the case has loaded so far from the installed packages that it names."""
        return [
            k for k, v in dict(self._reads.get(self._host(source), {})).items() if v == IMPORTED
        ]

    def _host(self, source: Source) -> Source:
        """Return what the workers for that source load."""
        is_test = source.program and source.program["kind"] == "test"
        return (self.tests if is_test else None) or source.as_written()

    def describe(self, source: Source, expected_cells: int = 1) -> Hello:
        """What a worker says of the case and the device. Raises if the case does not load."""
        # The first greeting sets the pool up for the device. Later ones need not take turns.
        with contextlib.nullcontext() if self._pool.device else self._describing:
            source = self._host(source)
            if source not in self._hellos:
                if not self._pool.device:
                    self._gate.require_target()
                case = self._assignment(source, {})
                self._hellos[source] = self._pool.greet(case, expected_cells)
            return self._hellos[source]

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
        """One cell, from compiling to the verdict.

        `switches` are environment variables, on top of those that `config` sets. New ones cost an
        import, and `steering` only a new worker. The other arguments are those of a CellJob.
        """
        case = self._assignment(source, switches_of(config) | dict(switches or {}))
        handover = self._pool.scratch() / f"cell-{uuid.uuid4().hex}"
        job = CellJob(config, repeats, str(handover), keep=keep, emulate_s=emulate_s, record=record)
        steered = dataclasses.replace(case, steering=steering)
        if self.target.abilities.on_device and not (source.program or record):
            answer = self._compile_then_run(steered, job)
        else:
            answer = self._pool.ask("run", steered, job)
        if answer.awaits_oracle and source.program:
            answer = _judged(answer, self.replay(source, str(handover), config), _NO_CHECK)
        elif answer.awaits_oracle:
            judging = OracleJob(config, str(handover), keep)
            oracle = self._gate.refuse_interpreter() or self._pool.ask("interpreter", case, judging)
            handover.unlink()
            answer = _judged(answer, oracle, _NO_REFERENCE)
        if source.program:
            shutil.rmtree(handover, ignore_errors=True)
        return Evaluation(record_of(config, answer, self.target), answer.artifacts)

    def replay(self, source: Source, folder: str, config: Config, after: int = 0) -> Answer:
        """Compare the launches that are frozen in the folder with the interpreter."""
        return self.ask(Source("replay", _ANY_CASE, source.path), ReplayJob(config, folder, after))

    def survey(self, source: Source, axes: Axes) -> CaseFacts:
        """Find the axes in a program, and learn whether it checks its results."""
        self.describe(source)
        first: Config = {name: values[0] for name, values in axes.items()}
        case = self._assignment(source, switches_of(first))
        dry = answer = self._pool.ask("run", case, SurveyJob(axes))
        is_unsure = dry.found and dry.found["facts"]["unknown"] and not dry.found["is_complete"]
        if self.target.abilities.runs and (is_unsure or dry.status == "timeout"):
            again = self._pool.ask("run", case, SurveyJob(axes, "launching"))
            answer = again if again.found else dry
        if answer.status in ("crash", "timeout"):  # each configuration will show that
            answer = self._pool.ask("run", case, SurveyJob(axes, "blind"))
        if not answer.found:
            advice = triton_versions.explain(answer.message)
            raise XnbError(" ".join(filter(None, [answer.message, advice])))
        facts: CaseFacts = answer.found["facts"]
        is_checked = bool(dry.found and dry.found["facts"]["has_reference"])
        facts["has_reference"] = facts["program"]["is_checked"] = is_checked
        return facts

    def run_of(self, source: Source, evaluations: list[Evaluation]) -> Run:
        """Return a run that holds just these."""
        stamp = identity(source, self.helpers_stamp(source), self.target)
        header = new_header(source, self.target, self.describe(source), stamp)
        header["id"], header["options"] = fingerprint(stamp), self.options.stored()
        header["axes"] = list(evaluations[0].record.config)
        run = Run(header, reads=self.reads(source))
        for each in evaluations:
            run.plans.append({name: [value] for name, value in each.record.config.items()})
            run.cells[key_of(each.record.config)] = each.record
            run.artifacts |= each.artifacts
        return run

    def assemble(self, source: Source, config: Config) -> Evaluation:
        """A cell with all its stages, down to the assembly. Nothing runs on a device."""
        device = self.describe(source).device
        case = self._assignment(source, switches_of(config))
        if self.target.abilities.on_device and not source.program:
            job = CellJob(config, 1, "", device.arch, assembly=True)
            answer = self._pool.ask("ahead", case, job)
        else:
            answer = self._pool.ask("run", case, CellJob(config, 1, "", assembly=True))
        return Evaluation(record_of(config, answer, self.target), answer.artifacts)

    def save_tensors(
        self, source: Source, config: Config, folder: str, ask_interpreter: bool
    ) -> Record:
        """Do a TensorsJob. The status is `pass` if the launch returned."""
        self.describe(source)
        case = self._assignment(source, switches_of(config))
        job = TensorsJob(config, folder, str(Path(folder, "handover")) if ask_interpreter else None)
        answer = self._pool.ask("run", case, job)
        if answer.awaits_oracle and not self._gate.refuse_interpreter():
            self._pool.ask("interpreter", case, dataclasses.replace(job, as_oracle=True))
        return record_of(config, answer, self.target)

    def _compile_then_run(self, case: Assignment, job: CellJob) -> Answer:
        device = self._device(case.source)
        ahead = self._pool.ask("ahead", case, dataclasses.replace(job, arch=device.arch))
        # The first kernel's compilation does not depend on where the tensors are.
        if ahead.phase == "compile" and not ahead.launches:
            return ahead
        answer = self._pool.ask("run", case, job)
        if "compile_s" in ahead.metrics and "compile_s" in answer.metrics:
            answer.metrics["compile_s"] += ahead.metrics["compile_s"]
        return answer

    def _device(self, source: Source) -> Device:
        return self._pool.device or self.describe(source).device

    def temporary_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self._pool.scratch(), ignore_cleanup_errors=True)

    def ask(
        self, source: Source, job: Float64Job | ExperimentJob | ReplayJob | FrozenJob
    ) -> Answer:
        """Do a job on the target, or in the interpreter if it is for that."""
        case = self._assignment(source, switches_of(job.config))
        step = job.step if isinstance(job, FrozenJob) else None
        if isinstance(job, Float64Job) or step in ("watch", "sketches"):
            return self._pool.ask("run", case, job)
        changes_process = not isinstance(job, ReplayJob)
        refusal = self._gate.refuse_interpreter()
        return refusal or self._pool.ask("interpreter", case, job, last=changes_process)

    def map(
        self, source: Source, configs: Iterable[Config], work: Callable[[Config], Result]
    ) -> Iterator[tuple[Config, Result]]:
        """Each configuration with its result, as it finishes. `work` calls this evaluator."""
        configs = list(configs)
        hello = self.describe(source, len(configs))
        under_way = self.jobs
        if (
            self.target.abilities.on_device and not source.program
        ):  # most cells then wait for their turn on it
            lead = _CELLS_AHEAD if hello.case["has_reference"] else _CELLS_AHEAD_OF_ORACLE
            under_way = lead * self.jobs + len(self._device(source).selectors)
        capacity = Capacity(self.jobs, under_way, self.target.abilities.compiles)
        return in_parallel(capacity, configs, work)

    def each(
        self, source: Source, configs: list[Config], work: Work[Result]
    ) -> Iterator[tuple[Config, Result]]:
        """`map`, in the form that a ClusterEvaluator has too."""
        return self.map(source, configs, functools.partial(work, self, source))

    def _assignment(self, source: Source, switches: dict[str, str]) -> Assignment:
        host, program = self._host(source), source if source.program else None
        reads = self._reads.setdefault(host, {})
        return Assignment(host, self.helpers_stamp(host), switches, reads, program=program)


def _without_large_stages(answer: Answer) -> Answer:
    """The worker sent them before it was known whether the cell fails."""
    kernels = [kernel.copy() for kernel in answer.kernels]
    artifacts: dict[str, str] = {}
    for kernel in kernels:
        kernel["ir"] = {k: name for k, name in kernel["ir"].items() if k not in FOR_FAILURES}
        artifacts |= {name: answer.artifacts[name] for name in kernel["ir"].values()}
    return dataclasses.replace(answer, kernels=kernels, artifacts=artifacts)


def _judged(answer: Answer, oracle: Answer, why: str) -> Answer:
    if oracle.status != "wrong":
        answer = _without_large_stages(answer)
    if oracle.status not in ("pass", "wrong"):
        message = f"It ran, but cannot be judged: {why} The interpreter: {oracle.message}"
        return dataclasses.replace(answer, message=message)
    return dataclasses.replace(
        answer,
        status=oracle.status,
        cause=oracle.cause,
        message=oracle.message,
        lanes=oracle.lanes,
        kernel=oracle.kernel,
        stray=oracle.stray,
        metrics=answer.metrics | oracle.metrics,
    )
