"""A small case, made by xnb.

It fails with M=2, N=32, num_warps=1, n=64. It does not fail with num_warps=16. The comments
give the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [2], "N": [32], "num_warps": [1, 16]}
SIZES = [64]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out44, limit, M: tl.constexpr, N: tl.constexpr):
    v40 = tl.zeros((M,), tl.float32)  # line 17
    for step40 in range(limit):  # line 18
        v40 += tl.sum(tl.load(src_float32 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N))), 1)  # lines 16, 19
    tl.store(out44 + tl.arange(0, M), tl.sort(v40))  # lines 20, 21


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out44 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(1,)](inputs["src_float32"], out44, 48, M, N, num_warps=num_warps)
    return {"out44": out44}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = (
        torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    )
    return inputs
