"""The targets `xpu`, `kunlunxin` and `cuda`: the user's own Triton and driver, on a real device."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from xnb.model.errors import XnbError
from xnb.model.jobs import Device
from xnb.model.records import Metrics
from xnb.model.vendors import Vendor
from xnb.worker.backends import intel
from xnb.worker.backends.base import Backend
from xnb.worker.backends.intel import Keywords
from xnb.worker.backends.standin import HostMode
from xnb.worker.detect import open_gpu
from xnb.worker.overrides import own_work
from xnb.worker.patching import around
from xnb.worker.refusal import Refusal


def _resource_metrics(vendor: Vendor, kernel: Any) -> Metrics:
    if vendor.spill_unit is None:
        return {}
    raw = {"n_regs": kernel.n_regs, "n_spills": kernel.n_spills}
    if vendor.spill_unit == "dwords":
        return raw | {"registers": kernel.n_regs, "spill_bytes": 4 * kernel.n_spills}
    return raw | _intel_metrics(kernel)


def _intel_metrics(kernel: Any) -> Metrics:
    simd, mode = intel.warp_size(kernel.metadata), kernel.metadata.grf_mode
    spill = intel.dialect().spill_bytes(kernel.n_spills, simd)
    metrics: Metrics = {"simd_lanes": simd}
    if mode != "auto":  # there the driver does not say what the compiler chose
        metrics["grf_count"] = kernel.n_regs or 128  # n_regs is the mode, and 0 the default
    if mode == "default" or not isinstance(mode, str):  # up to 3.5 the default is a tuple
        metrics["rebuilt"] = int(kernel.n_regs > 128)
    if spill is not None:
        metrics["spill_bytes"] = spill
        if metrics.get("rebuilt"):
            metrics["rebuilt_spill_bytes"] = spill
    return metrics


class Live(Backend):
    def open(self) -> None:
        if self.setup.scratch:
            intel.build_helpers_in_turn(Path(self.setup.scratch))
        try:
            self.vendor = open_gpu()
        except XnbError as error:
            raise XnbError(f"{error}. `xnb doctor` lists the targets that work here.") from None
        if self.vendor is not self.abilities.vendor:
            found = self.vendor.name
            raise XnbError(f"the device here is {found}. Use the target {found}.")
        self.gpu = getattr(torch, self.vendor.torch_device)
        self.device = self.vendor.torch_device if self.runs else "cpu"
        self._filler: torch.Tensor | None = None
        if not self.is_healthy():
            raise XnbError("the device does not compute. Reset it, and the same call resumes.")

    def describe(self) -> Device:
        properties = self.gpu.get_device_properties(0)
        arch = triton.runtime.driver.active.get_current_target().arch
        facts = {"gpu": properties.name, "driver": getattr(properties, "driver_version", None)}
        if hasattr(properties, "has_fp64"):
            facts["fp64"] = "yes" if properties.has_fp64 else "no"
        if self.vendor.has_grf_modes:
            facts |= intel.dialect().guesses("grf_modes", "spill_unit")
        return Device(
            name=properties.name,
            selectors=self._selectors(),
            arch=arch if isinstance(arch, int) else None,
            environment={name: str(value) for name, value in facts.items() if value},
        )

    def _selectors(self) -> list[dict[str, str]]:
        count = self.gpu.device_count()
        if count == 1 or "ONEAPI_DEVICE_SELECTOR" in os.environ:  # that one renumbers them
            return [{}]
        variable = self.vendor.visibility[0]
        listed = os.environ.get(variable, "").split(",")
        names = listed[:count] if len(listed) >= count else map(str, range(count))
        first = self.gpu.get_device_properties(0).name  # one picture should be of one model
        return [
            {variable: name.strip()}
            for index, name in enumerate(names)
            if self.gpu.get_device_properties(index).name == first
        ]

    def seed_torch(self) -> None:
        super().seed_torch()
        self.gpu.manual_seed_all(0)

    def check_launch(self, function: Any, arguments: list[Any], options: Keywords) -> Keywords:
        on_host = (a for a in arguments if isinstance(a, torch.Tensor) and a.device.type == "cpu")
        if self.runs and not all(tensor.is_pinned() for tensor in on_host):
            raise Refusal(
                "cpu_tensor",
                f"{function.__name__} was given a tensor on the CPU, but the target is "
                f"{self.vendor.name}. Create it with an input's .device, or in a case with the "
                "`device` that make_inputs receives.",
                "runtime_error",
            )
        return super().check_launch(function, arguments, options)

    def load(self, kernel: Any) -> None:
        super().load(kernel)
        self.watch.current.metrics |= _resource_metrics(self.vendor, kernel)

    def timed(self, launch: Callable[[], Any]) -> float:
        if not self.vendor.has_events:
            self.synchronize()
            return super().timed(launch)
        if self._filler is None:
            self._filler = torch.zeros(128 << 20, dtype=torch.int8, device=self.device)
        with own_work():
            self._filler.zero_()  # empties the cache
        start, end = self.gpu.Event(enable_timing=True), self.gpu.Event(enable_timing=True)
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

    def install(self) -> None:
        super().install()
        # Launch code hands its tensors' device to torch.xpu.device and its kin, which refuse a CPU.
        for module in (self.gpu, getattr(self.gpu, "memory", None)):
            if module and hasattr(module, "_get_device_index"):
                around(module, "_get_device_index")(self._index_of)

    def _index_of(self, plain: Any, device: Any, *args: Any, **options: Any) -> int:
        is_host = str(device).startswith("cpu")
        return self.gpu.current_device() if is_host else plain(device, *args, **options)

    def tensor_mode(self) -> Any:
        return HostMode()

    def load(self, kernel: Any) -> None:
        if self.vendor.builds_on_load:
            super().load(kernel)

    def synchronize(self) -> None:
        """Wait for nothing, since nothing was launched."""

    def is_healthy(self) -> bool:
        return True
