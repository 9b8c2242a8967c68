"""A small case, made by xnb.

It fails with M=16, N=4, num_warps=1, n=64. It does not fail with num_warps=8. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [16], "N": [4], "num_warps": [1, 8]}
SIZES = [64]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int8, out7, limit, M: tl.constexpr, N: tl.constexpr):
    v2 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)  # line 16
    v4 = tl.arange(0, M)[:, None] * N < limit  # line 17
    v7 = tl.load(src_int8 + v2, mask=v4, other=-2)  # line 18
    tl.store(out7 + tl.arange(0, M)[:, None] * N + tl.arange(0, N), v7)  # line 19


def launch(inputs, M, N, num_warps):
    device = inputs["src_int8"].device
    out7 = torch.zeros(2 * M * N, dtype=torch.int8, device=device)
    generated[(1,)](inputs["src_int8"], out7, 48, M, N, num_warps=num_warps)
    return {"out7": out7}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int8"] = (
        torch.tensor(np.random.RandomState(0).randint(-39, 40, n)).to(torch.int8).to(device)
    )
    return inputs
