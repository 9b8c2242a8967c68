"""Like machines behind a Dask scheduler, each of which runs one call at a time.

Each task is tied to one worker, since Dask would give it to any, and to an unlike one too.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from xnb.cluster import on_worker
from xnb.cluster.on_worker import Facts, Request, Unlike, differences
from xnb.engine.identity import triton_as_swept, without_triton
from xnb.files import StrPath
from xnb.model.abilities import INJECTIONS
from xnb.model.errors import ClusterError, XnbError, require
from xnb.model.records import Run
from xnb.notes import say
from xnb.targets import catalog
from xnb.targets.target import Target

if TYPE_CHECKING:
    from distributed import Client, Future

Result = TypeVar("Result")
CONNECT_S = 5  # for the scheduler to answer, and again for it to have a worker
RESTART_S = 30  # for a worker to come back, once none is left
_POLL_S = 0.5
_TRIES = 3  # or a call that kills its machine would go on to kill them all
_GONE = "It has gone, and its work goes to another."
_NO_SCHEDULER = "The connection to the Dask scheduler was lost. The same call resumes."


@dataclass(eq=False)
class _Member:
    """A Dask worker."""

    address: str
    name: str
    task: Future | None  # its introduction, and later the call that it has
    state: str = "new"  # then free, busy, or out for good


class _RunWhenLoaded:
    """Dask unpickles a task on the scheduler, and drops a worker on which that fails.

    So it is given `pickle.loads` and bytes. A missing module is then an ordinary error.
    """

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


class Cluster:
    """A context manager. This machine needs neither the target nor torch."""

    target: Target  # as all its machines have it: for a header or an identity, and not to run
    facts: Facts  # what all that take part have in common

    def __init__(
        self,
        scheduler: str | Client,
        target: str,
        *,
        python: StrPath | None = None,
        inject: str | None = None,
        triton: str | None = None,
        fallback: str = catalog.DEFAULT_FALLBACK,
        like: Facts | None = None,
    ) -> None:
        """`scheduler` is an address or a Client. With `like`, only workers with those facts count.

        The rest is for `catalog.resolve` on each worker.
        """
        if inject is not None:
            require("injectable fault", inject, INJECTIONS)
        _refuse_wheel(triton)
        python = None if python is None else os.fspath(python)
        self._request = Request(catalog.canonical(target), python, inject, fallback, triton)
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

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._end("The work on the cluster was stopped.")
        if self._owns_client:
            self._client.close()

    @property
    def size(self) -> int:
        """How many workers can take calls now."""
        with self._changed:
            return sum(member.state in ("free", "busy") for member in self._members.values())

    def call(self, work: Callable[[Target], Result]) -> tuple[Result, str]:
        """The result of `work` on the next free worker, and that worker's name. From any thread."""
        lost: list[str] = []
        while len(lost) < _TRIES:
            member = self._take_free()
            try:
                return self._call_on(member, work), member.name
            except CancelledError:
                if self._client.status != "running":
                    self._end(_NO_SCHEDULER)
                self._leave_out(member, _GONE)
                lost.append(member.name)
            except Unlike as error:
                self._leave_out(member, str(error))
            except XnbError as error:
                raise ClusterError(f"On the Dask worker {member.name}: {error}") from None
            finally:
                self._set_free(member)
        raise ClusterError(
            f"The Dask workers {', '.join(lost)} all died on the same work. See their logs."
        )

    def with_triton(self, version: str) -> Target:
        """As `catalog.with_triton`. Each other worker installs it when it first needs it."""
        _refuse_wheel(version)
        return self.call(functools.partial(on_worker.with_triton, self._request, version))[0]

    def _call_on(self, member: _Member, work: Callable[[Target], Result]) -> Result:
        from distributed import KilledWorker

        with self._changed:  # so that whoever ends it finds its task
            if self._ended or member.state == "out":
                raise CancelledError
            call = (on_worker.take_call, on_worker.xnb_build(), self._request, self.facts, work)
            task = member.task = self._submit(member.address, *call)
        try:
            return task.result()
        except KilledWorker:
            raise CancelledError from None

    def _submit(self, address: str, function: Callable[..., object], *arguments: object) -> Future:
        import cloudpickle

        payload = cloudpickle.dumps(_RunWhenLoaded(function, *arguments))
        key = f"xnb-{uuid.uuid4().hex}"
        return self._client.submit(pickle.loads, payload, key=key, workers=[address])

    def _take_free(self) -> _Member:
        with self._changed:
            while not self._ended:
                for member in self._members.values():
                    if member.state == "free":
                        member.state = "busy"
                        return member
                self._changed.wait(_POLL_S)  # the limit lets Ctrl-C through on Windows
            raise ClusterError(self._ended)

    def _set_free(self, member: _Member) -> None:
        with self._changed:
            member.task = None
            if member.state != "out":
                member.state = "free"
            self._changed.notify_all()

    def _leave_out(self, member: _Member, reason: str) -> None:
        with self._changed:
            if member.state != "out" and not self._ended:
                say(f"the Dask worker {member.name} is left out. {reason}")
            if reason == _GONE and member.state != "out":
                self._last_loss = time.monotonic()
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
        """Those that are there at the start and have the target must all be alike."""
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
        name, triton = self.target.name, self.target.triton
        self._request = dataclasses.replace(self._request, name=name, triton=triton)
        self._admit()

    def _new(self) -> list[_Member]:
        return [member for member in self._members.values() if member.state == "new"]

    def _look(self) -> None:
        """Note which workers have come and gone."""
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        for address in self._members.keys() - workers.keys():
            self._leave_out(self._members[address], _GONE)
            with self._changed:
                del self._members[address]
        for address, about in workers.items():
            if address not in self._members:
                build = on_worker.xnb_build()
                task = self._submit(address, on_worker.introduce, build, self._request)
                with self._changed:
                    self._members[address] = _Member(address, str(about["name"]), task)

    def _admit(self) -> None:
        for member in self._new():
            if member.task and member.task.done():
                answer = _introduction(member, self.facts)
                if isinstance(answer, str):
                    self._leave_out(member, answer)
                else:
                    self._set_free(member)

    def _watch(self) -> None:
        while not self._ended:
            try:
                self._look()
                self._admit()
            except Exception as error:  # no call may be left waiting
                self._end(f"{_NO_SCHEDULER} Dask says: {error}")
            if not (self.size or self._new() or time.monotonic() - self._last_loss < RESTART_S):
                self._end("No like Dask worker is left. Start one, and the same call resumes.")
            time.sleep(_POLL_S)


def _introduction(member: _Member, like: Facts) -> tuple[Target, Facts] | str:
    """What a worker has answered, or why it cannot take part."""
    try:
        assert member.task is not None
        target, facts = member.task.result(timeout=RESTART_S)
    except XnbError as error:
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
    """A target that is ready: on that cluster, or with no scheduler on this machine."""
    if scheduler is None:
        yield catalog.resolve(target, **how), None
    else:
        with Cluster(scheduler, target, **how) as cluster:
            yield cluster.target, cluster


def cluster_of(run: Run, scheduler: str | Client) -> Cluster:
    """The workers of that scheduler that are like those which measured a run."""
    named, triton = run.header["target"], triton_as_swept(run)
    if "cluster" not in named:
        raise ClusterError(
            f"No cluster measured {run.name}, so a cluster's results could not be compared with "
            "these. Leave the scheduler out, or run the sweep again with it."
        )
    python, like = named.get("python") or None, named["cluster"]
    return Cluster(
        scheduler, named["name"], python=python, inject=named["inject"], triton=triton, like=like
    )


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
