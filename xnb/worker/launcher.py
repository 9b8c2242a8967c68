"""Starting a process on a target: as a fork where that is safe, and else from nothing."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from xnb.axes import Config, switches_of
from xnb.errors import XnbError
from xnb.files import cache_dir
from xnb.records import Json
from xnb.targets import catalog
from xnb.targets.catalog import Target
from xnb.version import __version__

START_TIMEOUT_S = 300


def backend_setup(target: Target) -> Json:
    return {name: getattr(target, name) for name in ("name", "kind", "inject", "settings")}


def script_command(target: Target) -> list[str]:
    """Runs the script that is added to it, with the target under its Triton."""
    boot = catalog.boot_command(target.python, "script", target.overlay)
    return [*boot, json.dumps(backend_setup(target))]


def kernel_cache() -> Path:
    return Path(os.environ.get("TRITON_CACHE_DIR") or cache_dir() / "kernels")


def environment(target: Target, config: Config) -> dict[str, str]:
    switches = switches_of(config)
    # Triton's cache does not know of vendors' switches or of injected faults.
    fault = target.inject and (target.inject, __version__)
    variant = catalog.digest(target.report["stamp"], switches, fault)
    kernels = kernel_cache() / variant
    env = {**os.environ, "TRITON_CACHE_DIR": str(kernels), "PYTHONIOENCODING": "utf-8"}
    if target.report["lacks_bytecode"]:  # or every start would compile torch's source again
        env["PYTHONPYCACHEPREFIX"] = str(cache_dir() / "bytecode")
        env.pop("PYTHONDONTWRITEBYTECODE", None)
    env |= switches | {"TRITON_INTERPRET": str(int(target.kind == "interpreter"))}
    return {name: value for name, value in env.items() if value or name not in switches}


def _can_fork(target: Target) -> bool:
    """A live stack may touch its device on import, and that does not survive a fork."""
    touches_device = target.kind in ("live", "live-ahead")
    return sys.platform == "linux" and not touches_device and "XNB_NO_FORK" not in os.environ


def detached(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Ctrl-C goes to the parent alone, which then ends its children."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, **options)
    return subprocess.Popen(command, start_new_session=True, **options)


class Forked:
    """As much of Popen as a Worker uses, for a child of the fork server."""

    def __init__(self, server: socket.socket, streams: list[int], env: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(server, [json.dumps(env).encode()], [*streams, theirs.fileno()])
            ours.settimeout(START_TIMEOUT_S)
            self._news = ours.makefile("rb")
            self.pid = int(self._news.readline())
            ours.settimeout(None)

    def wait(self) -> int:
        with self._news:
            return int(self._news.readline() or -signal.SIGKILL)  # the keeper was killed too


class Launcher:
    """Starts the workers that share a target and an environment."""

    def __init__(self, target: Target, env: dict[str, str]) -> None:
        self.target, self._env = target, env
        self._lock = threading.Lock()
        self._closed = False
        self._server = None
        if _can_fork(target):
            self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command = [*self._command("fork"), target.kind]
                self._server = detached(command, env=env, stdin=theirs)

    def _command(self, role: str) -> list[str]:
        return catalog.boot_command(self.target.python, role, self.target.overlay)

    def start(self, streams: list[int], env: dict[str, str]) -> Forked | subprocess.Popen[bytes]:
        """A worker on these standard streams, with `env` added to its environment."""
        if self._server:
            try:
                return Forked(self._requests, streams, env)
            except (OSError, ValueError):
                # If torch or Triton did not import there, a plain worker will say why.
                self._server.kill()
        stdin, stdout, stderr = streams
        with self._lock:
            if self._closed:
                raise XnbError("The sweep was stopped.")
            command, env = self._command("serve"), self._env | env
            return detached(command, env=env, stdin=stdin, stdout=stdout, stderr=stderr)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._server:
            self._server.kill()
            self._server.wait()
            self._requests.close()
