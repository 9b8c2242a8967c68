"""Reduced from kernel 1139 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [32, 64], 'N': [16, 32], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out6, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = tl.minimum(v0, 16)
    v5 = v2[:, None] + v1[None, :]
    v6 = v5 >= 32
    tl.store(out6 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v6)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out6 = torch.zeros(2 * M * N, dtype=torch.int8, device=device)
    generated[(2,)](out6, M, N, num_warps=num_warps)
    return {"out6": out6}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out6 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.minimum(v0, 16)
        v5 = v2[:, None] + v1[None, :]
        v6 = v5 >= 32
        out6[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v6
    return {"out6": torch.tensor(out6).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
