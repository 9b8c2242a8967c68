"""Reduced from kernel 436 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [16, 32], 'N': [8, 16], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float16, out11, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v1 = tl.arange(0, N)
    v2 = v1 % (8 << (v1 // 4 & 3))
    v4 = v0[:, None] + v2[None, :]
    v11 = tl.load(src_float16 + v4)
    tl.store(out11 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v11)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float16"].device
    out11 = torch.zeros(2 * M * N, dtype=torch.float16, device=device)
    generated[(2,)](inputs["src_float16"], out11, M, N, num_warps=num_warps)
    return {"out11": out11}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_float16 = inputs["src_float16"].long().numpy()
    out11 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v1 = np.arange(0, N)
        v2 = np.fmod(v1, 8 << (np.fix(v1 / 4).astype(int) & 3))
        v4 = v0[:, None] + v2[None, :]
        v11 = src_float16[v4]
        out11[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v11
    return {"out11": torch.tensor(out11).to(torch.float16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float16"] = torch.tensor(np.random.RandomState(5).randint(-19, 20, n)).to(torch.float16).to(device)
    return inputs
