"""Reduced from kernel 348 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [32, 64], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out44, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v3 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    v40 = tl.zeros((M,), tl.float32)
    for step40 in range(limit // 16):
        v40 += tl.sum(tl.load(src_float32 + v3 + step40 * N), 1)
    v44 = tl.sort(v40)
    tl.store(out44 + pid * M + tl.arange(0, M), v44)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out44 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out44, 48, M, N, num_warps=num_warps)
    return {"out44": out44}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out44 = np.zeros(2 * M, int)
    for pid in range(2):
        v3 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
        v40 = np.zeros(M, int)
        for step40 in range(limit // 16):
            v40 = v40 + src_float32[v3 + step40 * N].sum(1)
        v44 = np.sort(v40)
        out44[pid * M + np.arange(0, M)] = v44
    return {"out44": torch.tensor(out44).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
