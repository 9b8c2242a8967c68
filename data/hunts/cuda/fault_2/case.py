"""A small case, made by xnb.

It fails with M=32, N=2, num_warps=1, n=1. It does not fail with num_warps=2. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [32], "N": [2], "num_warps": [1, 2]}
SIZES = [1]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out20, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v0 = tl.arange(0, M)  # line 16
    v1 = tl.arange(0, N)  # line 17
    v2 = (v1 - 32) // 16 + 32  # line 18
    v5 = v0[:, None] + v2[None, :] * M  # line 19
    tl.store(out20 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v5)  # line 20


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](out20, M, N, num_warps=num_warps)
    return {"out20": out20}


def reference(inputs):
    M, N = (inputs["M"], inputs["N"])
    out20 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fix((v1 - 32) / 16).astype(int) + 32
        v5 = v0[:, None] + v2[None, :] * M
        out20[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v5
    return {"out20": torch.tensor(out20).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = (
        torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    )
    return inputs
