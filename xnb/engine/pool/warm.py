"""Keeps launchers between calls, so that a second sweep does not import torch again.

Only processes that have never seen a case are kept. They end after some idle minutes, and a
reaper process ends them if this one is killed.
"""

from __future__ import annotations

import atexit
import itertools
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from xnb.engine.pool import reaper
from xnb.engine.pool.launcher import Launcher, detached
from xnb.engine.pool.recipe import Recipe
from xnb.model.errors import XnbError

DEFAULT_IDLE_S = 300.0
IDLE_ON_DEVICE_S = 45.0
MAX_IDLE_LAUNCHERS = 4  # each holds a few hundred MB


def idle_seconds() -> float:
    given = os.environ.get("XNB_IDLE_SECONDS") or DEFAULT_IDLE_S
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 86_400:
        raise XnbError(f"XNB_IDLE_SECONDS is {given!r}. Set it to a number from 0 to 86400.")
    return seconds


@dataclass
class _Use:
    pools: int = 0
    expires: float = math.inf  # by time.monotonic, once no pool uses it
    outdated: bool = False


class Guard:
    """A tag for processes and a folder for files. All of both go when this process does."""

    def __init__(self) -> None:
        self.tag = f"{uuid.uuid4().hex}-"
        self.folder = Path(tempfile.mkdtemp(prefix="xnb-"))
        command = [sys.executable, reaper.__file__, self.tag, str(self.folder)]
        self.reaper = detached(command, stdin=subprocess.PIPE)

    def close(self) -> None:
        reaper.kill_tagged(self.tag)
        self.reaper.kill()
        self.reaper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


class Keeper:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._launchers: dict[Launcher, _Use] = {}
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
            for launcher, use in self._launchers.items():
                if launcher.recipe == recipe and not use.outdated:
                    if launcher.is_usable() or (use.pools and not launcher.has_imported()):
                        use.pools += 1
                        return launcher
                    use.outdated = True
            self._tidy()
            guard, name = self._started_guard(), f"launcher-{next(self._numbers)}-"
            launcher = Launcher(recipe, guard.tag + name, guard.folder / f"{name}report.json")
            self._launchers[launcher] = _Use(pools=1)
            return launcher

    def release(self, launcher: Launcher, idle_s: float, *, spares: bool) -> None:
        if launcher.holds_device():
            idle_s = min(idle_s, IDLE_ON_DEVICE_S)
        with self._lock:
            use = self._launchers.get(launcher)
            if use is None:  # all was shut down meanwhile
                return
            use.pools -= 1
            # After Ctrl-C a thread may still wait for the import, and would hold up the exit.
            use.outdated |= not (use.pools or launcher.has_imported())
            use.expires = time.monotonic() + idle_s
            if idle_s and not (use.pools or use.outdated):
                launcher.go_idle(spares=spares)
            self._tidy()

    def _tidy(self) -> None:
        """End what has been idle for too long, and come back when the next one has."""
        with self._lock:
            now = time.monotonic()
            idle = {launcher: use for launcher, use in self._launchers.items() if not use.pools}
            kept = [each for each, use in idle.items() if use.expires > now and not use.outdated]
            kept.sort(key=lambda each: (each.recipe.is_default, idle[each].expires))
            kept = kept[-MAX_IDLE_LAUNCHERS:]
            for launcher in idle.keys() - kept:
                del self._launchers[launcher]
                launcher.close()
            if self._timer:
                self._timer.cancel()
            if kept:
                next_expiry = min(idle[launcher].expires for launcher in kept)
                self._timer = threading.Timer(next_expiry - now, self._tidy)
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
        """In a fork of the user's program: the processes are its parent's, and end with that."""
        if self._guard and self._guard.reaper.stdin:
            self._guard.reaper.stdin.close()
        self._reset()


KEEPER = Keeper()
atexit.register(KEEPER.shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=KEEPER.disown)
