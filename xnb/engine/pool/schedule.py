"""The order in which cells go to the workers."""

from __future__ import annotations

import math
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from xnb.model.axes import Config, Key, is_int, key_of, switches_of

Result = TypeVar("Result")


@dataclass(frozen=True)
class Capacity:
    cores: int
    under_way: int  # how many cells may be at once
    compiles: bool


def in_parallel(
    capacity: Capacity, configs: Iterable[Config], work: Callable[[Config], Result]
) -> Iterator[tuple[Config, Result]]:
    """Each cell with its result, as it finishes."""
    # Cells that differ only in n mostly share a kernel. One goes first, or the rest would sit idle.
    followers: dict[Key, list[Config]] = {}
    leaders = []
    for config in sorted(configs, key=_cost):
        family = key_of(config, "n")
        if family in followers and capacity.compiles:
            followers[family].append(config)
        else:
            followers[family] = []
            leaders.append(config)
    ready = deque(_slowest_not_last(leaders, capacity.cores))
    running: dict[Future[Result], Config] = {}
    finished: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    threads = ThreadPoolExecutor(capacity.under_way)
    try:
        while ready or running:
            while ready and len(running) < capacity.under_way:
                config = ready.popleft()
                future = threads.submit(work, config)
                running[future] = config
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=0.5)  # the limit lets Ctrl-C through on Windows
            except queue.Empty:
                continue
            config = running.pop(future)
            ready.extendleft(reversed(followers.pop(key_of(config, "n"), [])))
            yield config, future.result()
    finally:
        threads.shutdown(wait=False)  # closing the pool ends what still runs


def by_kernel(configs: Iterable[Config]) -> list[Config]:
    """Quick ones first, and side by side those that differ only in n."""
    families: dict[Key, list[Config]] = {}
    for config in sorted(configs, key=_cost):
        families.setdefault(key_of(config, "n"), []).append(config)
    return [config for family in families.values() for config in family]


def _slowest_not_last(quick_first: list[Config], jobs: int) -> list[Config]:
    """Quick cells give an early picture, but a slow one at the very end leaves cores idle."""
    tail = min(3 * jobs, len(quick_first) // 2) if jobs > 1 else 0
    turn = len(quick_first) - tail
    return quick_first[:turn] + quick_first[turn:][::-1]


def _cost(config: Config) -> tuple[str, float, int]:
    """Cells with one environment share workers. Compile time grows with lanes per warp."""
    sizes = {name: value for name, value in config.items() if is_int(value)}
    n, warps = sizes.pop("n", 0), sizes.pop("num_warps", 1)
    lanes = sum(math.log2(max(size, 1)) for size in sizes.values())
    return repr(switches_of(config)), lanes - math.log2(warps or 1), n
