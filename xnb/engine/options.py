"""The limits of a sweep."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from xnb.model.axes import is_int, is_number
from xnb.model.errors import XnbError
from xnb.model.header import StoredOptions

DEFAULT_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Options:
    timeout: float = DEFAULT_TIMEOUT_S
    jobs: int | None = None
    repeats: int = 1
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value is None and name in ("jobs", "memory_gb"):
                continue
            whole = name in ("jobs", "repeats")
            has_type = is_int(value) if whole else is_number(value)
            if not (has_type and 0 < value < math.inf):
                kind = "a whole number" if whole else "a number"
                raise XnbError(f"{name} must be {kind} above 0, not {value!r}.")

    def stored(self) -> StoredOptions:
        return StoredOptions(
            timeout=self.timeout, jobs=self.jobs, repeats=self.repeats, memory_gb=self.memory_gb
        )
