"""A small case, made by xnb.

It fails with M=2, N=32, num_warps=1, n=128. It does not fail with num_warps=8. The comments
give the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [2], "N": [32], "num_warps": [1, 8]}
SIZES = [128]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_uint8, out7, M: tl.constexpr, N: tl.constexpr):
    v5 = ((tl.arange(0, M) - 32) % 16 + 16)[:, None] + tl.arange(0, N) * M  # lines 16, 17, 18, 19
    v7 = tl.load(src_uint8 + v5)  # line 20
    tl.store(out7 + tl.arange(0, M)[:, None] * N + tl.arange(0, N), v7)  # line 21


def launch(inputs, M, N, num_warps):
    device = inputs["src_uint8"].device
    out7 = torch.zeros(2 * M * N, dtype=torch.uint8, device=device)
    generated[(1,)](inputs["src_uint8"], out7, M, N, num_warps=num_warps)
    return {"out7": out7}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_uint8"] = (
        torch.tensor(np.random.RandomState(1).randint(0, 100, n)).to(torch.uint8).to(device)
    )
    return inputs
