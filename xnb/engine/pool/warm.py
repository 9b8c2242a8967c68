"""Start workers quickly, so that a second sweep does not import torch again.

A Launcher has imported torch and Triton, and the Keeper keeps launchers between calls. Only
processes that have never seen a case are kept. They end after some idle minutes, and a reaper
process ends them if this one is killed.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from xnb.engine.pool import reaper
from xnb.engine.pool.machine import number_from_variable
from xnb.engine.pool.process import START_TIMEOUT_S, Streams, Worker
from xnb.engine.pool.recipe import Recipe
from xnb.model.errors import XnbError
from xnb.stamps import ImportReport, unchanged
from xnb.targets.python import boot_command

MAX_SPARES = 4
DEFAULT_IDLE_S = 300.0
IDLE_ON_DEVICE_S = 45.0
MAX_IDLE_LAUNCHERS = 4  # each holds a few hundred MB


def idle_seconds() -> float:
    advice = "a number from 0 to 86400"
    return number_from_variable("XNB_IDLE_SECONDS", DEFAULT_IDLE_S, 86_400, advice)


def _detached(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that Ctrl-C does not reach. The parent then ends its children itself."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, **options)
    return subprocess.Popen(command, start_new_session=True, **options)


class _Forked:
    """As much of Popen as a Worker uses, for a child of the fork server."""

    def __init__(self, server: socket.socket, streams: Streams) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(server, [b"fork"], [*streams, theirs.fileno()])
            ours.settimeout(START_TIMEOUT_S)
            self._reports = ours.makefile("rb")
            self.pid = int(self._reports.readline())
            ours.settimeout(None)

    def wait(self) -> int:
        with self._reports:
            return int(self._reports.readline() or -signal.SIGKILL)  # its waiter was killed too


class Launcher:
    """Starts the workers of one recipe: as forks of a server, or else from spares that wait."""

    def __init__(self, recipe: Recipe, tag: str, report_file: Path) -> None:
        self.recipe, self._tag, self._report_file = recipe, tag, report_file
        # These three are the Keeper's.
        self.pools = 0  # that use it
        self.expires = math.inf  # by time.monotonic, once no pool does
        self.outdated = False
        self._known_report: ImportReport | None = None
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._spares: list[Worker] = []
        self._taken = 0  # spares, since it was last idle
        self._closed = False
        self._server = None
        if recipe.forks:
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            flags = ["--for-device"] if recipe.for_device else []
            with theirs:
                self._server = self._spawn("fork", self._new_tag(), *flags, stdin=theirs)

    def report(self) -> ImportReport | None:
        """Return what its first import loaded. That is None while it is under way, or if it failed."""
        if self._known_report is None:
            with contextlib.suppress(OSError, ValueError):
                self._known_report = json.loads(self._report_file.read_bytes())
        return self._known_report

    def holds_device(self) -> bool:
        report = self.report()
        return report is not None and report["holds_device"]

    def _forks(self) -> bool:
        return self._server is not None and not (self.recipe.for_device and self.holds_device())

    def is_usable(self) -> bool:
        """Return False once its server has died, or a file that it imported has changed."""
        if not (report := self.report()):
            return self.pools > 0  # another pool is waiting for the import
        has_died = self._server and self._server.poll() is not None and self._forks()
        return not has_died and unchanged(report["files"])

    def take(self) -> Worker:
        if self._forks():
            return self._new_worker()
        with self._lock:
            self._taken += 1
            Worker.close_all([spare for spare in self._spares if not spare.alive])
            self._spares = [spare for spare in self._spares if spare.alive]
            self._start_spares(2)  # this one, and the next: for after a crash, or another call
            return self._spares.pop(0)

    def go_idle(self, *, spares: bool) -> None:
        """Start as many spares as the last call used, since the next is likely to be like it."""
        with self._lock:
            with contextlib.suppress(OSError):  # the call itself is done
                self._start_spares(min(self._taken, MAX_SPARES) if spares else 0)
            self._taken = 0

    def _start_spares(self, count: int) -> None:
        while len(self._spares) < count:
            self._spares.append(self._new_worker())

    def _new_worker(self) -> Worker:
        tag = self._new_tag()
        return Worker(tag, lambda streams: self._start(tag, streams))

    def _start(self, tag: str, streams: Streams) -> _Forked | subprocess.Popen[bytes]:
        if self._server:
            try:
                return _Forked(self._requests, streams)
            except (OSError, ValueError):
                # If torch or Triton did not import there, a plain worker will say why.
                self._server.kill()
        if self._closed:  # a thread of an interrupted call may still ask
            raise XnbError("The sweep was stopped.")
        return self._spawn("serve", tag, stdin=streams[0], stdout=streams[1], stderr=streams[2])

    def _new_tag(self) -> str:
        return f"{self._tag}{next(self._numbers)}."

    def _spawn(self, role: str, tag: str, *flags: str, **streams: Any) -> subprocess.Popen[bytes]:
        command = boot_command(self.recipe.python, role, self.recipe.overlay)
        env = dict(self.recipe.env) | {reaper.TAG: tag}
        return _detached([*command, str(self._report_file), *flags], env=env, **streams)

    def close(self) -> None:
        """End the server and the spares. Workers that were handed out are their pool's to end."""
        with self._lock:
            self._closed = True
            spares, self._spares = self._spares, []
        Worker.close_all(spares)
        if self._server:
            self._server.kill()
            self._server.wait()
            self._requests.close()
        self._report_file.unlink(missing_ok=True)


