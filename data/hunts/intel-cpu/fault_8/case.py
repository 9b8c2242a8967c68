"""A small case, made by xnb.

It fails with M=4, N=8, num_warps=1, n=1. It does not fail with num_warps=2. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [4], "N": [8], "num_warps": [1, 2]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out16, M: tl.constexpr, N: tl.constexpr):
    v12 = tl.full((M, N), 4, tl.int8)  # line 16
    v16 = tl.flip(tl.interleave(v12, v12), 1)  # lines 17, 18
    tl.store(out16 + tl.arange(0, M)[:, None] * 2 + tl.arange(0, 2 * N), v16)  # line 19


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out16 = torch.zeros(2 * M * 2 * N, dtype=torch.int8, device=device)
    generated[(1,)](out16, M, N, num_warps=num_warps)
    return {"out16": out16}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs
