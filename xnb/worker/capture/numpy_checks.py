"""Checks made in NumPy, such as assert_allclose(out.cpu().numpy(), want), as checks of tensors."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

Compared = Callable[[str, Any, dict[str, Any]], None]


class NumpyChecks:
    def __init__(self, compared: Compared) -> None:
        self._compared: Compared | None = compared
        self._sources: dict[int, tuple[Any, int]] = {}  # by an array's id: its tensor and checksum

    def note(self, array: np.ndarray, tensor: Any) -> None:
        self._sources[id(array)] = tensor, zlib.crc32(array.tobytes())
        weakref.finalize(array, self._sources.pop, id(array), None)

    def _tensor(self, side: Any) -> Any:
        """An array that NumPy made or changed has no history, so only its values can be kept."""
        if not isinstance(side, np.ndarray) or side.dtype.kind not in "biuf":
            return side
        tensor, checksum = self._sources.get(id(side), (None, None))
        return tensor if checksum == zlib.crc32(side.tobytes()) else torch.from_numpy(side.copy())

    def _watched(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(plain)

        @functools.wraps(plain)
        def check(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            limits = {name: bound.arguments.get(name, 0.0) for name in ("rtol", "atol")}
            if self._compared and all(isinstance(v, int | float) for v in limits.values()):
                with torch._C.DisableTorchFunction():
                    self._compared("allclose", [*map(self._tensor, bound.args[:2])], limits)
            return plain(*args, **kwargs)

        return check

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name in (
                (np.testing, "assert_allclose"),
                (np.testing, "assert_array_equal"),
                (np, "allclose"),
            ):
                stack.enter_context(patch.object(owner, name, self._watched(getattr(owner, name))))
            stack.callback(setattr, self, "_compared", None)  # the code may have imported them
            yield
