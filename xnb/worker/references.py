"""A reference is computed once for each set of inputs, and the workers share it on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

import filelock  # torch depends on it
import torch

from xnb.worker.compare import Outputs

MAX_BYTES = 4 << 30


def shared(file: Path, compute: Callable[[], Outputs]) -> Outputs:
    if not file.exists():
        with filelock.FileLock(file.with_suffix(".lock")):
            if not file.exists():
                _store(file, outputs := compute())
                return outputs
    return torch.load(file, weights_only=False)


def _store(file: Path, outputs: Outputs) -> None:
    """Past the budget or on a full disk it stores nothing, which only costs time."""
    size = sum(tensor.numel() * tensor.element_size() for tensor in outputs.values())
    partial = file.with_suffix(".partial")
    # The workers' common ledger has a byte for each MiB that is stored.
    with contextlib.suppress(OSError, RuntimeError), open(file.with_name("ledger"), "ab") as ledger:
        if (ledger.tell() << 20) + size <= MAX_BYTES:
            ledger.write(bytes(size >> 20))
            ledger.flush()
            torch.save({name: tensor.clone() for name, tensor in outputs.items()}, partial)
            partial.replace(file)
