"""A small case, made by xnb.

It fails with M=64, N=1, num_warps=1, n=1. It does not fail with num_warps=2. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [64], "N": [1], "num_warps": [1, 2]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out2, M: tl.constexpr, N: tl.constexpr):
    tl.store(out2 + tl.arange(0, M), (tl.arange(0, M) - 32) // 16)  # lines 16, 17, 18


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out2 = torch.zeros(2 * M, dtype=torch.int32, device=device)
    generated[(1,)](out2, M, N, num_warps=num_warps)
    return {"out2": out2}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs
