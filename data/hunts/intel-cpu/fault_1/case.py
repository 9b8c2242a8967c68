"""A small case, made by xnb.

It fails with M=16, N=2, num_warps=1, n=32. It does not fail with num_warps=8. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [16], "N": [2], "num_warps": [1, 8]}
SIZES = [32]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out20, out11, limit, M: tl.constexpr, N: tl.constexpr):
    v7 = 0 < limit  # line 16
    v9 = tl.load(src_float32 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)))  # line 17
    v10 = tl.where(v7, v9, 0)  # line 18
    v11 = v10  # line 19
    if 0 > tl.program_id(0):  # lines 15, 20
        tl.store(out20 + tl.arange(0, M)[:, None] + tl.arange(0, N) * M, v11)  # line 22
        v11 = v11 + 0  # line 23
    tl.store(out11 + tl.arange(0, M)[:, None] + tl.arange(0, N) * M, v11)  # line 24


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    out11 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    generated[(1,)](inputs["src_float32"], out20, out11, 48, M, N, num_warps=num_warps)
    return {"out20": out20}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = (
        torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    )
    return inputs
