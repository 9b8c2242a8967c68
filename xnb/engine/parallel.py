"""The one loop that hands out work to threads, and the order in which configurations go."""

from __future__ import annotations

import functools
import math
import queue
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from xnb.model.axes import Config, Key, is_int, key_of, switches_of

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


def quick_first(
    configs: list[Config],
    work: Callable[[Config], Result],
    cores: int,
    at_once: int,
    compiles: bool,
) -> Iterator[tuple[Config, Result]]:
    """Do as `as_finished` does, in the order that gives an early picture and an early end."""
    # Of those that share a kernel one goes first, or the rest would sit idle while it compiles.
    families = by_kernel(configs) if compiles else [[each] for each in sorted(configs, key=_cost)]
    followers = {key_of(first): rest for first, *rest in families}
    leaders = [family[0] for family in families]
    # The last few are reversed, since a slow one at the very end would leave cores idle.
    turn = len(leaders) - (min(3 * cores, len(leaders) // 2) if cores > 1 else 0)
    ready = deque(leaders[:turn] + leaders[turn:][::-1])
    for config, result in as_finished(lambda: ready.popleft() if ready else None, work, at_once):
        ready.extendleft(reversed(followers.pop(key_of(config), [])))
        yield config, result


def by_kernel(configs: list[Config]) -> list[list[Config]]:
    """Group the configurations that differ only in n, and so mostly share a kernel. Quick first."""
    families: dict[Key, list[Config]] = {}
    for config in sorted(configs, key=_cost):
        families.setdefault(key_of(config, "n"), []).append(config)
    return list(families.values())


def _cost(config: Config) -> tuple[str, float, int]:
    """Return a sort key. Equal switches share workers, and compile time grows with lanes per warp."""
    sizes = {name: value for name, value in config.items() if is_int(value)}
    n, warps = sizes.pop("n", 0), sizes.pop("num_warps", 1)
    lanes = sum(math.log2(max(size, 1)) for size in sizes.values())
    return repr(switches_of(config)), lanes - math.log2(warps or 1), n
