"""Reduced from kernel 74 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [2, 4], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out20, out11, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v7 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :] < limit
    v9 = tl.load(src_float32 + (tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]))
    v10 = tl.where(v7, v9, 0)
    v11 = v10
    if tl.max(v10) > pid * 100:
        v19 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
        tl.store(out20 + pid * M * N + tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M, v11)
        v11 = (v11 + v19.to(tl.float32)).to(v11.dtype)
    tl.store(out11 + pid * M * N + tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M, v11)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out20 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    out11 = torch.zeros(2 * M * N, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out20, out11, 48, M, N, num_warps=num_warps)
    return {"out20": out20, "out11": out11}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out20 = np.zeros(2 * M * N, int)
    out11 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v7 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :] < limit
        v9 = src_float32[np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]]
        v10 = np.where(v7, v9, 0)
        v11 = v10
        if v10.max() > pid * 100:
            v19 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
            out20[pid * M * N + np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M] = v11
            v11 = v11 + v19
        out11[pid * M * N + np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M] = v11
    return {"out20": torch.tensor(out20).to(torch.float32), "out11": torch.tensor(out11).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
