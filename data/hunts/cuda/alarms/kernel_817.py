"""Reduced from kernel 817 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [128, 256], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_uint8, out34, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v4 = tl.load(src_uint8 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]))
    v5 = tl.arange(0, 1)[:, None] * N + tl.arange(0, N)[None, :]
    v7 = tl.cumsum(v5, 0, reverse=True)
    v34 = tl.maximum(v7, v4.to(tl.int32))
    tl.store(out34 + pid * M * N + tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M, v34)


def launch(inputs, M, N, num_warps):
    device = inputs["src_uint8"].device
    out34 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](inputs["src_uint8"], out34, M, N, num_warps=num_warps)
    return {"out34": out34}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_uint8 = inputs["src_uint8"].long().numpy()
    out34 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v4 = src_uint8[np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]]
        v5 = np.arange(0, 1)[:, None] * N + np.arange(0, N)[None, :]
        v7 = np.flip(np.flip(v5, 0).cumsum(0), 0)
        v34 = np.maximum(v7, v4)
        out34[pid * M * N + np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M] = v34
    return {"out34": torch.tensor(out34).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_uint8"] = torch.tensor(np.random.RandomState(1).randint(0, 100, n)).to(torch.uint8).to(device)
    return inputs
