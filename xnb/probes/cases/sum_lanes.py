"""Lanes that tl.sum loses (K3).

It sums ones, so the answer is exact and its shortfall is the number of lanes lost. If a tile
is wrong, the same kernel then sums ones in chosen lanes, to see how often each is counted.
"""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [2**k for k in range(10, 17)], "num_warps": [8, 32]}
SIZES = [1_000, 100_000, 1_000_000]
TOL = {"rtol": 0.0, "atol": 0.0}
CHECKUP = {"BLOCK": [1024, 8192, 32768], "num_warps": [32], "n": [65_536]}
FAULTS = [
    {
        "id": "K3",
        "title": "tl.sum loses lanes",
        "workaround": "cap BLOCK at 8192",
        "signs": ["lost_lanes"],
    }
]


@triton.jit
def tile_sums(src, sums, n, src_step, lane_step, BLOCK: tl.constexpr):
    tile, lane = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(src + tile * src_step + lane, mask=tile * lane_step + lane < n, other=0)
    tl.store(sums + tile, tl.sum(values, 0))


def make_inputs(n, device, BLOCK, dtype="int32"):
    if dtype not in ("int32", "float32") or not 16 <= BLOCK <= 2**20:
        raise ValueError("sums are exact for int32 and float32, with BLOCK from 16 to 2**20")
    return {"src": torch.ones(n, dtype=getattr(torch, dtype)).to(device), "BLOCK": BLOCK}


def times_counted(src, live, BLOCK, options):
    """For each lane of a tile with `live` elements.

    One launch sums 16 tiles, each with ones in one part of a range. A part whose lanes
    cannot all have been counted equally often is split again.
    """
    times, ranges = torch.zeros(BLOCK, dtype=torch.int64), [(0, BLOCK)]
    while ranges:
        first, size = ranges.pop()
        width = max(1, size // 16)
        starts = range(first, first + size, width)
        ones, sums = torch.zeros(16, BLOCK, dtype=src.dtype), src.new_empty(16)
        for tile, start in enumerate(starts):
            ones[tile, start : start + width] = 1
        tile_sums[(16,)](ones.to(src.device), sums, live, BLOCK, 0, BLOCK, **options)
        for start, count in zip(starts, sums.cpu().long().tolist()):
            lanes = min(max(live - start, 0), width) or width
            if count % lanes == 0 or not 0 <= count <= BLOCK * width:  # or it is garbage
                times[start : start + lanes] = count // lanes
            else:
                ranges.append((start, width))
    return times


def launch(inputs, **options):
    src, BLOCK = inputs["src"], inputs["BLOCK"]
    n, tiles = len(src), triton.cdiv(len(src), BLOCK)
    sums = src.new_empty(tiles)
    tile_sums[(tiles,)](src, sums, n, BLOCK, BLOCK, BLOCK, **options)
    sums, live = sums.cpu().long(), (n - BLOCK * torch.arange(tiles)).clamp(max=BLOCK)
    miscount = torch.zeros(BLOCK, dtype=torch.int64)  # -1 for a lost lane, +1 for a doubled one
    if (sums != live).any():
        size = int(live[sums != live][0])
        miscount = times_counted(src, size, BLOCK, options) - (torch.arange(BLOCK) < size).long()
    metrics = {
        "lost_lanes": (live - sums).clamp(min=0).sum(),
        "counted_twice": (sums - live).clamp(min=0).sum(),
    }
    return {"total": sums.sum(), "lane_miscount": miscount, "metrics": metrics}


def reference(inputs):
    zeros = torch.zeros(inputs["BLOCK"], dtype=torch.int64)
    return {"total": torch.tensor(len(inputs["src"])), "lane_miscount": zeros}
