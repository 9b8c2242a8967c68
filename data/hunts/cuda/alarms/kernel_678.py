"""Reduced from kernel 678 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [32, 64], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out104, out75, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v5 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
    v75 = tl.zeros((M,), tl.float32)
    for step75 in range(limit // 16):
        tl.store(out104 + (pid * 3 + step75) * M + tl.arange(0, M), v75)
        v75 += tl.sum(tl.load(src_float32 + v5 + step75 * N), 1)
    tl.store(out75 + pid * M + tl.arange(0, M), v75)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out104 = torch.zeros(6 * M, dtype=torch.float32, device=device)
    out75 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out104, out75, 48, M, N, num_warps=num_warps)
    return {"out104": out104, "out75": out75}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out104 = np.zeros(6 * M, int)
    out75 = np.zeros(2 * M, int)
    for pid in range(2):
        v5 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
        v75 = np.zeros(M, int)
        for step75 in range(limit // 16):
            out104[(pid * 3 + step75) * M + np.arange(0, M)] = v75
            v75 = v75 + src_float32[v5 + step75 * N].sum(1)
        out75[pid * M + np.arange(0, M)] = v75
    return {"out104": torch.tensor(out104).to(torch.float32), "out75": torch.tensor(out75).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
