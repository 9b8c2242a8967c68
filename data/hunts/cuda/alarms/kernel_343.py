"""Reduced from kernel 343 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [64, 128], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(out2, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v1 = tl.arange(0, N)
    v2 = (v1 - 8) // 4 + 8
    tl.store(out2 + pid * N + tl.arange(0, N), v2)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int32"].device
    out2 = torch.zeros(2 * N, dtype=torch.int32, device=device)
    generated[(2,)](out2, M, N, num_warps=num_warps)
    return {"out2": out2}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    out2 = np.zeros(2 * N, int)
    for pid in range(2):
        v1 = np.arange(0, N)
        v2 = np.fix((v1 - 8) / 4).astype(int) + 8
        out2[pid * N + np.arange(0, N)] = v2
    return {"out2": torch.tensor(out2).to(torch.int32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
