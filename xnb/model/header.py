"""The first line of a run: what was swept, on what, and how.

A key that may be absent is in a class with `total=False`, since Python 3.10 has no NotRequired.
"""

from __future__ import annotations

from typing import Literal, TypedDict

from xnb.model.abilities import Kind, abilities_of
from xnb.model.axes import Axes, Config
from xnb.model.faults import ProbeFacts
from xnb.model.program import Program
from xnb.stamps import FileStamps

Form = Literal["ttir", "ttgir", "spirv"]
FORM_NAMES: dict[Form, str] = {"ttir": "TTIR", "ttgir": "TTGIR", "spirv": "SPIR-V"}


class _CompilerInput(TypedDict):
    form: Form
    kernel: str


class CompileOnly(_CompilerInput, total=False):
    """The COMPILE_ONLY of a case that holds a compiler's input in place of a kernel's source."""

    vendor: str  # whose back end wrote it: xpu, cuda or hip
    assertion: str  # the file of the one that it tripped for its reporter


class CaseFacts(TypedDict, total=False):
    """What a worker learns by loading the case."""

    space: Axes  # the default axes
    accepted: list[str]  # the names that may be axes
    required: list[str]
    input_axes: list[str]  # the parameters of make_inputs
    launch_axes: list[str]  # and those of launch
    inputs_by_name: bool  # make_inputs calls its first two n and device, in any order
    tol: dict[str, float]
    has_reference: bool
    tuned: list[str]  # the kernels under @triton.autotune, as the source names them
    tuned_configs: list[Config]  # those of the one such kernel, which are the default grid
    compile_only: CompileOnly
    program: Program  # if the source is a script or a test
    unknown: dict[str, str]  # the axes that were asked for and a program lacks, with the reason


class _CaseText(CaseFacts):
    name: str
    source: str


class CaseHeader(_CaseText, total=False):
    path: str | None


class _NamedTarget(TypedDict):
    name: str
    kind: Kind
    summary: str
    inject: str | None


class TargetHeader(_NamedTarget, total=False):
    python: str
    triton: str  # the version that triton= chose for all cells
    limits: dict[str, int]
    ocloc_device: str | None
    cluster: dict[str, str]  # if one measured it: what its machines had in common. Never an address


class StoredOptions(TypedDict):
    timeout: float
    jobs: int | None
    repeats: int
    memory_gb: float | None


class _DescribedPart(TypedDict):
    case: CaseHeader
    target: TargetHeader
    environment: dict[str, str]


class Part(_DescribedPart, total=False):
    """One of the sweeps that a joined one was made of."""

    axes: list[str]
    identity: str
    reads: FileStamps


class _EveryHeader(TypedDict):
    kind: Literal["header"]
    format: int
    id: str
    axes: list[str]
    case: CaseHeader
    target: TargetHeader
    environment: dict[str, str]


class Header(_EveryHeader, total=False):
    xnb: str
    created: str
    identity: str  # equal for two runs exactly when one's cells hold for the other
    options: StoredOptions
    probe: ProbeFacts
    diff: str  # only of a before and an after: what changed in the modules that the case imports
    parts: dict[str, Part]  # of a joined sweep, by their values on the axis `target`


def what_ran_where(header: Header) -> str:
    """Return the target's summary, corrected for a case that is only compiled."""
    facts = header["case"].get("compile_only")
    if facts is None:
        return header["target"]["summary"]
    if facts["form"] == "spirv" and header["target"]["kind"] == "joined":
        return "compiled for each GPU by Intel's GPU compiler; nothing was run"
    targets = [part["target"] for part in header.get("parts", {}).values()] or [header["target"]]
    return " / ".join(dict.fromkeys(map(_what_compiled, targets)))


def _what_compiled(target: TargetHeader) -> str:
    abilities = abilities_of(target["name"], target["kind"])
    if not abilities.runs:
        return target["summary"]
    hardware = target["summary"].removeprefix(abilities.summary.format(hardware=""))
    return f"{abilities.without_running.format(hardware=hardware)}; nothing was run"
