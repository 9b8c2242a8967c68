"""Kernels that look like miscompiles and are not. CULPRITS has the blame that each must get.

Some are right by luck on some targets. Each computes N values from `x` (floats) and `i` (integers).
"""

import torch
import triton
import triton.language as tl

N = tl.constexpr(1024)
AT = torch.arange(N.value)
CULPRITS, WANTED, PROGRAMS = {}, {}, {}


def look_alike(blame, wanted, programs=1):
    def register(kernel):
        name = kernel.__name__
        CULPRITS[name], WANTED[name], PROGRAMS[name] = blame, wanted, programs
        return kernel

    return register


def everywhere(value):
    return torch.full((N.value,), float(value))


@look_alike("kernel", lambda x, i: x[AT % 99])
@triton.jit
def false_contiguous(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.load(x + tl.max_contiguous(tl.multiple_of(at % n, 4), 4)))


@look_alike("kernel", lambda x, i: x * (AT // 3 < 99))
@triton.jit
def false_constancy(x, i, dst, spare, n):
    at = tl.arange(0, N)
    group = tl.max_constancy(at // 3, 4)
    tl.store(dst + at, tl.load(x + at, mask=group < n, other=0))


@look_alike("kernel", lambda x, i: x.roll(-1) * (AT < 512))
@triton.jit
def false_alignment(x, i, dst, spare, n):
    at = tl.arange(0, N // 2)
    tl.store(dst + at, tl.load(tl.multiple_of(x + n - 98, 16) + at))


@look_alike("kernel", lambda x, i: torch.where(i == 0, 0, 7 % i.clamp(min=1)))
@triton.jit
def remainder_of_zero(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, 7 % tl.load(i + at))


@look_alike("kernel", lambda x, i: everywhere(2**31))
@triton.jit
def quotient_overflows(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.full((N,), -(2**31), tl.int32) // (98 - n))


@look_alike("kernel", lambda x, i: torch.where(i == 0, 0, 1 << (i - 1).clamp(min=0)))
@triton.jit
def negative_shift(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, 1 << (tl.load(i + at) - 1))


@look_alike("kernel", lambda x, i: (x * 300).int().to(torch.int8))
@triton.jit
def too_large_for_int8(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, (tl.load(x + at) * 300).to(tl.int8))


@triton.jit
def first_non_zero(a, b):
    return tl.where(a != 0, a, b)


@look_alike("kernel", lambda x, i: everywhere(AT[AT % 37 == 5][0]))
@triton.jit
def not_commutative(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.reduce(tl.where(at % 37 == 5, at, 0), 0, first_non_zero))


@triton.jit
def middle(a, b):
    return (a + b) / 2


@look_alike("kernel", lambda x, i: everywhere(x.mean()))
@triton.jit
def mean_of_means(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.reduce(tl.load(x + at), 0, middle))


@look_alike("kernel", lambda x, i: everywhere(x.masked_fill(AT % 4 == 3, -9).argmax()))
@triton.jit
def argmax_over_nan(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.argmax(tl.where(at % 4 == 3, float("nan"), tl.load(x + at)), 0))


@look_alike("kernel", lambda x, i: AT * 99 * 2**16 // 2**20)
@triton.jit
def product_overflows(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, at * n * 2**16 // 2**20)


@look_alike("kernel", lambda x, i: everywhere(4))
@triton.jit
def step_is_negative(x, i, dst, spare, n):
    turns = 0
    for _ in range(4, 0, 98 - n):
        turns += 1
    tl.store(dst + tl.arange(0, N), turns)


@look_alike("kernel", lambda x, i: x.view(32, 32).T.flatten())
@triton.jit
def may_reorder(x, i, dst, spare, n):
    side = tl.arange(0, 32)
    tile = tl.load(x + side[:, None] + 32 * side[None, :])
    tl.store(dst + tl.arange(0, N), tl.reshape(tile, (N,), can_reorder=True))


@look_alike("kernel", lambda x, i: everywhere(x[:99].abs().min()))
@triton.jit
def minimum_of_masked_lanes(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.min(tl.abs(tl.load(x + at, mask=at < n)), 0))


@look_alike("race", lambda x, i: everywhere(2048), programs=2048)
@triton.jit
def zeroed_by_the_first(x, i, dst, spare, n):
    at = tl.arange(0, N)
    if tl.program_id(0) == 0:
        tl.store(dst + at, 0.0)
        tl.debug_barrier()
    tl.atomic_add(dst + at, 1.0)


@look_alike("race", lambda x, i: torch.where(AT < 8, AT + 1016, 0))
@triton.jit
def scatter_to_one_place(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at % 8, at)


@look_alike("race", lambda x, i: AT, programs=1024)
@triton.jit
def slots_by_arrival(x, i, dst, spare, n):
    tl.store(dst + tl.atomic_add(spare, 1), tl.program_id(0))


@look_alike("race", lambda x, i: everywhere(2048), programs=2048)
@triton.jit
def unlocks_too_early(x, i, dst, spare, n):
    at = tl.arange(0, N)
    while tl.atomic_cas(spare, 0, 1) == 1:
        pass
    total = tl.load(dst + at) + 1
    tl.atomic_xchg(spare, 0)
    tl.store(dst + at, total)


@look_alike("precision", lambda x, i: x.mul(1000).cumsum(0)[-1] * (AT == 0), programs=1024)
@triton.jit
def sum_by_atomics(x, i, dst, spare, n):
    tl.atomic_add(dst, 1000 * tl.load(x + tl.program_id(0)))


@look_alike("precision", lambda x, i: everywhere(0))
@triton.jit
def fused_multiply_add(x, i, dst, spare, n):
    at = tl.arange(0, N)
    values = tl.load(x + at)
    square = (values.to(tl.float64) * tl.load(x + at, volatile=True)).to(tl.float32)
    tl.store(dst + at, (values * values - square) != 0)


@look_alike("precision", lambda x, i: i + 1)
@triton.jit
def floor_of_a_quotient(x, i, dst, spare, n):
    at = tl.arange(0, N)
    tl.store(dst + at, tl.floor((tl.load(i + at) + 1.0) * (at + 1) / (at + 1)))


@look_alike("precision", lambda x, i: everywhere(400))
@triton.jit
def bfloat16_accumulator(x, i, dst, spare, n):
    at = tl.arange(0, N)
    total = tl.zeros((N,), tl.bfloat16)
    for _ in range(400):
        total = (total + (tl.load(i + at) >= 0).to(tl.float32)).to(tl.bfloat16)
    tl.store(dst + at, total)


SPACE = {"kind": list(CULPRITS), "num_warps": [1, 4]}
SIZES = [99]
TOL = {"rtol": 0.0, "atol": 0.0}


def make_inputs(n, device, kind):
    x, i = torch.randn(N.value), torch.randint(0, 9, (N.value,), dtype=torch.int32)
    return x.to(device), i.to(device), n, kind


def launch(inputs, **options):
    x, i, n, kind = inputs
    dst = torch.zeros_like(x)
    globals()[kind][(PROGRAMS[kind],)](x, i, dst, torch.zeros_like(i), n, **options)
    return dst


def reference(inputs):
    x, i, _, kind = inputs
    return WANTED[kind](x, i).float()
