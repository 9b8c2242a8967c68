"""float64 that is silently computed as float32 (K7)."""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [128, 1024], "num_warps": [4]}
SIZES = [1000]
TOL = {"rtol": 1e-13, "atol": 0.0}
CHECKUP = {"BLOCK": [128]}
FAULTS = [
    {
        "id": "K7",
        "title": "float64 is computed as float32",
        "signs": ["small_error", "dtype_mismatch"],
        "injection": "downcast-fp64",
    }
]


@triton.jit
def square_plus(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(dst + at, x * x + x, mask=at < n)


def make_inputs(n, device):
    # The reference gets a copy that never left the host, in case the transfer narrows it.
    exact = 1 + torch.rand(n, dtype=torch.float64)
    return {"src": exact.to(device), "exact": exact}


def launch(inputs, BLOCK, **options):
    src = inputs["src"]
    dst = torch.empty_like(src)
    square_plus[(triton.cdiv(len(src), BLOCK),)](src, dst, len(src), BLOCK, **options)
    return dst


def reference(inputs):
    return inputs["exact"] * inputs["exact"] + inputs["exact"]
