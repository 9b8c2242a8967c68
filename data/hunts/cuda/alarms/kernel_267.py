"""Reduced from kernel 267 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [32, 64], 'N': [16, 32], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out14, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = (v0 - 32) // 4 + 32
    v3 = (v0[:, None, None] * N + v1[None, :, None]) * 2 + tl.arange(0, 2)[None, None, :]
    v4 = (v2[:, None, None] * N + v1[None, :, None]) * 2 + tl.arange(0, 2)[None, None, :]
    v14 = tl.gather(v4, v3 & ((M) - 1), 0)
    tl.store(out14 + pid * M * N * 2 + tl.arange(0, M)[:, None, None] * 2 * N + tl.arange(0, N)[None, :, None] * 2 + tl.arange(0, 2)[None, None, :], v14)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out14 = torch.zeros(2 * M * N * 2, dtype=torch.int32, device=device)
    generated[(2,)](out14, M, N, num_warps=num_warps)
    return {"out14": out14}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out14 = np.zeros(2 * M * N * 2, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fix((v0 - 32) / 4).astype(int) + 32
        v3 = (v0[:, None, None] * N + v1[None, :, None]) * 2 + np.arange(0, 2)[None, None, :]
        v4 = (v2[:, None, None] * N + v1[None, :, None]) * 2 + np.arange(0, 2)[None, None, :]
        v14 = np.take_along_axis(v4, v3 & ((M) - 1), 0)
        out14[pid * M * N * 2 + np.arange(0, M)[:, None, None] * 2 * N + np.arange(0, N)[None, :, None] * 2 + np.arange(0, 2)[None, None, :]] = v14
    return {"out14": torch.tensor(out14).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
