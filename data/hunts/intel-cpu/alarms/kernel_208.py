"""Reduced from kernel 208 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int8, out7, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v2 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    v4 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :] < limit
    v7 = tl.load(src_int8 + v2, mask=v4, other=-2)
    tl.store(out7 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v7)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int8"].device
    out7 = torch.zeros(2 * M * N, dtype=torch.int8, device=device)
    generated[(2,)](inputs["src_int8"], out7, 48, M, N, num_warps=num_warps)
    return {"out7": out7}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_int8 = inputs["src_int8"].long().numpy()
    out7 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v2 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
        v4 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :] < limit
        v7 = np.where(v4, src_int8[v2 % len(src_int8)], -2)
        out7[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v7
    return {"out7": torch.tensor(out7).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int8"] = torch.tensor(np.random.RandomState(0).randint(-39, 40, n)).to(torch.int8).to(device)
    return inputs
