"""Reduced from kernel 222 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [2, 4], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out2, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v2 = (v0 - 32) // 16 + 32
    tl.store(out2 + pid * M + tl.arange(0, M), v2)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out2 = torch.zeros(2 * M, dtype=torch.int32, device=device)
    generated[(2,)](out2, M, N, num_warps=num_warps)
    return {"out2": out2}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out2 = np.zeros(2 * M, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v2 = np.fix((v0 - 32) / 16).astype(int) + 32
        out2[pid * M + np.arange(0, M)] = v2
    return {"out2": torch.tensor(out2).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
