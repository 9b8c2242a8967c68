"""One mistake in a kernel for each value of `mistake`, most of them two calls deep."""

import torch
import triton
import triton.language as tl

SIZES = [4]


@triton.jit
def name(pointer):
    offsets = tl.arange(0, 4)  # noqa: F841
    return tl.load(pointer + ofsets)  # noqa: F821


@triton.jit
def attribute(pointer):
    return tl.laod(pointer)


@triton.jit(
    noinline=False,
)
def method(pointer):
    return tl.load(pointer) > 0 and tl.load(pointer).reshpae(1)


@triton.jit
def keyword(pointer):
    return tl.load(pointer, maks=True)


@triton.jit
def value(pointer):
    return tl.zeros((3,), tl.float32)


@triton.jit
def division(pointer):
    return 1 // 0


@triton.jit
def middle(pointer, helper: tl.constexpr):
    return helper(pointer)


@triton.jit
def kernel(pointer, helper: tl.constexpr):
    tl.store(pointer, middle(pointer, helper))


@triton.jit
def direct(pointer):
    tl.store(pointer, attribute(pointer))


def make_inputs(n, device):
    return torch.ones(n, device=device)


def launch(x, mistake):
    if mistake == "direct":  # Triton meets this one while it makes its cache's key
        direct[(1,)](x)
    else:
        kernel[(1,)](x, globals()[mistake])
    return x


def reference(x):
    return x
