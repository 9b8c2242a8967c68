"""Ending workers and all that they started, on any system and even if the parent is killed.

Each worker's environment carries a tag, which its descendants inherit. So they are found
after their own parent has died, and with no process groups.
"""

from __future__ import annotations

import contextlib
import shutil
import sys

import psutil

TAG = "XNB_WORKER"


def tagged(prefix: str = "") -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if (tag := process.environ().get(TAG)) and tag.startswith(prefix):
                found.append(process)
    return found


def descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.Error:
        return []


def kill_tagged(prefix: str, spare: int | None = None) -> None:
    for _ in range(50):  # one may have been starting another just then
        found = tagged(prefix)
        # Descendants too, in case one was started with an empty environment.
        doomed = {p for root in found for p in (root, *descendants(root)) if p.pid != spare}
        alive = False
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                alive |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        if not alive:
            return


def outlive_parent(prefix: str, scratch: str) -> None:
    """Run as a process of its own: its input ends when the parent does, however that happens."""
    sys.stdin.read()
    kill_tagged(prefix)
    shutil.rmtree(scratch, ignore_errors=True)
