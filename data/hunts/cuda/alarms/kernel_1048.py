"""Reduced from kernel 1048 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [128, 256], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out50, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v2 = tl.arange(0, N)
    v4 = 4 * 64 - v2
    v5 = v0[:, None] + v4[None, :]
    v50 = tl.load(src_float32 + v5)
    tl.store(out50 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v50)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out50 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out50, M, N, num_warps=num_warps)
    return {"out50": out50}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_float32 = inputs["src_float32"].long().numpy()
    out50 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v2 = np.arange(0, N)
        v4 = 4 * 64 - v2
        v5 = v0[:, None] + v4[None, :]
        v50 = src_float32[v5]
        out50[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v50
    return {"out50": torch.tensor(out50).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