class Guard:
    """A tag for processes and a folder for files. All of both go when this process does."""

    def __init__(self) -> None:
        self.tag = f"{uuid.uuid4().hex}-"
        self.folder = Path(tempfile.mkdtemp(prefix="xnb-"))
        command = [sys.executable, reaper.__file__, self.tag, str(self.folder)]
        self.reaper = _detached(command, stdin=subprocess.PIPE)

    def close(self) -> None:
        reaper.kill_tagged(self.tag)
        self.reaper.kill()
        self.reaper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


class Keeper:
    """Lends launchers and scratch folders to pools, and ends the launchers that stay idle."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._launchers: list[Launcher] = []
        self._scratches: set[Path] = set()
        self._numbers = itertools.count()
        self._guard: Guard | None = None
        self._timer: threading.Timer | None = None

    def _started_guard(self) -> Guard:
        self._guard = self._guard or Guard()
        self._guard.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # if it was cleaned away
        return self._guard

    def open_scratch(self) -> Path:
        with self._lock:
            scratch = self._started_guard().folder / f"pool-{next(self._numbers)}"
            scratch.mkdir()
            self._scratches.add(scratch)
            return scratch

    def close_scratch(self, scratch: Path) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        with self._lock:
            self._scratches.discard(scratch)
            self._tidy()

    def acquire(self, recipe: Recipe) -> Launcher:
        with self._lock:
            for launcher in self._launchers:
                if launcher.recipe == recipe and not launcher.outdated:
                    if launcher.is_usable():
                        break
                    launcher.outdated = True
            else:
                self._tidy()
                guard, name = self._started_guard(), f"launcher-{next(self._numbers)}-"
                launcher = Launcher(recipe, guard.tag + name, guard.folder / f"{name}report.json")
                self._launchers.append(launcher)
            launcher.pools += 1
            return launcher

    def release(self, launcher: Launcher, idle_s: float, *, spares: bool) -> None:
        if launcher.holds_device():
            idle_s = min(idle_s, IDLE_ON_DEVICE_S)
        with self._lock:
            if launcher not in self._launchers:  # all was shut down meanwhile
                return
            launcher.pools -= 1
            # After Ctrl-C a thread may still wait for the import, and would hold up the exit.
            launcher.outdated |= not (launcher.pools or launcher.report())
            launcher.expires = time.monotonic() + idle_s
            if idle_s and not (launcher.pools or launcher.outdated):
                launcher.go_idle(spares=spares)
            self._tidy()

    def _tidy(self) -> None:
        """End what has been idle for too long, and come back when the next one has."""
        with self._lock:
            now, idle = time.monotonic(), [each for each in self._launchers if not each.pools]
            kept = [each for each in idle if each.expires > now and not each.outdated]
            kept.sort(key=lambda each: (each.recipe.is_default, each.expires))
            kept = kept[-MAX_IDLE_LAUNCHERS:]
            for launcher in set(idle) - set(kept):
                self._launchers.remove(launcher)
                launcher.close()
            if self._timer:
                self._timer.cancel()
            if kept:
                self._timer = threading.Timer(min(each.expires for each in kept) - now, self._tidy)
                self._timer.daemon = True
                self._timer.start()
            if self._guard and not (self._launchers or self._scratches):
                self._guard.close()
                self._guard = None

    def shut_down(self) -> None:
        """End every process now. A later call starts anew."""
        with self._lock:
            for launcher in self._launchers:
                launcher.close()
            self._launchers.clear()
            self._scratches.clear()
            self._tidy()

    def disown(self) -> None:
        """Forget all processes in a fork of the user's program. They end with its parent."""
        if self._guard and self._guard.reaper.stdin:
            self._guard.reaper.stdin.close()
        self._reset()


KEEPER = Keeper()
atexit.register(KEEPER.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=KEEPER.disown)
