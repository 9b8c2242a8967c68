"""Hands out workers that have imported torch and Triton, and have never seen a case.

Where forking is safe, a server does the import once, and each worker is a fork of it. Elsewhere
each worker imports for itself, and spares do so before they are needed.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from xnb.engine.pool import reaper
from xnb.engine.pool.process import START_TIMEOUT_S, Streams, Worker
from xnb.engine.pool.recipe import Recipe
from xnb.model.errors import XnbError
from xnb.model.stamps import ImportReport, unchanged
from xnb.targets.python import boot_command

MAX_SPARES = 4


def detached(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Ctrl-C goes to the parent alone, which then ends its children."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, **options)
    return subprocess.Popen(command, start_new_session=True, **options)


class Forked:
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
    def __init__(self, recipe: Recipe, tag: str, report_file: Path) -> None:
        self.recipe = recipe
        self._tag = tag
        self._report_file = report_file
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

    def _report(self) -> ImportReport | None:
        """None while the import is under way, or if it failed. It is written only once."""
        if self._known_report is None:
            with contextlib.suppress(OSError, ValueError):
                self._known_report = json.loads(self._report_file.read_bytes())
        return self._known_report

    def has_imported(self) -> bool:
        return self._report() is not None

    def holds_device(self) -> bool:
        report = self._report()
        return report is not None and report["holds_device"]

    def _forks(self) -> bool:
        return self._server is not None and not (self.recipe.for_device and self.holds_device())

    def is_usable(self) -> bool:
        """False once its server has died, or a file that it imported has changed."""
        if self._server and self._server.poll() is not None and self._forks():
            return False
        report = self._report()
        return report is not None and unchanged(report["files"])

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
        """Starts as many spares as the last call used, since the next is likely to be like it."""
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

    def _start(self, tag: str, streams: Streams) -> Forked | subprocess.Popen[bytes]:
        if self._server:
            try:
                return Forked(self._requests, streams)
            except (OSError, ValueError):
                # If torch or Triton did not import there, a plain worker will say why.
                self._server.kill()
        if self._closed:  # a thread of an interrupted call may still ask
            raise XnbError("The sweep was stopped.")
        return self._spawn("serve", tag, **streams._asdict())

    def _new_tag(self) -> str:
        return f"{self._tag}{next(self._numbers)}."

    def _spawn(self, role: str, tag: str, *flags: str, **streams: Any) -> subprocess.Popen[bytes]:
        command = boot_command(self.recipe.python, role, self.recipe.overlay)
        env = dict(self.recipe.env) | {reaper.TAG: tag}
        return detached([*command, str(self._report_file), *flags], env=env, **streams)

    def close(self) -> None:
        """Workers that were handed out are their pool's to end."""
        with self._lock:
            self._closed = True
            spares, self._spares = self._spares, []
        Worker.close_all(spares)
        if self._server:
            self._server.kill()
            self._server.wait()
            self._requests.close()
        self._report_file.unlink(missing_ok=True)
