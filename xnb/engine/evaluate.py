"""From a source, a configuration and compiler switches to a record.

Sweeping, diagnosing and all other tools measure through this. It stores nothing, and is bound to
no source: a new one costs a new worker, mostly a fork, and a compile.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from xnb.engine.answers import record_of
from xnb.engine.options import Options
from xnb.engine.pool.machine import default_jobs
from xnb.engine.pool.pool import Assignment, Pool
from xnb.engine.pool.schedule import Capacity, in_parallel
from xnb.engine.selfcheck import Gate
from xnb.model.axes import Config, switches_of
from xnb.model.jobs import (
    Answer,
    CellJob,
    Device,
    ExperimentJob,
    Float64Job,
    Hello,
    OracleJob,
    TensorsJob,
)
from xnb.model.pipeline import Steering
from xnb.model.records import FOR_FAILURES, Record
from xnb.model.source import Source, helper_modules
from xnb.model.stamps import IMPORTED, FileStamps
from xnb.targets import catalog
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target

Result = TypeVar("Result")
Work = Callable[["Evaluator", Source, Config], Result]  # it can be pickled, for another machine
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
        self.target, self.options = target, options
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
        return Evaluator(target, self.options)

    def helpers_stamp(self, source: Source) -> str:
        if source not in self._stamps:
            target = self.target
            imports = (source.folder(), frozenset(helper_modules(source.text)))
            if imports not in self._helper_stamps:
                self._helper_stamps[imports] = helpers_stamp(target.python, target.overlay, source)
            self._stamps[source] = self._helper_stamps[imports]
        return self._stamps[source]

    def reads(self, source: Source) -> FileStamps:
        """The user's files that the case has read so far."""
        return {k: v for k, v in dict(self._reads.get(source, {})).items() if v != IMPORTED}

    def imported(self, source: Source) -> list[str]:
        """The modules that the case has loaded so far from the installed packages that it names."""
        return [k for k, v in dict(self._reads.get(source, {})).items() if v == IMPORTED]

    def describe(self, source: Source, expected_cells: int = 1) -> Hello:
        """What a worker says of the case and the device. Raises if the case does not load."""
        # The first greeting sets the pool up for the device. Later ones need not take turns.
        with contextlib.nullcontext() if self._pool.device else self._describing:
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
    ) -> Evaluation:
        """One cell, from compiling to the verdict.

        `switches` are environment variables, on top of those that `config` sets. New ones cost an
        import, and `steering` only a new worker. The other arguments are those of a CellJob.
        """
        case = self._assignment(source, switches_of(config) | dict(switches or {}))
        handover = self._pool.scratch() / f"cell-{uuid.uuid4().hex}"
        job = CellJob(config, repeats, str(handover), keep=keep, emulate_s=emulate_s)
        steered = dataclasses.replace(case, steering=steering)
        if self.target.abilities.on_device:
            answer = self._compile_then_run(steered, job)
        else:
            answer = self._pool.ask("run", steered, job)
        if answer.awaits_oracle:
            judging = OracleJob(config, str(handover), keep)
            oracle = self._gate.refuse_interpreter() or self._pool.ask("interpreter", case, judging)
            handover.unlink()
            answer = _judged(answer, oracle)
        return Evaluation(record_of(config, answer, self.target), answer.artifacts)

    def assemble(self, source: Source, config: Config) -> Evaluation:
        """A cell with all its stages, down to the assembly. Nothing runs on a device."""
        device = self.describe(source).device
        case = self._assignment(source, switches_of(config))
        if self.target.abilities.on_device:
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

    def run_control(self, source: Source, job: Float64Job | ExperimentJob) -> Answer:
        case = self._assignment(source, switches_of(job.config))
        if isinstance(job, ExperimentJob):
            refusal = self._gate.refuse_interpreter()
            return refusal or self._pool.ask("interpreter", case, job, last=True)
        return self._pool.ask("run", case, job)

    def map(
        self, source: Source, configs: Iterable[Config], work: Callable[[Config], Result]
    ) -> Iterator[tuple[Config, Result]]:
        """Each configuration with its result, as it finishes. `work` calls this evaluator."""
        configs = list(configs)
        hello = self.describe(source, len(configs))
        under_way = self.jobs
        if self.target.abilities.on_device:  # most cells then wait for their turn on it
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
        reads = self._reads.setdefault(source, {})
        return Assignment(source, self.helpers_stamp(source), switches, reads)


def _without_large_stages(answer: Answer) -> Answer:
    """The worker sent them before it was known whether the cell fails."""
    kernels = [kernel.copy() for kernel in answer.kernels]
    artifacts: dict[str, str] = {}
    for kernel in kernels:
        kernel["ir"] = {k: name for k, name in kernel["ir"].items() if k not in FOR_FAILURES}
        artifacts |= {name: answer.artifacts[name] for name in kernel["ir"].values()}
    return dataclasses.replace(answer, kernels=kernels, artifacts=artifacts)


def _judged(answer: Answer, oracle: Answer) -> Answer:
    if oracle.status != "wrong":
        answer = _without_large_stages(answer)
    if oracle.status not in ("pass", "wrong"):
        message = (
            "It ran, but cannot be judged: the case has no reference, and the interpreter "
            f"failed. Add reference(inputs). The interpreter: {oracle.message}"
        )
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
