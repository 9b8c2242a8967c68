"""What differs between versions of Intel's Triton, read from the one that is installed."""

from __future__ import annotations

import dataclasses
import functools
import re
import types
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xnb.model.grf import has_numeric_grf_modes, spell_grf_mode
from xnb.model.jobs import Settings
from xnb.worker.refusal import Refusal

LARGE_GRF_FLAG = "-cl-intel-256-GRF-per-thread"
WARP_SIZE_NAMES = ("threads_per_warp", "warp_size")  # up to 3.5, and from 3.6
Keywords = dict[str, Any]  # of a launch: a kernel's arguments and Triton's options


@dataclasses.dataclass(frozen=True)
class Dialect:
    warp_size_name: str
    numeric_grf_modes: bool
    spills_per_lane: bool  # n_spills counts dwords per lane, not bytes per hardware thread
    rebuild_above: int  # in the unit of n_spills
    rebuilds_failures: bool

    @classmethod
    def from_sources(cls, compiler_py: str, driver_c: str) -> Dialect:
        threshold = re.search(r"max_reg_spill\w*\s*=\s*(\d+)", driver_c, re.IGNORECASE)
        has_warp_size = re.search(r"^\s+warp_size: ", compiler_py, re.MULTILINE)
        return cls(
            warp_size_name="warp_size" if has_warp_size else "threads_per_warp",
            numeric_grf_modes=has_numeric_grf_modes(compiler_py),
            spills_per_lane="ubgroupSize" in driver_c,
            rebuild_above=int(threshold[1]) if threshold else 0,
            rebuilds_failures="retrying with large GRF" in driver_c,
        )

    def spill_bytes(self, n_spills: int, simd: int) -> int:
        return n_spills * 4 * simd if self.spills_per_lane else n_spills

    def respell(self, options: Keywords, parameters: list[str]) -> Keywords:
        """Accept both spellings of `grf_mode` and of the warp size."""
        options = dict(options)
        for name in WARP_SIZE_NAMES:
            if name in options and name not in parameters:
                options[self.warp_size_name] = options.pop(name)
        if "grf_mode" in parameters:
            return options
        mode = spell_grf_mode(options.pop("grf_mode", "default"), numeric=True)
        if mode == "default":
            return options
        if mode not in ("128", "256", "auto") and not (mode == "512" and self.numeric_grf_modes):
            # Triton 3.3 would take any word, and silently use the default.
            known = "default, auto, small (128) and large (256)"
            raise Refusal("unsupported", f"This Triton has no grf_mode {mode}. It has {known}.")
        if mode in ("256", "512") and options.get("num_warps", 4) > 32:
            raise Refusal("unsupported", f"grf_mode {mode} allows 32 warps at most.")
        return options | {"grf_mode": spell_grf_mode(mode, self.numeric_grf_modes)}


@functools.cache
def dialect() -> Dialect:
    folder = Path(triton.__file__).parent / "backends" / "intel"
    sources = ((folder / name).read_text("utf-8") for name in ("compiler.py", "driver.c"))
    return Dialect.from_sources(*sources)


def warp_size(metadata: Any) -> int:
    return getattr(metadata, "threads_per_warp", None) or metadata.warp_size


def offline_target(gpu: Settings, max_threads: int) -> GPUTarget:
    """A GPU described by a row of data/intel_gpus.json, in every version's spelling."""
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
    return GPUTarget("xpu", properties, 32)


def check_group_size(metadata: Any, limit: int) -> None:
    threads = metadata.num_warps * warp_size(metadata)
    if threads > limit:
        message = f"{metadata.num_warps} warps are {threads} work items, and the limit is {limit}."
        raise Refusal("unsupported", message)
