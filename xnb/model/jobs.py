"""What the parent and a worker say to each other.

They exchange JSON lines on the worker's standard input and output. The parent sends a Start and
gets a Hello; then it sends jobs, and gets an Answer to each. All that the worker or its compilers
print goes to standard error, where END_OF_LOG closes each job's share.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

from xnb.model.abilities import Kind
from xnb.model.axes import Axes, Config
from xnb.model.controls import TraceFacts, Undefined, Variant
from xnb.model.header import CaseFacts
from xnb.model.lanes import LaneDigest
from xnb.model.program import Test
from xnb.model.records import KernelEntry, Metrics
from xnb.model.source import Source
from xnb.model.statuses import Phase, Status
from xnb.model.strays import Stray
from xnb.stamps import FileStamps


@dataclass(frozen=True)
class Steering:
    """Changes to the compiler, for a worker's life. No kernel that was compiled without them is used."""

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


@dataclass(frozen=True, eq=False)
class Survey:
    environment: dict[str, str | None]  # versions, hardware, and switches that may be private
    python_version: str  # such as "3.11"
    torch_folder: str | None
    triton_folder: str | None
    lacks_bytecode: bool
    backends: list[str]  # Triton's
    overlapping: list[str]  # distributions of Triton that are installed over each other
    may_have_gpu: bool
    visible: dict[str, str]  # the variables that hide devices
    stamp: str  # of the toolchain: it differs when a compiler does
    watched: FileStamps  # the survey holds while these do
    agama: str | None = None  # the release of Intel's driver, as Intel's bug reports name it


FOR_PROGRAMS = "XNB_FOR_PROGRAMS"  # set for the processes that will run scripts or tests
END_OF_LOG = b"\x00xnb: end of log\x00"


class Settings(TypedDict, total=False):
    """What a back end needs to know of its GPU and its tools."""

    # A row of data/intel_gpus.json or data/cuda_gpus.json.
    title: str
    ocloc: str
    arch: int
    sub_group_sizes: list[int]
    register_bytes: int
    shared_bytes: int
    scratch_bytes: int
    fp64: bool
    matrix: bool
    block_io: bool
    bf16: bool
    # Where the tools are.
    program: str  # ocloc
    version: str
    library: str  # the OpenCL runtime
    emulate: bool  # in place of that runtime, where the emulator can


@dataclass(frozen=True)
class Setup:
    """Which back end to put under Triton."""

    name: str
    kind: Kind
    inject: str | None = None
    settings: Settings = field(default_factory=Settings)
    ahead: bool = False  # it only compiles, for another worker that has the device
    salt: str = ""  # differs for two cases unless they may share kernels and references
    scratch: str | None = None  # the folder that a pool's workers share
    tools: dict[str, str] = field(default_factory=dict)  # the versions of those that xnb found
    steering: Steering | None = None


@dataclass(frozen=True)
class Start:
    """Gives a worker its one case. It may have been started long before, for another call."""

    setup: Setup
    case: Source
    cwd: str
    env: dict[str, str]  # variables that are read on use, and not on import
    threads: int | None  # for torch; None leaves it to the user's OMP_NUM_THREADS


@dataclass(frozen=True)
class Device:
    name: str | None = None
    # For each one that is visible, the variables that make it a worker's only one.
    selectors: list[dict[str, str]] = field(default_factory=lambda: [{}])
    arch: int | None = None  # for compiling ahead
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Hello:
    case: CaseFacts
    device: Device
    tests: list[Test] = field(default_factory=list)


@dataclass(frozen=True)
class Select:
    """Says which program the next jobs are for. A worker that has collected tests can run any."""

    source: Source


@dataclass(frozen=True)
class Refused:
    """Sent in place of a Hello when the worker cannot take the case."""

    reason: str


@dataclass(frozen=True)
class CellJob:
    """Run and judge a cell. With no reference, leave its tensors at `handover` for the oracle."""

    config: Config
    repeats: int
    handover: str
    arch: int | None = None
    keep: str | None = None  # a folder for its inputs and wrong lanes, which experiments read
    emulate_s: float | None = None  # emulate the binary, and give up after so long
    assembly: bool = False  # judge nothing, and keep every stage down to the assembly
    record: str | None = None  # a folder in which to freeze each launch


@dataclass(frozen=True)
class SurveyJob:
    """Run a program as it is written, and find these axes in it. `found` has its facts."""

    axes: Axes
    # No kernel runs, but for code that stops without their results. Blind, the code does not run.
    how: Literal["dry", "launching", "blind"] = "dry"


