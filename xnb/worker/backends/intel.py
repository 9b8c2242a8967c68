"""What differs between versions of Intel's Triton, read from the one that is installed."""

from __future__ import annotations

import dataclasses
import functools
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xnb.model.grf import has_numeric_grf_modes, spell_grf_mode
from xnb.model.jobs import Settings
from xnb.model.vendors import NOT_FOUND
from xnb.stamps import fingerprint
from xnb.worker.locks import locked
from xnb.worker.refusal import Refusal
from xnb.worker.survey import read_if_there

LARGE_GRF_FLAG = "-cl-intel-256-GRF-per-thread"
WARP_SIZE_NAMES = ("threads_per_warp", "warp_size")  # up to 3.5, and from 3.6
LARGE_GRF_WARPS = 32  # twice the registers leave room for half the hardware threads
ROLLING_DRIVER = (35096, 9)  # from 3.7, Triton takes an older or an unnamed driver for the LTS one
_UNITS: dict[bool | None, str] = {True: "dwords for a lane", False: "bytes for a hardware thread"}
_GRF_MODES: dict[bool | None, str] = {True: "128 and 256", False: "small and large"}
_PACKAGE = "triton.backends.intel."
_FLAGS = re.IGNORECASE | re.MULTILINE
Keywords = dict[str, Any]  # of a launch: a kernel's arguments and Triton's options


