"""What a sweep knows: one Record for each cell, gathered in a Run."""

from __future__ import annotations

import base64
import dataclasses
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

from xnb.model.abilities import Abilities, abilities_of
from xnb.model.axes import Axes, Config, Key, grid, is_number, key_of, ordered
from xnb.model.controls import Controls
from xnb.model.errors import XnbError
from xnb.model.header import Header
from xnb.model.isolation import Isolation
from xnb.model.lanes import LaneDigest
from xnb.model.program import Program
from xnb.model.source import Source
from xnb.model.statuses import FAILING, GOOD, Phase, Status
from xnb.model.strays import Stray
from xnb.model.versions import TRITON_AXIS
from xnb.model.workaround import Workaround
from xnb.stamps import FileStamps

Json = dict[str, Any]  # only for what enters or leaves xnb as JSON
Metrics = dict[str, float]  # a case may add names of its own
Modules = dict[str, str]  # from a name such as lib/ops.py to its text, as zlib in base64

MAX_ARTIFACT_BYTES = 64 << 20
FOR_FAILURES = ("llir", "spv")  # the stages that are too large to store for every cell
ASSEMBLY = ("ptx", "sass", "asm")  # never stored


class _CompiledKernel(TypedDict):
    name: str
    ir: dict[str, str]  # from a stage to the id of an artifact


class KernelEntry(_CompiledKernel, total=False):
    flags: str | None  # for Intel's GPU compiler
    binary: str | None  # a checksum of the code, with its flags


@dataclass(slots=True)
class Record:
    """One configuration's outcome. docs/file-format.md describes the fields."""

    config: Config
    status: Status
    cause: str | None = None
    message: str = ""
    phase: Phase | None = None
    stage: str | None = None
    metrics: Metrics = field(default_factory=dict)
    log: str = ""
    lanes: list[LaneDigest] = field(default_factory=list)
    kernels: list[KernelEntry] = field(default_factory=list)
    inject: str | None = None
    device: str | None = None
    worker: str | None = None  # on a cluster: the Dask worker's name, and its machine's
    host: str | None = None
    kernel: str | None = None  # that was being built or run when it failed
    stray: Stray | None = None

    @property
    def failed(self) -> bool:
        return self.status in FAILING

    @property
    def good(self) -> bool:
        return self.status in GOOD

    @property
    def has_several_kernels(self) -> bool:
        return len({kernel["name"] for kernel in self.kernels}) > 1

    def number(self, axis: str) -> float:
        """Return its value on an axis that is known to be numeric."""
        return cast(float, self.config[axis])

    def to_json(self) -> Json:
        present = [name for name in _OPTIONAL_FIELDS if getattr(self, name) is not None]
        return {name: getattr(self, name) for name in (*RECORD_FIELDS, *present)}

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> Record:
        names = (*RECORD_FIELDS, *_OPTIONAL_FIELDS)
        return cls(**{name: line[name] for name in names if name in line})


_OPTIONAL_FIELDS = ("worker", "host", "kernel", "stray")  # stored only where they have a value
RECORD_FIELDS = tuple(f.name for f in dataclasses.fields(Record) if f.name not in _OPTIONAL_FIELDS)


class Trial(TypedDict):
    """A cell outside the grid, which diagnose measured to test a rule, and its signature."""

    config: Config
    status: Status
    cause: str | None
    stage: str | None
    compiler_pass: str | None
    place: str | None


@dataclass
class Run:
    """The records of one case on one target with one toolchain."""

    header: Header
    plans: list[Axes] = field(default_factory=list)
    cells: dict[Key, Record] = field(default_factory=dict)
    controls: dict[Key, Controls] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)
    reads: FileStamps = field(default_factory=dict)  # the user's files that the case read
    stands_alone: bool = False  # the file's other runs are only attempts that led to it
    modules: Modules = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)  # in the order of measuring
    isolations: dict[Key, Isolation] = field(default_factory=dict)  # by where each started
    workaround: Workaround | None = None

    @property
    def id(self) -> str:
        return self.header["id"]

    @property
    def abilities(self) -> Abilities:
        return abilities_of(self.header["target"]["name"], self.header["target"]["kind"])

    @property
    def name(self) -> str:
        return self.header["case"]["name"]

    @property
    def source(self) -> Source:
        case = self.header["case"]
        return Source(case["name"], case["source"], case.get("path"), case.get("program"))

    @property
    def program(self) -> Program | None:
        return self.header["case"].get("program")

    @property
    def records(self) -> list[Record]:
        """The records in the order of the grid, whichever worker finished first."""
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
    def tritons(self) -> list[str]:
        """The versions that were chosen for it, by triton= or as an axis."""
        if TRITON_AXIS in self.header["axes"]:
            return [str(version) for version in self.axes[TRITON_AXIS]]
        chosen = self.header["target"].get("triton")
        return [chosen] if chosen else []

    def triton_of(self, config: Config) -> str | None:
        """Return the version that was chosen for a configuration, if any was."""
        chosen = config.get(TRITON_AXIS, self.header["target"].get("triton"))
        return None if chosen is None else str(chosen)

    @property
    def environment(self) -> dict[str, str]:
        """The header's environment, with the versions of Triton, to which a later call may add."""
        versions = {"triton": ", ".join(self.tritons)} if self.tritons else {}
        return self.header["environment"] | versions

    @property
    def is_family(self) -> bool:
        """Whether a probe swept its family, and not the reported kernel alone."""
        return self.header.get("probe", {}).get("family", False)

    @property
    def unmeasured(self) -> int:
        planned = {key_of(config) for plan in self.plans for config in grid(plan)}
        return len(planned - self.cells.keys())

    def narrowed(self, plans: list[Axes], keys: Iterable[Key]) -> Run:
        """Return the run with only these records, since a file may hold more than a call asked for."""
        cells = {key: self.cells[key] for key in keys if key in self.cells}
        controls = {key: found for key, found in self.controls.items() if key in cells}
        part = dataclasses.replace(self, plans=plans, cells=cells, controls=controls)
        part.isolations = {key: each for key, each in self.isolations.items() if key in cells}
        part.trials = part.trials_beside()
        return part

    def on_triton(self, version: str | None) -> Run:
        """Return the run with only the records of one version."""
        keys = [key for key, r in self.cells.items() if self.triton_of(r.config) == version]
        return self.narrowed(self.plans, keys)

    def trials_beside(self) -> list[Trial]:
        """Return the trials that are one number away from this grid, and not part of it."""
        axes = self.axes if self.trials else {}
        beside = []
        for trial in self.trials:
            config = trial["config"]
            new = [value for name, value in config.items() if value not in axes[name]]
            if len(new) <= 1 and all(map(is_number, new)) and key_of(config) not in self.cells:
                beside.append(trial)
        return beside

    def artifact(self, name: str) -> bytes:
        try:
            packed = base64.b64decode(self.artifacts[name])
            return zlib.decompressobj().decompress(packed, MAX_ARTIFACT_BYTES)
        except (KeyError, ValueError, zlib.error):
            raise XnbError(
                f"The stored IR {name} is missing or damaged. Rerun its configuration."
            ) from None

    def ir(self, record: Record) -> dict[str, bytes]:
        """Return the stored compiler output of a record, by file name."""
        files = {}
        for number, kernel in enumerate(record.kernels):
            repeated = any(k["name"] == kernel["name"] for k in record.kernels[:number])
            stem = f"{kernel['name']}_{number}" if repeated else kernel["name"]
            for stage, name in kernel["ir"].items():
                files[f"{stem}.{stage}"] = self.artifact(name)
        return files