@dataclass(frozen=True)
class ReplayJob:
    """For the interpreter: make the frozen launches again, until one differs from the target's."""

    config: Config  # for its switches
    folder: str
    after: int = 0  # the number of the last launch that need not be compared


@dataclass(frozen=True)
class FrozenJob:
    """Work on a case that is one frozen launch. Each step puts its result in `found`.

    sketches: write it as cases that stand alone.
    expect: in the interpreter, keep its values in `kept`, where the target left its wrong lanes.
    watch: on the target, compare the values of these `sites` with those.
    """

    step: Literal["sketches", "expect", "watch"]
    config: Config
    kept: str = ""
    sites: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True)
class TensorsJob:
    """Run a cell, and leave the files `inputs`, `result` and `reference` in a folder."""

    config: Config
    folder: str
    handover: str | None = None  # with no reference, where to leave the inputs for the oracle
    as_oracle: bool = False  # launch on those inputs, and leave only `reference`


@dataclass(frozen=True)
class Float64Job:
    """Compare a cell's output with its reference computed in float64."""

    config: Config


@dataclass(frozen=True)
class OracleJob:
    """For the interpreter: judge the output that another worker left at `handover`."""

    config: Config
    handover: str
    keep: str | None = None


@dataclass(frozen=True)
class ExperimentJob:
    """For the interpreter: run a cell in a variant. That changes the process for good."""

    config: Config
    variant: Variant
    kept: str | None = None
    seconds: float | None = None  # after which a traced run stops
    undefined: list[Undefined] = field(default_factory=list)  # those that get other results


Job = (
    CellJob
    | SurveyJob
    | ReplayJob
    | FrozenJob
    | TensorsJob
    | Float64Job
    | OracleJob
    | ExperimentJob
)


@dataclass(frozen=True)
class Position:
    """Sent as a job goes on, so that a crash or a hang can be placed."""

    phase: Phase | None = None
    stage: str | None = None
    launches: int = 0
    kernel: str | None = None


@dataclass(frozen=True)
class FileRead:
    """Says that the case read a file. It is sent at once, since the worker may then die."""

    name: str  # relative to the case's folder, if it is in there
    stamp: str


@dataclass
class Answer:
    status: Status
    cause: str | None = None
    message: str = ""
    phase: Phase | None = None
    stage: str | None = None
    launches: int = 0  # before it failed
    kernel: str | None = None
    stray: Stray | None = None
    metrics: Metrics = field(default_factory=dict)
    lanes: list[LaneDigest] = field(default_factory=list)
    kernels: list[KernelEntry] = field(default_factory=list)
    artifacts: dict[str, str] = field(default_factory=dict)
    facts: TraceFacts | None = None
    reach: float | None = None
    excess: float | None = None
    awaits_oracle: bool = False
    found: Any = None  # what the job says that it gives
    needs_new_worker: bool = False  # an earlier job in this process may have changed the outcome
    poisoned: bool = False  # the process or its device can no longer be trusted
    # The parent adds these.
    log: str = ""
    seconds: float = 0.0
    device: str | None = None


Message = Start | Select | Job | Hello | Refused | Position | FileRead | Answer
_TYPES = {kind.__name__: kind for kind in Message.__args__}


def encode(message: Message) -> bytes:
    return json.dumps([type(message).__name__, message], default=vars).encode()


def decode(line: bytes) -> Message:
    name, fields = json.loads(line)
    if name == Start.__name__:
        if steering := fields["setup"]["steering"]:
            fields["setup"]["steering"] = Steering(**steering)
        fields |= {"setup": Setup(**fields["setup"]), "case": Source(**fields["case"])}
    elif name == Select.__name__:
        fields = {"source": Source(**fields["source"])}
    elif name == Hello.__name__:
        fields |= {"device": Device(**fields["device"])}
    return _TYPES[name](**fields)


@dataclass
class Script:
    path: str  # as the user gave it
    code: str  # the file to run: the same, or a mended copy
    args: list[str]
    is_tests: bool
    node: list[str]  # what follows the file in a node id of pytest
    grid: str | None
    vendor: str | None  # of the GPU to show where there is none
    folder: str  # for the cases
    listing: str  # the file for what is captured


class Captured(NamedTuple):
    """One thing that a script gave while it was captured.

    The value is the path of a case, the code that Inductor generated for a graph, the IR given to
    `triton.compile`, or an error: of the stand-in for a GPU, or any other.
    """

    kind: Literal["case", "graph", "ir", "stand_in", "error"]
    value: str
    options: dict[str, Any] | None = None  # with which the IR was compiled
