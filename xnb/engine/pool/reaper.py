"""Ending workers and all that they started, on any system and even if the parent is killed.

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
    """With no prefix, all processes that have a tag."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            tag = process.environ().get(TAG)
            if tag and (not prefixes or tag.startswith(prefixes)):
                found.append(process)
    return found


class ProcessTree:
    """The machine's processes, from one scan: psutil would scan again for each root."""

    def __init__(self) -> None:
        self._processes: dict[int, psutil.Process] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                self._processes[pid] = process = psutil.Process(pid)
                self._children[process.ppid()].append(pid)

    def below(self, pids: Iterable[int]) -> list[psutil.Process]:
        """These processes and their descendants."""
        found = list(pids)
        for pid in found:
            found += [child for child in self._children[pid] if child not in found]
        return [self._processes[pid] for pid in found if pid in self._processes]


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


def outlive_parent(prefix: str, scratch: str) -> None:
    """Run as a process of its own: its input ends when the parent does, however that happens."""
    sys.stdin.read()
    kill_tagged(prefix)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    outlive_parent(*sys.argv[1:])
