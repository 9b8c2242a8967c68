"""Do work in parallel, and keep to a deadline."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from xnb.engine.parallel import Item, Result, as_finished
from xnb.model.axes import is_number
from xnb.model.errors import XnbError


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

    def each(
        self, items: Iterable[Item], work: Callable[[Item], Result]
    ) -> Iterator[tuple[Item, Result]]:
        """Yield each item with its result as it finishes, or raise OutOfTime."""
        return as_finished(items, work, self.jobs, self.deadline)

    def call(self, work: Callable[[], Result]) -> Result:
        ((_, result),) = self.each([work], lambda each: each())
        return result
