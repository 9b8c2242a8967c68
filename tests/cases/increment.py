"""A correct `x += 1`, by each way there is to launch a kernel. Two launches make it wrong."""

import torch
import triton
import triton.language as tl

SIZES = [64]


@triton.jit
def increment(x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, offsets < n) + 1, offsets < n)


def launch_compiled(kernel, grid, x, n):
    constants = [] if triton.__version__ < "3.3" else [16]
    kernel[(*grid, 1, 1)](x, n, *constants)


class Entry(triton.KernelInterface):
    """As FlagGems' libentry: it keeps kernels by their arguments alone, and launches them itself."""

    def __init__(self, fn):
        self.fn, self.arg_names, self.kernel_cache = fn, fn.arg_names, ({},)

    def run(self, x, n, grid, **named):
        if n in self.kernel_cache[0]:
            launch_compiled(self.kernel_cache[0][n], grid, x, n)
        else:
            self.kernel_cache[0][n] = self.fn.run(x, n, grid=grid, **named)


entry = Entry(increment)


def make_inputs(n, device):
    return torch.arange(n, dtype=torch.float32, device=device)


def launch(x, way="tuple", **options):
    n = len(x)
    grid = (triton.cdiv(n, 16),)
    if way == "tuple":
        increment[grid](x, n, BLOCK=16, **options)
    elif way == "function":
        increment[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, BLOCK=16, **options)
    elif way == "positional":
        increment[grid](x, n, 16)
    elif way == "compiled":
        launch_compiled(increment.warmup(x, n, BLOCK=16, grid=grid, **options), grid, x, n)
    elif way == "entry":
        entry[grid](x, n, BLOCK=16, **options)
    return x


def reference(x):
    return x + 1
