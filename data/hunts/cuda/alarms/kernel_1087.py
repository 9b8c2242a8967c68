"""Reduced from kernel 1087 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [16, 32], 'N': [32, 64], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def generated(src_uint8, src_int32, out50, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v5 = tl.load(src_int32 + (tl.arange(0, M)[:, None] * 1 + tl.arange(0, 1)[None, :]))
    v7 = tl.associative_scan(v5, 0, larger)
    v47 = tl.load(src_uint8 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]))
    v50 = v7 - v47.to(tl.int32)
    tl.store(out50 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v50)


def launch(inputs, M, N, num_warps):
    device = inputs["src_uint8"].device
    out50 = torch.zeros(2 * M * N, dtype=torch.int32, device=device)
    generated[(2,)](inputs["src_uint8"], inputs["src_int32"], out50, M, N, num_warps=num_warps)
    return {"out50": out50}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_uint8 = inputs["src_uint8"].long().numpy()
    src_int32 = inputs["src_int32"].long().numpy()
    out50 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v5 = src_int32[np.arange(0, M)[:, None] * 1 + np.arange(0, 1)[None, :]]
        v7 = np.maximum.accumulate(v5, 0)
        v47 = src_uint8[np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]]
        v50 = v7 - v47
        out50[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v50
    return {"out50": torch.tensor(out50).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_uint8"] = torch.tensor(np.random.RandomState(1).randint(0, 100, n)).to(torch.uint8).to(device)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
