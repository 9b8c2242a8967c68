"""Reduced from kernel 625 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [8, 16], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out16, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v12 = tl.full((M, N), 4, tl.int8)
    v15 = tl.interleave(v12, v12.to(v12.dtype))
    v16 = tl.flip(v15, 1)
    tl.store(out16 + pid * M * 2 * N + tl.arange(0, M)[:, None] * 2 * N + tl.arange(0, 2 * N)[None, :], v16)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out16 = torch.zeros(2 * M * 2 * N, dtype=torch.int8, device=device)
    generated[(2,)](out16, M, N, num_warps=num_warps)
    return {"out16": out16}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out16 = np.zeros(2 * M * 2 * N, int)
    for pid in range(2):
        v12 = np.full((M, N), 4)
        v15 = np.stack([v12, v12], -1).reshape(*v12.shape[:-1], -1)
        v16 = np.flip(v15, 1)
        out16[pid * M * 2 * N + np.arange(0, M)[:, None] * 2 * N + np.arange(0, 2 * N)[None, :]] = v16
    return {"out16": torch.tensor(out16).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
