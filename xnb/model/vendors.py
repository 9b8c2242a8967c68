"""One description of each vendor. Other code asks it, and compares no names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, eq=False)
class Vendor:
    name: str  # also the name of its live target
    hardware: str
    # Intel and Kunlunxin both call their Triton back end xpu, and differ in the type of its arch.
    triton_backend: str
    arch_is_dict: bool
    torch_device: str
    visibility: tuple[str, ...]  # the variables that hide devices; xnb sets the first
    switches: tuple[str, ...]  # how the variables of its compiler and driver start
    # What the driver's n_spills counts. None if it, and n_regs, mean nothing.
    spill_unit: Literal["dwords", "by_triton_version"] | None
    scratch_bytes: int | None = None  # the limit on spills, for a hardware thread
    has_grf_modes: bool = False
    has_events: bool = False  # for timing a kernel on the device
    builds_on_load: bool = False  # the slow part of compiling is the driver's, which caches it
    compiles_without_device: bool = False
    survives_fork: bool = False  # seen on hardware: a fork made after the imports can use it
    fact_names: dict[str, str] = field(default_factory=dict)  # as its bug reports spell them


INTEL = Vendor(
    name="xpu",
    hardware="an Intel GPU",
    triton_backend="xpu",
    arch_is_dict=True,
    torch_device="xpu",
    visibility=("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
    switches=("IGC_", "NEO_", "NEORead", "SYCL_", "CL_CONFIG"),
    spill_unit="by_triton_version",
    scratch_bytes=262_144,
    has_grf_modes=True,
    builds_on_load=True,
    fact_names={  # from Intel's capture-hw-details.sh
        "gpu": "GPU_DEVICE",
        "driver": "AGAMA_VERSION",
        "igc": "LIBIGC1_VERSION",
        "level_zero": "LEVEL_ZERO_VERSION",
        "torch": "TORCH_VERSION",
    },
)
KUNLUNXIN = Vendor(
    name="kunlunxin",
    hardware="a Kunlunxin XPU",
    triton_backend="xpu",
    arch_is_dict=False,
    torch_device="cuda",
    visibility=("CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES"),
    switches=("XMLIR_",),
    spill_unit=None,  # its driver reports 0 for every kernel
)
NVIDIA = Vendor(
    name="cuda",
    hardware="an NVIDIA GPU",
    triton_backend="cuda",
    arch_is_dict=False,
    torch_device="cuda",
    visibility=("CUDA_VISIBLE_DEVICES",),
    switches=("PTXAS", "ALLOW_LHS_TMEM"),
    spill_unit="dwords",
    has_events=True,
    compiles_without_device=True,
    survives_fork=True,
)
VENDORS = {vendor.name: vendor for vendor in (INTEL, KUNLUNXIN, NVIDIA)}
# How the variables start that may change what compilers and drivers do.
SWITCH_PREFIXES = (
    *("TRITON", "MLIR_", "LLVM_", "DISABLE_"),
    *(f"FLAGTREE_{word}" for word in ("CONCAT", "LOW_PRECISION", "PIPELINE", "RLC", "SAME_WARP")),
    *(prefix for vendor in VENDORS.values() for prefix in vendor.switches),
)


def vendor_of(triton_backend: str, arch: object) -> Vendor | None:
    """From the target that Triton's driver reports."""
    for vendor in VENDORS.values():
        if (vendor.triton_backend, vendor.arch_is_dict) == (triton_backend, isinstance(arch, dict)):
            return vendor
    return None
