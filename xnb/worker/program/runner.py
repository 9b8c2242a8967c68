"""Do a worker's jobs on a program. Its own checks take the place of a reference."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from unittest.mock import patch

import torch

from xnb.model.axes import Axes, Config
from xnb.model.errors import XnbError, suggest
from xnb.model.jobs import Answer, CellJob, ExperimentJob, Hello, Job, SurveyJob
from xnb.model.program import FAILED_CHECK
from xnb.model.source import Source
from xnb.worker.backends.base import Backend
from xnb.worker.compare import Outputs
from xnb.worker.freezing.frozen import place_in
from xnb.worker.hook.recorder import Launch, is_users
from xnb.worker.no_gpu.card import fault_of_stand_in
from xnb.worker.overrides import own_work
from xnb.worker.program.checks import is_check
from xnb.worker.program.launching import ProgramLauncher
from xnb.worker.program.names import Names, Sighting
from xnb.worker.program.testing import parameters_of
from xnb.worker.program.variables import like
from xnb.worker.refusal import Refusal
from xnb.worker.runner import Jobs

_MAX_TRIED = 8  # of a test's parameters, until one launches a kernel
_MAX_SIGHTINGS = 200
_MISTAKES = (NameError, ImportError, SyntaxError)  # no kernel's result can cause these
_PASSES: Outputs = {"check": torch.tensor(1)}


class _Unheeded(AssertionError):
    """A script caught the failure of its check, or only printed it."""


class ProgramRunner(Jobs):
    def __init__(self, backend: Backend, source: Source) -> None:
        super().__init__(backend)
        if source.facts["kind"] == "script":
            sys.path.insert(0, str(source.folder()))
        self._launcher = ProgramLauncher(backend, source)
        self._has_run = False
        backend.times_kernels = not backend.abilities.on_device  # workers may share the device

    def host(self, serve: Callable[[], None]) -> None:
        if self._launcher.is_test:
            self._launcher.tests.host(serve)
        serve()

    def describe(self) -> Hello:
        tests = self._launcher.tests.listed()
        return Hello({"has_reference": True}, self.backend.describe(), tests)

    def select(self, source: Source) -> None:
        self._launcher.source = source

    def _do(self, job: Job) -> Answer:
        match job:
            case SurveyJob():
                return self._survey(job)
            case CellJob():
                return self._cell(job)
            case ExperimentJob():
                return self._experiment(job)
        raise XnbError("A script or a test has no tensors of its own to give.")

    def _run(self, config: Config, *, is_lenient: bool = False) -> BaseException | None:
        """Run the code, and return the error that ends it, if any."""
        self._has_run = True
        self.watch.begin_launch()
        self._launcher.checks.is_lenient = is_lenient
        try:
            self._launcher.run(config)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's outcomes are no Exceptions
            return error
        checks = self._launcher.checks
        if not self._launcher.is_test and checks.unheeded and self.watch.launches:
            checks.last = checks.unheeded
            return _Unheeded("a comparison failed, and the script went on")
        return None

    def _cell(self, job: CellJob) -> Answer:
        is_checked = self._launcher.program.get("is_checked", False)
        was_used, answers = self._has_run, list[Answer]()
        folder = job.record or (job.handover if self.backend.runs and not is_checked else None)
        for _ in range(job.repeats):
            with self._recording(None if answers else folder):
                error = self._run(job.config, is_lenient=not self.backend.runs)
                answers.append(self._outcome(error))
            if answers[-1].status not in ("pass", "wrong") or self.watch.stray:
                break
        answer = max(answers, key=lambda each: each.status != "pass")
        if {each.status for each in answers} == {"pass", "wrong"}:
            answer.status, answer.cause = "flaky", "varies"
            answer.message = f"The check passes in some runs only. {answer.message}"
        # What an earlier run left in a library may be the cause, or may have kept an axis out.
        is_suspect = answer.cause in ("case_error", "no_kernel") or self._launcher.variables.unused
        is_unexplained = answer.status == "wrong" and answer.cause != FAILED_CHECK
        answer.needs_new_worker = was_used and bool(is_suspect or is_unexplained)
        if answer.status == "pass" and not (is_checked or job.record or job.assembly):
            answer.status, answer.cause, answer.awaits_oracle = "invalid", "no_oracle", True
        return answer

    def _outcome(self, error: BaseException | None) -> Answer:
        launcher, has_launched = self._launcher, bool(self.watch.kernels)
        may_expect_it = launcher.is_test and launcher.program.get("is_checked")
        if (error is None or isinstance(error, _Unheeded)) and not may_expect_it:
            error = launcher.launch_error or error  # the code caught it
        if error is None and not has_launched:
            return Answer("invalid", "no_kernel", "The code launched no Triton kernel.")
        if error is None:
            self.watch.enter("compare")
            return Answer("pass" if self.backend.runs and self.watch.launches else "built")
        if isinstance(error, Refusal) or self.watch.busy or self.watch.phase == "compile":
            return self._failure(launcher.launch_error if self.watch.busy else error)
        if error is launcher.launch_error:
            return self._failure(error)
        entry = error.__traceback__  # the log shows it from the user's code on
        while entry and entry.tb_next and not is_users(entry.tb_frame):
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        said = _in_one_line(error)
        if launcher.stand_in and (fault := fault_of_stand_in(error)):
            message = f"xnb's stand-in for a GPU cannot do this: {fault}"
            return Answer("invalid", "stand_in", message)
        if has_launched and not (self.backend.runs and self.watch.launches):
            message = f"Nothing ran, and the code then raised. {said}"
            return Answer("built", "stopped_early", message)
        if is_check(error) and not has_launched:
            return Answer("invalid", "ruled_out", f"The code stops before any launch. {said}")
        if is_check(error):
            return self._failed_check(said)
        if self.backend.is_healthy():
            return Answer("runtime_error", "case_error", said, "run")
        return Answer("runtime_error", None, said, "run", poisoned=True)

    def _failed_check(self, message: str) -> Answer:
        self.watch.enter("compare")
        answer = Answer("wrong", FAILED_CHECK, message)
        with own_work(), torch.utils._python_dispatch._disable_current_modes():
            if found := self._launcher.checks.difference(self._launcher.given_to_kernels):
                answer.lanes = [self._digest(found, {found.name: found.got}, self._launcher.config)]
                answer.metrics = self._error_metrics([found])
        return answer

    def _experiment(self, job: ExperimentJob) -> Answer:
        """Run an experiment whose one output is whether the check passes."""
        from xnb.worker.backends.interpreter.experiments import Experiment

        def launch_on(_: None) -> Outputs:
            error = self._run(job.config)
            if error and (self.watch.busy or not (is_check(error) and self.watch.launches)):
                raise error if isinstance(error, Exception) else XnbError(repr(error))
            return {"check": torch.tensor(int(error is None))}

        def judge(got: Outputs, _: Outputs) -> Answer:
            return Answer("pass" if got["check"] else "wrong")

        experiment = Experiment(self.backend, lambda: None, launch_on, judge, _PASSES, {}, None)
        answer = experiment.run(job)
        if answer.facts:
            answer.facts.pop("random", None)  # a launch is compared on the target's own inputs
        return answer

    def _survey(self, job: SurveyJob) -> Answer:
        """Run the code as it is written, and learn its launches and whether it checks them."""
        launcher, sightings = self._launcher, dict[object, Sighting]()

        def see(launch: Launch) -> bool:
            key = launch.kernel, launch.caller and (launch.caller.f_code, launch.caller.f_lineno)
            if key not in sightings and len(sightings) < _MAX_SIGHTINGS:
                if not sightings:
                    launcher.checks.failures = 0  # a check before any launch is not of a kernel
                sightings[key] = Sighting(launch, launcher)
            return job.how == "launching"

        listed = self._parameters(job.axes)
        if job.how == "blind":
            facts = Names(launcher, [], listed).facts(job.axes, is_checked=False)
            return Answer("pass", found={"facts": facts, "is_complete": False})
        first = {name: values[0] for name, values in job.axes.items() if name not in listed[0]}
        with patch.object(launcher, "sees", see):
            for config in listed[:: -(-len(listed) // _MAX_TRIED)]:
                error = self._run(first | config, is_lenient=True)
                if sightings or self.watch.kernels:
                    break
        # With a kernel in the watch it compiles by itself, and that may be what failed.
        is_plain_script = not (launcher.is_test or self.watch.kernels)
        if is_plain_script and error and (not sightings or isinstance(error, _MISTAKES)):
            fault = launcher.stand_in and fault_of_stand_in(error)
            why = "xnb's stand-in for a GPU is what failed. " if fault else ""
            raise XnbError(f"{why}{_in_one_line(error)}")
        if is_plain_script and not sightings:
            raise XnbError(
                "The code launched no Triton kernel. End it with kernel[grid](...), or with a call "
                "that does that. With no GPU, the kernels of torch.compile need `xnb capture`."
            )
        is_checked = bool((error and is_check(error)) or launcher.checks.failures)
        facts = Names(launcher, list(sightings.values()), listed).facts(job.axes, is_checked)
        found = {"facts": facts, "is_complete": error is None}
        return Answer("pass", found=found, poisoned=not self.backend.is_healthy())

    def _parameters(self, axes: Axes) -> list[Config]:
        """Return each set of parameters that the test lists."""
        launcher = self._launcher
        if not launcher.is_test:
            return [{}]
        items = launcher.tests.items(str(launcher.source.path), launcher.program["test"])
        listed = list(map(parameters_of, items))
        for name in axes.keys() & listed[0]:
            for value in set(axes[name]) - {each[name] for each in listed}:
                like(items[0].callspec.params[name], value)  # raises for a value that cannot be
        return listed


def _in_one_line(error: BaseException) -> str:
    """Say what was raised, and in which line of the user's own code."""
    own = [(f, line) for f, line in traceback.walk_tb(error.__traceback__) if is_users(f)]
    words = " ".join(re.split(r"\n(?:Greatest| \+ )", str(error).strip())[0].split())[:200]
    if isinstance(error, _Unheeded):
        return words
    said = f"{type(error).__name__}: {words}" if words else type(error).__name__
    if not own:
        return said
    in_test = [each for each in own if "test_" in each[0].f_code.co_filename.rpartition("/")[2]]
    frame, line = (in_test if isinstance(error, AssertionError) and in_test else own)[-1]
    if isinstance(error, NameError) and error.name:
        said += f".{suggest(error.name, {*frame.f_globals, *frame.f_locals})}"
    place = place_in(frame.f_code.co_filename, line)
    return f"{said} (line {line} of {place['file']}: {place['source']})"
