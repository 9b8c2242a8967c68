"""Two-stage sum that forgets the mask on its last tile.

Kind: silent wrong result, a bug in the kernel (the interpreter is wrong too).
Same symptom as: flagos-ai/FlagGems#6476, where the back end ignored the mask.

The input is a view on the front of a larger buffer, so the stray reads stay
inside the allocation and the result is repeatable. The data is all ones and
the slack holds threes.

Expected on every back end: wrong exactly where n % BLOCK != 0, too large by
3 * (-n % BLOCK). If a tool copies the input with clone() or sends it through
pickle, the slack may be lost and the bug may hide: a test for that tool.
"""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [64, 128, 256, 512, 1024, 2048, 4096], "num_warps": [1, 4]}
SIZES = [8192, 8192 + 512, 8191]
TOL = {"rtol": 0.0, "atol": 0.0}
SLACK = 65536


@triton.jit
def partial_sums(src, partials, BLOCK: tl.constexpr):
    tile = tl.program_id(0)
    values = tl.load(src + tile * BLOCK + tl.arange(0, BLOCK))  # no mask
    tl.store(partials + tile, tl.sum(values, axis=0))


def make_inputs(n, device):
    backing = torch.full((n + SLACK,), 3.0, device=device)
    backing[:n] = 1.0
    return {"src": backing[:n]}


def launch(inputs, **config):
    src = inputs["src"]
    tiles = triton.cdiv(src.numel(), config["BLOCK"])
    partials = torch.full((tiles,), float("nan"), device=src.device)
    partial_sums[(tiles,)](src, partials, **config)
    return partials.sum().reshape(1)


def reference(inputs):
    return inputs["src"].sum().reshape(1)


def expected(n, BLOCK, **_):
    return "wrong" if n % BLOCK else "pass"
