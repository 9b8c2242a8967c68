"""Reduced from kernel 478 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [16, 32], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int32, out10, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = v1 % (4 << (v1 // 4 & 3))
    v5 = v0[:, None] + v2[None, :]
    v6 = tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M < limit
    v10 = tl.load(src_int32 + v5, mask=v6, other=-9)
    tl.store(out10 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v10)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out10 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](inputs["src_int32"], out10, 48, M, N, num_warps=num_warps)
    return {"out10": out10}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int32 = inputs["src_int32"].long().numpy()
    out10 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fmod(v1, 4 << (np.fix(v1 / 4).astype(int) & 3))
        v5 = v0[:, None] + v2[None, :]
        v6 = np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M < limit
        v10 = np.where(v6, src_int32[v5 % len(src_int32)], -9)
        out10[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v10
    return {"out10": torch.tensor(out10).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
