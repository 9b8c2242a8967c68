"""What a Session asks of an Evaluator, done on a cluster: each machine takes whole batches."""

from __future__ import annotations

import dataclasses
import functools
import os
import queue
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from xnb.cluster.machines import Cluster
from xnb.cluster.on_worker import Facts, Unlike, differences
from xnb.cluster.parcel import Parcel, Reads, compare_elsewhere, inputs_among
from xnb.engine.evaluate import Evaluation, Evaluator, Work
from xnb.engine.identity import without_triton
from xnb.engine.options import Options
from xnb.engine.pool.schedule import by_kernel
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.jobs import Hello
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.stamps import FileStamps, fingerprint, merged_stamp
from xnb.targets import catalog
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target

Result = TypeVar("Result")
Errand = Callable[[Evaluator, Source], Result]
BATCH_S = 15  # after this a batch starts no cell, so records keep coming and a death costs little
_MAX_CELLS_PER_JOB = 64


@dataclass(frozen=True)
class _Order:
    """What a machine needs for an errand, and what it must have in common with the others."""

    parcel: Parcel
    options: Options
    triton: str | None
    helpers: str | None = None
    environment: Facts = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Done(Generic[Result]):
    result: Result
    worker: str
    host: str


class ClusterEvaluator:
    """For one source. Whoever opened the cluster closes it, and that ends the batches."""

    def __init__(self, cluster: Cluster, source: Source, options: Options) -> None:
        self.target, self._cluster = cluster.target, cluster
        self._order = _Order(Parcel.of(source), options, self.target.triton)
        self._lock = threading.Lock()
        self._reads: FileStamps = {}
        self._seen_elsewhere: FileStamps = {}
        self._hellos: dict[str | None, Hello] = {}
        self._jobs = 1  # on each machine
        helpers, _ = cluster.call(functools.partial(_stamp_helpers, self._order.parcel))
        self._order = dataclasses.replace(self._order, helpers=helpers)

    def close(self) -> None:
        pass

    def with_triton(self, version: str) -> ClusterEvaluator:
        self.target = self._cluster.with_triton(version)
        self._order = dataclasses.replace(self._order, triton=self.target.triton)
        return self

    def carry_on(self, run: Run) -> None:
        """From here on, only machines with that run's device take part."""
        parcel = self._order.parcel.with_files(inputs_among(run.reads))
        environment = without_triton(run.header["environment"])
        self._order = dataclasses.replace(self._order, parcel=parcel, environment=environment)

    def helpers_stamp(self, source: Source) -> str:
        return fingerprint("cluster", self._order.helpers)

    def reads(self, source: Source) -> FileStamps:
        with self._lock:
            return dict(self._reads)

    def describe(self, source: Source, expected_cells: int = 1) -> Hello:
        triton = self._order.triton
        if triton not in self._hellos:
            self._hellos[triton], self._jobs = self.run(_greeting).result
        return self._hellos[triton]

    def each(
        self, source: Source, configs: list[Config], work: Work[Result]
    ) -> Iterator[tuple[Config, Result]]:
        """Each configuration with its result, once, as its batch finishes."""
        self.describe(source)
        pending, running = deque(by_kernel(configs)), 0
        finished: queue.SimpleQueue[Future[Done[_Batch[Result]]]] = queue.SimpleQueue()
        threads = ThreadPoolExecutor(len(pending) or 1)  # it starts only as many as are in use
        try:
            while pending or running:
                machines = max(1, self._cluster.size)
                while pending and running < machines:
                    # Batches shrink towards the end, so that the machines finish together.
                    share = min(len(pending) // (2 * machines), _MAX_CELLS_PER_JOB * self._jobs)
                    size = min(len(pending), max(share, self._jobs))
                    batch = [pending.popleft() for _ in range(size)]
                    future = threads.submit(self.run, functools.partial(_run_batch, work, batch))
                    future.add_done_callback(finished.put)
                    running += 1
                try:
                    done = finished.get(timeout=0.5).result()  # a machine may join meanwhile
                except queue.Empty:
                    continue
                running -= 1
                pending.extendleft(reversed(done.result.not_started))
                for config, result in done.result.results:
                    if isinstance(result, Evaluation):
                        result.record.worker, result.record.host = done.worker, done.host
                    yield config, result
        finally:
            threads.shutdown(wait=False)

    def run(self, errand: Errand[Result]) -> Done[Result]:
        """On one machine, and again if the case asks for a file that it was not sent."""
        while True:
            order = self._order
            (result, reads, host), worker = self._cluster.call(
                functools.partial(_run_errand, order, errand)
            )
            with self._lock:
                if lacking := order.parcel.lacking(reads.beside):
                    parcel = self._order.parcel.with_files(lacking)
                    self._order = dataclasses.replace(self._order, parcel=parcel)
                    continue
                here = compare_elsewhere(reads, order.parcel.source, worker, self._seen_elsewhere)
                for name, stamp in (reads.beside | here).items():
                    self._reads[name] = merged_stamp(self._reads.get(name), stamp)
            if isinstance(result, XnbError):
                # A greeting's error may become a record's message, so it names no machine.
                where = "the cluster" if errand is _greeting else f"the Dask worker {worker}"
                raise XnbError(f"On {where}: {result}")
            return Done(result, worker, host)


# The rest runs on a Dask worker.


@dataclass(frozen=True)
class _Batch(Generic[Result]):
    results: list[tuple[Config, Result]]
    not_started: list[Config]


def _stamp_helpers(parcel: Parcel, target: Target) -> str:
    with parcel.unpacked() as source:
        return helpers_stamp(target.python, target.overlay, source, by_content=True)


def _run_errand(
    order: _Order, errand: Errand[Result], target: Target
) -> tuple[Result | XnbError, Reads, str]:
    if _stamp_helpers(order.parcel, target) != order.helpers:
        raise Unlike("A library that the case imports is not the same there as on the others.")
    if order.triton and order.triton != target.triton:
        target = catalog.with_triton(target, order.triton)
    with order.parcel.unpacked() as source, Evaluator(target, order.options) as evaluator:
        result: Result | XnbError
        try:
            _require_device(evaluator.describe(source).device.environment, order.environment)
            result = errand(evaluator, source)
        except Unlike:
            raise
        except XnbError as error:  # a file that was not sent may be the reason
            result = error
        return result, Reads.sorted_out(evaluator.reads(source), source), socket.gethostname()


def _require_device(device: Facts, environment: Facts) -> None:
    """Some facts, such as which GPU is visible, show only once a worker has opened it."""
    wanted = {name: environment.get(name, fact) for name, fact in device.items()}
    if unlike := differences(device, wanted):
        raise Unlike(f"It is not like the one that began this sweep: {unlike}.")


def _greeting(evaluator: Evaluator, source: Source) -> tuple[Hello, int]:
    hello = evaluator.describe(source)
    for test in hello.tests:  # the client has them in its own folder
        test["path"] = os.path.relpath(test["path"], source.folder())
    return hello, evaluator.jobs


def _run_batch(
    work: Work[Result], configs: list[Config], evaluator: Evaluator, source: Source
) -> _Batch[Result]:
    deadline = time.monotonic() + BATCH_S

    def in_time(config: Config) -> Result | None:
        return work(evaluator, source, config) if time.monotonic() < deadline else None

    batch: _Batch[Result] = _Batch([], [])
    for config, result in evaluator.map(source, configs, in_time):
        if result is None:
            batch.not_started.append(config)
        else:
            batch.results.append((config, result))
    return batch
