"""Masks that come from data or from a loop, several stores, and scatters.

Each form follows a fault that was reported in 2026. Negative numbers lie behind every tensor.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "form": [
        "data_mask",
        "loop_mask",
        "dead_store",
        "compare_store",
        "scatter",
        "scatter_2d",
        "odd_view",
        "far_dead_lanes",
    ],
    "BLOCK": [64, 4096],
    "num_warps": [4],
}
SIZES = [1001]
TOL = {"rtol": 0.0, "atol": 0.0}
GRIDS = {"BLOCK": [64, 4096]}
CHECKUP = {"BLOCK": [256]}
RISKY = {"far_dead_lanes": ["kunlunxin"]}
COVERS = {
    "a load's mask from loaded data": {"form": "data_mask"},
    "a mask on an offset that a loop carries": {"form": "loop_mask"},
    "several stores, of which one is dead": {"form": "dead_store"},
    "a float compare as a store's mask": {"form": "compare_store"},
    "the same with compare fusion, an axis to add": {"env.TRITONXPU_COMPARE_FUSION": 1},
    "scatters": {"form": ["scatter", "scatter_2d"]},
    "stores into a view of odd width": {"form": "odd_view"},
    "dead lanes far outside the tensor, which can fault a card": {"form": "far_dead_lanes"},
}


@triton.jit
def data_mask(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(src + at, mask=at < n, other=0)
    tl.store(dst + at, tl.load(src + index, mask=index % 3 == 1, other=-7), mask=at < n)


@triton.jit
def loop_mask(src, dst, n, BLOCK: tl.constexpr):
    at, total = tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.int32)
    for _ in range(0, n, BLOCK):
        total += tl.load(src + at, mask=at < n, other=0)
        at += BLOCK
    tl.store(dst + tl.program_id(0), tl.sum(total, 0), mask=tl.program_id(0) == 0)


@triton.jit
def dead_store(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0)
    tl.store(dst + at, values, mask=at < n)
    tl.store(dst + n + at, values, mask=at >= n + BLOCK)


@triton.jit
def compare_store(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0)
    tl.store(dst + at, values, mask=values.to(tl.float32) > 0.5 * n)


@triton.jit
def scatter(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(src + at, mask=at < n, other=0)
    tl.store(dst + index, at, mask=index % 3 == 1)


@triton.jit
def scatter_2d(src, dst, n, BLOCK: tl.constexpr):
    at = 2 * tl.program_id(0) + tl.arange(0, 1)[:, None] + tl.arange(0, 2)[None, :]
    values = tl.load(src + at, mask=at < n, other=0)
    tl.atomic_add(dst + (values & 1), values)  # a plain store would race where indices repeat


@triton.jit
def odd_view(src, dst, n, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.arange(0, 4)[None, :]
    live = (row < n // 5) & (column < 3)
    tl.store(dst + 5 * row + column, tl.load(src + 3 * row + column, mask=live), mask=live)


@triton.jit
def far_dead_lanes(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    far = at + at % 2 * (at % 4 - 2) * 300_000  # odd lanes are 1.2 MB before or after
    tl.store(dst + at, tl.load(src + far, mask=(at < n) & (at % 2 == 0), other=-7), mask=at < n)


KERNELS = {
    "data_mask": data_mask,
    "loop_mask": loop_mask,
    "dead_store": dead_store,
    "compare_store": compare_store,
    "scatter": scatter,
    "scatter_2d": scatter_2d,
    "odd_view": odd_view,
    "far_dead_lanes": far_dead_lanes,
}


def make_inputs(n, device, form, BLOCK):
    if form not in KERNELS:
        raise ValueError(f"form is one of {list(KERNELS)}")
    memory = torch.cat([torch.randperm(n), torch.full((3 * BLOCK,), -1)]).int().to(device)
    return {"src": memory[:n], "form": form, "BLOCK": BLOCK}


def launch(inputs, BLOCK, **options):
    src, form = inputs["src"], inputs["form"]
    dst = torch.full((2 * len(src) + 5 * BLOCK,), -2, dtype=torch.int32, device=src.device)
    programs = triton.cdiv(len(src), 2 if form == "scatter_2d" else BLOCK)
    KERNELS[form][(programs,)](src, dst, len(src), BLOCK, **options)
    return dst


def reference(inputs):
    src, form = inputs["src"].long(), inputs["form"]
    n, at = len(src), torch.arange(len(src))
    dst = torch.full((2 * n + 5 * inputs["BLOCK"],), -2)
    if form == "data_mask":
        dst[:n] = torch.where(src % 3 == 1, src[src], -7)
    elif form == "loop_mask":
        dst[0] = src.sum()
    elif form == "dead_store":
        dst[:n] = src
    elif form == "compare_store":
        dst[:n] = torch.where(src > 0.5 * n, src, -2)
    elif form == "scatter":
        dst[src[src % 3 == 1]] = at[src % 3 == 1]
    elif form == "scatter_2d":
        dst.index_add_(0, src % 2, src)
    elif form == "odd_view":
        dst[: n // 5 * 5].view(-1, 5)[:, :3] = src[: n // 5 * 3].view(-1, 3)
    else:
        dst[:n] = torch.where(at % 2 == 0, src, -7)
    return dst.int()
