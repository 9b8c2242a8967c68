"""Read what a steered worker noted of a compilation: its passes, settings and binaries."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from xnb.model.jobs import Setting


@dataclass
class PassTurn:
    """One turn of a pass."""

    name: str
    turn: int
    stage: str
    before: str
    after: str | None = None  # None if it did not return
    changed: bool = True


@dataclass
class PassLog:
    settings: list[Setting] = field(default_factory=list)
    # The passes that were put in a pipeline, which may have failed before them, and their stages.
    added: dict[str, set[str]] = field(default_factory=dict)
    steps: list[PassTurn] = field(default_factory=list)
    binaries: set[str] = field(default_factory=set)  # a checksum for each finished kernel
    unfinished: int = 0  # kernels

    @classmethod
    def read(cls, path: Path) -> PassLog:
        log = cls()
        # What follows the last line break was cut off by the worker's end.
        for line in path.read_bytes().split(b"\n")[:-1]:
            match json.loads(line):
                case ["kernel", settings]:
                    log.settings = settings
                    log.unfinished += 1
                case ["added", name, stage]:
                    log.added.setdefault(name, set()).add(stage)
                case ["pass", name, turn, stage, before]:
                    log.steps.append(PassTurn(name, turn, stage, before))
                case ["passed", after, changed]:
                    log.steps[-1].after, log.steps[-1].changed = after, changed
                case ["binary", checksum]:
                    log.binaries.add(checksum)
                    log.unfinished -= 1
        return log
