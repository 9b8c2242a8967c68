"""A small case, made by xnb.

It fails with M=4, N=32, num_warps=1, n=256. It does not fail with num_warps=8. The comments
give the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [4], "N": [32], "num_warps": [1, 8]}
SIZES = [256]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float32, out48, out49, limit, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v3 = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]  # line 16
    v40 = tl.zeros((M,), tl.float32)  # line 17
    for step40 in range(limit // 16):  # line 18
        v40 += tl.sum(tl.load(src_float32 + v3 + step40 * N), 1)  # line 19
    v44 = tl.sort(v40)  # line 20
    tl.store(out48 + pid * M + tl.arange(0, M), v44)  # line 21
    tl.store(out49 + pid * M + tl.arange(0, M), v40)  # line 22


def launch(inputs, M, N, num_warps):
    device = inputs["src_float32"].device
    out48 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    out49 = torch.zeros(2 * M, dtype=torch.float32, device=device)
    generated[(2,)](inputs["src_float32"], out48, out49, 48, M, N, num_warps=num_warps)
    return {"out48": out48, "out49": out49}


def reference(inputs):
    M, N = (inputs["M"], inputs["N"])
    limit = 48
    src_float32 = inputs["src_float32"].long().numpy()
    out48 = np.zeros(2 * M, int)
    out49 = np.zeros(2 * M, int)
    for pid in range(2):
        v3 = np.arange(0, M)[:, None] * N + np.arange(0, N)[None, :]
        v40 = np.zeros(M, int)
        for step40 in range(limit // 16):
            v40 = v40 + src_float32[v3 + step40 * N].sum(1)
        v44 = np.sort(v40)
        out48[pid * M + np.arange(0, M)] = v44
        out49[pid * M + np.arange(0, M)] = v40
    return {
        "out48": torch.tensor(out48).to(torch.float32),
        "out49": torch.tensor(out49).to(torch.float32),
    }


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float32"] = (
        torch.tensor(np.random.RandomState(7).randint(-99, 100, n)).to(torch.float32).to(device)
    )
    return inputs
