"""A small case, made by xnb.

It fails with M=2, N=32, num_warps=1, n=1. It does not fail with N=16. The comments give the
lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [2], "N": [16, 32], "num_warps": [1]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out6, M: tl.constexpr, N: tl.constexpr):
    v6 = tl.minimum(tl.arange(0, M), 16)[:, None] + tl.arange(0, N) >= 32  # lines 16, 17, 18, 19, 20
    tl.store(out6 + tl.arange(0, M)[:, None] * N + tl.arange(0, N), v6)  # line 21


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out6 = torch.zeros(2 * M * N, dtype=torch.int8, device=device)
    generated[(1,)](out6, M, N, num_warps=num_warps)
    return {"out6": out6}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs
