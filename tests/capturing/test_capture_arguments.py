"""What capture takes from the code around a launch."""

import pytest
import torch
import triton
import triton.language as tl
import triton.testing
from test_capture import add, one  # noqa: F401

import xnb


@triton.jit
def scaled(src, dst, tiles, factor, BLOCK: tl.constexpr):
    for tile in range(tiles):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(dst + at, factor * tl.load(src + at))


@pytest.fixture
def captured(one):  # noqa: F811
    def capture_one(code):
        with torch.random.fork_rng():
            torch.manual_seed(3)
            return one(code)

    return capture_one


def test_the_grid_and_the_arguments_follow_the_tile_as_the_source_says(captured):
    def by_grid():
        x, block = torch.ones(96), 32
        add[(96 // block,)](x, torch.zeros(96), 96, 1, block)

    def by_argument():
        x, block = torch.ones(96), 32
        tiles = len(x) // block
        scaled[(1,)](x, torch.zeros(96), tiles, 2.0, BLOCK=block)

    assert captured(by_grid).run(BLOCK=64)["dst"].count_nonzero() == 64  # its own fault
    assert captured(by_argument).run(BLOCK=8)["dst"].count_nonzero() == 96


def test_a_case_says_where_it_differs_from_its_launch(captured):
    def code(n):
        add[(1,)](torch.randn(n), torch.empty(n), n, 1, 64)

    exact, drawn = captured(lambda: code(100)), captured(lambda: code(1_000_000))
    assert "too large" in drawn.module.__doc__ and "too large" not in exact.module.__doc__
    with pytest.raises(ValueError, match="n must be 100"):
        exact.module.make_inputs(50, "cpu")


@triton.jit
def doubled_by_address(sources, results, BLOCK: tl.constexpr):
    src = tl.load(sources + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    dst = tl.load(results + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(dst + tl.arange(0, BLOCK), 2 * tl.load(src + tl.arange(0, BLOCK)))


def test_tables_of_addresses_replay_and_unwritten_slack_is_no_fault(tmp_path):
    def code():
        x, results = torch.arange(32.0), [torch.zeros(16), torch.zeros(16)]
        tables = ([each.data_ptr() for each in group] for group in (x.split(16), results))
        doubled_by_address[(2,)](*map(torch.tensor, tables), 16)
        add[(1,)](torch.ones(20), torch.empty(50, dtype=torch.int32), 20, 1, 32)

    by_address, with_slack = xnb.capture(code, out=tmp_path)
    assert "inputs['sources_0'].data_ptr() + 64" in by_address.source
    for case, block in ((by_address, 16), (with_slack, 32)):
        sweep = xnb.sweep(case, {"BLOCK": block, "num_warps": 1}, target="intel-cpu")
        assert list(sweep.df.status) == ["pass"]


@triton.jit
def fill(self, BLOCK: tl.constexpr):
    tl.store(self + tl.arange(0, BLOCK), 7)


def test_a_parameter_may_be_called_self(captured):
    case = captured(lambda: fill[(1,)](torch.zeros(16), 16))
    assert case.run()["self"].tolist() == [7] * 16
