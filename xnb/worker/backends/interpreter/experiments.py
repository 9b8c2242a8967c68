"""The controls that run in the interpreter. Each changes its process for good."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton.language as tl
from triton.runtime.errors import InterpreterError

from xnb.model.controls import TraceFacts
from xnb.model.jobs import Answer, ExperimentJob
from xnb.worker import compare
from xnb.worker.backends.interpreter import language, undefined, variants
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import LOAD, WRITES, before, replaces
from xnb.worker.backends.interpreter.trace import Trace
from xnb.worker.compare import ErrorSize, Outputs
from xnb.worker.patching import around


class Loops:
    """Ends the launch with a TimeoutError at `deadline`, or once a loop is known to be stuck."""

    def __init__(self, facts: TraceFacts) -> None:
        self.deadline = math.inf
        self.stopped = False
        self._facts = facts
        self._last_turn: object = None
        self._writes = 0  # and reads of what another program may change meanwhile

        @around(language, "on_turn")
        def turn(_: Any, count: int, variables: dict[str, Any] | None) -> None:
            if variables is not None:
                self._open_ended_turn(count, variables)
            self._check_time()

        @replaces("set_grid_idx")
        def next_program(plain: Any, *args: Any) -> Any:
            self._check_time()
            return plain(*args)

        @before(*WRITES)
        def write(*_: Any) -> None:
            self._writes += 1

        @replaces(LOAD)
        def read(plain: Any, *args: Any, **more: Any) -> Any:
            self._writes += bool(more.get("is_volatile", args[-1]))
            return plain(*args, **more)

    def _open_ended_turn(self, count: int, variables: dict[str, Any]) -> None:
        if count >= self._facts.get("turns", 0):
            self._facts["turns"], self._facts["loop"] = count + 1, here()
        state = [_state(value) for value in variables.values()]
        if self._last_turn == (count - 1, self._writes, state):
            self._facts["stuck"], self._facts["loop"] = True, here()
            self.deadline = 0
        self._last_turn = (count, self._writes, state)

    def _check_time(self) -> None:
        if time.process_time() > self.deadline:
            self.stopped = True
            raise TimeoutError("xnb stopped the kernel")


def _state(value: Any) -> object:
    if isinstance(value, tl.tensor) and hasattr(value.handle, "data"):
        return value.handle.data.tobytes()
    is_simple = value is None or isinstance(value, int | float | str | tl.dtype | tl.constexpr)
    return repr(value) if is_simple or callable(value) else object()  # which equals nothing


_ROUNDING_MIGHT, _NEVER = 8.0, 1e30
_SAMPLES = 6  # of bad rounding, if one does not give the NaN or infinity that the target gave
_SLOWDOWN = 10  # past which a changed value has made a loop endless


@dataclass
class Experiment:
    backend: Any
    inputs: Callable[[], Any]  # a new copy each time
    launch_on: Callable[[Any], Outputs]
    judge: Callable[[Outputs, Outputs], Answer]
    reference: Outputs | None
    tol: dict[str, float]
    wrong_on_target: dict[str, tuple[torch.Tensor, ErrorSize]] | None  # with a flat mask

    def launch(self) -> Outputs:
        return self.launch_on(self.inputs())

    def run(self, job: ExperimentJob) -> Answer:
        match job.variant:
            case "bounds":
                return self._for_strays(job.seconds or math.inf)
            case "traced":
                return self._traced(job.seconds or math.inf)
            case "garbage":
                return self._with_other_results(job)
            case "neutral":
                facts = variants.neutralise_dead_lanes()
                return replace(self._judged(self.launch()), facts=facts)
            case "plain":
                return self._judged(self.launch())
            case "rough":
                return self._with_bad_rounding(self.launch())
            case "wide":
                return self._after(variants.hold_floats_in_float64)
            case "reversed":
                return self._after(variants.run_last_program_first)

    def _judged(self, got: Outputs) -> Answer:
        return self.judge(got, self.reference or got)

    def _after(self, change: Callable[[], None]) -> Answer:
        plain = self.launch()
        change()
        got = self.launch()
        return replace(self.judge(got, self.reference or plain), reach=self._reach(plain, [got]))

    def _with_bad_rounding(self, plain: Outputs) -> Answer:
        rounding = variants.RoundingVariant()
        # Against a reference that it misses anyway, the kernel's own error would count as rounding.
        is_right = self.reference and compare.agree(plain, self.reference, self.tol)
        want = self.reference if self.reference and is_right else plain
        seen = {name: error for name, (_, error) in (self.wrong_on_target or {}).items()}
        is_infinite = any(math.isinf(error.largest) for error in seen.values())
        runs = [self.launch() for _ in range(_SAMPLES if is_infinite else 1)]
        answer = self.judge(runs[0], want)
        possible = dict.fromkeys(seen, ErrorSize(0, 0))
        for found in (each for got in runs for each in compare.differences(got, want, self.tol)):
            if found.name in seen:
                possible[found.name] = max(possible[found.name], found.size)
        if seen:
            pairs = (pair for name in seen for pair in zip(seen[name], possible[name]))
            answer.excess = max(_ratio(*pair) for pair in pairs)
        if answer.status == "wrong":  # one sample moves only some of what can move
            for bias in (-2, 2):
                rounding.bias = bias
                runs.append(self.launch())
        return replace(answer, reach=self._reach(plain, runs))

    def _for_strays(self, seconds: float) -> Answer:
        """Look for a stray access. The last programs go first, since they have the partial tiles."""
        variants.run_last_program_first()
        loops, inputs = Loops({}), self.inputs()
        loops.deadline = time.process_time() + seconds
        try:
            self.launch_on(inputs)
        except InterpreterError:
            if not loops.stopped:
                raise
        return Answer("timeout" if loops.stopped else "pass")

    def _traced(self, seconds: float) -> Answer:
        trace = Trace(self.backend)
        loops = Loops(trace.facts)
        loops.deadline = time.process_time() + seconds
        inputs = self.inputs()
        random_state = torch.get_rng_state()
        try:
            got = self.launch_on(inputs)
        except Exception:
            if loops.stopped:
                return Answer("timeout", message="It was stopped.", facts=trace.finish())
            if trace.facts.get("out_of_bounds"):
                return Answer("wrong", facts=trace.finish())
            raise
        if not torch.equal(random_state, torch.get_rng_state()):
            trace.facts["random"] = True
        return replace(self._judged(got), facts=trace.finish())

    def _with_other_results(self, job: ExperimentJob) -> Answer:
        trace = Trace(self.backend, forgiving=True)
        loops = Loops(trace.facts)
        start = time.process_time()
        plain = self.launch()
        allowed = 1 + _SLOWDOWN * (time.process_time() - start)
        trace.undefined.changed = set(map(undefined.site_of, job.undefined))
        for attempt in range(undefined.ATTEMPTS):
            trace.undefined.attempt = attempt
            loops.deadline = time.process_time() + allowed
            try:
                reach = self._reach(plain, [self.launch()])
            except Exception:  # so the value decides where the kernel goes
                reach = 1
            if self.wrong_on_target is None and trace.facts.get("out_of_bounds"):
                reach = 1
            if reach:
                return Answer("wrong", reach=reach)
        return Answer("pass", reach=0)

    def _reach(self, plain: Outputs, runs: Iterable[Outputs]) -> float:
        """Return the share of the target's wrong values that change, or else whether any does."""
        changed: dict[str, torch.Tensor] = {}
        for outputs in runs:
            if compare.mismatch_in_form(outputs, plain):
                return 1
            for found in compare.differences(outputs, plain, self.tol):
                changed[found.name] = changed.get(found.name, False) | found.wrong
        if not self.wrong_on_target:
            return float(any(lanes.any() for lanes in changed.values()))
        wrong = {name: lanes for name, (lanes, _) in self.wrong_on_target.items()}
        both = sum(int((changed[name] & wrong[name]).sum()) for name in changed.keys() & wrong)
        return both / sum(int(lanes.sum()) for lanes in wrong.values())


def _ratio(error: float, possible: float) -> float:
    """Return how many times larger the error is. The result is finite, since it is stored."""
    if math.isinf(possible):  # rounding that can give a NaN can give anything
        return 1.0 if math.isinf(error) else _ROUNDING_MIGHT
    return min(error / possible, _NEVER) if possible else _NEVER
