"""Reduced from kernel 496 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out3, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v0 = tl.arange(0, M)
    v3 = (v0 - 16) // 2 + 16
    tl.store(out3 + pid * M + tl.arange(0, M), v3)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out3 = torch.zeros(2 * M, dtype=torch.int32, device=device)
    generated[(2,)](out3, M, N, num_warps=num_warps)
    return {"out3": out3}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out3 = np.zeros(2 * M, int)
    for pid in range(2):
        v0 = np.arange(0, M)
        v3 = np.fix((v0 - 16) / 2).astype(int) + 16
        out3[pid * M + np.arange(0, M)] = v3
    return {"out3": torch.tensor(out3).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
