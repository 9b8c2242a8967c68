"""Correct kernels that some version of Triton's interpreter computes unlike the compiler.

There is no reference, so the oracle is held to the compiler. `digest` compares two targets.
"""

import zlib

import torch
import triton
import triton.language as tl
from triton.language import where
from triton.language.extra import libdevice

N = tl.constexpr(64)


@triton.jit
def and_or_not(x, i, at, dst, n, wide):
    keep = (tl.load(x + at) > 0 and at < n) or (not (at % 7 > 0))
    tl.store(dst + at, keep.to(tl.float32) + 2 * tl.load(x + at, mask=at > 3 and at < n, other=0))


@triton.jit
def largest(dtype: tl.constexpr):
    if dtype.value.is_floating():
        value: tl.constexpr = float("inf")
    else:
        value: tl.constexpr = 2 ** (dtype.value.int_bitwidth - 1) - 1
    return value


@triton.jit
def constexpr_value(x, i, at, dst, n, wide):
    values = tl.load(x + at, mask=at < n, other=largest(x.type.element_ty))
    if dst:  # noqa: SIM102
        if N is not None:
            tl.store(dst + at, tl.min(values, 0))


@triton.jit
def loop_index(x, i, at, dst, n, wide):
    total = tl.zeros((N,), tl.float32)
    for step in range(-3, 3):
        total += step // 2 + 10 * (step % 2) + step.to(tl.float32)
    low, high = -7, 2
    tl.store(dst + at, total + low // high)


@triton.jit
def builtin_min_max(x, i, at, dst, n, wide):
    tl.store(dst + at, min(tl.load(i + at), 3) + max(at, n) + where(at < 5, 1, 0))


@triton.jit
def typed_argument(x, i, at, dst, n, wide):
    tl.store(dst + at, (wide * 2**30 >> 28) + at)


@triton.jit
def nan_in_maximum(x, i, at, dst, n, wide):
    values = tl.where(at % 3 == 0, float("nan"), tl.load(x + at))
    tl.store(dst + at, tl.maximum(values, 0.5) + tl.max(values, 0) + tl.clamp(values, -1.0, 1.0))


@triton.jit
def bits(x, i, at, dst, n, wide):
    values = tl.load(i + at)
    flags = (values > 0) + (at < n)
    tl.store(dst + at, flags.to(tl.int32) + tl.umulhi(values, values - 9) % 100 + ~at.to(tl.uint8))


@triton.jit
def scalar_comparison(x, i, at, dst, n, wide):
    tl.store(dst + at, tl.load(x + at, mask=(tl.load(x) < 99) & (at < n), other=2))


@triton.jit
def histogram(x, i, at, dst, n, wide):
    tl.store(dst + at, tl.histogram(tl.abs(tl.load(i + at)), N))


@triton.jit
def bfloat16(x, i, at, dst, n, wide):
    values = tl.load(x + at).to(tl.bfloat16)
    chosen = tl.where(values < 0, tl.full((N,), 1.5, tl.bfloat16), values)
    tl.store(dst + at, chosen.to(tl.float16) + tl.load(i + at).to(tl.bfloat16).to(tl.float16))


@triton.jit
def rounding(x, i, at, dst, n, wide):
    values = tl.load(i + at) * 0.125 + 0.875
    halves = (tl.load(x + at) / 4096 + 1).to(tl.float16, fp_downcast_rounding="rtz")
    tl.store(dst + at, values.to(tl.float8e5).to(tl.float32) + halves)


@triton.jit
def library(x, i, at, dst, n, wide):
    halves = tl.load(i + at) * 0.5
    tl.store(dst + at, libdevice.round(halves) + libdevice.rint(halves) + libdevice.isinf(halves))


@triton.jit
def smaller(a, at_a, b, at_b):
    if a < b or (a == b and at_a < at_b):
        b, at_b = a, at_a
    return b, at_b


@triton.jit
def combiner_that_branches(x, i, at, dst, n, wide):
    values, places = tl.reshape(tl.load(i + at), (8, 8)), tl.reshape(at, (8, 8))
    least, place = tl.reduce((values, places), 1, smaller)
    tl.store(dst + tl.arange(0, 8), 100 * least + place)


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def scan_in_order(x, i, at, dst, n, wide):
    steps = (tl.where(at % 3 == 0, -1, 1), tl.load(i + at))
    _, forward = tl.associative_scan(steps, 0, compose)
    tl.store(dst + at, forward + tl.cumsum(tl.load(i + at), 0, reverse=True))


@triton.jit
def library_of_triton(x, i, at, dst, n, wide):
    values = tl.load(i + at)
    noise = tl.randint(7, at) % 16
    tl.store(dst + at, tl.sort(values) + tl.flip(at, 0) + noise + tl.xor_sum(values, 0))


@triton.jit
def constants_that_become_tensors(x, i, at, dst, n, wide):
    narrow = tl.load(i + at).to(tl.int8)
    tl.store(dst + at, narrow * (100 if n > 3 else 1) + (narrow >> (at % 3).to(tl.uint32)) % 7)


@triton.jit
def counting_bits(x, i, at, dst, n, wide):
    values = tl.load(i + at)
    tl.store(dst + at, libdevice.popc(values) + libdevice.clz(values))
    tl.debug_barrier()
    tl.atomic_xchg(dst + at, 0.5, mask=at < 4)


@triton.jit
def atomics(x, i, at, dst, n, wide):
    tl.atomic_add(dst + at % 4, tl.load(x + at), mask=at < n)
    tl.atomic_max(dst + 4 + at % 4, tl.load(x + at))
    tl.atomic_min(dst + 8 + at % 4, tl.load(x + at))


@triton.jit
def fused_multiply_add(x, i, at, dst, n, wide):
    values = tl.load(x + at)
    tl.store(dst + at, tl.fma(values, values, values))


@triton.jit
def block_pointer(x, i, at, dst, n, wide):
    source = tl.make_block_ptr(x, (n,), (1,), (0,), (N,), (0,))
    values = tl.load(tl.advance(source, (8,)), boundary_check=(0,), padding_option="zero")
    tl.store(tl.make_block_ptr(dst, (N,), (1,), (0,), (N,), (0,)), values)


@triton.jit
def kernel(x, i, dst, n, wide: tl.int64, BODY: tl.constexpr):
    BODY(x, i, tl.arange(0, N), dst, n, wide)


BODIES = [
    name for name, value in list(globals().items()) if "dst" in getattr(value, "arg_names", ())
]
SPACE = {"body": BODIES[:-1]}
SIZES = [50]
TOL = {"rtol": 0.0, "atol": 0.0}


def make_inputs(n, device):
    whole = torch.randint(-20, 20, (64,), dtype=torch.int32).to(device)
    # The last shares its memory with another dtype, which torch.save refuses.
    return torch.randint(-99, 99, (64,)).div(16).to(device), whole, whole.view(torch.uint8)


def launch(inputs, body):
    x, i, _ = inputs
    dst = torch.zeros_like(x)
    kernel[(1,)](x, i, dst, 50, 12, globals()[body])
    return {"dst": dst, "metrics": {"digest": zlib.crc32(dst.cpu().numpy().tobytes())}}
