"""Hands out workers that have imported torch and Triton, and have never seen a case.

Where forking is safe, a server does the import once, and each worker is a fork of it. Elsewhere
each worker imports for itself, and a few spares do so between calls.
"""

from __future__ import annotations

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
from xnb.model.stamps import unchanged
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
    def __init__(self, recipe: Recipe, tag: str, stamps_file: Path) -> None:
        self.recipe = recipe
        self._tag = tag
        self._stamps_file = stamps_file
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._spares: list[Worker] = []
        self._taken = 0  # since the spares were last started
        self._server = None
        if recipe.forks:
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._server = self._spawn("fork", self._new_tag(), stdin=theirs)

    def is_usable(self) -> bool:
        """False once its server has died, or a file that it imported has changed."""
        if self._server and self._server.poll() is not None:
            return False
        try:
            return unchanged(json.loads(self._stamps_file.read_bytes()))
        except (OSError, ValueError):  # the import is still under way
            return self._stamps_file.parent.exists()

    def take(self) -> Worker:
        with self._lock:
            self._taken += 1
            while self._spares:
                spare = self._spares.pop(0)
                if spare.alive:
                    return spare
                spare.close()
        return self._new_worker()

    def start_spares(self) -> None:
        """As many as the last call used, since the next is likely to be like it."""
        with self._lock:
            wanted = 0 if self._server else min(self._taken, MAX_SPARES)
            self._taken = 0
            while len(self._spares) < wanted:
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
        return self._spawn("serve", tag, **streams._asdict())

    def _new_tag(self) -> str:
        return f"{self._tag}{next(self._numbers)}."

    def _spawn(self, role: str, tag: str, **streams: Any) -> subprocess.Popen[bytes]:
        command = boot_command(self.recipe.python, role, self.recipe.overlay)
        env = dict(self.recipe.env) | {reaper.TAG: tag}
        return detached([*command, str(self._stamps_file)], env=env, **streams)

    def close(self) -> None:
        """Workers that were handed out are their pool's to end."""
        with self._lock:
            spares, self._spares = self._spares, []
        Worker.close_all(spares)
        if self._server:
            self._server.kill()
            self._server.wait()
            self._requests.close()
        self._stamps_file.unlink(missing_ok=True)
