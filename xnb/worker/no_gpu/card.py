"""The properties of the stand-in GPU, and the errors for what it cannot do."""

from __future__ import annotations

import functools
import json
import re
import sys
import traceback
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from xnb.files import bundled
from xnb.model.vendors import INTEL, KUNLUNXIN, VENDORS
from xnb.worker.backends import intel

KINDS = ("cuda", "xpu")
_THREADS = 1024
_ENGINES_OF_AN_XE_CORE = 8


class NeedsGpu(RuntimeError, AttributeError, KeyError):
    """The code asked for what only a real GPU has. If it asks by hasattr, it goes on."""

    __str__ = RuntimeError.__str__


class Facts(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise NeedsGpu(f"the stand-in GPU has no {name}")


class FactTable(dict[str, Any]):
    __missing__ = Facts.__getattr__


@torch.compiler.disable
def asked_by_torch() -> bool:
    """Return whether torch or xnb asks. torch's test helpers count as the user's code."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals.get("__package__") == __package__
        or frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
        or frame.f_code.co_name == "__torch_function__"
    ):
        frame = frame.f_back
    module = f"{frame.f_globals.get('__name__')}."
    is_test_helper = module.startswith("torch.testing._internal.")
    return module.startswith(("torch.", "xnb.")) and not is_test_helper


@functools.cache
def _gpu(kind: str) -> dict[str, Any]:
    def table(name: str) -> Any:
        return json.loads((bundled("data") / f"{name}_gpus.json").read_text(encoding="utf-8"))

    gpu = table("stand_in")[kind]
    return gpu | table("intel" if kind == "xpu" else "cuda")[gpu["row"]]


class Card:
    """The stand-in GPU. With no vendor, the code's first question decides which kind it is."""

    def __init__(self, vendor: str | None) -> None:
        self.vendor = vendor
        self.chosen = VENDORS[vendor].torch_device if vendor else None
        self.is_active = True  # modules that were imported meanwhile may keep our functions

    @property
    def kind(self) -> str:
        has_intel = INTEL.triton_backend in triton.backends.backends
        self.chosen = self.chosen or ("xpu" if has_intel else "cuda")
        return self.chosen

    @property
    def device(self) -> torch.device:
        return torch.device(self.kind, 0)

    def is_a(self, kind: str) -> bool:
        self.chosen = self.chosen or kind
        return self.chosen == kind

    def properties(self, kind: str) -> Facts:
        if kind == "xpu":
            return Facts(**self._intel_properties())
        gpu, (major, minor) = _gpu(kind), self.capability(kind)
        return Facts(
            name=KUNLUNXIN.hardware[2:] if self.vendor == KUNLUNXIN.name else gpu["name"],
            major=major,
            minor=minor,
            total_memory=gpu["memory_gib"] << 30,
            multi_processor_count=gpu["processors"],
            L2_cache_size=gpu["cache_mib"] << 20,
            warp_size=32,
            max_threads_per_block=_THREADS,
            max_threads_per_multi_processor=2 * _THREADS,
            regs_per_multiprocessor=65536,
            shared_memory_per_block=48 << 10,
            shared_memory_per_block_optin=gpu["shared_bytes"],
            shared_memory_per_multiprocessor=gpu["shared_bytes"] + 1024,
            is_integrated=0,
            gcnArchName=gpu["name"],
        )

    def _intel_properties(self) -> dict[str, Any]:
        gpu = _gpu("xpu")
        engines = gpu["processors"] * _ENGINES_OF_AN_XE_CORE
        return {
            "name": gpu["name"],
            "arch": gpu["row"],
            "type": "gpu",
            "vendor": "Intel(R) Corporation",
            "platform_name": "Intel(R) oneAPI Unified Runtime over Level-Zero",
            "driver_version": intel.driver_of(""),
            "total_memory": gpu["memory_gib"] << 30,
            "local_mem_size": gpu["shared_bytes"],
            "last_level_cache_size": gpu["cache_mib"] << 20,
            "gpu_subslice_count": gpu["processors"],
            "gpu_eu_count": engines,
            "max_compute_units": engines,
            "max_work_group_size": _THREADS,
            "max_num_sub_groups": _THREADS // min(gpu["sub_group_sizes"]),
            "sub_group_sizes": gpu["sub_group_sizes"],
            "has_fp16": True,
            "has_atomic64": True,
            "has_fp64": gpu["fp64"],
            "has_bfloat16_conversions": gpu["bf16"],
            "has_subgroup_matrix_multiply_accumulate": gpu["matrix"],
            "has_subgroup_matrix_multiply_accumulate_tensor_float32": False,
            "has_subgroup_2d_block_io": gpu["block_io"],
        }

    def capability(self, kind: str) -> Any:
        if kind == "xpu":
            return FactTable(self._intel_properties())
        return divmod(int(_gpu(kind)["row"]), 10)

    def target(self) -> GPUTarget:
        arch = self.capability("xpu") if self.kind == "xpu" else int(_gpu("cuda")["row"])
        return GPUTarget(self.kind, arch, 32)

    def driver_properties(self) -> FactTable:
        """Return both vendors' keys, since a script that names no vendor may ask for either's."""
        gpu = _gpu(self.kind)
        return FactTable(
            max_shared_mem=gpu["shared_bytes"],
            multiprocessor_count=gpu["processors"],
            sm_clock_rate=gpu["clock_mhz"] * 1000,
            mem_clock_rate=gpu["memory_clock_mhz"] * 1000,
            mem_bus_width=gpu["bus_bits"],
            max_work_group_size=_THREADS,
            sub_group_sizes=tuple(gpu.get("sub_group_sizes", [32])),
            max_num_regs=65536,
            warpSize=32,
        )


_DRIVERS = re.compile(
    r"torch\.(cuda|xpu|accelerator)\b|triton\.(backends|runtime\.driver|profiler)\b"
    r"|xnb\.worker\.(no_gpu|backends\.standin)\b"
)
# What torch and Triton say when they miss a GPU.
_WORDS = re.compile(
    r"not (compiled|linked) with (support for )?(CUDA|XPU)|from the '\w*(CUDA|XPU)' backend"
    r"|no NVIDIA driver|No (CUDA GPUs|XPU devices)|dummy base class|active (GPU backend|drivers)"
    r"|0 compatible backends|Cannot access accelerator|ATen_(cuda|xpu)|_(cuda|xpu)_\w+'"
    r"|(CUDA|XPU) (is )?not available|from the '\w*CPU' backend"
    r"|No module named 'triton\.(backends|language\.extra)\.",
    re.IGNORECASE,
)


def fault_of_stand_in(error: BaseException) -> str | None:
    """Return the error in one line, if a real GPU would not have raised it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = frames[-1].f_globals.get("__name__", "") if frames else ""
    line = str(error).strip().partition("\n")[0][:200]
    if isinstance(error, NeedsGpu):
        return line
    is_passed_on = module.endswith((".tensors", ".timing"))  # they make the user's own calls
    if _WORDS.search(line) or (_DRIVERS.match(module) and not is_passed_on):
        return f"{type(error).__name__}: {line}"
    return None


class Uncompiled:
    """What a launch or a warm-up returns with no GPU.

    `kernel` is None for IR, which cannot be launched. `built` is what a target compiled, if any.
    """

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, constants: dict[str, Any], built: Any = None) -> None:
        self.kernel, self.constants, self._built = kernel, constants, built
        self.name = getattr(kernel, "__name__", "kernel")
        options = {"num_warps": 4, "num_stages": 3, "num_ctas": 1} | constants
        self.metadata = Facts(**options | {"name": self.name, "shared": 0})

    def _init_handles(self) -> None:
        """Do nothing, since there is no binary to load."""

    def __getattr__(self, name: str) -> Any:
        if self._built is not None:
            return getattr(self._built, name)
        raise NeedsGpu(f"nothing is compiled with no GPU, so the kernel has no {name}")

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        if self.kernel is None:
            raise NeedsGpu("a kernel that was compiled from IR cannot be launched with no GPU")

        def launch(*args: Any, stream: Any = None) -> None:
            names = self.kernel.arg_names
            if len(args) < len(names):  # before Triton 3.3, constexprs were left out
                names = [name for name in names if name not in self.constants]
            self.kernel[grid](**dict(zip(names, args)) | self.constants)

        return launch
