"""Do a worker's jobs on its case."""

from __future__ import annotations

import contextlib
import math
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from xnb.model import strays
from xnb.model.axes import Config, is_int, is_tile_name
from xnb.model.errors import XnbError
from xnb.model.jobs import (
    Answer,
    CellJob,
    ExperimentJob,
    Float64Job,
    Hello,
    Job,
    OracleJob,
    TensorsJob,
)
from xnb.model.lanes import LaneDigest, first_wrong, output_name
from xnb.model.records import Metrics
from xnb.model.source import Source
from xnb.model.statuses import FAILING
from xnb.model.strays import OUT_OF_BOUNDS, Stray
from xnb.worker import compare, tensors
from xnb.worker.backends.base import Backend
from xnb.worker.compare import Difference, Outputs
from xnb.worker.compile_only import Compiler
from xnb.worker.lanes import digest, stored_block
from xnb.worker.loaded_case import LoadedCase
from xnb.worker.locks import locked
from xnb.worker.refusal import Refusal

MAX_DIGESTS = 4
_MAX_SHARED_BYTES, _MAX_KEPT_BYTES = 4 << 30, 16 << 20  # of references, on disk and in memory


class Jobs:
    """What the runner of a case shares with that of a program."""

    _filename = ""  # of the case

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.watch = backend.watch

    def host(self, serve: Callable[[], None]) -> None:
        """Call `serve`, which answers jobs for good, once all is ready for them."""
        serve()

    def describe(self) -> Hello:
        raise NotImplementedError

    def select(self, source: Source) -> None:
        raise NotImplementedError

    def _do(self, job: Job) -> Answer:
        raise NotImplementedError

    def do(self, job: Job) -> Answer:
        self.watch.reset()
        self.watch.wants_assembly = isinstance(job, CellJob) and job.assembly
        seconds = job.emulate_s if isinstance(job, CellJob) else None
        self.backend.emulate_until = time.monotonic() + seconds if seconds else None
        try:
            answer = self._do(job)
        except Exception as error:
            answer = Answer("wrong") if self.watch.stray else self._failure(error)
        if stray := self.watch.stray:
            answer = self._strayed(stray, answer)
        if not isinstance(job, CellJob):
            return answer
        answer.metrics = self.watch.summary() | answer.metrics
        run_reports_them = answer.status == "built" and self.backend.setup.ahead
        if job.assembly or not run_reports_them:
            may_have_failed = answer.status in FAILING or answer.awaits_oracle
            answer.kernels, answer.artifacts = self.watch.kernels_and_artifacts(may_have_failed)
        return answer

    @contextlib.contextmanager
    def _recording(self, folder: str | None) -> Iterator[None]:
        if folder:
            from xnb.worker.freezing.frozen import Recording  # it imports slowly

            self.backend.recording = Recording(folder)
        try:
            yield
        finally:
            self.backend.recording = None

    @staticmethod
    def _error_metrics(found: list[Difference]) -> Metrics:
        metrics: Metrics = {"wrong_elements": sum(each.count for each in found)}
        if not any(math.isinf(e.size.largest) for e in found if e.count):
            metrics["max_abs_error"] = max((each.max_abs_error for each in found), default=0.0)
        return metrics

    def _digest(self, difference: Difference, got: Outputs, config: Config) -> LaneDigest:
        tiles = [v for name, v in config.items() if is_tile_name(name) and is_int(v) and v > 1]
        found = digest(difference, tiles[-1] if tiles else None, self.watch.other_values())
        stores = self.watch.stores()
        if any(output.numel() == 1 for output in got.values()):  # that explains a scalar store
            stores = {(bits, shape) for bits, shape in stores if math.prod(shape) > 1}
        if block := stored_block(got[difference.name], stores):
            found["block"] = block
        return found

    def _strayed(self, stray: Stray, answer: Answer) -> Answer:
        """Answer for a stray access, which decides the outcome whatever the case did after it."""
        is_damaged = stray.get("may_go_on", False)  # other memory may have been written too
        found = Answer("wrong", OUT_OF_BOUNDS, strays.describe(stray), poisoned=is_damaged)
        found.kernel, found.stray = stray["kernel"], stray
        found.facts, found.found = answer.facts, answer.found
        return found

    def _failure(self, error: Any) -> Answer:
        """Answer by where the error arose. The parent refines that by what the error says."""
        entries = [error.__traceback__]
        while entries[-1] and entries[-1].tb_next:
            entries.append(entries[-1].tb_next)
        in_case = [e for e in entries if e and e.tb_frame.f_code.co_filename == self._filename]
        traceback.print_exception(type(error), error, (in_case or entries)[0])
        phase = self.watch.phase
        status, cause = self.backend.classify(error, phase)
        if isinstance(error, Refusal):
            status, cause = error.status, error.cause
        elif (phase == "inputs" and isinstance(error, ValueError)) or (
            entries[-1] in in_case and isinstance(error, NotImplementedError)
        ):
            status, cause = "invalid", "ruled_out"
        elif phase in ("inputs", "reference"):
            cause = "case_error"
        kind = "" if isinstance(error, Refusal | XnbError) else f"{type(error).__name__}: "
        # After an error at run time, neither the device nor the process can be trusted.
        at_run_time = status == "runtime_error" and cause not in ("case_error", "cpu_tensor")
        return Answer(
            status,
            cause,
            f"{kind}{error}",
            phase=phase,
            stage=self.watch.stage,
            launches=self.watch.launches,
            kernel=self.watch.busy,
            poisoned=(at_run_time and not self.backend.setup.ahead)
            or not self.backend.is_healthy(),
        )


