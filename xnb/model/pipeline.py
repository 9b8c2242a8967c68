"""A change to the compiler's pipeline, and what a worker notes of the compilation under it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypedDict

from xnb.model.axes import Config


@dataclass(frozen=True)
class Steering:
    """It holds for a worker's life, and no kernel that was compiled without it is used."""

    journal: str  # a new file. The notes go there at once, so that they outlive a crash
    left_out: str | None = None  # a pass
    only_turn: int | None = None  # of that pass in each kernel's pipeline, counted from 0
    variables: dict[str, str] = field(default_factory=dict)  # those that are read on use
    options: Config = field(default_factory=dict)  # for every launch
    stepwise: bool = False  # run the passes one by one, and note the IR between them
    timeout: float | None = None  # in place of a longer one of the evaluator's


class Setting(TypedDict):
    """A way for the user to turn a part of the compiler off."""

    kind: Literal["switch", "option"]
    name: str  # of a switch, or of several that go together
    value: str | bool


@dataclass
class Step:
    """One turn of a pass."""

    name: str
    turn: int
    stage: str
    before: str
    after: str | None = None  # None if it did not return
    changed: bool = True


@dataclass
class Journal:
    settings: list[Setting] = field(default_factory=list)
    # The passes that were put in a pipeline, which may have failed before them, and their stages.
    added: dict[str, set[str]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    binaries: set[str] = field(default_factory=set)  # a checksum for each finished kernel
    unfinished: int = 0  # kernels

    @classmethod
    def read(cls, path: Path) -> Journal:
        journal = cls()
        # What follows the last line break was cut off by the worker's end.
        for line in path.read_bytes().split(b"\n")[:-1]:
            match json.loads(line):
                case ["kernel", settings]:
                    journal.settings = settings
                    journal.unfinished += 1
                case ["added", name, stage]:
                    journal.added.setdefault(name, set()).add(stage)
                case ["pass", name, turn, stage, before]:
                    journal.steps.append(Step(name, turn, stage, before))
                case ["passed", after, changed]:
                    journal.steps[-1].after, journal.steps[-1].changed = after, changed
                case ["binary", checksum]:
                    journal.binaries.add(checksum)
                    journal.unfinished -= 1
        return journal
