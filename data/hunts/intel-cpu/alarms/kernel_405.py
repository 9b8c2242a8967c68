"""Reduced from kernel 405 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [2, 4], 'N': [128, 256], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out11, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v5 = tl.load(src_float32 + (tl.arange(0, M)))
    v6 = tl.cumsum(v5, 0, reverse=True)
    v7 = tl.flip(v6, 0)
    v8 = tl.cumsum(v7, 0)
    v9 = tl.flip(v8, 0)
    tl.store(out11 + pid * M + tl.arange(0, M), v9)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out11 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out11, M, N, num_warps=num_warps)
    return {"out11": out11}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_float32 = inputs["src_float32"].long().numpy()
    out11 = np.zeros(2 * M, int)
    for pid in range(2):
        v5 = src_float32[np.arange(0, M)]
        v6 = np.flip(np.flip(v5, 0).cumsum(0), 0)
        v7 = np.flip(v6, 0)
        v8 = np.cumsum(v7, 0)
        v9 = np.flip(v8, 0)
        out11[pid * M + np.arange(0, M)] = v9
    return {"out11": torch.tensor(out11).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
