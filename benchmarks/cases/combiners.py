"""A reduction and a scan of 65,536 elements, with combiners that the interpreter does not know."""

import torch
import triton
import triton.language as tl

SPACE = {"kind": ["reduce", "scan", "branching"]}
SIZES = [65536]


@triton.jit
def either(a, b):
    return a ^ b


@triton.jit
def larger(a, b):
    if a > b:
        b = a
    return b


@triton.jit
def combine(src, dst, KIND: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    values = tl.load(src + at)
    if KIND == "scan":
        tl.store(dst + at, tl.associative_scan(values, 0, either))
    else:
        tl.store(dst + at, tl.reduce(values, 0, either if KIND == "reduce" else larger))


def make_inputs(n, device, kind):
    return torch.randint(0, 2, (n,), dtype=torch.int32, device=device), kind


def launch(inputs):
    src, kind = inputs
    dst = torch.empty_like(src)
    combine[(1,)](src, dst, kind, len(src))
    return dst


def reference(inputs):
    src, kind = inputs
    parity = (src.cumsum(0) % 2).int()
    return {"scan": parity, "reduce": parity[-1], "branching": src.max()}[kind].expand(len(src))
