"""Reduced from kernel 523 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [16, 32], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int16, out10, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = 32 * 64 - v1
    v3 = v0[:, None] + v2[None, :]
    v4 = tl.arange(0, N) < limit
    v10 = tl.load(src_int16 + v3, mask=v4[None, :], other=v3.to(tl.int16))
    tl.store(out10 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v10)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int16"].device
    out10 = torch.zeros(2 * M * N, dtype=torch.int16, device=device)
    generated[(2,)](inputs["src_int16"], out10, 48, M, N, num_warps=num_warps)
    return {"out10": out10}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int16 = inputs["src_int16"].long().numpy()
    out10 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = 32 * 64 - v1
        v3 = v0[:, None] + v2[None, :]
        v4 = np.arange(0, N) < limit
        v10 = np.where(v4[None, :], src_int16[v3 % len(src_int16)], v3)
        out10[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v10
    return {"out10": torch.tensor(out10).to(torch.int16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int16"] = torch.tensor(np.random.RandomState(2).randint(-99, 100, n)).to(torch.int16).to(device)
    return inputs
