"""Ways to leave a tensor's memory, and correct kernels that only look as if they did."""

import contextlib

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [64], "num_warps": [1]}
SIZES = [100]


@triton.jit
def copy(src, dst, n, shift, READS: tl.constexpr, WRITES: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=(at < n) | READS, other=0)
    tl.store(dst + at + shift, values, mask=(at < n) | WRITES)


@triton.jit
def update(x, ATOMIC: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if ATOMIC:
        tl.atomic_add(x + at, 1.0)
    else:
        tl.store(x + at, tl.load(x + at) + 1)


@triton.jit
def reduce(src, dst, OP: tl.constexpr):
    values = tl.load(src + tl.arange(0, 128))
    if OP == "sum":
        tl.store(dst, tl.sum(values, 0))
    elif OP == "max":
        tl.store(dst, tl.max(values, 0))
    else:
        tl.store(dst, tl.min(values, 0))


@triton.jit
def through_a_table(table, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    src = tl.load(table).to(tl.pointer_type(tl.float32))
    also_dst = tl.load(table + 1).to(tl.pointer_type(tl.float32))
    tl.store(also_dst + at, tl.load(src + at, mask=at < n), mask=at < n)


@triton.jit
def by_alias(one, same, src, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(one + at, tl.load(src + at, mask=at < n), mask=(at < n) & (at % 2 == 0))
    tl.store(same + at - 1, tl.load(src + at, mask=at < n), mask=(at < n) & (at % 2 == 1))


@triton.jit
def rows(dst, STRIDE: tl.constexpr):
    at = (1 + tl.arange(0, 2)[:, None]) * STRIDE + (tl.arange(0, 8)[None, :] - STRIDE)
    tl.store(dst + at, 1.0, mask=at >= 0)


class Buffer:
    """As FlagGems' StridedBuffer, it keeps its address as a number."""

    def __init__(self, base):
        self._base, self._address, self.dtype = base, base.data_ptr(), base.dtype

    def data_ptr(self):
        return self._address


class InBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        dst = torch.empty_like(gradient)
        copy[(2,)](gradient, dst, len(dst), 0, False, True, 64)
        return dst


def make_inputs(n, device, how, dtype="float32"):
    return (1 + torch.arange(n) % 7).to(getattr(torch, dtype)).to(device), how


def launch(inputs, BLOCK, **options):
    src, how = inputs
    n, dst, grid = len(src), torch.zeros_like(src), (triton.cdiv(len(src), BLOCK), 1, 1)
    if how in ("sum", "max", "min"):
        reduce[(1,)](src, dst, how, **options)
        return dst[0]
    if how in ("in_place", "atomic"):
        update[grid](src, how == "atomic", BLOCK, **options)
        return src - 1
    if how == "backward":
        return torch.autograd.grad(InBackward.apply(src.requires_grad_()), src, src.detach())[0]
    if how == "table":
        table = torch.tensor([src.data_ptr(), dst.data_ptr()], device=src.device)
        through_a_table[grid](table, dst, n, BLOCK, **options)
    elif how == "alias":
        by_alias[grid](dst, dst[1:], src, n, BLOCK, **options)
    elif how == "rows":
        rows[(1,)](dst, 8, **options)
        return dst[:16] * src[:16]
    elif how == "beyond_the_view":
        copy[grid](src[:1], dst[:1], n, 0, False, False, BLOCK, **options)
    elif how in ("wrapped", "wrapped_stray"):
        copy[grid](Buffer(src), Buffer(dst), n, 0, False, how != "wrapped", BLOCK, **options)
    elif how == "handle":
        kernel = copy.warmup(src, dst, n, 0, False, True, BLOCK, grid=grid, **options)
        kernel[grid](src, dst, n, 0, False, True, BLOCK)
    else:
        with contextlib.suppress(Exception if how == "swallowed" else ()):
            shift = -3 if how == "before" else 0
            copy[grid](src, dst, n, shift, how == "guard_to_guard", not shift, BLOCK, **options)
    return dst


def reference(inputs):
    src, how = inputs
    if how in ("sum", "max", "min"):
        return getattr(src, how)().to(src.dtype)
    return src[:16] if how == "rows" else src
