"""The jobs that a worker does on a program. Its own checks take the place of a reference."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch

from xnb.model.axes import ENV_PREFIX, Axes, Config
from xnb.model.errors import XnbError, suggest
from xnb.model.header import CaseFacts
from xnb.model.jobs import Answer, CellJob, ExperimentJob, Hello, Job, SurveyJob
from xnb.model.program import FAILED_CHECK, MAIN, Binding, Program
from xnb.model.source import Source
from xnb.model.vendors import usual_value
from xnb.model.versions import TRITON_AXIS
from xnb.worker.backends.base import Backend
from xnb.worker.compare import Outputs
from xnb.worker.freezing.frozen import place_of
from xnb.worker.hook.recorder import Launch, users_frames
from xnb.worker.no_gpu.card import fault_of_stand_in
from xnb.worker.overrides import own_work
from xnb.worker.program.checks import is_check
from xnb.worker.program.launching import ProgramLauncher
from xnb.worker.program.names import Names, NoSuchAxis, Sighting
from xnb.worker.program.testing import parameters_of
from xnb.worker.program.variables import like
from xnb.worker.refusal import Refusal
from xnb.worker.runner import Jobs

_MAX_TRIED = 8  # of a test's parameters, until one launches a kernel
_MAX_SIGHTINGS = 200
_MAX_TUNED = 256
_MISTAKES = (NameError, ImportError, SyntaxError)  # no kernel's result can cause these
_PASSES: Outputs = {"check": torch.tensor(1)}


class _Unheeded(AssertionError):
    """A script caught the failure of its check, or only printed it."""


class ProgramRunner(Jobs):
    def __init__(self, backend: Backend, source: Source) -> None:
        super().__init__(backend)
        if source.program and source.program["kind"] == "script":
            sys.path.insert(0, str(source.folder()))
        self._launcher = ProgramLauncher(backend, source)
        self._runs = 0
        backend.times_kernels = not backend.abilities.on_device  # workers may share the device

    @property
    def _program(self) -> Program:
        return self._launcher.program

    def host(self, serve: Callable[[], None]) -> None:
        if self._program["kind"] == "test":
            self._launcher.tests.host(serve)
        serve()

    def describe(self) -> Hello:
        return Hello(
            {"has_reference": True}, self.backend.describe(), self._launcher.tests.listed()
        )

    def select(self, source: Source) -> None:
        assert source.program
        self._launcher.source, self._launcher.program = source, source.program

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
        """Return the error that ends the code, if any."""
        self._runs += 1
        self.watch.begin_launch()
        self._launcher.checks.is_lenient = is_lenient
        try:
            self._launcher.run(config)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # pytest's outcomes are no Exceptions
            return error
        checks = self._launcher.checks
        if self._program["kind"] == "script" and checks.unheeded and self.watch.launches:
            checks.last = checks.unheeded
            return _Unheeded("a comparison failed, and the script went on")
        return None

    def _cell(self, job: CellJob) -> Answer:
        self.watch.wants_assembly = job.assembly
        is_checked = self._program.get("is_checked", False)
        is_fresh, answers = not self._runs, list[Answer]()
        folder = job.record or (job.handover if self.backend.runs and not is_checked else None)
        for _ in range(job.repeats):
            with self._recording(None if answers else folder):
                answers.append(
                    self._outcome(self._run(job.config, is_lenient=not self.backend.runs))
                )
            if answers[-1].status not in ("pass", "wrong") or self.watch.stray:
                break
        answer = max(answers, key=lambda each: each.status != "pass")
        if {each.status for each in answers} == {"pass", "wrong"}:
            answer.status, answer.cause = "flaky", "varies"
            answer.message = f"The check passes in some runs only. {answer.message}"
        # What an earlier run left in a library may be the cause, or may have kept an axis out.
        is_outside = answer.cause in ("case_error", "no_kernel") or answer.status == "wrong"
        is_suspect = (
            is_outside and answer.cause != FAILED_CHECK
        ) or self._launcher.variables.unused
        answer.needs_new_worker = not is_fresh and bool(is_suspect)
        if answer.status == "pass" and not (is_checked or job.record or job.assembly):
            answer.status, answer.cause, answer.awaits_oracle = "invalid", "no_oracle", True
        return answer

    def _outcome(self, error: BaseException | None) -> Answer:
        launcher, has_launched = self._launcher, bool(self.watch.kernels)
        may_expect_it = self._program["kind"] == "test" and self._program.get("is_checked")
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
        traceback.print_exception(type(error), error, _from_the_users_code(error))
        said = _in_one_line(error)
        if launcher.stand_in and (fault := fault_of_stand_in(error, None)):
            return Answer(
                "invalid", "stand_in", f"xnb's stand-in for a GPU cannot do this: {fault}"
            )
        if has_launched and not (self.backend.runs and self.watch.launches):
            return Answer(
                "built", "stopped_early", f"Nothing ran, and the code then raised. {said}"
            )
        if self._is_check(error) and not has_launched:
            return Answer("invalid", "ruled_out", f"The code stops before any launch. {said}")
        if self._is_check(error):
            return self._failed_check(said)
        is_sick = not self.backend.is_healthy()
        return Answer(
            "runtime_error", None if is_sick else "case_error", said, "run", poisoned=is_sick
        )

    def _is_check(self, error: BaseException) -> bool:
        own = {MAIN, *(name for name in sys.modules if name.rpartition(".")[2].startswith("test_"))}
        return is_check(error, own)

    def _failed_check(self, message: str) -> Answer:
        self.watch.enter("compare")
        answer = Answer("wrong", FAILED_CHECK, message)
        with own_work(), torch.utils._python_dispatch._disable_current_modes():
            if found := self._launcher.checks.difference(self._launcher.given_to_kernels):
                answer.lanes = [self._digest(found, {found.name: found.got}, self._launcher.config)]
                answer.metrics = self._error_metrics([found])
        return answer

    def _experiment(self, job: ExperimentJob) -> Answer:
        """The one output is whether the check passes."""
        from xnb.worker.backends.interpreter.experiments import Experiment

        def launch_on(_: None) -> Outputs:
            error = self._run(job.config)
            if error and (self.watch.busy or not (self._is_check(error) and self.watch.launches)):
                raise error if isinstance(error, Exception) else XnbError(repr(error))
            return {"check": torch.tensor(int(error is None))}

        def judge(got: Outputs, _: Outputs) -> Answer:
            return Answer("pass" if got["check"] else "wrong")

        answer = Experiment(self.backend, lambda: None, launch_on, judge, _PASSES, {}, None).run(
            job
        )
        if answer.facts:
            answer.facts.pop("random", None)  # a launch is compared on the target's own inputs
        return answer

    def _survey(self, job: SurveyJob) -> Answer:
        """Run the code as it is written, and learn its launches and whether it checks them."""
        launcher, sightings = self._launcher, dict[object, Sighting]()

        def see(launch: Launch) -> bool:
            key = launch.kernel, launch.caller and (launch.caller.f_code, launch.caller.f_lineno)
            if key not in sightings and len(sightings) < _MAX_SIGHTINGS:
                launcher.checks.failures *= bool(
                    sightings
                )  # one before any launch is not its check
                sightings[key] = Sighting.of(launch, launcher.script_file)
            return job.how == "launching"

        listed = self._parameters(job.axes)
        if job.how == "blind":
            facts = self._facts(self._program | {"is_checked": False}, [], listed, job.axes)
            return Answer("pass", found={"facts": facts, "is_complete": False})
        first = {name: values[0] for name, values in job.axes.items() if name not in listed[0]}
        with patch.object(launcher, "sees", see):
            for config in listed[:: -(-len(listed) // _MAX_TRIED)]:
                error = self._run(first | config, is_lenient=True)
                if sightings or self.watch.kernels:
                    break
        is_test, is_check = self._program["kind"] == "test", error and self._is_check(error)
        has_begun = sightings and not isinstance(error, _MISTAKES)
        # With a kernel in the watch it compiles by itself, and that may be what failed.
        if error and not (is_test or has_begun or self.watch.kernels):
            fault = launcher.stand_in and fault_of_stand_in(error, None)
            why = "xnb's stand-in for a GPU is what failed. " if fault else ""
            raise XnbError(f"{why}{_in_one_line(error)}")
        if not (sightings or is_test or self.watch.kernels):
            raise XnbError(
                "The code launched no Triton kernel. End it with kernel[grid](...), or with a call "
                "that does that. With no GPU, the kernels of torch.compile need `xnb capture`."
            )
        program = self._program | {"is_checked": bool(is_check or launcher.checks.failures)}
        facts = self._facts(program, list(sightings.values()), listed, job.axes)
        found = {"facts": facts, "is_complete": error is None}
        return Answer("pass", found=found, poisoned=not self.backend.is_healthy())

    def _parameters(self, axes: Axes) -> list[Config]:
        if self._program["kind"] != "test":
            return [{}]
        items = self._launcher.tests.items(str(self._launcher.source.path), self._program["test"])
        listed = list(map(parameters_of, items))
        for name in axes.keys() & listed[0]:
            for value in set(axes[name]) - {each[name] for each in listed}:
                like(items[0].callspec.params[name], value)  # raises for a value that cannot be
        return listed

    def _facts(
        self, program: Program, sightings: list[Sighting], listed: list[Config], axes: Axes
    ) -> CaseFacts:
        script = self._launcher.source.text if program["kind"] == "script" else ""
        given = [name for name in axes if name != TRITON_AXIS and not name.startswith(ENV_PREFIX)]
        bindings: dict[str, Binding] = {name: {"kind": "parameter"} for name in listed[0]}
        space: Axes = {}
        tuned: list[Config] = []
        unknown: dict[str, str] = {}
        options = self._launcher.options
        try:
            names = Names(sightings, program.get("kernel"), options, listed[0], script)
        except NoSuchAxis as error:
            names, unknown = Names([], None, options, listed[0], ""), {"kernel": str(error)}
        needed = self._launcher.needed
        bindings |= {name: {"kind": "parameter"} for name in needed}
        for axis in (each for each in given if each not in needed):
            try:
                bindings[axis] = names.bind(axis, axes)
            except NoSuchAxis as error:
                unknown[axis] = str(error)
        if not set(given) - unknown.keys():
            (option, values), kernel = self.backend.abilities.main_option, None
            if program.get("only_as_written"):
                space = {option: [names.as_launched(option, usual_value(option, values))]}
            else:
                space, tuned, kernel = names.defaults(option, values)
            for axis in (*space, *(tuned[0] if tuned else ())):
                kind: Any = "option" if axis in options else "constexpr"
                bindings.setdefault(axis, names.at_launch(kind, axis, kernel))
        pinned = sorted({each.kernel for each in sightings if each.tuned[1:]})
        if pinned and not tuned[1:]:
            names.notes.append(
                f"The tuner of {', '.join(pinned)} takes the first configuration that fits the axes."
            )
        given_to_launches = {
            name for each in sightings for name in each.constants.keys() - each.constexprs
        }
        if foreign := sorted(filter(self._launcher.is_foreign, given_to_launches)):
            names.notes.append(f"This target has no {', '.join(foreign)}, so that was left out.")
        names.notes += [f"{axis} is not in this test." for axis in unknown]
        program |= {"given": sorted(axes), "bindings": bindings, "tiles": names.free_tiles()}
        program |= {"notes": names.notes, "doubts": list(dict.fromkeys(names.doubts))}
        return {
            "program": program,
            "space": space,
            "tuned_configs": [
                one | other for one in listed for other in tuned[:_MAX_TUNED] or [{}]
            ],
            "accepted": sorted(bindings),
            "unknown": unknown,
            "required": [],
            "input_axes": [k for k, v in bindings.items() if names.shapes_inputs(k, v)],
            "has_reference": program["is_checked"],
        }


def _from_the_users_code(error: BaseException) -> Any:
    entry = error.__traceback__
    while entry and entry.tb_next and entry.tb_frame not in users_frames(entry.tb_frame)[:1]:
        entry = entry.tb_next
    return entry


def _in_one_line(error: BaseException) -> str:
    """Say what was raised, and in which line of the user's own code."""
    walked = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in walked if frame in users_frames(frame)[:1]]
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
    place = place_of(frame, line)
    return f"{said} (line {line} of {place['file']}: {place['source']})"
