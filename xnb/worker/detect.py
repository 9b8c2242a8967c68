"""Have Triton open the GPU that torch sees, or say why it cannot. Triton may be missing."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from xnb.model.errors import XnbError
from xnb.model.vendors import INTEL, Vendor, vendor_of

_COMPILER_ERROR = re.compile(r".*(?:\berror(?: [A-Z]+\d+)?:|cannot find -l).*")


class UnknownGpu(XnbError):
    """Triton opens the GPU, but xnb has no target for it."""


def detect() -> dict[str, str | bool | None]:
    found: dict[str, str | bool | None] = {"vendor": None}
    found["cpu_only"] = torch.__version__.endswith("+cpu")
    try:
        found["vendor"] = open_gpu().name if _sees_gpu() else None
    except XnbError as error:
        found["unknown" if isinstance(error, UnknownGpu) else "error"] = str(error)
    return found


def _sees_gpu() -> bool:
    return torch.cuda.is_available() or _sees_intel()


def _sees_intel() -> bool:
    return hasattr(torch, "xpu") and torch.xpu.is_available()


def open_gpu() -> Vendor:
    """Open the GPU and return its vendor, or raise what went wrong with its cause and a fix."""
    if not _sees_gpu():
        raise XnbError(f"torch {torch.__version__} sees no GPU")
    try:
        target, name = _open()
    except Exception as error:  # each vendor's stack fails in its own way
        said = " ".join(f"{type(error).__name__}{_place(error)}: {error}".split())
        # A failed build of Triton's helpers raises only its command line, and prints the cause.
        if printed := _COMPILER_ERROR.search(_output_of(_open)):
            said = f"{type(error).__name__}: {printed[0].strip()}"
        gpu, needs = "a GPU", "the vendor's own Triton, a C compiler and Python's headers"
        if _sees_intel():
            gpu = INTEL.hardware
            needs = "Intel's Triton, a C++ compiler, and the headers of Python, SYCL and Level Zero"
        raise XnbError(
            f"torch sees {gpu}, but Triton cannot open it ({said[:600]}). Install {needs}"
        ) from None
    vendor = vendor_of(name) if name else None
    if vendor is None or not getattr(torch, vendor.torch_device).is_available():
        name = name or target.backend
        raise UnknownGpu(f"Triton's back end is {name}, which has no device that xnb knows")
    return vendor


def _open() -> tuple[Any, str | None]:
    """Return Triton's target, and the name of the back end that takes it."""
    import triton

    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    if isinstance(target.arch, dict):  # Intel's, where each of these builds another helper
        triton.compiler.compiler.make_backend(target)
        driver.utils.get_device_properties(driver.get_current_device())
    known = triton.backends.backends.items()
    return target, next((k for k, each in known if each.compiler.supports_target(target)), None)


def _place(error: Exception) -> str:
    """Name Triton's function that raised. Without SYCL, that alone explains Intel's TypeError."""
    frames = traceback.extract_tb(error.__traceback__)
    in_triton = [frame for frame in frames if "triton" in Path(frame.filename).parts]
    return f" in {in_triton[-1].name}" if in_triton else ""


def _output_of(call: Callable[[], object]) -> str:
    """Return all that the call prints, and that the programs which it starts print."""
    with tempfile.TemporaryFile() as file:
        saved = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in saved:
                os.dup2(file.fileno(), stream)
            with contextlib.suppress(Exception):
                call()
        finally:
            for stream, copy in saved.items():
                os.dup2(copy, stream)
                os.close(copy)
        file.seek(0)
        return file.read().decode(errors="replace")
