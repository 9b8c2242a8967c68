"""A failure that is being isolated."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.findings.signature import Across, signature_of
from xnb.model.axes import Config
from xnb.model.records import Record
from xnb.model.source import Source


@dataclass(frozen=True)
class Subject:
    source: Source
    record: Record  # the failure. Its configuration has no axis `triton`
    passing: Config | None  # a configuration in which the same source is good
    repeats: int = 1  # how many launches make a pass believable

    @property
    def config(self) -> Config:
        return self.record.config

    def fails_alike(self, other: Record, across: Across = "configs") -> bool:
        return signature_of(self.record).matches(signature_of(other), across, self.repeats > 1)
