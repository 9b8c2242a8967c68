"""Reduced from kernel 672 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [8, 16], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int8, out276, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v3 = tl.arange(0, N)[:, None] * M + tl.arange(0, M)[None, :]
    v4 = v3 < limit
    v276 = tl.load(src_int8 + v3, mask=v4, other=-7)
    tl.store(out276 + pid * N * M + tl.arange(0, N)[:, None] * M + tl.arange(0, M)[None, :], v276)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int8"].device
    out276 = torch.zeros(2 * N * M, dtype=torch.int8, device=device)
    generated[(2,)](inputs["src_int8"], out276, 48, M, N, num_warps=num_warps)
    return {"out276": out276}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int8 = inputs["src_int8"].long().numpy()
    out276 = np.zeros(2 * N * M, int)
    for pid in range(2):
        v3 = np.arange(0, N)[:, None] * M + np.arange(0, M)[None, :]
        v4 = v3 < limit
        v276 = np.where(v4, src_int8[v3 % len(src_int8)], -7)
        out276[pid * N * M + np.arange(0, N)[:, None] * M + np.arange(0, M)[None, :]] = v276
    return {"out276": torch.tensor(out276).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int8"] = torch.tensor(np.random.RandomState(0).randint(-39, 40, n)).to(torch.int8).to(device)
    return inputs
