"""Where a hunt's tasks run: on a cluster's machines, or side by side on this one."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from xnb.cluster.machines import Cluster
from xnb.engine.pool.machine import default_jobs
from xnb.engine.pool.pool import HALT
from xnb.targets.target import Target

Result = TypeVar("Result")
_JOBS_FOR_TASK = 4  # most steps of an examination cannot use more
_MAX_TASKS_ON_DEVICE = 6  # each of their workers takes some of its memory
_MAX_THREADS = 1024


def _enough_jobs() -> int:
    """Tasks leave cores idle between their steps, so where several run, there are more of them."""
    jobs = default_jobs()
    return jobs if jobs < 2 * _JOBS_FOR_TASK else default_jobs(per_core=1.5)


class Machines:
    """A context manager. Its end stops the tasks that are under way."""

    def __init__(self, target: Target, cluster: Cluster | None, jobs: int | None) -> None:
        self._target, self._cluster = target, cluster
        self._threads = ThreadPoolExecutor(_MAX_THREADS)
        self._tasks, self.jobs = 1, jobs  # the jobs are for each task
        if cluster is None:
            jobs, vendor = jobs or _enough_jobs(), target.abilities.vendor
            self._tasks = max(1, jobs // _JOBS_FOR_TASK)
            if target.abilities.on_device:
                shares = vendor and vendor.shares_device
                self._tasks = min(self._tasks, _MAX_TASKS_ON_DEVICE if shares else 1)
            self.jobs = jobs // self._tasks

    def __enter__(self) -> Machines:
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster:
            self._cluster.close()
        else:
            HALT.set()
        try:
            self._threads.shutdown()
        finally:
            if not self._cluster:
                HALT.clear()

    @property
    def size(self) -> int:
        """With none left, one task waits for a machine to come back."""
        return max(1, self._cluster.size) if self._cluster else self._tasks

    def submit(self, work: Callable[[Target], Result]) -> Future[tuple[Result, str | None]]:
        """The result comes with the name of the cluster's machine."""
        if self._cluster:
            return self._threads.submit(self._cluster.call, work)
        return self._threads.submit(lambda: (work(self._target), None))
