"""Running row totals, which Triton's thread-locality pass compiles wrongly.

Kind: REAL COMPILER BUG, silent wrong result. The kernel is correct and the
interpreter gives the right answer.
Source: triton-lang/triton#11836, fixed by #11842 in September 2026, after 3.6.

The kernel writes, for every 1024-column page of a row, the total of the pages
before it. The pass moves the sum out of the loop and leaves the read inside the
loop with the starting value, so zeros are written. It only acts where a thread
holds more than one element along the summed axis.

Expected with Triton 3.6 on CUDA: fails where BLOCK > 32 * num_warps, right
elsewhere. With GRAND_TOTAL=True the output is all zeros. With GRAND_TOTAL=False
the same pass trips an assertion (see #11682) and Python sees only
"PassManager::run failed"; the name of the pass goes to file descriptor 2.
More warps cure both, as they cure a register spill, but nothing spills.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [64, 128, 256, 512, 1024],
    "num_warps": [1, 2, 4, 8],
    "GRAND_TOTAL": [True, False],
}
SIZES = [4096]
TOL = {"rtol": 0.0, "atol": 0.0}
ROWS = 8


@triton.jit
def totals_so_far(src, dst, grand, n, BLOCK: tl.constexpr, GRAND_TOTAL: tl.constexpr):
    row = tl.program_id(0) + tl.arange(0, 1)
    lane = tl.arange(0, BLOCK)
    seen = tl.zeros((1,), tl.float32)
    for start in range(0, n, BLOCK):
        tl.store(dst + row * (n // 1024) + start // 1024, seen, mask=start % 1024 == 0)
        seen += tl.sum(tl.load(src + row[:, None] * n + start + lane[None, :]), axis=1)
    if GRAND_TOTAL:
        tl.store(grand + row, seen)


def make_inputs(n, device):
    if n % 1024 or n < 2048:
        raise ValueError("n must be a multiple of 1024, and at least 2048")
    gen = torch.Generator().manual_seed(8)
    return {"src": torch.randint(1, 5, (ROWS, n), generator=gen).float().to(device)}


def launch(inputs, **config):
    src = inputs["src"]
    n = src.shape[1]
    dst = torch.full((ROWS, n // 1024), float("nan"), device=src.device)
    totals_so_far[(ROWS,)](src, dst, torch.empty(ROWS, device=src.device), n, **config)
    return dst


def reference(inputs):
    pages = inputs["src"].reshape(ROWS, -1, 1024).sum(dim=2)
    return pages.cumsum(dim=1) - pages


def expected(n, BLOCK, num_warps, GRAND_TOTAL, **_):
    if 32 * num_warps >= BLOCK:
        return "pass"
    return "wrong" if GRAND_TOTAL else "compile_error"
