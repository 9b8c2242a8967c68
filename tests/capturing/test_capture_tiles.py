"""Which tiles of a captured launch may move. One that moves must leave the answer as it was."""

import re

import pytest
import torch
import triton
import triton.language as tl
from test_capture import one  # noqa: F401
from torch._inductor.runtime import triton_helpers

from xnb.worker.tiles.space import LARGEST_TILE

FREE, N = (1, LARGEST_TILE), 100


@triton.jit
def wide_id(axis):
    return tl.program_id(axis).to(tl.int64)


@triton.jit
def lanes_of(pid, n, SIZE: tl.constexpr):
    at = pid * SIZE + tl.arange(0, SIZE)
    return at, at < n


@triton.jit
def through_helpers(src, dst, n, BLOCK: tl.constexpr):
    at, mask = lanes_of(wide_id(0), n, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask) + 1, mask)


@triton.jit
def inductor_style(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    rows = tl.load(src + tl.arange(0, 2)[None, :] + 2 * at, at < n, other=0.0)
    tl.store(dst + at, triton_helpers.min2(tl.broadcast_to(rows, [BLOCK, 2]), 1)[:, None], at < n)


@triton.jit
def wrapped(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at % n), at < n)


@triton.jit
def clamped(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = at < n
    safe = tl.where(mask, at, 0)
    tl.store(dst + at, tl.load(src + safe), mask)


@triton.jit
def rows_in_one_axis(src, dst, n, BLOCK: tl.constexpr):
    pid, blocks = wide_id(0), tl.cdiv(n, BLOCK)
    at = pid % blocks * BLOCK + tl.arange(0, BLOCK)
    row = pid // blocks * n
    tl.store(dst + row + at, tl.load(src + row + at, at < n), at < n)


@triton.jit
def grid_stride(src, dst, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(dst + at, tl.load(src + at, at < n), at < n)


@triton.jit
def wrapped_sum(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(dst, tl.sum(tl.load(src + at % n)))


@triton.jit
def only_from_below(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at >= 3, other=0.0), at >= 0)


@triton.jit
def paged(src, dst, n, BLOCK: tl.constexpr):
    for page in range(tl.cdiv(n, BLOCK)):
        at = page * BLOCK + tl.arange(0, BLOCK)
        tl.store(dst + at, tl.load(src + page), at < n)


@triton.jit
def id_as_a_value(src, dst, n, BLOCK: tl.constexpr):
    pid = wide_id(0)
    at, mask = lanes_of(pid, n, BLOCK)
    tl.store(dst + at, pid, mask)


@triton.jit
def count_as_a_number(src, dst, n, BLOCK: tl.constexpr):
    pid = wide_id(0)
    at, mask = lanes_of(pid % 4, n, BLOCK)
    tl.store(dst + pid // 4 * n + at, at, mask)


@triton.jit
def interleaved(src, dst, length, BLOCK: tl.constexpr):
    pid = wide_id(0)
    at, mask = lanes_of(pid // 2, length, BLOCK)
    tl.store(dst + pid % 2 * length + at, at, mask)


@triton.jit
def matmul(a, b, c, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, GROUP_M: tl.constexpr):
    pid = tl.program_id(0)
    across = GROUP_M * tl.cdiv(N, BLOCK_N)
    first = pid // across * GROUP_M
    group = min(tl.cdiv(M, BLOCK_M) - first, GROUP_M)
    rows = (first + pid % across % group) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = pid % across // group * BLOCK_N + tl.arange(0, BLOCK_N)
    product = tl.load(a + rows % M)[:, None] * tl.load(b + columns % N)[None, :]
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(c + rows[:, None] * N + columns[None, :], product, mask)


def launcher(kernel, programs):
    return lambda: kernel[(programs,)](torch.arange(2.0 * N), torch.zeros(2 * N), N, 32)


@pytest.mark.parametrize(
    ("kernel", "programs", "limits"),
    [
        (through_helpers, 4, FREE),
        (inductor_style, 4, FREE),
        (wrapped, 4, FREE),
        (clamped, 4, FREE),
        (rows_in_one_axis, 8, FREE),
        (grid_stride, 3, FREE),
        (wrapped_sum, 3, (1, 32)),
        (only_from_below, 3, (1, 32)),
        (paged, 1, (32, 32)),
        (id_as_a_value, 4, (32, 32)),
        (count_as_a_number, 8, (32, 32)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_tile_moves_only_where_the_answer_stays(one, kernel, programs, limits):  # noqa: F811
    case = one(launcher(kernel, programs))
    assert case.module.LIMITS.get("BLOCK", FREE) == limits
    others = {min(case.space["BLOCK"]), max(case.space["BLOCK"])} - {32}
    assert len(others) == sum(end != 32 for end in limits)
    want = case.run()["dst"] if others else None
    for block in others:
        assert torch.equal(case.run(BLOCK=block)["dst"], want)


def test_a_grouped_grid_of_numbers_follows_both_tiles(one):  # noqa: F811
    a, b = torch.arange(70.0), torch.arange(50.0)
    case = one(lambda: matmul[(6,)](a, b, torch.zeros(70, 50), 70, 50, 32, 32, 2))
    assert not case.module.LIMITS
    for rows, columns in ((16, 64), (64, 16)):
        assert torch.equal(case.run(BLOCK_M=rows, BLOCK_N=columns)["c"], a.outer(b))


def test_a_hint_works_as_printed_or_is_not_printed(one, capsys):  # noqa: F811
    one(launcher(count_as_a_number, 8))
    assert "--grid and an expression" in capsys.readouterr().err
    want = one(launcher(interleaved, 8)).run()["dst"]
    (hint,) = set(re.findall(r"--grid '(.*?)'", capsys.readouterr().err))
    case = one(launcher(interleaved, 8), grid=hint)
    assert torch.equal(case.run(BLOCK=min(case.space["BLOCK"]))["dst"], want)
    assert min(case.space["BLOCK"]) < 32


def test_the_default_grid_reaches_well_below_a_large_tile(one):  # noqa: F811
    case = one(lambda: through_helpers[(1,)](torch.ones(N), torch.zeros(N), N, 2**17))
    assert {2**10, 2**14, 2**17} <= {*case.space["BLOCK"]} and len(case.space["BLOCK"]) <= 7
