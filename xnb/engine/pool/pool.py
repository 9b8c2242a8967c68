"""A pool holds the workers of one call on one target.

It has a fixed number of slots for each role. A job leases a slot, and the slot's worker does it.
A worker holds one case for life, so another case, a crash or a timeout brings a new worker.
`warm` starts the processes, and `process` talks to them.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from xnb.engine.options import Options
from xnb.engine.pool import kernel_cache, machine, reaper, warm
from xnb.engine.pool.process import Worker
from xnb.engine.pool.recipe import Recipe, environment, recipe_for
from xnb.findings import known_errors
from xnb.model.errors import XnbError
from xnb.model.jobs import Answer, Device, FileRead, Hello, Job, Refused, Select, Start, Steering
from xnb.model.source import Source
from xnb.model.statuses import FAILING, GOOD
from xnb.stamps import FileStamps, fingerprint, merged_stamp, stamp_of
from xnb.targets import catalog
from xnb.targets.target import Target

# run: measures cells. There is mostly one for each device, or with no device one for each core.
# ahead: compiles a cell for a device, so that its worker finds the kernel in the cache.
# interpreter: the clean interpreter, as the oracle and for diagnosis.
Role = Literal["run", "ahead", "interpreter"]

_MAX_STARTED_EARLY = 16  # before the size of the grid is known
_NO_ROOM = re.compile(r"\[Errno (28|122)\]")  # a full disk, and a full quota
_WATCH_EVERY_S = 0.5
# While it is set, every pool of this process closes. On a Dask worker it does what Ctrl-C does.
HALT = threading.Event()


@dataclass(frozen=True)
class Assignment:
    """What a worker is bound to for life."""

    source: Source
    helpers: str  # the stamp of the modules that the source imports
    switches: dict[str, str]
    reads: FileStamps = field(compare=False)  # workers add the files that they see it read
    steering: Steering | None = None
    program: Source | None = field(default=None, compare=False)  # the one that a job is for

    def note(self, read: FileRead) -> None:
        stamp = read.stamp or stamp_of(self.source.folder(), read.name)
        self.reads[read.name] = merged_stamp(self.reads.get(read.name), stamp)


@dataclass(eq=False)
class _Slot:
    """A place for one worker at a time, which one job at a time leases."""

    role: Role
    selector: dict[str, str] = field(default_factory=dict)  # the variables that pick its device
    recipe: Recipe | None = None
    worker: Worker | None = None
    case: Assignment | None = None

    def worker_for(self, case: Assignment) -> Worker | None:
        return self.worker if self.worker and self.worker.alive and self.case == case else None


class Pool:
    def __init__(self, target: Target, jobs: int, options: Options, per_device: int = 1) -> None:
        self.device: Device | None = None  # known once a worker has been greeted
        self._target, self._jobs, self._options = target, jobs, options
        self._per_device = per_device
        self._idle_s, self._cache_limit = warm.idle_seconds(), kernel_cache.limit_bytes()
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._scratch: Path | None = None
        self._launchers: dict[Recipe, warm.Launcher] = {}
        self._slots: list[_Slot] = []
        self._free: list[_Slot] = []  # the one that was freed last is last
        self._vacancies = {role: threading.Semaphore(0) for role in get_args(Role)}
        self._compiling: Role = "ahead" if target.abilities.on_device else "run"
        for _ in range(jobs):
            self._add(_Slot(self._compiling))
            self._add(_Slot("interpreter"))
        if target.abilities.on_device:
            self._add(_Slot("run"))

    def greet(self, case: Assignment, expected_cells: int) -> Hello:
        """Return what a worker says of the case and the device. Raise if either does not work."""
        with self._lease("run", case) as slot:
            worker = self._worker(slot, case)
            # Loading the case and opening a device are slow, so the others do not wait for it.
            if self._compiling == "run":
                self._start_early(case, expected_cells - 1)
            elif not case.program:  # a program compiles where it runs
                self._start_early(case, expected_cells)
            hello = worker.ready()
            if isinstance(hello, Refused):
                raise _refusal(hello)
            if self.device is None:
                # The first worker saw every device, and computes on the first of them.
                slot.selector, *others = hello.device.selectors * self._per_device
                for selector in others:
                    self._add(_Slot("run", selector))
                self.device = hello.device
            return hello

    def _start_early(self, case: Assignment, count: int) -> None:
        def start(slot: _Slot) -> None:
            try:
                with contextlib.suppress(XnbError, OSError):  # its first job will meet it again
                    self._worker(slot, case)
            finally:
                self._set_free(slot)

        vacancies = self._vacancies[self._compiling]
        taken = [vacancies.acquire(blocking=False) for _ in range(min(count, _MAX_STARTED_EARLY))]
        for slot in [self._take_free(self._compiling, case) for _ in range(sum(taken))]:
            threading.Thread(target=start, args=(slot,), daemon=True).start()

    def ask(self, role: Role, case: Assignment, job: Job, *, last: bool = False) -> Answer:
        """Have a worker do the job. `last` then ends the worker, for a job that changes it."""
        with self._lease(role, case) as slot:
            was_used = (worker := slot.worker_for(case)) and worker.jobs_done > 0
            answer = self._ask(slot, case, job, last)
            crashed = answer.status == "crash" and answer.cause in ("segfault", "abort")
            if crashed and was_used and not self._target.abilities.on_device:
                # On the CPU an earlier kernel's stray write can be what killed this one.
                answer = self._ask(slot, case, job, last)
                if answer.status in GOOD:
                    answer.message = "Crashed once in a used worker, and not in a fresh one."
            elif answer.needs_new_worker and slot.worker:
                slot.worker.close()
                answer = self._ask(slot, case, job, last)
            answer.device = " ".join(f"{k}={v}" for k, v in slot.selector.items()) or None
            return answer

    def _ask(self, slot: _Slot, case: Assignment, job: Job, last: bool) -> Answer:
        worker, limit = self._worker(slot, case), self._options.timeout
        if isinstance(hello := worker.ready(), Refused):
            if slot.role == "run" and not (case.switches or case.steering):
                raise _refusal(hello)  # no later cell could be judged either
            return Answer("runtime_error", message=hello.reason, phase="startup")
        if case.steering and case.steering.timeout:
            limit = min(case.steering.timeout, limit)
        if case.program:
            worker.send(Select(case.program))
        answer = worker.ask(job, limit)
        if answer.status in FAILING:
            _check_disks(answer.message, temporary=self.scratch().parents[1])
        if last:
            worker.close()
        return answer

    def _add(self, slot: _Slot) -> None:
        self._slots.append(slot)
        self._set_free(slot)

    @contextlib.contextmanager
    def _lease(self, role: Role, case: Assignment) -> Iterator[_Slot]:
        self._vacancies[role].acquire()
        slot = self._take_free(role, case)
        try:
            yield slot
        finally:
            self._set_free(slot)

    def _take_free(self, role: Role, case: Assignment) -> _Slot:
        """Take a slot that has the case loaded, or else the one that has been idle for longest."""
        with self._lock:
            free = [slot for slot in self._free if slot.role == role]
            slot = next((each for each in reversed(free) if each.worker_for(case)), free[0])
            self._free.remove(slot)
            return slot

    def _set_free(self, slot: _Slot) -> None:
        with self._lock:
            self._free.append(slot)
        self._vacancies[slot.role].release()

    def _worker(self, slot: _Slot, case: Assignment) -> Worker:
        """Return the slot's worker, or a new one if that has ended or has another case."""
        if worker := slot.worker_for(case):
            return worker
        if slot.worker:
            slot.worker.close()
        is_interpreter, scratch = slot.role == "interpreter", self.scratch()
        target = catalog.interpreter_for(self._target) if is_interpreter else self._target
        recipe = recipe_for(target, case.switches, slot.selector, bool(case.program))
        worker = self._launcher(slot, recipe).take()
        with self._lock:
            if self._closed.is_set():  # while it was starting
                worker.close()
            self._check_open()
            slot.worker, slot.case = worker, case
        worker.on_read = case.note
        worker.send(_start_message(target, case, slot.role, scratch, self._jobs, worker.tag))
        return worker

    def _launcher(self, slot: _Slot, recipe: Recipe) -> warm.Launcher:
        with self._lock:
            self._check_open()
            if recipe not in self._launchers:
                self._launchers[recipe] = warm.KEEPER.acquire(recipe)
            previous, slot.recipe = slot.recipe, recipe
            # An axis of switches must not leave a process behind for each of its values.
            is_unused = all(each.recipe != previous for each in self._slots)
            if previous and is_unused and not previous.is_default:
                warm.KEEPER.release(self._launchers.pop(previous), self._idle_s, spares=False)
            return self._launchers[recipe]

    def scratch(self) -> Path:
        """Return the folder that the workers share. The first call starts the watch on them."""
        with self._lock:
            self._check_open()
            if self._scratch is None:
                self._scratch = warm.KEEPER.open_scratch()
                budget = machine.MemoryBudget(self._options.memory_gb, self._jobs)
                threading.Thread(target=self._watch_workers, args=(budget,), daemon=True).start()
            return self._scratch

    def _watch_workers(self, budget: machine.MemoryBudget) -> None:
        while not self._closed.wait(_WATCH_EVERY_S):
            if HALT.is_set():
                self.close()
                return
            tree = reaper.ProcessTree()
            for worker in [slot.worker for slot in self._slots]:
                if worker and worker.alive:
                    processes = tree.below([worker.pid])
                    worker.excess_bytes = budget.excess(processes)
                    worker.waiting.update(process.pid for process in processes)

    def _check_open(self) -> None:
        if self._closed.is_set() or HALT.is_set():
            raise XnbError("The sweep was stopped.")

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            launchers, self._launchers = self._launchers, {}
        try:
            Worker.close_all([slot.worker for slot in self._slots if slot.worker])
        finally:
            for launcher in launchers.values():
                warm.KEEPER.release(launcher, self._idle_s, spares=True)
            if self._scratch:
                warm.KEEPER.close_scratch(self._scratch)
        if self._scratch:
            kernel_cache.prune_now_and_then(self._cache_limit)


