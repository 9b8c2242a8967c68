"""End workers and all that they started, on any system and even if the parent is killed.

Each worker's environment carries a tag, which its descendants inherit. So they are found
after their own parent has died. A forked worker still shows its server's tag, so
fork_server.py ends that worker's own forks, by their process group.

It is also a script, so it imports nothing of xnb.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable

import psutil

TAG = "XNB_WORKER"


def tagged(*prefixes: str) -> list[psutil.Process]:
    """Return the processes whose tag starts with one of these, or with none all that have a tag."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            tag = process.environ().get(TAG)
            if tag and (not prefixes or tag.startswith(prefixes)):
                found.append(process)
    return found


def _parents() -> dict[int, int]:
    """Return each process's parent. On Windows each ppid() would take a snapshot of all processes."""
    if hasattr(psutil, "_ppid_map"):  # not public, but what its own children() uses
        return psutil._ppid_map()
    parents = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            parents[pid] = psutil.Process(pid).ppid()
    return parents


class ProcessTree:
    """The machine's processes, from one scan: psutil would scan again for each root."""

    def __init__(self) -> None:
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid, parent in _parents().items():
            self._children[parent].append(pid)

    def below(self, pids: Iterable[int]) -> list[psutil.Process]:
        """Return these processes and their descendants.

        Windows keeps a dead parent's id, and gives that id to a new process. So a process that
        is older than its parent is someone else's child, and so may be one of unknown age.
        """
        found: dict[int, psutil.Process] = {}
        pending = [(pid, 0.0) for pid in pids]
        while pending:
            pid, parent_started = pending.pop()
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                started = process.create_time()
                if pid not in found and started >= parent_started:
                    found[pid] = process
                    pending += [(child, started) for child in self._children[pid]]
        return list(found.values())


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_tagged(prefix: str, *more: str) -> None:
    for _ in range(50):  # one may have been starting another just then
        found = tagged(prefix, *more)
        if not found:
            return
        # Descendants too, in case one was started with an empty environment.
        kill(ProcessTree().below(process.pid for process in found))


if __name__ == "__main__":
    _, tag, folder = sys.argv
    sys.stdin.read()  # it ends when the parent does, however that happens
    kill_tagged(tag)
    shutil.rmtree(folder, ignore_errors=True)
