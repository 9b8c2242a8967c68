"""One description of each vendor. Other code asks it, and compares no names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Gap:
    """A part of Triton that a vendor never implemented."""

    what: str
    in_ttir: str  # a pattern
    up_to: tuple[int, int]  # the last line of its Triton that is known to lack it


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
    # Beside the tile, the option that decides most about the code, and the values to sweep.
    main_option: tuple[str, tuple[int, ...]] = ("num_warps", (1, 2, 4, 8, 16))
    lowers_main_option: bool = False  # its compiler does, until the kernel fits
    curing_options: tuple[str, ...] = ()  # how those start, in lower case, that may cure if True
    curing_switches: tuple[str, ...] = ()  # may cure if 1. Names in one string go together
    native_switches: tuple[str, ...] = ()  # may cure either way, in the builds that have them
    gaps: tuple[Gap, ...] = ()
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
    native_switches=tuple(f"TRITON_INTEL_PREDICATED{end}" for end in ("", "_LOAD", "_STORE")),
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
    main_option=("buffer_size_limit", (512, 2048)),  # its default, and FlagGems'
    lowers_main_option=True,
    curing_options=("isclose", "isopencmpnan", "is_use_mask_zero"),
    curing_switches=("TRITONXPU_OTHER_SIM TRITONXPU_STORE_MASK_SIM",),
    gaps=(
        Gap("tl.join and tl.split", r"\btt\.(join|split)\b", (3, 6)),
        Gap("float8", r"[<x]f8E\d", (3, 6)),
        Gap("tiles of rank 3", r"tensor<(\d+x){3}", (3, 0)),
        Gap("a reversed scan", r"tt\.scan.*reverse = true", (3, 0)),
        Gap("tl.histogram", r"\btt\.histogram\b", (3, 0)),
        Gap("a transpose outside tl.dot", r"(?s)\A(?!.*\btt\.dot\b).*\btt\.trans\b", (3, 0)),
    ),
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
MAIN_OPTIONS = tuple(dict.fromkeys(vendor.main_option[0] for vendor in VENDORS.values()))
# Axes that reach only the compiler, so that the same binary means the same launch.
_COMPILER_OPTIONS = frozenset(
    [*MAIN_OPTIONS, "num_stages", "threads_per_warp", "warp_size", "grf_mode", "unroll_num"]
)
ON_WHEN_SET = {name for vendor in VENDORS.values() for name in vendor.on_when_set}
# How the variables start that may change what compilers and drivers do.
SWITCH_PREFIXES = (
    *("TRITON", "MLIR_", "LLVM_", "DISABLE_"),
    *(f"FLAGTREE_{word}" for word in ("CONCAT", "LOW_PRECISION", "PIPELINE", "RLC", "SAME_WARP")),
    *(prefix for vendor in VENDORS.values() for prefix in vendor.switches),
)


def is_compiler_option(name: str) -> bool:
    curing = tuple(start for vendor in VENDORS.values() for start in vendor.curing_options)
    return name in _COMPILER_OPTIONS or name.lower().startswith(curing)


def vendor_of(triton_backend: str) -> Vendor | None:
    return next((v for v in VENDORS.values() if v.triton_backend == triton_backend), None)


def usual_value(option: str, values: tuple[int, ...]) -> int:
    """Return what a vendor's main option is when a launch does not give it."""
    return 4 if option == "num_warps" else values[0]


NOT_FOUND = "not found in Triton's source"
_IF_NOT_FOUND = {
    "spill_unit": "the unit of `n_spills` in this Triton's source, so it gives no `spill_bytes`",
    "grf_rebuild": (
        "in this Triton's source when its driver builds a kernel again with large GRF, so it gives "
        "only the first build. A GPU may run the second"
    ),
    "grf_modes": "the values of `grf_mode` in this Triton's source, so it passes them on as given",
}


def caveats(environment: Mapping[str, str]) -> list[str]:
    return [
        f"xnb did not find {what}."
        for name, what in _IF_NOT_FOUND.items()
        if NOT_FOUND in environment.get(name, "")
    ]
