"""A process that imports torch and Triton once, and forks a worker for each request.

A request is four file descriptors: the worker's three standard streams, and a socket that is told
its process id and later its exit status. The server itself never sees a case or a device.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import warnings


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about NumPy's idle threads, which survive a fork
        return os.fork()


def fork_workers() -> None:
    """Fork a worker for each request. This returns only in a worker, whose streams are its own."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no waiter is left a zombie
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 16, 4)
        if not request:
            os._exit(0)  # the parent is gone
        if fork() == 0:
            break
        for descriptor in descriptors:
            os.close(descriptor)

    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker = fork()
    if worker:
        _wait_for(worker, *descriptors)
    os.setsid()
    for standard, stream in enumerate(descriptors[:3]):
        os.dup2(stream, standard)
    for descriptor in descriptors:
        os.close(descriptor)


def _wait_for(worker: int, stdin: int, stdout: int, stderr: int, reports: int) -> None:
    """Report how the worker ends. Only its parent learns that, and the server must not wait."""
    try:
        for stream in (stdin, stdout, stderr):
            os.close(stream)
        os.write(reports, b"%d\n" % worker)
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)  # its own forks show the server's tag, not its own
        os.write(reports, b"%d\n" % status)
    finally:
        os._exit(0)
