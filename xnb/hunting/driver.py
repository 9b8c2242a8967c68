"""Decide what a hunt does next: examine an alarm, reduce one, or try more kernels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from xnb.engine.parallel import OutOfTime, as_finished
from xnb.hunting.causes import are_alike, ingredients
from xnb.hunting.examine import EXPORT_S, Examined, case_of, examine
from xnb.hunting.log import AlarmProgress, Cause, HuntLog, Outcome, Tried
from xnb.hunting.machines import Machines
from xnb.hunting.reduce import Reduced, reduce
from xnb.hunting.screen import HuntPlan, screen
from xnb.isolate.clock import Clock
from xnb.targets.target import Target

_BATCH_S, _FIRST_BATCH, _MAX_BATCH = 25.0, 8, 200
_REDUCE_S = 60.0
_MARGIN_S = 2.0  # for a task to hand in what it has before the time is up
_ENOUGH = 2  # alarms of one cause, after which kernels like them are mostly skipped


@dataclass(frozen=True)
class _Task:
    kernels: list[int]
    work: Callable[[Target], Any]
    finish: Callable[[Any, str | None], None]  # gets the result and the machine's name
    cause: Cause | None = None  # that it examines


class Driver:
    def __init__(self, plan: HuntPlan, log: HuntLog, clock: Clock, limit: int | None) -> None:
        """`limit` is the number of kernels to generate."""
        self._plan, self._log, self._clock, self._limit = plan, log, clock, limit
        # An alarm that comes in the last moments could not be examined.
        self._reserve = min(clock.left / 8, 75)
        self._running: list[_Task] = []
        self._reduced: dict[int, tuple[Reduced, Cause]] = {}
        self._put_off: set[int] = set()  # there was no time to reduce them
        self._batch = _FIRST_BATCH
        self._ingredients = functools.cache(lambda number: ingredients(plan.kernel(number)))

    def steps(self, machines: Machines) -> Iterator[None]:
        """Hand out tasks, and yield whenever one is done."""

        def run(task: _Task) -> tuple[Any, str | None]:
            return machines.call(task.work)

        done = as_finished(self._next, run, machines.size, self._clock.deadline, machines.threads)
        with contextlib.suppress(OutOfTime):
            for task, (result, machine) in done:
                self._running.remove(task)
                task.finish(result, machine)
                yield

    def _next(self) -> _Task | None:
        busy = {number for task in self._running for number in task.kernels}
        task = self._examining(busy) or self._reducing(busy) or self._screening(busy)
        if task:
            self._running.append(task)
        return task

    def _seconds(self, most: float) -> float:
        return min(most, self._clock.left - _MARGIN_S)

    def _screening(self, busy: set[int]) -> _Task | None:
        every = itertools.count() if self._limit is None else range(self._limit)
        untried = (n for n in every if n not in self._log.tried and n not in busy)
        numbers, began = list(itertools.islice(untried, self._batch)), time.monotonic()
        seconds = self._clock.left - max(self._reserve, _MARGIN_S)
        if not numbers or seconds <= 0:
            return None

        def finish(tried: list[Tried], machine: str | None) -> None:
            self._log.add(*(replace(each, machine=machine) for each in tried))
            fitting = len(numbers) * _BATCH_S / (time.monotonic() - began)
            self._batch = int(max(_FIRST_BATCH, min(fitting, 2 * self._batch, _MAX_BATCH)))

        work = functools.partial(screen, self._plan, numbers, self._avoided(), seconds)
        return _Task(numbers, work, finish)

    def _avoided(self) -> list[set[str]]:
        """Return the ingredients of each cause that has come up again."""
        outcomes = [each for each in self._log.outcomes.values() if each.cause]
        counts = Counter(_first_of(each) for each in outcomes)
        repeated = (each.cause for each in outcomes if counts[_first_of(each)] >= _ENOUGH)
        return [set(cause.ingredients) for cause in repeated if cause and cause.ingredients]

    def _reducing(self, busy: set[int]) -> _Task | None:
        taken = busy | self._reduced.keys() | self._put_off
        waiting = [each for each in self._log.waiting if each.kernel not in taken]
        if not waiting or self._seconds(_REDUCE_S) <= 0:
            return None
        seen = [set(o.cause.ingredients) for o in self._log.outcomes.values() if o.cause]
        seen += [set(cause.ingredients) for _, cause in self._reduced.values()]
        tried = min(waiting, key=lambda t: any(s <= self._ingredients(t.kernel) for s in seen))
        assert tried.alarm
        number, seconds = tried.kernel, self._seconds(_REDUCE_S)

        def finish(reduced: Reduced | None, machine: str | None) -> None:
            if reduced:
                self._log.add(reduced.progress)
            # One that the hunt's end cut short would be taken for a cause of its own.
            if reduced is None or (seconds < _REDUCE_S and not reduced.is_minimal):
                self._put_off.add(number)
            elif reduced.record.failed:
                self._reduced[number] = reduced, reduced.cause
            else:
                outcome = Outcome(number, "unexplained", "It did not fail again.")
                self._keep(reduced, Examined(outcome), machine)

        earlier = self._log.progress.get(number) or AlarmProgress(number, [], [])
        work = functools.partial(reduce, self._plan, earlier, tried.alarm.config, seconds)
        return _Task([number], work, finish)

    def _examining(self, busy: set[int]) -> _Task | None:
        under_way = [task.cause for task in self._running if task.cause]
        for number, (reduced, cause) in list(self._reduced.items()):
            if number in busy or any(are_alike(cause, other) for other in under_way):
                continue
            if self._earlier(cause):
                self._keep(reduced, Examined(Outcome(number, "repeat", "", cause)), None)
            elif self._clock.left > max(EXPORT_S, self._reserve):
                work = functools.partial(examine, self._plan, number, reduced, self._clock.left)
                return _Task([number], work, functools.partial(self._keep, reduced), cause)
        return None

    def _earlier(self, cause: Cause) -> Outcome | None:
        """Find the outcome that a cause repeats. What was set apart gets a second chance."""
        firsts = [each for each in self._log.outcomes.values() if each.verdict != "repeat"]
        alike = [each for each in firsts if each.cause and are_alike(cause, each.cause)]
        faults = [each for each in alike if each.finding]
        return next(iter(faults or (alike if len(alike) >= _ENOUGH else [])), None)

    def _keep(self, reduced: Reduced, examined: Examined, machine: str | None) -> None:
        outcome, files = examined.outcome, {}
        outcome.machine, outcome.case = machine, f"alarms/kernel_{outcome.kernel}.py"
        files[outcome.case] = case_of(self._plan, outcome.kernel, reduced).encode()
        earlier = outcome.cause and self._earlier(outcome.cause)
        # Its passes are known only now, and may show that it is a repeat after all.
        if earlier and (outcome.verdict == "repeat" or (outcome.finding and earlier.finding)):
            outcome.verdict, outcome.repeats, outcome.finding = "repeat", earlier.kernel, None
        if outcome.finding:
            folder = self._log.new_folder()
            outcome.finding.case = f"{folder}/{outcome.finding.case}"
            files |= {f"{folder}/{name}": content for name, content in examined.files.items()}
        self._log.write_files(files)
        self._log.add(outcome)
        self._reduced.pop(outcome.kernel, None)


def _first_of(outcome: Outcome) -> int:
    return outcome.kernel if outcome.repeats is None else outcome.repeats
