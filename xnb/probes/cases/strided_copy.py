"""The vendor's torch itself (K9): a copy from a strided source, and an empty broadcast."""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [256], "num_warps": [4], "form": ["torch_copy", "gather", "empty_broadcast"]}
SIZES = [1000]
TOL = {"rtol": 0.0, "atol": 0.0}
FAULTS = [
    {
        "id": "K9a",
        "title": "torch cannot copy from a strided source",
        "workaround": "gather with a Triton kernel",
        "where": {"form": "torch_copy"},
        "control": {"form": "gather"},
        "targets": ["live", "break-strided-copy"],
        "injection": "break-strided-copy",
    },
    {
        "id": "K9b",
        "title": "broadcasting mishandles an empty dim",
        "workaround": "return early when a tensor is empty",
        "where": {"form": "empty_broadcast"},
        "targets": ["live", "break-strided-copy"],
        "injection": "break-strided-copy",
    },
]


@triton.jit
def gather(src, dst, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at * stride, mask=at < n), mask=at < n)


def make_inputs(n, device, form):
    if form not in ("torch_copy", "gather", "empty_broadcast"):
        raise ValueError("form is torch_copy, gather or empty_broadcast")
    return {"matrix": torch.rand(n, 3).to(device), "form": form}


def launch(inputs, BLOCK, **options):
    matrix, form = inputs["matrix"], inputs["form"]
    if form == "empty_broadcast":
        return matrix[:1] + matrix[:0]
    column, n = matrix[:, 1], len(matrix)
    dst = matrix.new_empty(n)
    if form == "torch_copy":
        return dst.copy_(column)
    gather[(triton.cdiv(n, BLOCK),)](column, dst, n, column.stride(0), BLOCK, **options)
    return dst


def reference(inputs):
    return inputs["matrix"][:0] if inputs["form"] == "empty_broadcast" else inputs["matrix"][:, 1]
