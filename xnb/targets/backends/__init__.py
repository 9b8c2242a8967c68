"""The worker's side of each kind of target. All knowledge of Triton's internals is here."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xnb.targets.backends.base import Backend

_CLASSES = {
    "live": ("live", "Live"),
    "live-ahead": ("live", "LiveAhead"),
    "intel-gpu": ("intel_gpu", "IntelGpu"),
    "intel-cpu": ("intel_cpu", "IntelCpu"),
    "cuda-sm": ("cuda_sm", "CudaSm"),
    "cuda-ahead": ("cuda_sm", "CudaAhead"),
    "interpreter": ("interpreter.backend", "Interpreter"),
}


def start(setup: dict[str, Any], announce: Callable[..., None]) -> Backend:
    """Put a target under Triton. `announce` tells the parent of each new phase."""
    module, name = _CLASSES[setup["kind"]]
    backend = getattr(importlib.import_module(f"{__name__}.{module}"), name)(setup, announce)
    backend.install()
    return backend


def warm_up(kind: str) -> None:
    """Slow work that touches no device, done once before a worker is forked."""
    importlib.import_module(f"{__name__}.{_CLASSES[kind][0]}")
    if kind != "interpreter":
        importlib.import_module(f"{__name__}.base").hash_compiler()
