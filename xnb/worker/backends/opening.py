"""Have Triton open the GPU that torch sees, or say why it cannot."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from xnb.model.errors import XnbError
from xnb.model.vendors import INTEL

_COMPILER_ERROR = re.compile(r".*(?:\berror(?: [A-Z]+\d+)?:|cannot find -l).*")


class UnknownGpu(XnbError):
    """Triton opens it, and xnb has no target for it."""


def torch_sees_gpu() -> bool:
    return torch.cuda.is_available() or _sees_intel()


def _sees_intel() -> bool:
    return hasattr(torch, "xpu") and torch.xpu.is_available()


def open_gpu() -> None:
    """Raises what went wrong, with its cause and a fix."""
    if not torch_sees_gpu():
        raise XnbError(f"torch {torch.__version__} sees no GPU")
    try:
        _open()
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


def _open() -> None:
    import triton  # late, since it may be missing

    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    if isinstance(target.arch, dict):  # Intel's, where each of these builds another helper
        triton.compiler.compiler.make_backend(target)
        driver.utils.get_device_properties(driver.get_current_device())


def _place(error: Exception) -> str:
    """Without SYCL, Intel's 3.8 raises a TypeError that only the function's name explains."""
    frames = traceback.extract_tb(error.__traceback__)
    in_triton = [frame for frame in frames if "triton" in Path(frame.filename).parts]
    return f" in {in_triton[-1].name}" if in_triton else ""


def _output_of(call: Callable[[], None]) -> str:
    """Also what the programs that it starts print."""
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
