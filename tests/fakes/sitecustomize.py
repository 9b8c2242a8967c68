"""Intel GPUs, faked for workers that have this folder on PYTHONPATH.

Intel's real Triton compiles, and the CPU runs the result. What is faked follows Intel's
sources: the shape of the target, torch's device module, what load_binary returns, and the
C++ helpers that Intel's driver builds.
"""

import os
import subprocess
import sys
import time
import types
from pathlib import Path


def build_helper(src, name):
    """As Intel's driver does: slowly, with no lock, and failing without the headers."""
    folder = Path(os.environ["FAKE_HELPERS"])
    if (folder / "no headers").exists():
        (folder / "main.c").write_text(src)
        subprocess.check_call(["cc", "-E", folder / "main.c"], stdout=subprocess.DEVNULL)
    if not (folder / name).exists():
        (folder / f"built by {os.getpid()}").touch()
        time.sleep(2)
        (folder / name).touch()


def install():
    import torch
    from triton.backends.intel import driver as intel_driver

    from xnb.model.jobs import Setup
    from xnb.targets import toolchain
    from xnb.worker.backends.intel_cpu import IntelCpu
    from xnb.worker.backends.standin import HostMode

    class Device(HostMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if Path(os.environ.get("FAKE_LOST", "/nothing")).exists() and func is torch.equal:
                raise RuntimeError("UR_RESULT_ERROR_DEVICE_LOST")
            return super().__torch_function__(func, types, args, kwargs)

    class Driver(IntelCpu):
        def get_current_target(self):
            if "FAKE_HELPERS" in os.environ:
                intel_driver.compile_module_from_src("#include <level_zero/absent.h>", "utils")
            return self.target

        def load_binary(self, name, binary, *rest):
            built = self.build(name, binary, self._loading)
            spilling = self._loading.num_warps == 1
            return built, built, 256 * spilling, 4096 * spilling

    library = str(toolchain.opencl_dir() / "lib" / "libintelocl.so")
    driver = Driver(Setup("intel-cpu", "intel-cpu", settings={"library": library}))
    plain_device = torch.xpu.device  # it refuses a CPU, and the stand-in's does not
    driver.stand_in()
    torch.xpu.device = plain_device
    torch.xpu._exchange_device = torch.xpu._maybe_exchange_device = lambda index: 0
    intel_driver.compile_module_from_src = build_helper
    Device().__enter__()
    # This is how host memory gets past xnb's check. The guards cannot pin theirs with no GPU.
    torch.Tensor.is_pinned = lambda _: not sys._getframe(1).f_code.co_filename.endswith("guards.py")
    gpu = torch.xpu
    properties = {"name": "Fake xpu", "driver_version": "1.6.35096", "has_fp64": False}
    gpu.is_available = lambda: True
    gpu.device_count = lambda: 1 if os.environ.get("ZE_AFFINITY_MASK") else 2
    gpu.get_device_properties = lambda index: types.SimpleNamespace(**properties)
    torch.manual_seed = gpu.manual_seed_all = torch.default_generator.manual_seed


if {"serve", "fork", "detect"} & set(sys.orig_argv) and os.environ.get("TRITON_INTERPRET") != "1":
    install()
