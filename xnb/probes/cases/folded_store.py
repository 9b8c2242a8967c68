"""A masked store that lands in the wrong place when its stride is a tl.constexpr (K4)."""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [16, 64, 256, 1024], "num_warps": [1, 4], "form": ["constexpr", "run_time"]}
SIZES = [1000]
TOL = {"rtol": 0.0, "atol": 0.0}
CHECKUP = {"BLOCK": [64, 256], "num_warps": [4]}
FAULTS = [
    {
        "id": "K4",
        "title": "a store with constexpr strides is misplaced",
        "workaround": "pass the strides at run time",
        "where": {"form": "constexpr"},
        "control": {"form": "run_time"},
        "signs": ["misplaced", "never_written"],
        "injection": "misplace-folded-store",
    }
]


@triton.jit
def copy_rows(src, dst, n, stride, BLOCK: tl.constexpr):
    row = tl.arange(0, 4)[:, None]
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    live = (row < 3) & (column < n)
    values = tl.load(src + row * n + column, mask=live, other=0.0)
    tl.store(dst + row * stride + column, values, mask=live)


@triton.jit
def copy_rows_folded(src, dst, n, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    copy_rows(src, dst, n, STRIDE, BLOCK)


def make_inputs(n, device):
    return torch.arange(3.0 * n).view(3, n).to(device)


def launch(src, form, BLOCK, **options):
    n = src.shape[1]
    dst = src.new_empty(3, n + 8)  # with gaps, so that a row which slips races with no other
    kernel = {"constexpr": copy_rows_folded, "run_time": copy_rows}[form]
    kernel[(triton.cdiv(n, BLOCK),)](src, dst, n, dst.stride(0), BLOCK, **options)
    return dst[:, :n]


def reference(src):
    return src
