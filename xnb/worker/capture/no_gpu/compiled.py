"""What `kernel.warmup` and a launch return. Nothing is compiled until the case is swept."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xnb.worker.capture.no_gpu.card import Facts, NeedsGpu, NoSuchFact


class Uncompiled:
    """`kernel` is None for IR, which the interpreter cannot run. `built` is the real one."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, constants: dict[str, Any], built: Any = None) -> None:
        self.kernel, self.constants, self._built = kernel, constants, built
        self.name = getattr(kernel, "__name__", "kernel")
        options = {"num_warps": 4, "num_stages": 3, "num_ctas": 1} | constants
        self.metadata = Facts(**options | {"name": self.name, "shared": 0})

    def _init_handles(self) -> None:
        """Nothing is loaded."""

    def __getattr__(self, name: str) -> Any:
        if self._built is not None:
            return getattr(self._built, name)
        raise NoSuchFact(f"nothing is compiled with no GPU, so the kernel has no {name}")

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        if self.kernel is None:
            raise NeedsGpu("a kernel that was compiled from IR cannot be launched with no GPU")

        def launch(*args: Any, stream: Any = None) -> None:
            names = self.kernel.arg_names
            if len(args) < len(names):  # before Triton 3.3, constexprs were left out
                names = [name for name in names if name not in self.constants]
            self.kernel[grid](**dict(zip(names, args)) | self.constants)

        return launch
