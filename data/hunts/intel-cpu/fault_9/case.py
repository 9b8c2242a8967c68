"""A small case, made by xnb.

It fails with M=2, N=32, num_warps=1, n=1. It does not fail with num_warps=8. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [2], "N": [32], "num_warps": [1, 8]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out34, M: tl.constexpr, N: tl.constexpr):
    v7 = tl.cumsum(tl.arange(0, 1)[:, None] * N, 0)  # lines 17, 18
    tl.store(out34 + tl.arange(0, M)[:, None] + tl.arange(0, N) * M, v7)  # lines 19, 20


def launch(inputs, M, N, num_warps):
    device = inputs["src_uint8"].device
    out34 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(1,)](out34, M, N, num_warps=num_warps)
    return {"out34": out34}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_uint8"] = (
        torch.tensor(np.random.RandomState(1).randint(0, 100, n)).to(torch.uint8).to(device)
    )
    return inputs
