"""A failure that is being isolated."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.findings.signature import corrupts_values, signature_of
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.source import Source

WRONG_VALUES = ("wrong", "flaky")


@dataclass(frozen=True)
class Subject:
    source: Source
    record: Record  # the failure. Its configuration has no axis `triton`
    passing: Config | None  # a configuration in which the same source is good
    repeats: int = 1  # how many launches make a pass believable

    @property
    def config(self) -> Config:
        return self.record.config

    def fails_alike(self, other: Record) -> bool:
        """Where results vary, it is chance whether two launches are wrong in the same way."""
        if self.repeats > 1 and all(
            corrupts_values(r.status, r.cause) for r in (self.record, other)
        ):
            return True
        return signature_of(other) == signature_of(self.record)
