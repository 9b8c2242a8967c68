"""Reduced from kernel 322 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [16, 32], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int32, out9, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v2 = tl.load(src_int32 + (tl.arange(0, N)))
    v3 = (v0 - 16) // 16 + 16
    v4 = v3[:, None] + v2[None, :] * M
    v9 = v4.to(tl.float16)
    tl.store(out9 + pid * M * N + tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M, v9)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out9 = torch.zeros(2 * M * N, dtype=torch.float16, device=device)
    generated[(2,)](inputs["src_int32"], out9, M, N, num_warps=num_warps)
    return {"out9": out9}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_int32 = inputs["src_int32"].long().numpy()
    out9 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v2 = src_int32[np.arange(0, N)]
        v3 = np.fix((v0 - 16) / 16).astype(int) + 16
        v4 = v3[:, None] + v2[None, :] * M
        v9 = v4.astype(int)
        out9[pid * M * N + np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M] = v9
    return {"out9": torch.tensor(out9).to(torch.float16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
