"""What is installed in a target's Python. `worker/survey.py` finds it out."""

from __future__ import annotations

from dataclasses import dataclass

from xnb.model.stamps import FileStamps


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
