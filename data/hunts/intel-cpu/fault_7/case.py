"""A small case, made by xnb.

It fails with M=1, N=1, num_warps=1, n=1. The comments give the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [1], "N": [1], "num_warps": [1]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_bfloat16, out46, out50, M: tl.constexpr, N: tl.constexpr):
    v43 = tl.load(src_bfloat16 + tl.arange(0, M))[None, :]  # lines 16, 18
    v44 = tl.abs(v43)  # line 19
    tl.store(out46 + tl.arange(0, M)[:, None], v43)  # line 20
    tl.store(out50 + tl.arange(0, M)[:, None], v44)  # line 21


def launch(inputs, M, N, num_warps):
    device = inputs["src_bfloat16"].device
    out46 = torch.zeros(2 * M * M, dtype=torch.bfloat16, device=device)
    out50 = torch.zeros(2 * M * M, dtype=torch.bfloat16, device=device)
    generated[(1,)](inputs["src_bfloat16"], out46, out50, M, N, num_warps=num_warps)
    return {"out46": out46}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_bfloat16"] = (
        torch.tensor(np.random.RandomState(6).randint(-7, 8, n)).to(torch.bfloat16).to(device)
    )
    return inputs
