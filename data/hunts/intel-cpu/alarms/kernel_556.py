"""Reduced from kernel 556 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [4, 8], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_bfloat16, out46, out50, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v8 = tl.load(src_bfloat16 + (tl.arange(0, M)))
    v14 = tl.broadcast_to(v8[None, :], (M, M))
    v43 = tl.broadcast_to(v8[None, :], (M, M))
    v44 = tl.abs(v43)
    tl.store(out46 + pid * M * M + tl.arange(0, M)[:, None] * M + tl.arange(0, M)[None, :], v14)
    tl.store(out50 + pid * M * M + tl.arange(0, M)[:, None] * M + tl.arange(0, M)[None, :], v44)


def launch(inputs, M, N, num_warps):
    device = inputs["src_bfloat16"].device
    out46 = torch.zeros(2 * M * M, dtype=torch.bfloat16, device=device)
    out50 = torch.zeros(2 * M * M, dtype=torch.bfloat16, device=device)
    generated[(2,)](inputs["src_bfloat16"], out46, out50, M, N, num_warps=num_warps)
    return {"out46": out46, "out50": out50}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_bfloat16 = inputs["src_bfloat16"].long().numpy()
    out46 = np.zeros(2 * M * M, int)
    out50 = np.zeros(2 * M * M, int)
    for pid in range(2):
        v8 = src_bfloat16[np.arange(0, M)]
        v14 = np.broadcast_to(v8[None, :], (M, M))
        v43 = np.broadcast_to(v8[None, :], (M, M))
        v44 = np.abs(v43)
        out46[pid * M * M + np.arange(0, M)[:, None] * M + np.arange(0, M)[None, :]] = v14
        out50[pid * M * M + np.arange(0, M)[:, None] * M + np.arange(0, M)[None, :]] = v44
    return {"out46": torch.tensor(out46).to(torch.bfloat16), "out50": torch.tensor(out50).to(torch.bfloat16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_bfloat16"] = torch.tensor(np.random.RandomState(6).randint(-7, 8, n)).to(torch.bfloat16).to(device)
    return inputs