class Runner(Jobs):
    def __init__(self, backend: Backend, source: Source) -> None:
        super().__init__(backend)
        self._last_reference: dict[Path, Outputs] = {}  # the next cell mostly has the same inputs
        with backend.tensor_mode():
            self.case = LoadedCase(source)
        self._filename = self.case.filename
        backend.adopt(self.case.module)
        backend.is_probing = bool({"FAULTS", "COVERS"} & vars(self.case.module).keys())
        facts = self.case.compile_only
        self._compiler = Compiler(backend, self.case, facts) if facts else None

    def describe(self) -> Hello:
        if self._compiler:
            accepted = self._compiler.option_names()
        else:
            accepted = self.backend.accepted_names(self.case.module)
        return Hello(self.case.describe(accepted), self.backend.describe())

    def _do(self, job: Job) -> Answer:
        match job:
            case CellJob():
                with self._recording(job.record):
                    return self._cell(job)
            case TensorsJob():
                return self._save_tensors(job)
            case Float64Job():
                return self._against_float64(job.config)
            case OracleJob():
                return self._oracle(job)
            case ExperimentJob():
                return self._experiment(job)
        from xnb.worker.freezing import jobs  # it imports slowly

        return jobs.do(self, job)

    def _cell(self, job: CellJob) -> Answer:
        config = job.config
        if job.arch is not None:
            self.backend.settings["arch"] = job.arch
        if self._compiler:
            return self._compiler.build(config)
        inputs = self.make_inputs(config)
        if not self.backend.runs:
            return self._build(inputs, config)
        if job.assembly:
            self.launch(inputs, config)
            return Answer("built")
        if job.keep and not tensors.holds_addresses(inputs):
            with contextlib.suppress(Exception):  # experiments can also make their own
                tensors.save(tensors.to_host(inputs), Path(job.keep, "partial"))
                Path(job.keep, "partial").replace(Path(job.keep, "inputs"))
        want = self._reference(inputs, config) if self.case.reference else None
        untouched = None if self.case.reference else tensors.to_host(inputs, fresh=True)
        got, metrics = self.launch(inputs, config)
        del inputs  # they can be as large as the outputs
        for _ in range(job.repeats - 1):
            got = tensors.to_host(got, fresh=True)
            again, _ = self.launch(self.make_inputs(config), config)
            if got and not compare.agree(again, got, self.case.tol):
                worse = again if want and compare.agree(got, want, self.case.tol) else got
                answer = self.judge(worse, want or again, config, metrics, job.keep, "repeat")
                message = f"Repeats of the same launch disagree. {answer.message}"
                return replace(answer, status="flaky", cause="varies", message=message)
        if want is not None:
            return self.judge(got, want, config, metrics, job.keep)
        self.watch.enter("compare")
        tensors.save((untouched, got), job.handover)
        return Answer("invalid", "no_oracle", metrics=metrics, awaits_oracle=True)

    def _build(self, inputs: Any, config: Config) -> Answer:
        try:
            self.launch(inputs, config)
        except Exception as error:
            if self.watch.phase != "run" or not self.watch.launches:
                raise
            # Nothing ran, so code that reads a kernel's result may well object.
            message = f"launch raised after {self.watch.launches} kernel(s) built: {error!r}"
            return Answer("built", "stopped_early", message)
        if not self.watch.launches:
            raise Refusal("no_kernel", "launch started no Triton kernel, so nothing was compiled.")
        return Answer("built")

    def _save_tensors(self, job: TensorsJob) -> Answer:
        def save(name: str, value: Any) -> None:
            torch.save(tensors.portable(value), Path(job.folder, name))

        if self._compiler:
            raise XnbError("This case is only compiled, so it has no tensors.")
        if job.as_oracle:
            inputs = torch.load(job.handover, weights_only=False)
            save("reference", self._call_launch(inputs, job.config)[0])
            return Answer("pass")
        inputs = self.make_inputs(job.config)
        save("inputs", inputs)
        awaits_oracle = bool(job.handover) and not self.case.reference
        if awaits_oracle:
            tensors.save(tensors.to_host(inputs), job.handover)
        if self.case.reference:
            self.watch.enter("reference")
            copies = tensors.to_host(inputs, fresh=True)
            with self.backend.tensor_mode():
                want = self.case.reference(copies)
            save("reference", want)
        save("result", self._call_launch(inputs, job.config)[0])
        return Answer("pass", awaits_oracle=awaits_oracle)

    def _against_float64(self, config: Config) -> Answer:
        """Find out whether the output is right, and the reference the one that lost precision."""
        inputs = self.make_inputs(config)
        wide = tensors.map_leaves(tensors.to_host(inputs, fresh=True), _widen)
        want = self._call_reference(wide)
        got, _ = self.launch(inputs, config)
        want = {name: tensor.to(got[name].dtype) for name, tensor in want.items()}
        return Answer("pass" if compare.agree(got, want, self.case.tol) else "wrong")

    def _oracle(self, job: OracleJob) -> Answer:
        inputs, got = torch.load(job.handover, weights_only=False)
        want, _ = self.launch(inputs, job.config)
        return self.judge(got, want, job.config, {}, job.keep)

    def _experiment(self, job: ExperimentJob) -> Answer:
        # A vendor's interpreter is imported only where it is used.
        from xnb.worker.backends.interpreter.experiments import Experiment

        def kept(name: str) -> Any:
            if job.kept and Path(job.kept, name).exists():
                return torch.load(Path(job.kept, name), weights_only=False)
            return None

        def inputs() -> Any:
            """Prefer the inputs that the target kept: each device draws other random numbers."""
            self.backend.seed_torch()
            given = kept("inputs")
            return self.make_inputs(job.config) if given is None else given

        compares = self.case.reference and job.variant != "bounds"
        return Experiment(
            self.backend,
            inputs,
            launch_on=lambda given: self.launch(given, job.config)[0],
            judge=lambda got, want: self.judge(got, want, job.config, {}),
            reference=self._reference(inputs(), job.config) if compares else None,
            tol=self.case.tol,
            wrong_on_target=kept("wrong"),
        ).run(job)

    def make_inputs(self, config: Config) -> Any:
        self.watch.enter("inputs")
        self.backend.seed_torch()
        with self.backend.tensor_mode():
            return self.case.make_inputs(config, self.backend.device)

    def launch(self, inputs: Any, config: Config) -> tuple[Outputs, Metrics]:
        returned, metrics = self._call_launch(inputs, config)
        return (tensors.named_outputs(returned) if self.backend.runs else {}), metrics

    def _call_launch(self, inputs: Any, config: Config) -> tuple[Any, Metrics]:
        self.watch.begin_launch()
        with self.backend.tensor_mode(), self.backend.faulty_torch():
            returned = self.case.launch(inputs, config)
        self.backend.synchronize()
        metrics = {}
        if isinstance(returned, dict) and isinstance(returned.get("metrics"), dict):
            returned = dict(returned)
            metrics = {str(k): _plain(v) for k, v in returned.pop("metrics").items()}
        return returned, metrics

    def _reference(self, inputs: Any, config: Config) -> Outputs:
        self.watch.enter("reference")
        inputs = tensors.to_host(inputs)
        setup = self.backend.setup
        assert setup.scratch is not None
        axes = tensors.checksum([config["n"], self.case.inputs_config(config)])
        file = Path(setup.scratch, f"reference-{setup.salt}-{axes}-{tensors.checksum(inputs)}")
        want = self._last_reference.get(file) or _shared(
            file, lambda: self._call_reference(tensors.to_host(inputs, fresh=True))
        )
        # On the CPU, a kernel's stray store could change a reference that stays in memory.
        is_small = sum(each.nbytes for each in want.values()) <= _MAX_KEPT_BYTES
        self._last_reference = {file: want} if is_small and self.backend.abilities.on_device else {}
        return want

    def _call_reference(self, inputs: Any) -> Outputs:
        with self.backend.tensor_mode():
            want = tensors.named_outputs(self.case.module.reference(inputs))
        if not want:
            raise XnbError("reference returned no tensor. Return the right answer.")
        return want

    def judge(
        self,
        got: Outputs,
        want: Outputs,
        config: Config,
        metrics: Metrics,
        keep: str | None = None,
        against: str = "interpreter",
    ) -> Answer:
        """Compare the outputs. `against` is where `want` is from, if the case has no reference."""
        self.watch.enter("compare")
        if mismatch := compare.mismatch_in_form(got, want):
            return Answer("wrong", *mismatch)
        sound = self.case.reference is not None
        # A frozen launch is compared in all its memory, of which it may leave any part unwritten.
        may_leave = sound or "FROZEN" in vars(self.case.module)
        found = compare.differences(got, want, self.case.tol, want_is_sound=may_leave)
        wrong = [difference for difference in found if difference.count]
        metrics = metrics | self._error_metrics(found)
        if not wrong:
            return Answer("pass", metrics=metrics)
        if keep:
            torch.save({each.name: (each.wrong, each.size) for each in wrong}, Path(keep, "wrong"))
        lanes = [self._digest(each, got, config) for each in wrong[:MAX_DIGESTS]]
        if not sound:
            for each in lanes:
                each["against"] = against
        unwritten = all(each.unwritten_count == each.count for each in wrong)
        cause = "never_written" if unwritten else "mismatch"
        first = lanes[0]
        name = "the output" if first["output"] == "output" else output_name(first["output"])
        how = "were never written" if unwritten else "differ"
        share = f"{first['count']:,} of {first['total']:,} values of {name}"
        summary = f"{share} {how}." if first["total"] > 1 else f"The value of {name} is wrong."
        message = f"{summary} {first_wrong(first)}"
        return Answer("wrong", cause, message, metrics=metrics, lanes=lanes)


