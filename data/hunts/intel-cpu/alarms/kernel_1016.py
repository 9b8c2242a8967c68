"""Reduced from kernel 1016 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [2, 4], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out15, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = v0[:, None] + v1[None, :]
    v15 = tl.zeros((M,), tl.float32)
    for step15 in range(limit // 16):
        v15 += tl.sum(tl.load(src_float32 + v2 + step15 * N), 1)
    tl.store(out15 + pid * M + tl.arange(0, M), v15)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out15 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out15, 48, M, N, num_warps=num_warps)
    return {"out15": out15}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out15 = np.zeros(2 * M, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = v0[:, None] + v1[None, :]
        v15 = np.zeros(M, int)
        for step15 in range(limit // 16):
            v15 = v15 + src_float32[v2 + step15 * N].sum(1)
        out15[pid * M + np.arange(0, M)] = v15
    return {"out15": torch.tensor(out15).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
