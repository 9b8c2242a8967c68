"""Lanes that tl.sum loses (K3).

It sums ones, so the answer is exact and its shortfall is the number of lanes lost. If a tile
is wrong, the same kernel then sums weights, which show how often each lane was counted.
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
    """For each lane of a tile with `live` elements, from 0 to 3.

    The tile slides over a few powers of four, so each sum holds two bits for each such lane.
    """
    counts = torch.zeros(BLOCK // 16, 16, dtype=torch.int64)
    for first in (0, 8):  # eight lanes at a time, which float32 holds exactly
        weights = torch.zeros(2 * BLOCK, dtype=src.dtype)
        weights[BLOCK - 16 + first :][:8] = 4 ** torch.arange(8)
        sums = src.new_empty(BLOCK // 16)
        tile_sums[(len(sums),)](weights.to(src.device), sums, live, 16, 0, BLOCK, **options)
        counts[:, first : first + 8] = sums.cpu().long().flip(0)[:, None] >> 2 * torch.arange(8) & 3
    return counts.flatten()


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
