"""The limits of a sweep."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xnb.model.axes import is_int, is_number
from xnb.model.errors import XnbError
from xnb.model.header import StoredOptions

DEFAULT_TIMEOUT_S = 120.0


def check_positive(name: str, value: object, *, whole: bool = False) -> None:
    if not (is_number(value) and 0 < value < math.inf) or (whole and not is_int(value)):
        kind = "a whole number" if whole else "a number"
        raise XnbError(f"{name} must be {kind} above 0, not {value!r}.")


@dataclass(frozen=True)
class Options:
    timeout: float = DEFAULT_TIMEOUT_S
    jobs: int | None = None
    repeats: int = 1
    memory_gb: float | None = None

    def __post_init__(self) -> None:  # they may come from a results file
        for name, value in vars(self).items():
            if value is not None or name not in ("jobs", "memory_gb"):
                check_positive(name, value, whole=name in ("jobs", "repeats"))

    def stored(self) -> StoredOptions:
        return StoredOptions(
            timeout=self.timeout, jobs=self.jobs, repeats=self.repeats, memory_gb=self.memory_gb
        )
