"""Compute each reference once for its inputs and switches, and share it among workers on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch

from xnb.worker.compare import Outputs
from xnb.worker.locks import locked

MAX_BYTES = 4 << 30
_MAX_BYTES_IN_MEMORY = 16 << 20


class References:
    """With `keep_last` a small one stays in memory: the next cell mostly has the same inputs."""

    def __init__(self, keep_last: bool) -> None:
        self._keep_last = keep_last
        self._last: dict[Path, Outputs] = {}

    def get(self, file: Path, compute: Callable[[], Outputs]) -> Outputs:
        outputs = self._last.get(file) or _shared(file, compute)
        is_small = sum(t.nbytes for t in outputs.values()) <= _MAX_BYTES_IN_MEMORY
        self._last = {file: outputs} if is_small and self._keep_last else {}
        return outputs


def _shared(file: Path, compute: Callable[[], Outputs]) -> Outputs:
    if not file.exists():
        with locked(file.with_suffix(".lock")):
            if not file.exists():
                outputs = compute()
                # Past the budget or on a full disk nothing is stored, which only costs time.
                with contextlib.suppress(OSError, RuntimeError):
                    _store(file, outputs)
                return outputs
    return torch.load(file, weights_only=False)


def _store(file: Path, outputs: Outputs) -> None:
    counter, size = file.with_name("bytes-stored"), sum(t.nbytes for t in outputs.values())
    with locked(counter.with_suffix(".lock")):
        stored = int(counter.read_text() or 0) if counter.exists() else 0
        if stored + size > MAX_BYTES:
            return
        counter.write_text(str(stored + size))
    compact = {  # torch.save writes a view's whole storage
        name: tensor.clone() if tensor.untyped_storage().nbytes() > tensor.nbytes else tensor
        for name, tensor in outputs.items()
    }
    torch.save(compact, file.with_suffix(".partial"))
    file.with_suffix(".partial").replace(file)
