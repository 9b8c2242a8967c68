"""Sums of 16-bit floats with a masked tail, and what is derived from a sum.

Each form follows a fault that was reported in 2026. Eights lie behind every tensor.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "form": ["row_tail", "two_inputs", "scalar_after", "where_broadcast"],
    "BLOCK": [1024, 16384],
    "num_warps": [16],
    "dtype": ["float16", "bfloat16"],
}
SIZES = [40_999]
TOL = {"rtol": 0.0, "atol": 0.0}
GRIDS = {"BLOCK": [1024, 16384]}
CHECKUP = {"BLOCK": [1024], "dtype": ["bfloat16"]}
COVERS = {
    "a 2D sum over whole tiles and then a tail": {"form": "row_tail", "needs": "n % BLOCK != 0"},
    "a wide sum of two inputs": {"form": "two_inputs", "needs": "BLOCK > 8192"},
    "a scalar from a sum, stored after a tile": {"form": "scalar_after"},
    "a sum of a masked broadcast": {"form": "where_broadcast"},
}


@triton.jit
def row_tail(src, dst, n, BLOCK: tl.constexpr):
    row, lane = tl.arange(0, 2), tl.arange(0, BLOCK)[None, :]
    first, total = src + row[:, None] * n, tl.zeros((2,), tl.float32)
    for start in range(0, n - BLOCK + 1, BLOCK):
        total += tl.sum(tl.load(first + start + lane).to(tl.float32), 1)
    at = n // BLOCK * BLOCK + lane
    total += tl.sum(tl.load(first + at, mask=at < n, other=0.0).to(tl.float32), 1)
    tl.store(dst + row, total)


@triton.jit
def two_inputs(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(src + at, mask=at < n, other=0.0).to(tl.float32)
    b = tl.load(src + n + at, mask=at < n, other=0.0).to(tl.float32)
    tl.store(dst + tl.program_id(0), tl.sum((a - b) * (a - b), 0))


@triton.jit
def scalar_after(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0.0).to(tl.float32)
    scale = 2 * tl.sum(values, 0) + 1
    tl.store(dst + at, values * scale, mask=at < n)
    tl.store(dst + n + tl.program_id(0), scale)


@triton.jit
def where_broadcast(src, dst, n, BLOCK: tl.constexpr):
    at, row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 2)
    values = tl.load(src + at, mask=at < n, other=0.0).to(tl.float32)
    picked = tl.where(at[None, :] % 2 == row[:, None], values[None, :], 0.0)
    tl.store(dst + 2 * tl.program_id(0) + row, tl.sum(picked, 1))


KERNELS = {
    "row_tail": row_tail,
    "two_inputs": two_inputs,
    "scalar_after": scalar_after,
    "where_broadcast": where_broadcast,
}


def make_inputs(n, device, form, BLOCK, dtype):
    if form not in KERNELS or dtype not in ("float16", "bfloat16", "float32"):
        raise ValueError(f"form is one of {list(KERNELS)}, and dtype a float of 16 or 32 bits")
    # Small whole numbers, so that a sum is exact in any order.
    memory = torch.cat([torch.randint(0, 4, (2 * n,)), torch.full((BLOCK,), 8)])
    src = memory.to(getattr(torch, dtype)).to(device)[: 2 * n]
    return {"src": src, "form": form, "BLOCK": BLOCK}


def launch(inputs, BLOCK, **options):
    src, form = inputs["src"], inputs["form"]
    dst = torch.zeros(len(src) + 2, device=src.device)
    programs = 1 if form == "row_tail" else triton.cdiv(len(src) // 2, BLOCK)
    KERNELS[form][(programs,)](src, dst, len(src) // 2, BLOCK, **options)
    return dst


def reference(inputs):
    rows, form, BLOCK = inputs["src"].float().view(2, -1), inputs["form"], inputs["BLOCK"]
    a, b = torch.nn.functional.pad(rows, (0, -rows.shape[1] % BLOCK)).view(2, -1, BLOCK)
    if form == "row_tail":
        out = rows.sum(1)
    elif form == "two_inputs":
        out = ((a - b) ** 2).sum(1)
    elif form == "scalar_after":
        scale = 2 * a.sum(1) + 1
        out = torch.cat([(a * scale[:, None]).flatten()[: rows.shape[1]], scale])
    else:
        out = a.view(len(a), -1, 2).sum(1).flatten()
    return torch.nn.functional.pad(out, (0, rows.numel() + 2 - len(out)))
