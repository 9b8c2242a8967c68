"""The order in which cells go to the workers."""

from __future__ import annotations

import math
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from xnb.axes import Config, Key, is_int, key_of, switches_of
from xnb.records import Json
from xnb.worker.pool import Pool


def in_parallel(
    pool: Pool, configs: Iterable[Config], work: Callable[[Config], Json]
) -> Iterator[tuple[Config, Json]]:
    """Each cell with its answer, as it finishes."""
    # Cells that differ only in n mostly share a kernel. One goes first, or the rest would sit idle.
    followers: dict[Key, list[Config]] = {}
    leaders = []
    for config in sorted(configs, key=_cost):
        family = key_of(config, "n")
        if family in followers and pool.compiles:
            followers[family].append(config)
        else:
            followers[family] = []
            leaders.append(config)
    ready = deque(_dearest_not_last(leaders, pool.jobs))
    running: dict[Future[Json], Config] = {}
    finished: queue.SimpleQueue[Future[Json]] = queue.SimpleQueue()
    threads = ThreadPoolExecutor(pool.width)
    try:
        while ready or running:
            while ready and len(running) < pool.width:
                config = ready.popleft()
                running[future := threads.submit(work, config)] = config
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


def _dearest_not_last(cheap_first: list[Config], jobs: int) -> list[Config]:
    """Cheap cells give an early picture, but a dear one at the very end leaves cores idle."""
    tail = min(3 * jobs, len(cheap_first) // 2) if jobs > 1 else 0
    turn = len(cheap_first) - tail
    return cheap_first[:turn] + cheap_first[turn:][::-1]


def _cost(config: Config) -> tuple[str, float, int]:
    """Cells with one environment share workers. Compile time grows with lanes per warp."""
    switches = repr(switches_of(config))
    sizes = [v for name, v in config.items() if is_int(v) and name not in ("n", "num_warps")]
    lanes = sum(math.log2(max(size, 1)) for size in sizes)
    return switches, lanes - math.log2(config.get("num_warps") or 1), config["n"]
