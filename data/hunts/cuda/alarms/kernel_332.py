"""Reduced from kernel 332 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [16, 32], 'N': [16, 32], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int16, out6, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v4 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    v5 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :] < limit
    v6 = tl.load(src_int16 + v4, mask=v5, other=-5)
    tl.store(out6 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v6)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int16"].device
    out6 = torch.zeros(2 * M * N, dtype=torch.int16, device=device)
    generated[(2,)](inputs["src_int16"], out6, 48, M, N, num_warps=num_warps)
    return {"out6": out6}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int16 = inputs["src_int16"].long().numpy()
    out6 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v4 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
        v5 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :] < limit
        v6 = np.where(v5, src_int16[v4 % len(src_int16)], -5)
        out6[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v6
    return {"out6": torch.tensor(out6).to(torch.int16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int16"] = torch.tensor(np.random.RandomState(2).randint(-99, 100, n)).to(torch.int16).to(device)
    return inputs
