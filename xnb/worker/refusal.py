"""How a back end ends a cell on purpose."""

from __future__ import annotations

from xnb.model.statuses import Status
from xnb.model.strays import OUT_OF_BOUNDS, Stray, describe


class Refusal(Exception):
    """An outcome that xnb itself determined, with its cause."""

    def __init__(self, cause: str, message: str, status: Status = "invalid") -> None:
        super().__init__(message)
        self.cause, self.status = cause, status


class OutOfBoundsError(Refusal):
    def __init__(self, stray: Stray) -> None:
        super().__init__(OUT_OF_BOUNDS, describe(stray), "wrong")
