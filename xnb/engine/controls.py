"""Run the controls: the experiments on a failure from which findings/blame.py tells its cause."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from xnb.engine.evaluate import Evaluation, Evaluator, record_of
from xnb.findings import blame, edges
from xnb.findings.evidence import RAN, Evidence
from xnb.findings.groups import group_failures
from xnb.findings.known_errors import gist
from xnb.model.axes import Config, key_of
from xnb.model.controls import ZEROS_SWITCH, Blame, Control, Controls, Undefined, Variant
from xnb.model.jobs import ExperimentJob, Float64Job
from xnb.model.records import Record, Run
from xnb.model.source import Source

REPEATS = 5
NOT_RUN: Control = {"status": "invalid", "message": "", "max_abs_error": 0, "seconds": 0}
_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
_CELLS_PER_FINDING = 3
_EMULATION_SECONDS = 20
_NO_SOURCE = "The interpreter needs a kernel's source."
_TRACE_SECONDS = 10  # for a cell that may hang


def undiagnosed(run: Run) -> list[Config]:
    """Return those that still need controls: each finding's smallest, and some along its edge."""
    on_edge = {id(e.failing) for axis in run.header["axes"] for e in edges.edges_along(run, axis)}
    chosen = []
    for smallest, *others in group_failures(run):
        # The error is all the evidence there is, but a program's launch is still to be frozen.
        if smallest.status == "out_of_resources" and not run.program:
            continue
        chosen.append(smallest)
        if run.program:  # each control runs all of it
            widest = max([smallest, *others], key=_digits)
            chosen += [] if widest is smallest else [widest]
        elif smallest.status != "timeout":  # there each control takes the whole time limit
            candidates = [record for record in others if id(record) in on_edge] or others
            step = max(1, len(candidates) // 2)
            spread = candidates[::-step][: _CELLS_PER_FINDING - 1]  # from the largest down
            widest = max([smallest, *spread, *others], key=_digits)
            chosen += spread if widest in (smallest, *spread) else [*spread[:-1], widest]
    return [record.config for record in chosen if key_of(record.config) not in run.controls]


def _digits(record: Record) -> int:
    """Return the precision of its outputs. Rounding hides nothing in whole numbers."""
    dtypes = (each["dtype"] for each in record.lanes)
    return max((_DIGITS.get(name, 64 if "int" in name else 0) for name in dtypes), default=0)


def ran_in_bounds(traced: Control) -> bool:
    return traced["status"] in RAN and "stray" not in traced


def with_witness(controls: Controls) -> Controls:
    """Return the controls as they would be if the target had confirmed the interpreter."""
    return controls | {"witness": {**controls["interpreter"], "status": "pass"}}


def points_to_compiler(run: Run, record: Record, controls: Controls) -> bool:
    """Return whether the compiler would be blamed if the second opinions agreed."""
    return blame.judge(run, record, with_witness(controls)).blame == "compiler"


def diagnosed(
    evaluator: Evaluator, source: Source, done: list[Evaluation], trust_interpreter: bool = True
) -> tuple[Run, Blame]:
    """Return a run of these evaluations with the first one's controls, and that one's blame."""
    run, record, found = evaluator.run_of(source, done), done[0].record, None
    if record.status != "out_of_resources":  # there the error is all the evidence
        found = run.controls[key_of(record.config)] = run_controls(evaluator, run, record.config)
        found = with_witness(found) if trust_interpreter else found
    return run, blame.judge(run, record, found).blame


def run_controls(evaluator: Evaluator, run: Run, config: Config) -> Controls:
    with evaluator.temporary_folder() as folder:
        return ControlRunner(evaluator, run, run.cells[key_of(config)], folder).controls()


@dataclass
class ControlRunner:
    """Chooses and runs the controls for one record."""

    evaluator: Evaluator
    run: Run
    record: Record
    folder: str  # where the target leaves its inputs and its wrong lanes

    def controls(self) -> Controls:
        status = self.record.status
        if self.record.good:
            return {"interpreter": self._interpreted("bounds", seconds=_TRACE_SECONDS)}
        controls: Controls
        if "compile_only" in self.run.header["case"]:
            controls = {"interpreter": NOT_RUN | {"message": _NO_SOURCE}}
            return controls if status == "timeout" else controls | {"repeats": self._on_target()}
        if status == "timeout":
            controls = self._of_timeout()
        elif status in ("wrong", "flaky") and not self.record.stray:
            controls = self._of_wrong_answer()
        else:
            repeats = self._on_target(keep=self.folder)
            controls = {"repeats": repeats, "interpreter": self._interpreted("traced")}
            if blame.is_memory_fault(self.record):
                controls |= self._of_undefined(controls["interpreter"])
        if self.record.phase != "compile" and points_to_compiler(self.run, self.record, controls):
            self._add_second_opinions(controls)
        return controls

    def _of_timeout(self) -> Controls:
        seconds = min(_TRACE_SECONDS, self.evaluator.options.timeout / 3)
        traced = self._interpreted("traced", seconds=seconds)
        controls: Controls = {"interpreter": traced}
        if self.record.phase == "run" and traced["status"] in RAN:
            controls |= self._of_undefined(traced)
            controls["repeats"] = self._on_target()
        elif self.record.phase == "run":
            self._add_neighbour(controls, seconds)
        return controls

    def _add_neighbour(self, controls: Controls, seconds: float) -> None:
        if neighbour := edges.nearest_passing(self.run, self.record):
            job = ExperimentJob(neighbour.config, "traced", seconds=seconds)
            controls["neighbour"] = self._control(job) | {"config": neighbour.config}

    def traced(self, variant: Variant = "traced") -> Control:
        return self._interpreted(variant, seconds=0.8 * self.evaluator.options.timeout)

    def of_source(self, traced: Control) -> Controls:
        """Try the interpreter's variants on a source that it runs."""
        controls = self._of_undefined(traced)
        if traced["status"] == "wrong":
            controls["wide"] = self._interpreted("wide")
            controls["neutral"] = self._interpreted("neutral")
        if traced["status"] != "wrong" or not self.run.program:
            controls["rough"] = self._interpreted("rough")
        return controls

    def _of_wrong_answer(self) -> Controls:
        record, config = self.record, self.record.config
        repeats = self._on_target(repeats=REPEATS, keep=self.folder)
        traced = self.traced()
        controls: Controls = {"interpreter": traced, "repeats": repeats}
        if self.run.header["case"]["has_reference"]:
            controls["float64"] = self._control(Float64Job(config))
        if traced["status"] == "timeout":
            self._add_neighbour(controls, _TRACE_SECONDS)
        if not ran_in_bounds(traced):
            return controls
        controls |= self.of_source(traced)
        facts = traced.get("facts", {})
        if facts.get("hazard") or facts.get("atomics"):
            controls["reversed"] = self._interpreted("reversed")
            controls["order_matters"] = bool(controls["reversed"].get("reach"))
        if facts.get("between_lanes") and "num_warps" in config and record.number("num_warps") > 1:
            controls["one_warp"] = self._on_target({"num_warps": 1}, repeats=REPEATS)
        return controls

    def _of_undefined(self, traced: Control) -> Controls:
        """Give the undefined operations other results: all at once, and then halves of them."""
        suspects = traced.get("facts", {}).get("undefined", [])
        if traced["status"] != "wrong":  # an overflow wraps round on every target
            suspects = [each for each in suspects if each["rule"] != "overflow"]
        controls: Controls = {"interpreter": traced}
        if not ran_in_bounds(traced):
            return controls
        if racing := [each for each in suspects if each["rule"] == "race"]:
            controls["racing"] = self._find_culprit(racing)
        suspects = [each for each in suspects if each not in racing]
        if not suspects:
            return controls
        controls["garbage"] = found = self._find_culprit(suspects)
        uses_lanes = "culprit" in found and found["culprit"]["rule"] == "lanes"
        if uses_lanes and traced["status"] == "pass":
            # Many kernels count on zeros there and get them, so it need not be why this one fails.
            controls["zeros"] = self._on_target(switches={ZEROS_SWITCH: "1"}, repeats=REPEATS)
            if controls["zeros"]["status"] in (self.record.status, "wrong", "flaky"):
                others = [each for each in suspects if each["rule"] != "lanes"]
                controls["garbage"] = self._find_culprit(others)
        return controls

    def _find_culprit(self, suspects: list[Undefined]) -> Control:
        """Return the result with garbage in these operations, and one of them that spoils it."""
        if not suspects:
            return NOT_RUN | {"status": "pass"}
        if assumptions := [each for each in suspects if each["rule"] == "assume"]:
            # An assumption holds for the whole kernel, so nothing need be run.
            return NOT_RUN | {"status": "wrong", "culprit": assumptions[0]}
        found = self._interpreted("garbage", undefined=suspects)
        while found["status"] == "wrong" and len(suspects) > 1:
            half = len(suspects) // 2
            reaches = self._interpreted("garbage", undefined=suspects[:half])["status"] == "wrong"
            suspects = suspects[:half] if reaches else suspects[half:]
        if found["status"] == "wrong":
            found["culprit"] = suspects[0]
        return found

    def _add_second_opinions(self, controls: Controls) -> None:
        """Rule out the CPU runtime and, with no reference, the interpreter."""
        if self.run.abilities.emulates:
            seconds = min(_EMULATION_SECONDS, self.evaluator.options.timeout / 2)
            controls["runtime"] = self._on_target(emulate_s=seconds)
        seen, case = Evidence(self.run, self.record, controls), self.run.header["case"]
        judged_by_interpreter = (
            bool(self.record.lanes) and self.record.status == "wrong" and not seen.has_reference
        )
        option, values = self.run.abilities.main_option
        if judged_by_interpreter and seen.witness() is None and option in case["accepted"]:
            for value in {values[0], values[-1]} - {self.record.config.get(option)}:
                config = self.record.config | {option: value}
                controls["witness"] = self._on_target(config) | {"config": config}
                if controls["witness"]["status"] == "pass":
                    return

    def _on_target(self, change: Config | None = None, **how: Any) -> Control:
        config = self.record.config | (change or {})
        return control_of(self.evaluator.evaluate(self.run.source, config, **how).record)

    def _interpreted(self, variant: Variant, **how: Any) -> Control:
        return self._control(ExperimentJob(self.record.config, variant, self.folder, **how))

    def _control(self, job: Float64Job | ExperimentJob) -> Control:
        answer = self.evaluator.ask(self.run.source, job)
        found = control_of(record_of(job.config, answer, self.evaluator.target))
        extras = {name: getattr(answer, name) for name in ("facts", "stray", "reach", "excess")}
        return cast(Control, found | {k: v for k, v in extras.items() if v is not None})


def control_of(record: Record) -> Control:
    return {
        "status": record.status,
        "cause": record.cause,
        "message": gist(record.message)[:300],
        "max_abs_error": record.metrics.get("max_abs_error", 0),
        "seconds": record.metrics["cell_s"],
    }
