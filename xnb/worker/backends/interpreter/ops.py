"""Replacing the interpreter's operations, for fault injection and for control runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from xnb.worker.backends.watch import Watch


def tensor_of(data: np.ndarray, dtype: Any, *, is_block: bool = True) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if is_block else dtype
    return tl.tensor(TensorHandle(data, dtype), kind)


def as_handle(mask: Any) -> Any:
    """Block pointers and descriptors give a bare array in some versions."""
    return TensorHandle(mask, tl.int1) if isinstance(mask, np.ndarray) else mask


def around(*names: str, of: type = InterpreterBuilder) -> Callable[[Callable[..., Any]], None]:
    """Decorate `f(plain, *arguments)` to stand in for the named methods, for good."""

    def install(replacement: Callable[..., Any]) -> None:
        def replace(plain: Callable[..., Any]) -> Callable[..., Any]:
            return lambda self, *args, **kwargs: replacement(
                functools.partial(plain, self), *args, **kwargs
            )

        for name in names:
            if hasattr(of, name):  # versions differ
                setattr(of, name, replace(getattr(of, name)))

    return install


def note_unmasked() -> Callable[[], bool]:
    """Plain loads and stores go through the masked ones. The result tells when one does."""
    depth = 0

    @around("create_load", "create_store")
    def unmasked(plain: Any, *args: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            return plain(*args)
        finally:
            depth -= 1

    return lambda: depth > 0


def watch_stores(watch: Watch) -> None:
    def note(pointers: Any) -> None:
        bits = pointers.get_element_ty().primitive_bitwidth
        watch.current.stores.add((bits, pointers.data.shape))

    @around("create_masked_store")
    def store(plain: Any, pointers: Any, *rest: Any, **more: Any) -> Any:
        note(pointers)
        return plain(pointers, *rest, **more)

    @around("create_atomic_rmw")
    def update(plain: Any, how: Any, pointers: Any, *rest: Any) -> Any:
        note(pointers)
        return plain(how, pointers, *rest)
