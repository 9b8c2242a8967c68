"""A small case, made by xnb.

It fails with M=8, N=8, num_warps=1, n=16. It does not fail with num_warps=4. The comments give
the lines of the original.
"""

import numpy as np
import torch
import triton
import triton.language as tl

SPACE = {"M": [8], "N": [8], "num_warps": [1, 4]}
SIZES = [16]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def generated(src_float16, out11, M: tl.constexpr, N: tl.constexpr):
    pid = tl.program_id(0)  # line 15
    v0 = tl.arange(0, M)  # line 16
    v1 = tl.arange(0, N)  # line 17
    v2 = v1 % (8 << ((v1 // 4) & 3))  # line 18
    v4 = v0[:, None] + v2[None, :]  # line 19
    v11 = tl.load(src_float16 + v4)  # line 20
    tl.store(out11 + pid * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], v11)  # line 21


def launch(inputs, M, N, num_warps):
    device = inputs["src_float16"].device
    out11 = torch.zeros(2 * M * N, dtype=torch.float16, device=device)
    generated[(2,)](inputs["src_float16"], out11, M, N, num_warps=num_warps)
    return {"out11": out11}


def make_inputs(n, device, M, N):
    inputs = dict(M=M, N=N)
    inputs["src_float16"] = (
        torch.tensor(np.random.RandomState(5).randint(-19, 20, n)).to(torch.float16).to(device)
    )
    return inputs
