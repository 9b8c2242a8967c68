"""Reduced from kernel 508 of `xnb hunt --seed 0`. NumPy is its reference."""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {'M': [8, 16], 'N': [32, 64], 'num_warps': [1, 2, 4, 8, 16]}
SIZES = [16384]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int16, src_int32, out37, out36, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)
    v31 = tl.load(src_int16 + (tl.arange(0, M)[:, None, None] * 2 * N + tl.arange(0, N)[None, :, None] * 2 + tl.arange(0, 2)[None, None, :]))
    v32 = tl.split(v31)[1]
    v35 = tl.load(src_int32 + (tl.arange(0, M)[:, None] * 1 + tl.arange(0, 1)[None, :]))
    v36 = v32
    if tl.max(v32) > pid * 100:
        tl.store(out37 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v36)
        v36 = (v36 + v35.to(tl.int16)).to(v36.dtype)
    tl.store(out36 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v36)


def launch(inputs, M, N, num_warps):
    device = inputs["src_int16"].device
    out37 = torch.zeros(2 * M * N, dtype=torch.int16, device=device)
    out36 = torch.zeros(2 * M * N, dtype=torch.int16, device=device)
    generated[(2,)](inputs["src_int16"], inputs["src_int32"], out37, out36, M, N, num_warps=num_warps)
    return {"out37": out37, "out36": out36}


def reference(inputs):
    M, N = inputs["M"], inputs["N"]
    src_int16 = inputs["src_int16"].long().numpy()
    src_int32 = inputs["src_int32"].long().numpy()
    out37 = np.zeros(2 * M * N, int)
    out36 = np.zeros(2 * M * N, int)
    for pid in range(2):
        v31 = src_int16[np.arange(0, M)[:, None, None] * 2 * N + np.arange(0, N)[None, :, None] * 2 + np.arange(0, 2)[None, None, :]]
        v32 = v31[..., 1]
        v35 = src_int32[np.arange(0, M)[:, None] * 1 + np.arange(0, 1)[None, :]]
        v36 = v32
        if v32.max() > pid * 100:
            out37[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v36
            v36 = v36 + v35
        out36[pid * M * N + np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]] = v36
    return {"out37": torch.tensor(out37).to(torch.int16), "out36": torch.tensor(out36).to(torch.int16)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int16"] = torch.tensor(np.random.RandomState(2).randint(-99, 100, n)).to(torch.int16).to(device)
    inputs["src_int32"] = torch.tensor(np.random.RandomState(3).randint(-99, 100, n)).to(torch.int32).to(device)
    return inputs
