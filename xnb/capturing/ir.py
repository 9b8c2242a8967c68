"""Reports the IR that code hands to `triton.compile`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import triton

from xnb.model.jobs import Captured
from xnb.worker.no_gpu.card import Uncompiled


@contextlib.contextmanager
def recording(report: Callable[[Captured], None], on_device: bool) -> Iterator[None]:
    plain = triton.compile

    def compile_(src: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        given = {k: v for k, v in (options or {}).items() if isinstance(v, int | float | str)}
        file = getattr(src, "path", src)  # an IRSource has one
        is_file = isinstance(file, str | os.PathLike)
        if is_file:
            report(Captured("ir", Path(file).read_text("utf-8", "replace"), given))
        if on_device or not (is_file or target is None):
            return plain(src, target, options, **more)
        if is_file:
            return Uncompiled(None, given)
        names = src.fn.arg_names
        constants = {
            names[k[0]] if isinstance(k, tuple) else k: v for k, v in src.constants.items()
        }
        return Uncompiled(src.fn, constants | given)

    with (
        patch.object(triton, "compile", compile_),
        patch.object(triton.compiler, "compile", compile_),
    ):
        yield
