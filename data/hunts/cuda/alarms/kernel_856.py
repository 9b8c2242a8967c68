"""Reduced from kernel 856 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [8, 16], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int32, out7, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v1 = tl.arange(0, N)
    v2 = (v1 - 8) // 8 + 8
    v4 = tl.load(src_int32 + (tl.arange(0, M)))
    v5 = v4[:, None] + v2[None, :]
    v7 = (v5 & 8) == 0
    tl.store(out7 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v7)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out7 = torch.zeros(2 * M * N, dtype=torch.int8, device=device)
    generated[(2,)](inputs["src_int32"], out7, M, N, num_warps=num_warps)
    return {"out7": out7}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_int32 = inputs["src_int32"].long().numpy()
    out7 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v1 = np.arange(0, N)
        v2 = np.fix((v1 - 8) / 8).astype(int) + 8
        v4 = src_int32[np.arange(0, M)]
        v5 = v4[:, None] + v2[None, :]
        v7 = (v5 & 8) == 0
        out7[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v7
    return {"out7": torch.tensor(out7).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
