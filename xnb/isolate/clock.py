"""Do work in parallel, and keep to a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from xnb.engine.parallel import Item, Result, as_finished


@dataclass(frozen=True)
class Clock:
    deadline: float  # by time.monotonic
    jobs: int

    @property
    def left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def share(self, fraction: float) -> Clock:
        return Clock(time.monotonic() + fraction * self.left, self.jobs)

    def each(
        self, items: Iterable[Item], work: Callable[[Item], Result]
    ) -> Iterator[tuple[Item, Result]]:
        """Yield each item with its result as it finishes, or raise OutOfTime."""
        return as_finished(items, work, self.jobs, self.deadline)

    def call(self, work: Callable[[], Result]) -> Result:
        ((_, result),) = self.each([work], lambda each: each())
        return result
