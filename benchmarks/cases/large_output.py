"""A float32 output of 400 MB: right, wrong in a quarter of each tile, or wrong everywhere."""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [4096], "num_warps": [4], "right_lanes": [4096, 3072, 0]}
SIZES = [100_000_000]


@triton.jit
def double(src, dst, n, right_lanes, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    at = tl.program_id(0) * BLOCK + lane
    values = tl.load(src + at, mask=at < n)
    tl.store(dst + at, values * tl.where(lane < right_lanes, 2.0, 3.0), mask=at < n)


def make_inputs(n, device):
    return torch.rand(n, device=device)


def launch(src, right_lanes, **config):
    dst = torch.empty_like(src)
    double[(triton.cdiv(len(src), config["BLOCK"]),)](src, dst, len(src), right_lanes, **config)
    return dst


def reference(src):
    return 2 * src
