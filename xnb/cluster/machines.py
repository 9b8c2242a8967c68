"""A cluster is the like machines behind a Dask scheduler. Each runs one call at a time.

xnb keeps the list of members and retries by itself. Dask would give a task to any worker, and to
an unlike one too, so each task is tied to one worker.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from xnb.cluster import on_worker
from xnb.cluster.batches import ClusterEvaluator
from xnb.cluster.on_worker import Facts, Request, Unlike, differences
from xnb.engine.evaluate import Result
from xnb.engine.identity import triton_as_swept, without_triton
from xnb.engine.options import Options
from xnb.engine.parallel import POLL_S
from xnb.model.abilities import INJECTIONS
from xnb.model.errors import ClusterError, XnbError, require
from xnb.model.records import Run
from xnb.model.source import Source
from xnb.notes import say
from xnb.targets import catalog
from xnb.targets.target import Target

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_S = 5  # for the scheduler to answer, and again for it to have a worker
RESTART_S = 30  # for a worker to come back, once none is left
_TRIES = 3  # or a call that kills its machine would go on to kill them all
_NO_SCHEDULER = "The connection to the Dask scheduler was lost. The same call resumes."


@dataclass(eq=False)
class _Member:
    """A Dask worker."""

    address: str
    name: str
    task: Future | None  # its introduction, and later the call that it is busy with
    state: Literal["new", "in", "out"] = "new"


@dataclass
class _TakenWhenLoaded:
    """A call that is taken by unpickling it, so that a missing module is an ordinary error.

    Dask itself unpickles a task on the scheduler, and drops a worker on which that fails.
    """

    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return on_worker.take_call, self.arguments


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """An open connection to those machines. This one needs neither the target nor torch."""

    target: Target  # as all its machines have it: for a header or an identity, and not to run
    facts: Facts  # what all that take part have in common

    def __init__(
        self, scheduler: str | Client, target: str, like: Facts | None = None, **how: Any
    ) -> None:
        """With `like`, only workers with those facts count. `how` is for `catalog.resolve` there."""
        request = Request(catalog.canonical(target), **how)
        if request.inject is not None:
            require("injectable fault", request.inject, INJECTIONS)
        _refuse_wheel(request.triton)
        self._request = replace(request, python=request.python and os.fspath(request.python))
        self._changed = threading.Condition()
        self._members: dict[str, _Member] = {}  # by address
        self._ended: str | None = None  # why
        self._last_loss = -math.inf  # when a worker last went, by time.monotonic
        self._client = _connect(scheduler)
        self._owns_client = self._client is not scheduler
        try:
            self._choose_members(like or {})
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._watch, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end("The work on the cluster was stopped.")
        if self._owns_client:
            self._client.close()

    @property
    def size(self) -> int:
        """How many workers take part now."""
        with self._changed:
            return sum(member.state == "in" for member in self._members.values())

    def evaluator(self, source: Source, options: Options) -> ClusterEvaluator:
        return ClusterEvaluator(self, source, options)

    def with_triton(self, version: str) -> Target:
        """Do as `catalog.with_triton` on one worker. The others install it when they need it."""
        _refuse_wheel(version)
        return self.call(partial(on_worker.with_triton, self._request, version))[0]

    def call(self, work: Callable[[Target], Result]) -> tuple[Result, str]:
        """Do `work` on the next free worker, from any thread. Return the result and its name."""
        from distributed import KilledWorker

        lost: list[str] = []
        while len(lost) < _TRIES:
            member, task = self._hand_out(work)
            try:
                return task.result(), member.name
            except (CancelledError, KilledWorker):
                if self._client.status != "running":
                    self._end(_NO_SCHEDULER)
                self._lose(member)
                lost.append(member.name)
            except Unlike as error:
                self._leave_out(member, str(error))
            except XnbError as error:
                raise ClusterError(f"On the Dask worker {member.name}: {error}") from None
            finally:
                with self._changed:
                    member.task = None
                    self._changed.notify_all()
        raise ClusterError(
            f"The Dask workers {', '.join(lost)} all died on the same work. See their logs."
        )

    def _hand_out(self, work: Callable[[Target], Result]) -> tuple[_Member, Future]:
        with self._changed:
            while not self._ended:
                for member in self._members.values():
                    if member.state == "in" and member.task is None:
                        member.task = self._submit(member.address, self.facts, work)
                        return member, member.task
                self._changed.wait(POLL_S)
            raise ClusterError(self._ended)

    def _submit(self, address: str, facts: Facts | None, work: Callable[..., object]) -> Future:
        import cloudpickle

        call = _TakenWhenLoaded((on_worker.xnb_build(), self._request, facts, work))
        payload, key = cloudpickle.dumps(call), f"xnb-{uuid.uuid4().hex}"
        return self._client.submit(pickle.loads, payload, key=key, workers=[address])

    def _lose(self, member: _Member) -> None:
        if member.state != "out":
            self._last_loss = time.monotonic()
        self._leave_out(member, "It has gone, and its work goes to another.")

    def _leave_out(self, member: _Member, reason: str) -> None:
        with self._changed:
            if member.state != "out" and not self._ended:
                say(f"the Dask worker {member.name} is left out. {reason}")
            member.state, task = "out", member.task
        _cancel(task)

    def _end(self, reason: str) -> None:
        with self._changed:
            self._ended = self._ended or reason
            tasks = [member.task for member in self._members.values()]
            self._changed.notify_all()
        for task in tasks:
            _cancel(task)

    def _choose_members(self, like: Facts) -> None:
        """Wait for the workers that are there at the start. All that have the target must be alike."""
        deadline = time.monotonic() + CONNECT_S
        self._look()
        while not self._members or any(m.task and not m.task.done() for m in self._new()):
            if not self._members and time.monotonic() > deadline:
                raise ClusterError(
                    "The Dask scheduler has no workers. On each machine that has the target, run: "
                    "dask worker ADDRESS"
                )
            time.sleep(0.05)
            self._look()
        answers = {member: _introduction(member, like) for member in self._new()}
        ready = {member: each for member, each in answers.items() if not isinstance(each, str)}
        if not ready:
            reasons = "".join(f"\n{member.name}: {why}" for member, why in answers.items())
            raise XnbError(f"No Dask worker can run the target {self._request.name}.{reasons}")
        first = next(iter(ready))
        self.target, self.facts = ready[first]
        unlike = {m.name: differences(facts, self.facts) for m, (_, facts) in ready.items()}
        if any(unlike.values()):
            listed = "".join(f"\n{name}: {found}" for name, found in unlike.items() if found)
            raise ClusterError(
                "The Dask workers are not alike, so their results would not be of one toolchain. "
                f"Give each kind of machine its own scheduler. Compared with {first.name}:{listed}"
            )
        if self._request.name == "auto":
            say(f"target auto is {self.target.name} on the cluster")
        # "auto" and "latest" may come to mean something else.
        self._request = replace(self._request, name=self.target.name, triton=self.target.triton)
        self._admit()

    def _new(self) -> list[_Member]:
        return [member for member in self._members.values() if member.state == "new"]

    def _look(self) -> None:
        """Note which workers have come and gone."""
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        for address in self._members.keys() - workers.keys():
            self._lose(self._members[address])
            with self._changed:
                del self._members[address]
        for address, about in workers.items():
            if address not in self._members:
                task = self._submit(address, None, partial(on_worker.introduce, self._request))
                with self._changed:
                    self._members[address] = _Member(address, str(about["name"]), task)

    def _admit(self) -> None:
        for member in self._new():
            if member.task and member.task.done():
                answer = _introduction(member, self.facts)
                if isinstance(answer, str):
                    self._leave_out(member, answer)
                else:
                    member.state, member.task = "in", None

    def _watch(self) -> None:
        while not self._ended:
            try:
                self._look()
                self._admit()
            except Exception as error:  # no call may be left waiting
                self._end(f"{_NO_SCHEDULER} Dask says: {error}")
            if not (self.size or self._new() or time.monotonic() - self._last_loss < RESTART_S):
                self._end("No like Dask worker is left. Start one, and the same call resumes.")
            time.sleep(POLL_S)


def _introduction(member: _Member, like: Facts) -> tuple[Target, Facts] | str:
    """Return what a worker has answered, or why it cannot take part."""
    try:
        assert member.task is not None
        target, facts = member.task.result(timeout=RESTART_S)
    except Unlike as error:
        return str(error)
    except ImportError as error:
        return f"It needs the same xnb as this machine has: {error}."
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    # A run with the axis `triton` names no version, and so any will do.
    compared = facts if "triton" in like else without_triton(facts)
    unlike = like and differences(compared, like)
    return f"It is not like the others: {unlike}." if unlike else (target, facts)


def _refuse_wheel(triton: str | None) -> None:
    if triton and triton.endswith(".whl"):
        raise ClusterError(
            "A wheel is not sent to a cluster. Install it in an environment on each worker, and "
            "name that with python= (--python)."
        )


@contextlib.contextmanager
def reach(
    scheduler: str | Client | None, target: str, **how: Any
) -> Iterator[tuple[Target, Cluster | None]]:
    """Get a target ready: on that cluster, or with no scheduler on this machine."""
    if scheduler is None:
        yield catalog.resolve(target, **how), None
    else:
        with Cluster(scheduler, target, **how) as cluster:
            yield cluster.target, cluster


def cluster_of(run: Run, scheduler: str | Client) -> Cluster:
    """Connect to the workers of that scheduler that are like those which measured a run."""
    named, triton = run.header["target"], triton_as_swept(run)
    if "cluster" not in named:
        raise ClusterError(
            f"No cluster measured {run.name}, so a cluster's results could not be compared with "
            "these. Leave the scheduler out, or run the sweep again with it."
        )
    how = {"python": named.get("python") or None, "inject": named["inject"], "triton": triton}
    return Cluster(scheduler, named["name"], named["cluster"], **how)


def _cancel(task: Future | None) -> None:
    if task is not None:
        with contextlib.suppress(Exception):  # with the scheduler gone, Dask has cancelled it
            task.cancel()


def _connect(scheduler: Any) -> Client:
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError(
            "scheduler= (--scheduler) needs Dask, which is xnb's extra `dask`. Install it with: "
            "pip install 'dask[distributed]'"
        ) from None
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise ClusterError(
                "This Dask Client is closed or asynchronous. Give an open, plain one."
            )
        return scheduler
    if not (isinstance(scheduler, str) and scheduler.strip()):  # Dask would start a cluster
        raise ClusterError(
            "scheduler is a Dask Client, or an address such as tcp://127.0.0.1:8786, "
            f"not {scheduler!r}."
        )
    try:
        return Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except Exception as error:  # which one depends on the protocol
        raise ClusterError(
            f"No Dask scheduler answers at {scheduler}. Check the address, and that "
            f"`dask scheduler` and any tunnel are running. Dask says: {error}"
        ) from None
