"""Turn TTIR and TTGIR into cases that only compile."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from xnb.importers import mlir_text
from xnb.importers.compile_only import IrKernel, NothingToImport, write_kernels
from xnb.importers.logs import clean
from xnb.model.errors import XnbError


def write_cases(text: str, out: Path, options: dict[str, Any] | None = None) -> list[Path]:
    """Write a case into the folder `out` for each kernel whose IR is in the text.

    `options` are those that it was given to triton.compile with.
    """
    kernels = kernels_in(text, options)
    if not kernels:
        raise NothingToImport("There is no TTIR or TTGIR in this text: no module with a tt.func.")
    return write_kernels(kernels, Path(out))


def kernels_in(text: str, options: dict[str, Any] | None = None) -> list[IrKernel]:
    if not mlir_text.mentions_ir(text):
        return []
    text = clean(text)
    kernels = mlir_text.find_kernels(text)
    if not kernels and mlir_text.starts_a_kernel(text):
        raise XnbError(
            "The IR is cut off: its braces do not close. Ask for the whole file, as an attachment."
        )
    for kernel in kernels:
        (found,) = kernel.seen_with
        given = options or {}
        kernel.seen_with = [given | found if kernel.form == "ttgir" else found | given]
    return kernels
