"""Workers for one case on one target, and the path that a cell takes through them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from xnb.axes import Config, switches_of
from xnb.case import Source
from xnb.errors import XnbError
from xnb.records import FAILING, Json
from xnb.targets import catalog
from xnb.targets.catalog import Target
from xnb.worker import machine, reaper
from xnb.worker.launcher import Launcher, backend_setup, detached, environment, kernel_cache
from xnb.worker.process import Worker

_EAGER_WORKERS = 16  # started before the size of the grid is known
_NO_ROOM = re.compile(r"\[Errno (28|122)\]")  # a full disk, and a full quota
_WEIGH_EVERY_S = 0.5
_LEAD = 8  # how many cells each core may compile before the device has run them


@dataclasses.dataclass
class _Seat:
    """A place for one worker at a time, which one cell at a time leases."""

    role: str
    device: Json | None = None  # the variables that select its device
    switches: dict[str, str] | None = None
    launcher: Launcher | None = None
    worker: Worker | None = None


class Pool:
    """Its workers have three roles.

    run: measures cells. There is one for each device, or with no device one for each core.
    ahead: compiles a cell for a device, so that its worker finds the kernel in the cache.
    control: the clean interpreter, as the oracle and for diagnosis.
    """

    def __init__(
        self, source: Source, target: Target, jobs: int, timeout: float, memory_gb: float | None
    ) -> None:
        self.source, self.jobs, self.timeout = source, jobs, timeout
        self.live = target.kind == "live"
        self.compiles = target.kind != "interpreter"
        self.hello: Json = {}
        self.scratch = Path(tempfile.mkdtemp(prefix="xnb-"))
        self._targets = {"run": target, "ahead": catalog.ahead_of(target)}
        self._tag = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._seats: list[_Seat] = []
        # The last seat freed is taken first, since its worker is the likeliest to be warm.
        self._free: dict[str, queue.LifoQueue[_Seat]] = {
            role: queue.LifoQueue() for role in ("run", "ahead", "control")
        }
        reap = catalog.boot_command(sys.executable, "reap")
        self._reaper = detached([*reap, self._tag, str(self.scratch)], stdin=subprocess.PIPE)
        budget = machine.MemoryBudget(memory_gb, jobs)
        threading.Thread(target=self._guard_memory, args=(budget,), daemon=True).start()

    def _guard_memory(self, budget: machine.MemoryBudget) -> None:
        while not self._closed.wait(_WEIGH_EVERY_S):
            tree = reaper.ProcessTree()
            for worker in [seat.worker for seat in self._seats]:
                if worker and worker.alive:
                    worker.excess_bytes = budget.excess(tree.below([worker.pid]))

    def start(self, expected_cells: int) -> None:
        """Start a worker, and keep as `hello` what it says of the case and the device."""
        first = _Seat("run")
        role, count = ("ahead", self.jobs) if self.live else ("run", self.jobs - 1)
        others = [_Seat(role) for _ in range(count)]
        self._seats = [*others, *(_Seat("control") for _ in range(self.jobs)), first]
        # Importing torch and the case is slow, so the others do not wait for the first.
        worker = self._worker(first, {})
        busy = min(expected_cells if self.live else expected_cells - 1, _EAGER_WORKERS)
        for seat in others[::-1][:busy]:
            self._worker(seat, {})
        self.hello = worker.ready()
        if "refused" in self.hello:
            raise XnbError(self.hello["refused"])
        # The first worker saw every device, and computes on the first of them.
        first.device, *more = self.hello["devices"]
        self._seats[:0] = [_Seat("run", device) for device in more]
        for seat in self._seats:
            self._free[seat.role].put(seat)

    @property
    def width(self) -> int:
        """How many cells to have under way. On a device, most wait their turn."""
        if not self.live:
            return self.jobs
        # A cell that waits for the oracle keeps its tensors on disk, so few of those may.
        lead = _LEAD if self.hello["case"]["has_reference"] else 2
        return lead * self.jobs + len(self.hello["devices"])

    def _assign_launcher(self, seat: _Seat, config: Config) -> Launcher:
        """Seats with one role and the same switches share a launcher."""
        wanted = (seat.role, switches_of(config))
        with self._lock:
            if self._closed.is_set():
                raise XnbError("The sweep was stopped.")
            twins = (s.launcher for s in self._seats if (s.role, s.switches) == wanted)
            launcher = next(twins, None) or self._new_launcher(seat.role, config)
            previous, seat.launcher, seat.switches = seat.launcher, launcher, wanted[1]
            if previous and all(each.launcher is not previous for each in self._seats):
                previous.close()
        return launcher

    def _new_launcher(self, role: str, config: Config) -> Launcher:
        if role not in self._targets:
            self._targets[role] = catalog.control_for(self._targets["run"])
        target = self._targets[role]
        threads = {"OMP_NUM_THREADS": str(max(1, machine.cores() // self.jobs))}
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        env = threads | environment(target, config) | temporary | {reaper.TAG: self._tag}
        return Launcher(target, env)

    def _worker(self, seat: _Seat, config: Config) -> Worker:
        """The seat's worker, or a new one if that has ended or has other switches."""
        if seat.worker is not None:
            if seat.worker.alive and seat.switches == switches_of(config):
                return seat.worker
            seat.worker.close()
        launcher = self._assign_launcher(seat, config)
        setup = backend_setup(launcher.target) | {
            "case": dataclasses.asdict(self.source),
            "scratch": str(self.scratch),
            "salt": catalog.digest(self.source.text, self._targets["run"].report["imports"]),
        }
        tag = f"{self._tag}-{next(self._numbers)}."
        seat.worker = Worker(launcher, tag, seat.device or {}, setup)
        return seat.worker

    @contextlib.contextmanager
    def _lease(self, role: str) -> Iterator[_Seat]:
        seat = self._free[role].get()
        try:
            yield seat
        finally:
            self._free[role].put(seat)

    def _ask(self, seat: _Seat, job: Json, *, fresh: bool = False) -> Json:
        worker = self._worker(seat, job["config"])
        if refusal := worker.ready().get("refused"):
            if seat.role == "run" and not seat.switches:
                raise XnbError(refusal)  # no later cell could be judged either
            return {"status": "runtime_error", "message": refusal, "phase": "startup"}
        used = worker.jobs_done > 0
        answer = worker.ask(job, self.timeout)
        if answer["status"] in FAILING:
            self._check_disks(answer.get("message", ""))
        if fresh:
            worker.close()
        on_host = not self.live and answer.get("cause") in ("segfault", "abort")
        if used and on_host and answer["status"] == "crash":
            # On the CPU an earlier kernel's stray write can be what killed this one.
            answer = self._ask(seat, job, fresh=fresh)
            if answer["status"] in ("pass", "built"):
                answer["message"] = "Crashed once in a used worker, and not in a fresh one."
        if seat.device:
            answer["device"] = " ".join(f"{name}={value}" for name, value in seat.device.items())
        return answer

    def _check_disks(self, message: str) -> None:
        """A cell that failed for lack of room says nothing of its kernel, so it gets no record."""
        folders = (kernel_cache(), self.scratch.parent)
        if _NO_ROOM.search(message) or any(map(machine.is_full, folders)):
            raise XnbError(
                f"A disk is full. Make room for {folders[0]} and {folders[1]}, "
                "and the same call resumes."
            )

    def ask(self, role: str, job: Json, *, fresh: bool = False) -> Json:
        """`fresh` retires the process afterwards, for a job that changes it."""
        with self._lease(role) as seat:
            return self._ask(seat, job, fresh=fresh)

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
            self._closed.set()
        for launcher in {seat.launcher for seat in self._seats if seat.launcher}:
            launcher.close()
        reaper.kill_tagged(self._tag)
        for seat in self._seats:
            if seat.worker:
                seat.worker.join()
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
