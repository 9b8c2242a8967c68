"""Do work in parallel, and keep to a deadline."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from xnb.model.axes import is_number
from xnb.model.errors import XnbError

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_S = 0.5  # lets Ctrl-C through on Windows


class OutOfTime(Exception):
    """The deadline has passed. Closing the evaluator then ends the work that is under way."""


def check_seconds(seconds: object) -> None:
    if not (is_number(seconds) and 0 < seconds < math.inf):
        raise XnbError(f"seconds must be a number above 0, not {seconds!r}.")


@dataclass(frozen=True)
class Clock:
    deadline: float  # by time.monotonic
    jobs: int

    @property
    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def share(self, fraction: float) -> Clock:
        return Clock(time.monotonic() + fraction * self.left, self.jobs)

    def wait(self, futures: Iterable[Future[Result]]) -> set[Future[Result]]:
        """Those that are done, once any is."""
        while self.left:
            if done := wait(futures, min(self.left, _POLL_S), FIRST_COMPLETED).done:
                return done
        raise OutOfTime

    def each(
        self, items: Iterable[Item], work: Callable[[Item], Result]
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, as it finishes. An item is taken only when a job is free."""
        items = iter(items)
        running: dict[Future[Result], Item] = {}
        threads = ThreadPoolExecutor(self.jobs)
        try:
            while True:
                for item in itertools.islice(items, self.jobs - len(running)):
                    if not self.left:
                        raise OutOfTime
                    running[threads.submit(work, item)] = item
                if not running:
                    return
                for future in self.wait(running):
                    yield running.pop(future), future.result()
        finally:
            threads.shutdown(wait=False)

    def call(self, work: Callable[[], Result]) -> Result:
        ((_, result),) = self.each([None], lambda _: work())
        return result
