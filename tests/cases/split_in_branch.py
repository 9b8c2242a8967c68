"""Intel's Triton 3.3.0b1 makes invalid IR of this, and its error names this file."""

import torch
import triton
import triton.language as tl

SPACE = {"M": [8], "N": [32], "num_warps": [1, 16]}
SIZES = [512]


@triton.jit
def shift(pairs, offsets, before, after, M: tl.constexpr, N: tl.constexpr):
    rows = tl.arange(0, M)[:, None]
    cells = rows * N + tl.arange(0, N)[None, :]
    second = tl.split(tl.load(pairs + cells[:, :, None] * 2 + tl.arange(0, 2)[None, None, :]))[1]
    offset = tl.load(offsets + rows)
    if tl.max(second) > 0:
        tl.store(before + cells, second)
        second += offset.to(tl.int16)
    tl.store(after + cells, second)


def make_inputs(n, device):
    values = torch.arange(n, device=device)
    return {"pairs": values.to(torch.int16), "offsets": values.to(torch.int32)}


def launch(inputs, M, N, num_warps):
    before, after = (inputs["pairs"].new_zeros(M * N) for _ in range(2))
    shift[(1,)](inputs["pairs"], inputs["offsets"], before, after, M, N, num_warps=num_warps)
    return before, after
