"""Reduced from kernel 144 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [32, 64], 'N': [2, 4], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out20, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = (v1 - 32) // 16 + 32
    v5 = v0[:, None] + v2[None, :] * M
    tl.store(out20 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v5)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](out20, M, N, num_warps=num_warps)
    return {"out20": out20}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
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
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
