"""What a sweep knows: one Record for each cell, gathered in a Run."""

from __future__ import annotations

import base64
import dataclasses
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from xnb.axes import Axes, Config, Key, grid, key_of, ordered
from xnb.errors import XnbError

Json = dict[str, Any]

GOOD = ("pass", "built")
FAILING = (
    "wrong",
    "flaky",
    "compile_error",
    "out_of_resources",
    "runtime_error",
    "crash",
    "timeout",
)
STATUSES = (*GOOD, *FAILING, "invalid")
MAX_ARTIFACT_BYTES = 64 << 20


@dataclass(slots=True)
class Record:
    """One cell's outcome. docs/file-format.md describes the fields."""

    config: Config
    status: str
    cause: str | None = None
    message: str = ""
    phase: str | None = None
    stage: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    log: str = ""
    lanes: list[Json] = field(default_factory=list)
    kernels: list[Json] = field(default_factory=list)
    inject: str | None = None
    device: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in FAILING

    @property
    def good(self) -> bool:
        return self.status in GOOD

    def to_json(self) -> Json:
        return {name: getattr(self, name) for name in RECORD_FIELDS}

    @classmethod
    def from_json(cls, line: Json) -> Record:
        return cls(**{name: line[name] for name in RECORD_FIELDS if name in line})


RECORD_FIELDS = tuple(each.name for each in dataclasses.fields(Record))


@dataclass
class Run:
    """The records of one case on one target with one toolchain."""

    header: Json
    plans: list[Axes] = field(default_factory=list)
    cells: dict[Key, Record] = field(default_factory=dict)
    controls: dict[Key, Json] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.header["case"]["name"]

    @property
    def records(self) -> list[Record]:
        """In the order of the grid, whichever worker finished first."""
        rank = {name: {v: i for i, v in enumerate(values)} for name, values in self.axes.items()}
        return sorted(self.cells.values(), key=lambda r: [rank[a][r.config[a]] for a in rank])

    @property
    def axes(self) -> Axes:
        """Every value that was planned or measured."""
        return {
            name: ordered(
                [value for plan in self.plans for value in plan[name]]
                + [record.config[name] for record in self.cells.values()]
            )
            for name in self.header["axes"]
        }

    @property
    def unmeasured(self) -> int:
        planned = {key_of(config) for plan in self.plans for config in grid(plan)}
        return len(planned - self.cells.keys())

    def narrowed(self, plans: list[Axes], keys: Iterable[Key]) -> Run:
        """Only some of its cells: a file may hold more than one call asked for."""
        cells = {key: self.cells[key] for key in keys if key in self.cells}
        controls = {key: found for key, found in self.controls.items() if key in cells}
        return Run(self.header, plans, cells, controls, self.artifacts)

    def artifact(self, name: str) -> bytes:
        try:
            packed = base64.b64decode(self.artifacts[name])
            return zlib.decompressobj().decompress(packed, MAX_ARTIFACT_BYTES)
        except (KeyError, ValueError, zlib.error):
            raise XnbError(f"The stored IR {name} is missing or damaged. Rerun its cell.") from None

    def ir(self, record: Record) -> dict[str, bytes]:
        """The stored compiler output of a cell, by file name."""
        files = {}
        for number, kernel in enumerate(record.kernels):
            repeated = any(k["name"] == kernel["name"] for k in record.kernels[:number])
            stem = f"{kernel['name']}_{number}" if repeated else kernel["name"]
            for stage, name in kernel["ir"].items():
                files[f"{stem}.{stage}"] = self.artifact(name)
        return files
