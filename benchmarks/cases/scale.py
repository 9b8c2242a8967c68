"""64 configurations of a small kernel. With CRASH, one in four reads a wild address."""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [64, 128, 256, 512],
    "num_warps": [1, 2, 4, 8],
    "FACTOR": [2, 3, 4, 5],
    "CRASH": [False],
}
SIZES = [4096]


@triton.jit
def scale(src, dst, n, hop, BLOCK: tl.constexpr, FACTOR: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + hop + at, mask=at < n)
    tl.store(dst + at, values * FACTOR / FACTOR, mask=at < n)


def make_inputs(n, device):
    return torch.arange(float(n)).to(device)


def launch(src, CRASH, **config):
    hop = 1 << 44 if CRASH and config["FACTOR"] == 3 else 0
    dst = torch.empty_like(src)
    scale[(triton.cdiv(len(src), config["BLOCK"]),)](src, dst, len(src), hop, **config)
    return dst


def reference(src):
    return src