def _widen(leaf: Any) -> Any:
    return leaf.double() if isinstance(leaf, torch.Tensor) and leaf.is_floating_point() else leaf


def _plain(value: Any) -> float:
    number = float(value)
    return int(number) if math.isfinite(number) and number.is_integer() else number


def _shared(file: Path, compute: Callable[[], Outputs]) -> Outputs:
    """Compute a reference once, and share it with the other workers on disk."""
    if not file.exists():
        with locked(file.with_suffix(".lock")):
            if not file.exists():
                outputs = compute()
                # Past the budget or on a full disk nothing is stored, which only costs time.
                with contextlib.suppress(OSError, RuntimeError):
                    _store(file, outputs)
                return outputs
    return torch.load(file, weights_only=False)


def _store(file: Path, outputs: Outputs) -> None:
    counter, size = file.with_name("bytes-stored"), sum(t.nbytes for t in outputs.values())
    with locked(counter.with_suffix(".lock")):
        stored = int(counter.read_text() or 0) if counter.exists() else 0
        if stored + size > _MAX_SHARED_BYTES:
            return
        counter.write_text(str(stored + size))
    compact = {  # torch.save writes a view's whole storage
        name: tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor
        for name, tensor in outputs.items()
    }
    torch.save(compact, file.with_suffix(".partial"))
    file.with_suffix(".partial").replace(file)
