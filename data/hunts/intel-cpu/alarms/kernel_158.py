"""Reduced from kernel 158 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [32, 64], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_uint8, out7, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = (v0 - 32) % 16 + 16
    v5 = v2[:, None] + v1[None, :] * M
    v7 = tl.load(src_uint8 + v5)
    tl.store(out7 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v7)


def launch(inputs, M, N, num_warps):
    device = inputs["src_uint8"].device
    out7 = torch.zeros(2 * M * N, dtype=torch.uint8, device=device)
    generated[(2,)](inputs["src_uint8"], out7, M, N, num_warps=num_warps)
    return {"out7": out7}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_uint8 = inputs["src_uint8"].long().numpy()
    out7 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fmod(v0 - 32, 16) + 16
        v5 = v2[:, None] + v1[None, :] * M
        v7 = src_uint8[v5]
        out7[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v7
    return {"out7": torch.tensor(out7).to(torch.uint8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_uint8"] = torch.tensor(np.random.RandomState(1).randint(0, 100, n)).to(torch.uint8).to(device)
    return inputs
