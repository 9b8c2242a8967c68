"""Two tests for the notebook test_suite. The kernel of the second forgets that its rows have a tail."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def row_sum(src, dst, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(src + tl.program_id(0) * n + at, mask=at < n, other=0.0)
    tl.store(dst + tl.program_id(0), tl.sum(values))


@triton.jit
def row_max(src, dst, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(src + tl.program_id(0) * n + at, mask=at < n, other=0.0)
    tl.store(dst + tl.program_id(0), tl.max(values))


def by_rows(kernel, x):
    result = x.new_empty(len(x))
    kernel[(len(x),)](x, result, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return result


@pytest.mark.parametrize("n", [100, 128])
def test_sum(n, device):
    x = -torch.rand(4, n, device=device)
    torch.testing.assert_close(by_rows(row_sum, x), x.sum(1))


@pytest.mark.parametrize("n", [100, 128])
def test_max(n, device):
    x = -torch.rand(4, n, device=device)
    torch.testing.assert_close(by_rows(row_max, x), x.amax(1))
