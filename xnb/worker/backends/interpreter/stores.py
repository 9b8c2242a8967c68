"""Notes the shapes that kernels store. A compiler's IR names them, and the interpreter has none."""

from __future__ import annotations

from typing import Any

from xnb.worker.backends.interpreter.ops import around
from xnb.worker.backends.watch import Watch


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
