"""The worker's side of each kind of target. All knowledge of Triton's internals is here.

They are imported late, so that a torch or Triton that does not import can be reported.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
from typing import TYPE_CHECKING

from xnb.model.abilities import abilities_of
from xnb.model.jobs import Setup

if TYPE_CHECKING:
    from xnb.worker.backends.base import Backend
    from xnb.worker.backends.watch import Announce

_hashing: list[threading.Thread] = []


def start(setup: Setup, announce: Announce | None = None) -> Backend:
    """Put a target under Triton. `announce` tells the parent of each new phase."""
    backend = _class_for(setup)(setup, announce)
    backend.install()
    for thread in _hashing:  # it imports a vendor's modules, which fails if a compile does so too
        thread.join()
    return backend


def _class_for(setup: Setup) -> type[Backend]:
    if setup.kind == "interpreter":
        from xnb.worker.backends.interpreter.backend import Interpreter

        return Interpreter
    from xnb.worker.backends import cuda_sm, intel_cpu, intel_gpu, live

    if setup.ahead:
        vendor = abilities_of(setup.name, setup.kind).vendor
        return cuda_sm.CudaAhead if vendor and vendor.compiles_without_device else live.LiveAhead
    classes: dict[str, type[Backend]] = {
        "live": live.Live,
        "intel-gpu": intel_gpu.IntelGpu,
        "intel-cpu": intel_cpu.IntelCpu,
        "cuda-sm": cuda_sm.CudaSm,
    }
    return classes[setup.kind]


def import_all() -> None:
    """Import the back ends that this process could be asked for, before it knows its target."""
    compiling = ["cuda_sm", "intel_cpu", "intel_gpu", "live"]
    for name in ["interpreter.backend"] if _interprets() else compiling:
        importlib.import_module(f"{__name__}.{name}")


def hash_compiler() -> None:
    """Hash Triton's files ahead of the first kernel, since that takes half a second."""
    import triton

    if not _interprets():
        with contextlib.suppress(AttributeError):  # a vendor's may have it elsewhere
            moved = getattr(triton.runtime.cache, "triton_key", None)  # in Triton 3.4
            (moved or triton.compiler.compiler.triton_key)()


def hash_compiler_meanwhile() -> None:
    _hashing.append(threading.Thread(target=hash_compiler, daemon=True))
    _hashing[-1].start()


def _interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"
