"""Variances and means (K8): a Welford kernel, and the vendor's own torch.var and torch.mean.

The data has shape (200, n, 3). The kernels take only its first slice, since what they test
is whether they compile.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [256],
    "num_warps": [4],
    "form": ["welford", "two_sums", "torch_var", "torch_mean", "torch_sums"],
}
SIZES = [1000, 40_999]
TOL = {"rtol": 1e-4, "atol": 0.0}
CHECKUP = {"n": [40_999]}  # the faults in torch are known at this size only
FAULTS = [
    {
        "id": "K8a",
        "title": "a Welford variance does not compile",
        "workaround": "compose it from two sums",
        "where": {"form": "welford"},
        "control": {"form": "two_sums"},
        "signs": ["compile_error", "crash", "out_of_resources"],
        "injection": "break-variance",
    },
    {
        "id": "K8b",
        "title": "torch.var is off",
        "workaround": "compose it from two sums",
        "where": {"form": "torch_var"},
        "control": {"form": "torch_sums"},
        "targets": ["live", "break-variance"],
        "needs": "n >= 40999",
        "injection": "break-variance",
    },
    {
        "id": "K8c",
        "title": "torch.mean over a dim is wrong",
        "workaround": "sum, then divide",
        "where": {"form": "torch_mean"},
        "control": {"form": "torch_sums"},
        "targets": ["live", "break-variance"],
        "needs": "n >= 40999",
        "injection": "break-variance",
    },
]


@triton.jit
def merge(mean_a, m2_a, count_a, mean_b, m2_b, count_b):
    count, gap = count_a + count_b, mean_b - mean_a
    share = count_b / tl.maximum(count, 1.0)
    return mean_a + gap * share, m2_a + m2_b + gap * gap * count_a * share, count


@triton.jit
def welford(src, dst, n, BLOCK: tl.constexpr):
    zeros = tl.zeros((BLOCK,), tl.float32)
    mean, m2, count = zeros, zeros, zeros
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(src + at * 3 + tl.program_id(0), mask=at < n, other=0.0)
        mean, m2, count = merge(mean, m2, count, x, zeros, (at < n).to(tl.float32))
    _, total, _ = tl.reduce((mean, m2, count), 0, merge)
    tl.store(dst + tl.program_id(0), total / n)


@triton.jit
def two_sums(src, dst, n, BLOCK: tl.constexpr):
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(src + at * 3 + tl.program_id(0), mask=at < n, other=0.0)
        sums, squares = sums + x, squares + x * x
    mean = tl.sum(sums, 0) / n
    tl.store(dst + tl.program_id(0), tl.sum(squares, 0) / n - mean * mean)


KERNELS = {"welford": welford, "two_sums": two_sums}


def make_inputs(n, device, form):
    if form not in (*KERNELS, "torch_var", "torch_mean", "torch_sums"):
        raise ValueError("form is welford, two_sums, torch_var, torch_mean or torch_sums")
    return {"x": torch.rand(1 if form in KERNELS else 200, n, 3).to(device), "form": form}


def with_torch(x, form):
    if form == "torch_var":
        return x.var((0, 1), correction=0)
    if form == "torch_mean":  # over 3 elements, and over 3 n
        return x[0].mean(1), x.flatten(1).mean(1)
    count = x.numel() // 3
    return (x * x).sum((0, 1)) / count - (x.sum((0, 1)) / count) ** 2


def launch(inputs, BLOCK, **options):
    x, form = inputs["x"], inputs["form"]
    if form not in KERNELS:
        return with_torch(x, form)
    dst = x.new_empty(3)
    KERNELS[form][(3,)](x, dst, x.shape[1], BLOCK, **options)
    return dst


def reference(inputs):
    x, form = inputs["x"].double(), inputs["form"]
    if form == "torch_mean":
        return tuple(mean.float() for mean in with_torch(x, form))
    return with_torch(x, "torch_var").float()