def _refusal(refused: Refused) -> XnbError:
    return XnbError(f"{refused.reason} {known_errors.explain(refused.reason) or ''}".strip())


def _check_disks(message: str, temporary: Path) -> None:
    """Raise if a cell failed on a disk. That says nothing of its kernel, so it gets no record."""
    kernels = kernel_cache.root()
    if _NO_ROOM.search(message) or machine.is_full(kernels) or machine.is_full(temporary):
        raise XnbError(
            f"A disk is full. Make room for {kernels} and {temporary}, and the same call resumes."
        )
    as_printed = re.escape(repr(str(kernels))[1:-1])
    if unusable := re.search(rf"\[Errno \d+\] ([^:]+): b?.{as_printed}", message):
        raise XnbError(
            f"Cannot use the kernel cache {kernels}: {unusable[1]}. Put that right, or set "
            "TRITON_CACHE_DIR to a folder that you may write to, and the same call resumes."
        )


def _start_message(
    target: Target, case: Assignment, role: Role, scratch: Path, jobs: int, tag: str
) -> Start:
    source = (case.source.whole_text, case.source.patched)
    salt = fingerprint(source, case.helpers, case.switches, target.inject)
    setup = replace(
        target.setup, ahead=role == "ahead", salt=salt, scratch=str(scratch), steering=case.steering
    )
    whole = environment(target, case.switches)
    env = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch)) | {reaper.TAG: tag}
    if "TRITON_CACHE_DIR" in whole:
        env["TRITON_CACHE_DIR"] = whole["TRITON_CACHE_DIR"]
    threads = None if "OMP_NUM_THREADS" in whole else max(1, machine.cores() // jobs)
    try:
        cwd = Path.cwd()
    except FileNotFoundError:  # it was deleted under a running notebook
        cwd = scratch
    return Start(setup, case.source, str(cwd), env, threads)
