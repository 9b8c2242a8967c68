"""Workers for one case on one target, and the path that a cell takes through them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from xnb.axes import ENV_PREFIX, Config
from xnb.case import Source
from xnb.errors import XnbError
from xnb.files import cache_dir
from xnb.records import Json
from xnb.targets import catalog
from xnb.targets.catalog import Target
from xnb.version import __version__
from xnb.worker import reaper
from xnb.worker.process import Limits, Worker, detached

_EAGER_WORKERS = 16  # started before the size of the grid is known
_WORKER_BYTES = 1 << 30


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, which psutil misses
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def default_jobs() -> int:
    return max(1, min(_cores(), _free_memory() // _WORKER_BYTES))


def worker_setup(target: Target, *, ahead: bool = False) -> Json:
    fields = {name: getattr(target, name) for name in ("name", "kind", "inject", "settings")}
    if ahead and target.name == "cuda":
        fields["kind"] = "cuda-ahead"
    # A live stack may touch its device on import, and that does not survive a fork.
    fork = sys.platform == "linux" and fields["kind"] != "live" and "XNB_NO_FORK" not in os.environ
    return fields | {"ahead": ahead, "fork": fork}


def worker_env(target: Target, config: Config) -> dict[str, str]:
    switches = {
        name.removeprefix(ENV_PREFIX): str(int(value) if isinstance(value, bool) else value)
        for name, value in config.items()
        if name.startswith(ENV_PREFIX)
    }
    # Triton's cache does not know of vendors' switches or of injected faults.
    fault = target.inject and (target.inject, __version__)
    variant = catalog.digest(target.report["stamp"], switches, fault)
    kernels = Path(os.environ.get("TRITON_CACHE_DIR") or cache_dir() / "kernels") / variant
    env = {**os.environ, "TRITON_CACHE_DIR": str(kernels), "PYTHONIOENCODING": "utf-8", **switches}
    env["TRITON_INTERPRET"] = str(int(target.kind == "interpreter"))
    return {name: value for name, value in env.items() if value or name not in switches}


@dataclasses.dataclass
class _Seat:
    device: Json | None = None  # the variables that select its device
    worker: Worker | None = None
    env: dict[str, str] | None = None


class Pool:
    def __init__(
        self, source: Source, target: Target, jobs: int, timeout: float, memory_gb: float | None
    ) -> None:
        self.source, self.target, self.jobs = source, target, jobs
        self.scratch = Path(tempfile.mkdtemp(prefix="xnb-"))
        self._tag = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self._workers: list[Worker] = []
        self._control: Target | None = None
        self._reaper = subprocess.Popen(
            [*catalog.boot_command(sys.executable, "reap"), self._tag, str(self.scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **detached(),
        )
        budget = memory_gb * 2**30 if memory_gb else 0.8 * _free_memory()
        reserve = 0.05 * psutil.virtual_memory().total
        self.limits = Limits(
            timeout,
            lambda held: held > budget or (held > budget / jobs and _free_memory() < reserve),
        )
        # The last seat freed is taken first, since its worker is the likeliest to be warm.
        self._seats: dict[str, queue.LifoQueue[_Seat]] = {
            role: queue.LifoQueue() for role in ("run", "ahead", "control")
        }
        self.live = target.kind == "live"
        self.hello: Json = {}

    def start(self, expected_cells: int) -> Json:
        """Start workers, and return what the first says of the case and the device."""
        first = _Seat()
        parallel = "ahead" if self.live else "run"
        others = [_Seat() for _ in range(self.jobs - (not self.live))]
        self._spawn(first, "run", {})
        for seat in others[::-1][: min(expected_cells, _EAGER_WORKERS) - 1]:
            self._spawn(seat, parallel, {})
        self.hello = self._ready(first, "run", {})[1]
        if "refused" in self.hello:
            raise XnbError(self.hello["refused"])
        # The first worker saw every device, and computes on the first of them.
        first.device, *more = self.hello["devices"]
        for role, seats in (
            (parallel, others),
            ("run", [*map(_Seat, more), first]),
            ("control", [_Seat() for _ in range(self.jobs)]),
        ):
            for seat in seats:
                self._seats[role].put(seat)
        return self.hello

    @property
    def width(self) -> int:
        """How many cells to have under way. On a device, some wait their turn."""
        return 2 * self.jobs + len(self.hello["devices"]) if self.live else self.jobs

    def _target_for(self, role: str) -> Target:
        if role != "control":
            return self.target
        if self._control is None:
            self._control = catalog.control_for(self.target)
        return self._control

    def _spawn(self, seat: _Seat, role: str, config: Config) -> Worker:
        """Give the seat a live worker with the cell's environment."""
        target = self._target_for(role)
        env = worker_env(target, config)
        if seat.worker is not None:
            if seat.worker.alive and seat.env == env:
                return seat.worker
            seat.worker.close()
        seat.env = env
        threads = {"OMP_NUM_THREADS": str(max(1, _cores() // self.jobs))}
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        tag = {reaper.TAG: f"{self._tag}-{next(self._numbers)}."}
        case = {"case": dataclasses.asdict(self.source), "scratch": str(self.scratch)}
        case["salt"] = catalog.digest(self.source.text, self.target.report["imports"])
        with self._lock:
            if self._closed:
                raise XnbError("The sweep was stopped.")
            seat.worker = Worker(
                catalog.boot_command(target.python, "serve", target.overlay),
                threads | env | temporary | (seat.device or {}) | tag,
                worker_setup(target, ahead=role == "ahead") | case,
            )
            self._workers = [*(worker for worker in self._workers if worker.alive), seat.worker]
        return seat.worker

    def _ready(self, seat: _Seat, role: str, config: Config) -> tuple[Worker, Json]:
        worker = self._spawn(seat, role, config)
        return worker, worker.ready(self.limits)

    @contextlib.contextmanager
    def _lease(self, role: str) -> Iterator[_Seat]:
        seat = self._seats[role].get()
        try:
            yield seat
        finally:
            self._seats[role].put(seat)

    def _ask(self, seat: _Seat, role: str, job: Json, *, fresh: bool = False) -> Json:
        config = job["config"]
        worker, hello = self._ready(seat, role, config)
        if "refused" in hello:
            if role == "run" and not any(name.startswith(ENV_PREFIX) for name in config):
                raise XnbError(hello["refused"])  # no later cell could be judged either
            return {"status": "runtime_error", "message": hello["refused"], "phase": "startup"}
        used = worker.jobs_done > 0
        answer = worker.ask(job, self.limits)
        if fresh:
            worker.recycle()
        on_host = not self.live and answer.get("cause") in ("segfault", "abort")
        if used and on_host and answer["status"] == "crash":
            # On the CPU an earlier kernel's stray write can be what killed this one.
            answer = self._ask(seat, role, job, fresh=fresh)
            if answer["status"] in ("pass", "built"):
                answer["message"] = "Crashed once in a used worker, and not in a fresh one."
        if seat.device:
            answer["device"] = " ".join(f"{name}={value}" for name, value in seat.device.items())
        return answer

    def ask(self, role: str, job: Json, *, fresh: bool = False) -> Json:
        """`fresh` retires the process afterwards, for a job that changes it."""
        with self._lease(role) as seat:
            return self._ask(seat, role, job, fresh=fresh)

    def measure(self, config: Config, repeats: int) -> Json:
        """One cell, from compiling to the verdict."""
        handover = self.scratch / f"cell-{next(self._numbers)}"
        job = {"do": "cell", "config": config, "repeats": repeats, "handover": str(handover)}
        ahead = self.ask("ahead", job | {"settings": self.hello["settings"]}) if self.live else {}
        # The first kernel's compilation does not depend on where the tensors are.
        if ahead.get("phase") == "compile" and not ahead.get("launches"):
            return ahead
        answer = self.ask("run", job)
        if "compile_s" in ahead.get("metrics", {}) and "compile_s" in answer.get("metrics", {}):
            answer["metrics"]["compile_s"] += ahead["metrics"]["compile_s"]
        if answer["status"] == "unjudged":
            answer = _judged(
                answer,
                self.ask("control", {"do": "oracle", "config": config, "handover": str(handover)}),
            )
            handover.unlink()
        return answer

    def close(self) -> None:
        with self._lock:
            self._closed = True
        reaper.kill_tagged(self._tag)
        for worker in self._workers:
            worker.close()
        self._reaper.kill()
        self._reaper.communicate()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _judged(answer: Json, oracle: Json) -> Json:
    if oracle["status"] not in ("pass", "wrong"):
        message = (
            "It ran, but cannot be judged: the case has no reference, and the interpreter "
            f"failed. Add reference(inputs). The interpreter: {oracle['message']}"
        )
        return answer | {"status": "invalid", "cause": "no_oracle", "message": message}
    metrics = answer["metrics"] | oracle.get("metrics", {})
    return (
        answer | oracle | {"metrics": metrics, "log": answer["log"], "seconds": answer["seconds"]}
    )
