"""Reduced from kernel 449 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [64, 128], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int16, out4, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v1 = tl.arange(0, N)
    v3 = tl.arange(0, N) < limit
    v4 = tl.load(src_int16 + v1, mask=v3, other=-9)
    tl.store(out4 + pid * N + tl.arange(0, N), v4)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int16"].device
    out4 = torch.zeros(2 * N, dtype=torch.int16, device=device)
    generated[(2,)](inputs["src_int16"], out4, 48, M, N, num_warps=num_warps)
    return {"out4": out4}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int16 = inputs["src_int16"].long().numpy()
    out4 = np.zeros(2 * N, int)
    for pid in range(2):
        v1 = np.arange(0, N)
        v3 = np.arange(0, N) < limit
        v4 = np.where(v3, src_int16[v1 % len(src_int16)], -9)
        out4[pid * N + np.arange(0, N)] = v4
    return {"out4": torch.tensor(out4).to(torch.int16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int16"] = torch.tensor(np.random.RandomState(2).randint(-99, 100, n)).to(torch.int16).to(device)
    return inputs
