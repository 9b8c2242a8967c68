"""A process that imports torch and Triton once, and forks a worker for each request.

A request is a worker's own environment, with four file descriptors: its three standard streams,
and a socket that is told its process id and later its exit status.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import warnings


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about NumPy's idle threads, which survive a fork
        return os.fork()


def fork_workers() -> None:
    """Returns only in a new worker, whose streams and environment are then its own."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no keeper is left a zombie
    while True:
        env, descriptors, *_ = socket.recv_fds(requests, 1 << 16, 4)
        if not env:
            os._exit(0)  # the parent is gone
        if fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)

    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := fork():
        _keep(pid, *descriptors)
    os.setsid()
    for standard, stream in enumerate(descriptors[:3]):
        os.dup2(stream, standard)
    for descriptor in descriptors:
        os.close(descriptor)
    os.environ.update(json.loads(env))


def _keep(worker: int, stdin: int, stdout: int, stderr: int, news: int) -> None:
    """Only a process's parent learns how it ended, and the server must not wait for that."""
    try:
        for stream in (stdin, stdout, stderr):
            os.close(stream)
        os.write(news, b"%d\n" % worker)
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)  # its own forks show the server's tag, not its own
        os.write(news, b"%d\n" % status)
    finally:
        os._exit(0)
