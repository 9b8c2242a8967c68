"""Do on a cluster what a session asks of an evaluator. Each machine takes whole batches."""

from __future__ import annotations

import functools
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic

from xnb.cluster.on_worker import Facts, Unlike, differences
from xnb.cluster.parcel import Parcel, Reads, compare_elsewhere, inputs_among
from xnb.engine.evaluate import Evaluation, Evaluator, Result, Work
from xnb.engine.identity import without_triton
from xnb.engine.options import Options
from xnb.engine.parallel import as_finished, by_kernel
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.jobs import Hello
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.stamps import FileStamps, fingerprint, merged_stamp
from xnb.targets import catalog
from xnb.targets.python import helpers_stamp
from xnb.targets.target import Target

if TYPE_CHECKING:
    from xnb.cluster.machines import Cluster

Errand = Callable[[Evaluator, Source], Result]
_Batch = list[tuple[Config, Result | None]]  # None for those that were not started
BATCH_S = 15  # after this a batch starts no cell, so records keep coming and a death costs little
_MAX_CELLS_PER_JOB = 64


@dataclass(frozen=True)
class _Order:
    """What a machine needs for an errand, and what it must have in common with the others."""

    parcel: Parcel
    options: Options
    triton: str | None
    helpers: str
    environment: Facts = field(default_factory=dict)


@dataclass(frozen=True)
class Done(Generic[Result]):
    result: Result
    worker: str
    host: str


class ClusterEvaluator:
    """Measures one source on a cluster. Closing the cluster ends its batches."""

    def __init__(self, cluster: Cluster, source: Source, options: Options) -> None:
        self.target, self._cluster = cluster.target, cluster
        parcel = Parcel.of(source)
        helpers, _ = cluster.call(functools.partial(_stamp_helpers, parcel))
        self._order = _Order(parcel, options, self.target.triton, helpers)
        self._lock = threading.Lock()
        self._reads: FileStamps = {}
        self._seen_elsewhere: FileStamps = {}
        self._hellos: dict[str | None, Hello] = {}  # by version of Triton
        self._jobs = 1  # on each machine

    def use_triton(self, version: str) -> None:
        self.target = self._cluster.with_triton(version)
        self._order = replace(self._order, triton=self.target.triton)

    def carry_on(self, run: Run) -> None:
        parcel = self._order.parcel.with_files(inputs_among(run.reads))
        environment = without_triton(run.header["environment"])
        self._order = replace(self._order, parcel=parcel, environment=environment)

    def helpers_stamp(self, source: Source) -> str:
        return fingerprint("cluster", self._order.helpers)

    def reads(self, source: Source) -> FileStamps:
        with self._lock:
            return dict(self._reads)

    def describe(self, source: Source, expected_cells: int = 1) -> Hello:
        if self.target.triton not in self._hellos:
            self._hellos[self.target.triton], self._jobs = self.run(_greeting).result
        return self._hellos[self.target.triton]

    def each(
        self, source: Source, configs: list[Config], work: Work[Result]
    ) -> Iterator[tuple[Config, Result]]:
        """Yield each configuration with its result, once, as its batch finishes."""
        self.describe(source)
        pending = deque(config for family in by_kernel(configs) for config in family)

        def machines() -> int:
            return max(1, self._cluster.size)

        def next_batch() -> Errand[_Batch[Result]] | None:
            # Batches shrink towards the end, so that the machines finish together.
            share = min(len(pending) // (2 * machines()), _MAX_CELLS_PER_JOB * self._jobs)
            batch = [pending.popleft() for _ in range(min(len(pending), max(share, self._jobs)))]
            return functools.partial(_run_batch, work, batch) if batch else None

        for _, done in as_finished(next_batch, self.run, machines):
            pending.extendleft(config for config, result in done.result[::-1] if result is None)
            for config, result in done.result:
                if isinstance(result, Evaluation):
                    result.record.worker, result.record.host = done.worker, done.host
                if result is not None:
                    yield config, result

    def run(self, errand: Errand[Result]) -> Done[Result]:
        """Run an errand on one machine, and again if the case reads a file that was not sent."""
        while True:
            order = self._order
            call = functools.partial(_run_errand, order, errand)
            (result, reads, host), worker = self._cluster.call(call)
            with self._lock:
                if lacking := order.parcel.lacking(reads.beside):
                    parcel = self._order.parcel.with_files(lacking)
                    self._order = replace(self._order, parcel=parcel)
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
            # Some facts, such as which GPU is visible, show only once a worker has opened it.
            device = evaluator.describe(source).device.environment
            wanted = {name: order.environment.get(name, fact) for name, fact in device.items()}
            if unlike := differences(device, wanted):
                raise Unlike(f"It is not like the one that began this sweep: {unlike}.")
            result = errand(evaluator, source)
        except XnbError as error:  # a file that was not sent may be the reason
            result = error
        return result, Reads.sorted_out(evaluator.reads(source), source), socket.gethostname()


def _greeting(evaluator: Evaluator, source: Source) -> tuple[Hello, int]:
    hello = evaluator.describe(source)
    for test in hello.tests:  # the client has them in its own folder
        test["path"] = os.path.relpath(test["path"], source.folder())
    return hello, evaluator.jobs


def _run_batch(
    work: Work[Result], configs: list[Config], evaluator: Evaluator, source: Source
) -> _Batch[Result]:
    deadline = time.monotonic() + BATCH_S

    def in_time(evaluator: Evaluator, source: Source, config: Config) -> Result | None:
        return work(evaluator, source, config) if time.monotonic() < deadline else None

    return list(evaluator.each(source, configs, in_time))
