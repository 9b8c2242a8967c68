"""Reduced from kernel 949 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [16, 32], 'N': [2, 4], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int32, out20, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v3 = tl.load(src_int32 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]))
    v9 = tl.interleave(v3, v3.to(v3.dtype))
    v10 = tl.flip(v9, 1)
    v12 = tl.permute(v10, (1, 0))
    v20 = tl.flip(v12, 1)
    tl.store(out20 + pid * 2 * N * M + tl.arange(0, 2 * N)[:, None] * M + tl.arange(0, M)[None, :], v20)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out20 = torch.zeros(2 * 2 * N * M, dtype=torch.int32, device=device)
    generated[(2,)](inputs["src_int32"], out20, M, N, num_warps=num_warps)
    return {"out20": out20}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_int32 = inputs["src_int32"].long().numpy()
    out20 = np.zeros(2 * 2 * N * M, int)
    for pid in range(2):
        v3 = src_int32[np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]]
        v9 = np.stack([v3, v3], -1).reshape(*v3.shape[:-1], -1)
        v10 = np.flip(v9, 1)
        v12 = v10.transpose((1, 0))
        v20 = np.flip(v12, 1)
        out20[pid * 2 * N * M + np.arange(0, 2 * N)[:, None] * M + np.arange(0, M)[None, :]] = v20
    return {"out20": torch.tensor(out20).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
