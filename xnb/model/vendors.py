"""One description of each vendor. Other code asks it, and compares no names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, eq=False)
class Vendor:
    name: str  # also the name of its live target
    hardware: str
    # Its key in triton.backends.backends. The target's name for it tells less: Kunlunxin's says
    # xpu as Intel's does, or cuda, or whatever TRITON_XPU_TARGET_BACKEND holds.
    triton_backend: str
    torch_device: str
    visibility: tuple[str, ...]  # the variables that hide devices; xnb sets the first
    switches: tuple[str, ...]  # how the variables of its compiler and driver start
    # What the driver's n_spills counts. None if it, and n_regs, mean nothing.
    spill_unit: Literal["dwords", "by_triton_version"] | None
    on_when_set: tuple[str, ...] = ()  # switches that any value turns on, even 0
    # A launch option that its compiler heeds, and two values for it.
    sample_option: tuple[str, int, int] = ("num_warps", 4, 2)
    optimiser_switch: str | None = None  # turns off the one below LLVM's, if its Triton has it
    off_options: tuple[str, ...] = ()  # how the options that turn a pass off start, in lower case
    scratch_bytes: int | None = None  # the limit on spills, for a hardware thread
    has_grf_modes: bool = False
    has_events: bool = False  # for timing a kernel on the device
    builds_on_load: bool = False  # the slow part of compiling is the driver's, which caches it
    compiles_without_device: bool = False
    survives_fork: bool = False  # seen on hardware: a fork made after the imports can use it
    shares_device: bool = False  # seen on hardware: one process's crash spares the others on it
    fact_names: dict[str, str] = field(default_factory=dict)  # as its bug reports spell them


INTEL = Vendor(
    name="xpu",
    hardware="an Intel GPU",
    triton_backend="intel",
    torch_device="xpu",
    visibility=("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"),
    switches=("IGC_", "NEO_", "NEORead", "SYCL_", "CL_CONFIG"),
    spill_unit="by_triton_version",
    optimiser_switch="TRITON_INTEL_DISABLE_IGC_OPT",
    scratch_bytes=262_144,
    has_grf_modes=True,
    builds_on_load=True,
    fact_names={  # from Intel's capture-hw-details.sh
        "gpu": "GPU_DEVICE",
        "agama": "AGAMA_VERSION",
        "igc": "LIBIGC1_VERSION",
        "level_zero": "LEVEL_ZERO_VERSION",
        "torch": "TORCH_VERSION",
    },
)
KUNLUNXIN = Vendor(
    name="kunlunxin",
    hardware="a Kunlunxin XPU",
    triton_backend="xpu",
    torch_device="cuda",
    visibility=("CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES"),
    switches=("XMLIR_",),
    spill_unit=None,  # its driver reports 0 for every kernel
    on_when_set=("TRITONXPU_OTHER_SIM", "TRITONXPU_STORE_MASK_SIM", "TRITON_FINE_AUTOTUNE"),
    sample_option=("isCloseVectorization", False, True),
    off_options=("isclose",),
)
NVIDIA = Vendor(
    name="cuda",
    hardware="an NVIDIA GPU",
    triton_backend="nvidia",
    torch_device="cuda",
    visibility=("CUDA_VISIBLE_DEVICES",),
    switches=("PTXAS", "ALLOW_LHS_TMEM"),
    spill_unit="dwords",
    optimiser_switch="DISABLE_PTXAS_OPT",
    has_events=True,
    compiles_without_device=True,
    survives_fork=True,
    shares_device=True,
)
VENDORS = {vendor.name: vendor for vendor in (INTEL, KUNLUNXIN, NVIDIA)}
ON_WHEN_SET = {name for vendor in VENDORS.values() for name in vendor.on_when_set}
# How the variables start that may change what compilers and drivers do.
SWITCH_PREFIXES = (
    *("TRITON", "MLIR_", "LLVM_", "DISABLE_"),
    *(f"FLAGTREE_{word}" for word in ("CONCAT", "LOW_PRECISION", "PIPELINE", "RLC", "SAME_WARP")),
    *(prefix for vendor in VENDORS.values() for prefix in vendor.switches),
)


def vendor_of(triton_backend: str) -> Vendor | None:
    return next((v for v in VENDORS.values() if v.triton_backend == triton_backend), None)
