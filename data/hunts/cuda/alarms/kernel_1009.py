"""Reduced from kernel 1009 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [64, 128], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out55, out50, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v4 = tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :] * M
    v50 = tl.zeros((M,), tl.float32)
    for step50 in range(limit // 16):
        tl.store(out55 + (pid * 3 + step50) * M + tl.arange(0, M), v50)
        v50 += tl.sum(tl.load(src_float32 + v4 + step50 * N), 1)
    tl.store(out50 + pid * M + tl.arange(0, M), v50)


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out55 = torch.zeros(6 * M, dtype=torch.float32, device=device)
    out50 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out55, out50, 48, M, N, num_warps=num_warps)
    return {"out55": out55, "out50": out50}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out55 = np.zeros(6 * M, int)
    out50 = np.zeros(2 * M, int)
    for pid in range(2):
        v4 = np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M
        v50 = np.zeros(M, int)
        for step50 in range(limit // 16):
            out55[(pid * 3 + step50) * M + np.arange(0, M)] = v50
            v50 = v50 + src_float32[v4 + step50 * N].sum(1)
        out50[pid * M + np.arange(0, M)] = v50
    return {"out55": torch.tensor(out55).to(torch.float32), "out50": torch.tensor(out50).to(torch.float32)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    return inputs
