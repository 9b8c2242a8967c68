"""A lock between workers, which the system frees if its holder dies."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    # Not the filelock package: a worker may have only torch, Triton and NumPy.
    with open(path, "ab") as file:
        if sys.platform == "win32":
            import msvcrt

            while True:
                with contextlib.suppress(PermissionError):
                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                time.sleep(0.02)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX)
        yield
