"""fp32 tl.dot that misses an fp32 tolerance because it runs in tf32.

Kind: mismatch that is documented precision loss, not a bug.
Look-alike of: intel/intel-xpu-backend-for-triton#1182, #6317 (matmul mismatches).

Expected on an H100: PRECISION="tf32" (the default of tl.dot) fails for every
TILE with a relative error near 1e-3 over nearly all elements; "tf32x3" and
"ieee" pass. The axis that matters is a string, and the tile size is innocent.
The interpreter ignores the setting and passes everywhere, so "interpreter
right, device wrong" does not prove a miscompile. n must be a multiple of 64.
"""

import torch
import triton
import triton.language as tl

SPACE = {"PRECISION": ["ieee", "tf32x3", "tf32"], "TILE": [16, 32, 64], "num_warps": [4]}
SIZES = [256]
TOL = {"rtol": 5e-5, "atol": 0.0}


@triton.jit
def gram(src, dst, n, TILE: tl.constexpr, PRECISION: tl.constexpr):
    down = tl.program_id(0) * TILE + tl.arange(0, TILE)
    across = tl.program_id(1) * TILE + tl.arange(0, TILE)
    feature = tl.arange(0, 32)
    left = tl.load(src + down[:, None] * 32 + feature[None, :])
    right = tl.load(src + across[None, :] * 32 + feature[:, None])
    tl.store(
        dst + down[:, None] * n + across[None, :], tl.dot(left, right, input_precision=PRECISION)
    )


def make_inputs(n, device):
    if n % 64:
        raise ValueError("n must be a multiple of 64")
    gen = torch.Generator().manual_seed(7)
    return {"src": (1 + torch.rand(n, 32, generator=gen)).to(device)}


def launch(inputs, **config):
    src = inputs["src"]
    n = src.shape[0]
    dst = torch.full((n, n), float("nan"), device=src.device)
    side = n // config["TILE"]
    gram[(side, side)](src, dst, n, **config)
    return dst


def reference(inputs):
    exact = inputs["src"].cpu().double()
    return (exact @ exact.T).float().to(inputs["src"].device)


def expected(n, PRECISION, **_):
    return "wrong" if PRECISION == "tf32" else "pass"
