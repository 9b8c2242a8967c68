"""The one loop that hands out work to threads."""

from __future__ import annotations

import functools
import math
import queue
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
POLL_S = 0.5  # a wait with no limit would not let Ctrl-C through on Windows


class OutOfTime(Exception):
    """The deadline has passed."""


def as_finished(
    items: Iterable[Item] | Callable[[], Item | None],
    work: Callable[[Item], Result],
    at_once: int | Callable[[], int],
    deadline: float = math.inf,
    threads: ThreadPoolExecutor | None = None,
) -> Iterator[tuple[Item, Result]]:
    """Do `work` on each item in a thread, and yield each item with its result as it finishes.

    An item is taken only when a place is free. Work that is under way when the loop is left goes
    on until the caller ends it, which closing the evaluator does.

    items: none of them is None. A function in their place returns the next item, or None if it
        has none for now. The loop ends when it has none and nothing is running.
    at_once: how many may run. Give a function if that changes, as a cluster's size does.
    deadline: when to raise OutOfTime, by time.monotonic.
    threads: for a caller that must wait for the unfinished work, by shutting them down.
    """
    take = items if callable(items) else functools.partial(next, iter(items), None)
    threads = threads or ThreadPoolExecutor(sys.maxsize)  # it starts only as many as are in use
    running: dict[Future[Result], Item] = {}
    finished: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    try:
        while True:
            places = at_once() if callable(at_once) else at_once
            while len(running) < places and (item := take()) is not None:
                _time_left(deadline)
                future = threads.submit(work, item)
                running[future] = item
                future.add_done_callback(finished.put)
            if not running:
                return
            try:
                future = finished.get(timeout=min(_time_left(deadline), POLL_S))
            except queue.Empty:
                continue
            yield running.pop(future), future.result()
    finally:
        threads.shutdown(wait=False)


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise OutOfTime
    return left
