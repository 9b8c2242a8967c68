"""Where a hunt's tasks run: on a cluster's machines, or side by side on this one."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from xnb.cluster.machines import Cluster
from xnb.engine.parallel import Result
from xnb.engine.pool.machine import default_jobs
from xnb.engine.pool.pool import HALT
from xnb.targets.target import Target

_JOBS_FOR_TASK = 4  # most steps of an examination cannot use more
_MAX_TASKS_ON_DEVICE = 6  # each of their workers takes some of its memory
_MAX_THREADS = 1024


def _enough_jobs() -> int:
    """Count the workers. Several tasks get more than the cores, since they idle between steps."""
    jobs = default_jobs()
    return jobs if jobs < 2 * _JOBS_FOR_TASK else default_jobs(per_core=1.5)


class Machines:
    """Runs tasks. As a context manager, it stops those that are under way at its end."""

    def __init__(self, target: Target, cluster: Cluster | None, jobs: int | None) -> None:
        self._target, self._cluster = target, cluster
        self.threads = ThreadPoolExecutor(_MAX_THREADS)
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
            self.threads.shutdown()
        finally:
            if not self._cluster:
                HALT.clear()

    def size(self) -> int:
        """Count the tasks that may run. With no machine left, one waits for it to come back."""
        return max(1, self._cluster.size) if self._cluster else self._tasks

    def call(self, work: Callable[[Target], Result]) -> tuple[Result, str | None]:
        """Return the work's result, with the name of the cluster's machine."""
        return self._cluster.call(work) if self._cluster else (work(self._target), None)
