"""Euclid's gcd, whose data-dependent loop kills the compiler (K5), beside a bounded loop."""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [64, 128, 256, 512],
    "num_warps": [4],
    "form": ["while", "bounded", "abs_int32", "abs_int64"],
}
SIZES = [1000]
CHECKUP = {"BLOCK": [128, 256]}
FAULTS = [
    {
        "id": "K5a",
        "title": "a data-dependent while loop aborts the compiler",
        "workaround": "a fixed number of turns",
        "where": {"form": "while"},
        "control": {"form": "bounded", "BLOCK": 128},
        "signs": ["crash", "compile_error", "out_of_resources"],
        "injection": "break-loops",
    },
    {
        "id": "K5b",
        "title": "the bounded loop does not compile at a larger BLOCK",
        "workaround": "cap BLOCK at 128",
        "where": {"form": "bounded"},
        "signs": ["crash", "compile_error", "out_of_resources"],
        "needs": "BLOCK > 128",
        "injection": "break-loops",
    },
    {
        "id": "K5c",
        "title": "abs(INT_MIN) overflows",
        "workaround": "widen to int64 first",
        "where": {"form": "abs_int32"},
        "control": {"form": "abs_int64"},
        "signs": ["wrong"],
        "injection": "break-loops",
    },
]


@triton.jit
def turn(a, b):
    return tl.where(b != 0, b, a), tl.where(b != 0, a % tl.where(b != 0, b, 1), 0)


@triton.jit
def gcd(left, right, dst, n, BOUNDED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(left + at, mask=at < n, other=0)
    b = tl.load(right + at, mask=at < n, other=0)
    if BOUNDED:
        for _ in range(46):  # Fibonacci numbers are the worst case, and int32 holds 46
            a, b = turn(a, b)
    else:
        while tl.max(b, 0) > 0:
            a, b = turn(a, b)
    tl.store(dst + at, a, mask=at < n)


@triton.jit
def magnitude(src, dst, n, WIDEN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + at, mask=at < n, other=0)
    if WIDEN:
        size = tl.abs(x.to(tl.int64))
    else:  # abs(INT_MIN) wraps to the same bits, which as unsigned are 2**31
        size = tl.abs(x).to(tl.uint32, bitcast=True).to(tl.int64)
    tl.store(dst + at, size, mask=at < n)


def make_inputs(n, device, form):
    if form not in ("while", "bounded", "abs_int32", "abs_int64"):
        raise ValueError("form is while, bounded, abs_int32 or abs_int64")
    a, b = (torch.randint(0, 2**31 - 1, (n,), dtype=torch.int32) for _ in range(2))
    if form.startswith("abs"):
        a[::2], a[::7] = -b[::2], -(2**31)
    return {"a": a.to(device), "b": b.to(device), "form": form}


def launch(inputs, BLOCK, **options):
    a, b, form = inputs["a"], inputs["b"], inputs["form"]
    grid = (triton.cdiv(len(a), BLOCK),)
    if form.startswith("abs"):
        dst = torch.empty_like(a, dtype=torch.int64)
        magnitude[grid](a, dst, len(a), form == "abs_int64", BLOCK, **options)
    else:
        dst = torch.empty_like(a)
        gcd[grid](a, b, dst, len(a), form == "bounded", BLOCK, **options)
    return dst


def reference(inputs):
    a = inputs["a"]
    return a.long().abs() if inputs["form"].startswith("abs") else a.gcd(inputs["b"])
