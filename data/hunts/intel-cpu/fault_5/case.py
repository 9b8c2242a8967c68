"""A small case, made by xnb.

It fails with M=128, N=2, num_warps=8, n=256. It does not fail with num_warps=4. The comments
give the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [128], "N": [2], "num_warps": [4, 8]}
SIZES = [256]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_int8, out11, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v4 = tl.load(src_int8 + (tl.arange(0, M)[:, None] + tl.arange(0, N) * M))  # line 16
    v11 = tl.min(tl.reshape(v4, (2, M * N // 2)), 0)  # lines 17, 18
    tl.store(out11 + pid * (M * N // 2) + tl.arange(0, M * N // 2), v11)  # line 19


def launch(inputs, M, N, num_warps):
    device = inputs["src_int8"].device
    out11 = torch.zeros(2 * (M * N // 2), dtype=torch.int8, device=device)
    generated[(2,)](inputs["src_int8"], out11, M, N, num_warps=num_warps)
    return {"out11": out11}


def reference(inputs):
    M, N = (inputs["M"], inputs["N"])
    src_int8 = inputs["src_int8"].long().numpy()
    out11 = np.zeros(2 * (M * N // 2), int)
    for pid in range(2):
        v4 = src_int8[np.arange(0, M)[:, None] + np.arange(0, N)[None, :] * M]
        v10 = np.reshape(v4, (2, M * N // 2))
        v11 = np.min(v10, 0)
        out11[pid * (M * N // 2) + np.arange(0, M * N // 2)] = v11
    return {"out11": torch.tensor(out11).to(torch.int8)}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_int8"] = (
        torch.tensor(np.random.RandomState(0).randint(-39, 40, n)).to(torch.int8).to(device)
    )
    return inputs
