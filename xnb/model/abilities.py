"""What each kind of target can do. A header stores the kind, so this holds for old results too."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from xnb.model.vendors import INTEL, NVIDIA, VENDORS, Vendor

Kind = Literal["live", "intel-gpu", "intel-cpu", "cuda-sm", "interpreter", "joined"]


@dataclass(frozen=True)
class Abilities:
    summary: str  # what ran where
    vendor: Vendor | None = None  # whose Triton compiles
    compiles: bool = True
    builds_for_gpu: bool = True
    runs: bool = True
    on_device: bool = False
    emulates: bool = False  # it can run a binary without its stand-in for a GPU
    without_running: str = "compiled"  # in place of the summary, for a case that only compiles

    @property
    def main_option(self) -> tuple[str, tuple[int, ...]]:
        return (self.vendor or Vendor).main_option


_KINDS: dict[Kind, Abilities] = {
    "live": Abilities(
        "compiled for and run on {hardware}",
        on_device=True,
        without_running="compiled for {hardware}",
    ),
    "intel-gpu": Abilities(
        "compiled for Intel {hardware} by Intel's GPU compiler; nothing was run", INTEL, runs=False
    ),
    "intel-cpu": Abilities(
        "compiled by Intel's Triton, run on the CPU; no GPU was involved",
        INTEL,
        builds_for_gpu=False,
        emulates=True,
        without_running="compiled by Intel's Triton as far as SPIR-V",
    ),
    "cuda-sm": Abilities(
        "compiled for NVIDIA {hardware} by ptxas; nothing was run", NVIDIA, runs=False
    ),
    "interpreter": Abilities(
        "run by Triton's interpreter on the CPU; nothing was compiled",
        compiles=False,
        builds_for_gpu=False,
    ),
    "joined": Abilities("several targets"),
}


def abilities_of(name: str, kind: Kind) -> Abilities:
    abilities = _KINDS[kind]
    return replace(abilities, vendor=VENDORS.get(name)) if abilities.on_device else abilities


class Injection(Enum):
    MERGE_MASKED_LOADS = "merge-masked-loads"
    COARSE_TAIL_MASK = "coarse-tail-mask"
    IGNORE_LOAD_MASK = "ignore-load-mask"
    IGNORE_STORE_MASK = "ignore-store-mask"
    DROP_SUM_LANES = "drop-sum-lanes"
    MISPLACE_FOLDED_STORE = "misplace-folded-store"
    DOWNCAST_FP64 = "downcast-fp64"
    BREAK_LOOPS = "break-loops"
    BREAK_BIT_TRICKS = "break-bit-tricks"
    BREAK_VARIANCE = "break-variance"
    BREAK_STRIDED_COPY = "break-strided-copy"
    LOSE_INT8_MATMUL = "lose-int8-matmul"


INJECTIONS = [injection.value for injection in Injection]
