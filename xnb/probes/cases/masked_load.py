"""Masked loads that are merged (K1) or masked too coarsely (K2), each beside its workaround."""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [512, 1024, 2048, 4096, 8192, 16384],
    "num_warps": [4, 16],
    "form": ["two_loads", "load_once", "masked_tail", "clamped_tail"],
}
SIZES = [23_552, 32_768]  # the first leaves 9,216 dead lanes at BLOCK 16384, the second none
TOL = {"rtol": 0.0, "atol": 0.0}
CHECKUP = {"BLOCK": [1024, 2048], "num_warps": [4], "n": [5008]}
FAULTS = [
    {
        "id": "K1",
        "title": "two masked loads are merged",
        "workaround": "load once, then tl.where",
        "where": {"form": "two_loads"},
        "control": {"form": "load_once"},
        "signs": ["other_leak"],
    },
    {
        "id": "K2",
        "title": "the tail mask counts elements twice",
        "workaround": "clamp the indices, then tl.where",
        "where": {"form": "masked_tail"},
        "control": {"form": "clamped_tail"},
        "signs": ["counted_twice"],
    },
]


@triton.jit
def two_loads(src, lows, highs, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for_min = tl.load(src + at, mask=at < n, other=float("inf"))
    for_max = tl.load(src + at, mask=at < n, other=-float("inf"))
    tl.store(lows + tl.program_id(0), tl.min(for_min, 0))
    tl.store(highs + tl.program_id(0), tl.max(for_max, 0))


@triton.jit
def load_once(src, lows, highs, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(lows + tl.program_id(0), tl.min(tl.where(at < n, values, float("inf")), 0))
    tl.store(highs + tl.program_id(0), tl.max(tl.where(at < n, values, -float("inf")), 0))


@triton.jit
def masked_tail(src, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(counts + tl.program_id(0), tl.sum((values != 0).to(tl.int32), 0))


@triton.jit
def clamped_tail(src, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.where(at < n, tl.load(src + tl.minimum(at, n - 1)), 0.0)
    tl.store(counts + tl.program_id(0), tl.sum((values != 0).to(tl.int32), 0))


EXTREMES = {"two_loads": two_loads, "load_once": load_once}
COUNTS = {"masked_tail": masked_tail, "clamped_tail": clamped_tail}


def make_inputs(n, device, form):
    if form not in EXTREMES | COUNTS:
        raise ValueError(f"form is one of {list(EXTREMES | COUNTS)}")
    # Zeros follow the data, so a count that is too high has counted real elements again.
    backing = torch.cat([1 + torch.rand(n), torch.zeros(1 << 16)]).to(device)
    return {"src": backing[:n], "form": form}


def launch(inputs, BLOCK, **options):
    src, form = inputs["src"], inputs["form"]
    n, tiles = len(src), triton.cdiv(len(src), BLOCK)
    if form in EXTREMES:
        lows, highs = src.new_empty(tiles), src.new_empty(tiles)
        EXTREMES[form][(tiles,)](src, lows, highs, n, BLOCK, **options)
        return {"min": lows.cpu().min(), "max": highs.cpu().max()}
    counts = src.new_empty(tiles, dtype=torch.int32)
    COUNTS[form][(tiles,)](src, counts, n, BLOCK, **options)
    count = counts.cpu().sum()
    return {"count": count, "metrics": {"counted_twice": max(0, int(count) - n)}}


def reference(inputs):
    src = inputs["src"]
    if inputs["form"] in EXTREMES:
        return {"min": src.min(), "max": src.max()}
    return {"count": src.count_nonzero()}
