"""xpu, kunlunxin and cuda: the user's own Triton and driver, on a real device."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton

from xnb.errors import XnbError
from xnb.records import Json
from xnb.targets.backends import intel
from xnb.targets.backends.base import Backend, Refusal, hash_compiler
from xnb.targets.backends.standin import HostMode


def _cuda_metrics(kernel: Any) -> Json:
    return {"registers": kernel.n_regs, "spill_bytes": 4 * kernel.n_spills}


def _intel_metrics(kernel: Any) -> Json:
    simd, mode = intel.warp_size(kernel.metadata), kernel.metadata.grf_mode
    spill = intel.dialect().spill_bytes(kernel.n_spills, simd)
    metrics = {"spill_bytes": spill, "simd_lanes": simd}
    if mode != "auto":  # there the driver does not say what the compiler chose
        metrics["grf_count"] = kernel.n_regs or 128  # n_regs is the mode, and 0 the default
    if mode == "default" or not isinstance(mode, str):  # up to 3.5 the default is a tuple
        metrics["rebuilt"] = int(kernel.n_regs > 128)
    return metrics | ({"rebuilt_spill_bytes": spill} if metrics.get("rebuilt") else {})


@dataclass(frozen=True)
class Vendor:
    torch_device: str
    visibility: str  # the variable that narrows a process to one device
    metrics: Callable[[Any], Json] | None
    builds_on_load: bool  # the slow part of compiling is the driver's, which caches it
    has_events: bool


VENDORS = {
    "cuda": Vendor("cuda", "CUDA_VISIBLE_DEVICES", _cuda_metrics, False, True),
    "xpu": Vendor("xpu", "ZE_AFFINITY_MASK", _intel_metrics, True, False),
    # Its driver reports 0 registers and 0 spills for every kernel.
    "kunlunxin": Vendor("cuda", "CUDA_VISIBLE_DEVICES", None, False, False),
}


def vendor_of(target: Any) -> str | None:
    """Both Intel and Kunlunxin call their back end xpu; only Intel's arch is a dict."""
    if target.backend == "xpu":
        return "xpu" if isinstance(target.arch, dict) else "kunlunxin"
    return "cuda" if target.backend == "cuda" else None


def _find_vendor() -> str:
    if not any(
        hasattr(torch, gpu) and getattr(torch, gpu).is_available() for gpu in ("cuda", "xpu")
    ):
        raise XnbError(f"torch {torch.__version__} sees no GPU")
    target = triton.runtime.driver.active.get_current_target()
    name = vendor_of(target)
    if name is None or not getattr(torch, VENDORS[name].torch_device).is_available():
        raise XnbError(f"Triton's back end is {target.backend}, which has no device that xnb knows")
    return name


def detect() -> Json:
    try:
        return {"vendor": _find_vendor()}
    except Exception:  # each vendor's stack fails in its own way when its device is absent
        return {"vendor": None}


class Live(Backend):
    def __init__(self, setup: Json, announce: Callable[..., None]) -> None:
        super().__init__(setup, announce)
        self.name = setup["name"]
        threading.Thread(target=hash_compiler, daemon=True).start()  # while the device opens
        try:
            found = _find_vendor()
        except XnbError as error:
            raise XnbError(f"{error}. `xnb doctor` lists the targets that work here.") from None
        if found != self.name:
            raise XnbError(f"the device here is {found}. Use the target {found}.")
        self.vendor = VENDORS[self.name]
        self.gpu = getattr(torch, self.vendor.torch_device)
        self.device = self.vendor.torch_device if self.runs else "cpu"
        self._filler: torch.Tensor | None = None
        if not self.is_healthy():
            raise XnbError("the device does not compute. Reset it, and the same call resumes.")

    def describe(self) -> Json:
        properties = self.gpu.get_device_properties(0)
        arch = triton.runtime.driver.active.get_current_target().arch
        facts = {"gpu": properties.name, "driver": getattr(properties, "driver_version", None)}
        if hasattr(properties, "has_fp64"):
            facts["fp64"] = "yes" if properties.has_fp64 else "no"
        return {
            "device": properties.name,
            "devices": self._device_switches(),
            "settings": {"arch": arch} if isinstance(arch, int) else {},  # for compiling ahead
            "environment": {name: value for name, value in facts.items() if value},
        }

    def _device_switches(self) -> list[Json | None]:
        """For each visible device, the environment that makes it a worker's only one."""
        count = self.gpu.device_count()
        if count == 1 or "ONEAPI_DEVICE_SELECTOR" in os.environ:  # that one renumbers them
            return [None]
        listed = os.environ.get(self.vendor.visibility, "").split(",")
        names = listed[:count] if len(listed) >= count else map(str, range(count))
        first = self.gpu.get_device_properties(0).name  # one picture should be of one model
        return [
            {self.vendor.visibility: name.strip()}
            for index, name in enumerate(names)
            if self.gpu.get_device_properties(index).name == first
        ]

    def option_names(self) -> set[str]:
        return super().option_names() | set(intel.WARP_SIZE_NAMES if self.name == "xpu" else ())

    def check_launch(self, function: Any, arguments: list[Any], options: Json) -> Json:
        on_host = (a for a in arguments if isinstance(a, torch.Tensor) and a.device.type == "cpu")
        if self.runs and not all(tensor.is_pinned() for tensor in on_host):
            raise Refusal(
                "cpu_tensor",
                f"{function.__name__} was given a tensor on the CPU, but the target is "
                f"{self.name}. Create it with the `device` that make_inputs receives, or with "
                "an input's .device.",
                "runtime_error",
            )
        if self.name == "xpu":
            return intel.dialect().respell(options, function.arg_names)
        return options

    def load(self, kernel: Any) -> None:
        super().load(kernel)
        if self.vendor.metrics:
            raw = {"n_regs": kernel.n_regs, "n_spills": kernel.n_spills}
            self.watch.current.metrics |= raw | self.vendor.metrics(kernel)

    def timed(self, launch: Callable[[], Any]) -> float:
        if not self.vendor.has_events:
            self.synchronize()
            return super().timed(launch)
        if self._filler is None:
            self._filler = torch.zeros(128 << 20, dtype=torch.int8, device=self.device)
        start, end = self.gpu.Event(enable_timing=True), self.gpu.Event(enable_timing=True)
        self._filler.zero_()  # empties the cache
        self.gpu._sleep(2_000_000)  # cycles: keeps the GPU busy while Python launches
        start.record()
        launch()
        end.record()
        self.synchronize()
        return start.elapsed_time(end)

    def synchronize(self) -> None:
        self.gpu.synchronize()

    def is_healthy(self) -> bool:
        try:
            values = torch.arange(64, dtype=torch.float32)
            return torch.equal((values.to(self.device) + 1).cpu(), values + 1)
        except Exception:  # any failure is the answer
            return False


class LiveAhead(Live):
    """Only fills the caches, on host tensors, for the worker that runs."""

    runs = False

    def tensor_mode(self) -> Any:
        return HostMode()

    def load(self, kernel: Any) -> None:
        if self.vendor.builds_on_load:
            super().load(kernel)

    def synchronize(self) -> None:
        """Nothing was launched."""

    def is_healthy(self) -> bool:
        return True
