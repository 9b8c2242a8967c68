"""Intel GPUs, faked for workers that have this folder on PYTHONPATH.

Intel's real Triton compiles, and the CPU runs the result. What is faked follows the vendors'
sources: the shape of the target, torch's device module, and what load_binary returns.
"""

import os
import sys
import types
from pathlib import Path


def install(vendor):
    import torch

    from xnb.model.jobs import Setup
    from xnb.targets import toolchain
    from xnb.worker.backends.intel_cpu import IntelCpu
    from xnb.worker.backends.standin import HostMode

    class Device(HostMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.is_pinned:  # how host memory gets past xnb's check
                return True
            if Path(os.environ.get("FAKE_LOST", "/nothing")).exists() and func is torch.equal:
                raise RuntimeError("UR_RESULT_ERROR_DEVICE_LOST")
            return super().__torch_function__(func, types, args, kwargs)

    class Driver(IntelCpu):
        def load_binary(self, name, binary, *rest):
            built = self.build(name, binary, self._loading)
            spilling = vendor == "xpu" and self._loading.num_warps == 1
            return built, built, 256 * spilling, 4096 * spilling

    library = str(toolchain.opencl_dir() / "lib" / "libintelocl.so")
    driver = Driver(Setup("intel-cpu", "intel-cpu", settings={"library": library}))
    driver.stand_in()
    Device().__enter__()
    gpu = torch.xpu if vendor == "xpu" else torch.cuda
    masked = os.environ.get("ZE_AFFINITY_MASK")
    properties = {"name": f"Fake {vendor}"}
    properties |= {"driver_version": "1.6.35096", "has_fp64": False} if vendor == "xpu" else {}
    gpu.is_available = lambda: True
    gpu.device_count = lambda: 1 if masked or vendor != "xpu" else 2
    gpu.get_device_properties = lambda index: types.SimpleNamespace(**properties)
    torch.manual_seed = gpu.manual_seed_all = torch.default_generator.manual_seed


if {"serve", "fork", "detect"} & set(sys.orig_argv) and os.environ.get("TRITON_INTERPRET") != "1":
    install(os.environ["FAKE_VENDOR"])