@dataclasses.dataclass(frozen=True)
class Threshold:
    """The driver builds a kernel again with large GRF if it spills more than this."""

    above: int
    per_lane: bool = False  # in whole dwords for a lane, and not in bytes for a hardware thread

    @classmethod
    def find(cls, source: str) -> Threshold | None:
        def constant(name: str) -> int | None:
            """Find a constant, whose name driver.c and compiler.py write in different styles."""
            match = re.search(rf"{name}\s*=\s*(\d+)\s*(?:;|#|$)", source.replace("_", ""), _FLAGS)
            return int(match[1]) if match else None

        first_rebuilt = constant("RebuildSpillBytesPerThread")
        if first_rebuilt is not None:
            return cls(first_rebuilt - 1)
        dwords = constant("SpillSlotsPerLane")
        if dwords is not None:
            return cls(dwords, per_lane=True)
        size = constant("MaxRegSpill")
        return None if size is None else cls(size)

    def is_passed(self, spill_bytes: float, simd: int) -> bool:
        return (spill_bytes // (4 * simd) if self.per_lane else spill_bytes) > self.above

    def __str__(self) -> str:
        return f"above {self.above} {_UNITS[self.per_lane]}"


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How one version spells and counts. None stands for what its source did not tell."""

    warp_size_name: str
    numeric_grf_modes: bool | None
    spills_per_lane: bool | None  # n_spills counts dwords per lane, not bytes per hardware thread
    rebuild: Threshold | None
    rebuilds_failures: bool
    keeps_rebuild: bool
    asks_driver_version: bool

    @classmethod
    def from_sources(cls, compiler_py: str, driver_c: str) -> Dialect:
        has_warp_size = re.search(r"^\s+warp_size: ", compiler_py, re.MULTILINE)
        numeric = has_numeric_grf_modes(compiler_py)
        has_words = re.search(r"grf_mode == ['\"]large", compiler_py)
        per_lane = re.search(r"ubgroupSize\b|slotsPerLane", driver_c)
        in_bytes = re.search(r"n_spills = \w+\.spillMemSize;", driver_c)
        return cls(
            warp_size_name="warp_size" if has_warp_size else "threads_per_warp",
            numeric_grf_modes=numeric if numeric or has_words else None,
            spills_per_lane=bool(per_lane) if per_lane or in_bytes else None,
            rebuild=Threshold.find(driver_c) or Threshold.find(compiler_py),
            rebuilds_failures="retrying with large GRF" in driver_c,
            # Up to 3.3 the second build goes into new variables, which hide the first's.
            keeps_rebuild=driver_c.count("auto [l0_module, l0_kernel, n_spills]") < 2,
            asks_driver_version="driver_version" in compiler_py,
        )

    def guesses(self, *names: str) -> dict[str, str]:
        """Return these guesses in words, for the header."""
        rebuild = self.rebuild and str(self.rebuild)
        if rebuild and self.rebuilds_failures:
            rebuild += ", or after a failed build"
        if rebuild and not self.keeps_rebuild:
            rebuild += "; the first build is kept"
        words = {
            "spill_unit": _UNITS.get(self.spills_per_lane),
            "grf_rebuild": rebuild,
            "grf_modes": _GRF_MODES.get(self.numeric_grf_modes),
        }
        return {name: words[name] or NOT_FOUND for name in names}

    def spill_bytes(self, n_spills: int, simd: int) -> int | None:
        if self.spills_per_lane is None:
            return None
        return n_spills * 4 * simd if self.spills_per_lane else n_spills

    def respell(self, options: Keywords, parameters: list[str]) -> Keywords:
        """Accept both spellings of `grf_mode` and of the warp size."""
        options = dict(options)
        for name in WARP_SIZE_NAMES:
            if name in options and name not in parameters:
                options[self.warp_size_name] = options.pop(name)
        if "grf_mode" in parameters or self.numeric_grf_modes is None:
            return options
        mode = spell_grf_mode(options.pop("grf_mode", "default"), numeric=True)
        if mode == "default":
            return options
        if mode not in ("128", "256", "auto") and not (mode == "512" and self.numeric_grf_modes):
            # Triton 3.3 would take any word, and silently use the default.
            known = "default, auto, small (128) and large (256)"
            raise Refusal("unsupported", f"This Triton has no grf_mode {mode}. It has {known}.")
        if mode in ("256", "512") and options.get("num_warps", 4) > LARGE_GRF_WARPS:
            raise Refusal("unsupported", f"grf_mode {mode} allows 32 warps at most.")
        return options | {"grf_mode": spell_grf_mode(mode, self.numeric_grf_modes)}


@functools.cache
def dialect() -> Dialect:
    folder = Path(triton.__file__).parent / "backends" / "intel"
    sources = (read_if_there(folder / name) for name in ("compiler.py", "driver.c"))
    return Dialect.from_sources(*sources)


def warp_size(metadata: Any) -> int:
    return getattr(metadata, "threads_per_warp", None) or metadata.warp_size


def driver_of(ocloc_version: str) -> str:
    """Return the version of the driver that has this ocloc, or else of the first rolling one."""
    match = re.match(r"\d+\.\d+\.(\d+)(?:\.(\d+))?", ocloc_version)
    build, revision = (int(match[1]), int(match[2] or 0)) if match else ROLLING_DRIVER
    return f"1.6.{build}+{revision}"


def build_helpers_in_turn(folder: Path) -> None:
    """Let only the first worker build each C++ helper that Triton needs. The others wait."""

    def build_or_wait(build: Callable[..., Any], src: str, *args: Any, **how: Any) -> Any:
        with locked(folder / f"helper-{fingerprint(src)}.lock"):
            return build(src, *args, **how)

    backend = triton.backends.backends.get("intel")
    if backend is None:
        return
    # Older versions load the back end's two files outside sys.modules.
    scopes = [each.__init__.__globals__ for each in (backend.compiler, backend.driver)]
    scopes += [vars(sys.modules[name]) for name in list(sys.modules) if name.startswith(_PACKAGE)]
    for scope in {id(scope): scope for scope in scopes}.values():
        if build := scope.get("compile_module_from_src"):
            scope["compile_module_from_src"] = functools.partial(build_or_wait, build)


def offline_target(gpu: Settings, max_threads: int, driver: str | None = None) -> GPUTarget:
    """Describe a row of data/intel_gpus.json to Triton, in every version's spelling."""
    # The back end builds a helper against SYCL only to name the architecture.
    helper = types.SimpleNamespace(parse_device_arch=lambda architecture: "")
    compiler = triton.backends.backends["intel"].compiler
    compiler.parse_target.__globals__["compile_module_from_src"] = lambda *args, **kwargs: helper
    properties = {
        "name": gpu["title"],
        "sub_group_sizes": gpu["sub_group_sizes"],
        "max_work_group_size": max_threads,
        "max_num_sub_groups": max_threads // min(gpu["sub_group_sizes"]),
        "has_fp64": gpu["fp64"],
        "has_subgroup_matrix_multiply_accumulate": gpu["matrix"],
        "has_subgroup_2d_block_io": gpu["block_io"],
        "has_2d_block_io": gpu["block_io"],
        "has_bfloat16_conversions": gpu["bf16"],
        "has_bfloat16_conversion": gpu["bf16"],
        "__intel_already_queried_extensions__": True,
    }
    if driver:
        properties["driver_version"] = driver
    return GPUTarget("xpu", properties, 32)


def check_group_size(metadata: Any, limit: int) -> None:
    threads = metadata.num_warps * warp_size(metadata)
    if threads > limit:
        message = f"{metadata.num_warps} warps are {threads} work items, and the limit is {limit}."
        raise Refusal("unsupported", message)
