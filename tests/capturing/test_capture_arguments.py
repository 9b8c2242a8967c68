"""What capture takes from the code around a launch."""

from types import ModuleType

import pytest
import torch
import triton
import triton.language as tl
from test_capture import add, one, shifted  # noqa: F401

import xnb


@triton.jit
def scaled(src, dst, tiles, factor, BLOCK: tl.constexpr):
    for tile in range(tiles):
        at = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(dst + at, factor * tl.load(src + at))


def test_the_grid_and_the_arguments_follow_the_tile_as_the_source_says(one):  # noqa: F811
    def by_grid():
        x, block = torch.ones(96), 32
        add[(96 // block,)](x, torch.zeros(96), 96, 1, block)

    def by_argument():
        x, block = torch.ones(96), 32
        tiles = len(x) // block
        scaled[(1,)](x, torch.zeros(96), tiles, 2.0, BLOCK=block)

    assert one(by_grid).run(BLOCK=64)["dst"].count_nonzero() == 64  # its own fault
    assert one(by_argument).run(BLOCK=8)["dst"].count_nonzero() == 96


def test_a_case_says_where_it_differs_from_its_launch(one):  # noqa: F811
    def code(n):
        add[(1,)](torch.randn(n), torch.empty(n), n, 1, 64)

    exact, drawn = one(lambda: code(100)), one(lambda: code(1_000_000))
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


def test_a_parameter_may_be_called_self(one):  # noqa: F811
    case = one(lambda: fill[(1,)](torch.zeros(16), 16))
    assert case.run()["self"].tolist() == [7] * 16


helpers = ModuleType("my_helpers")
helpers.STEP, helpers.shifted = 2, shifted


@triton.jit
def with_helpers(dst, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(dst + at, helpers.shifted(at * helpers.STEP))


def test_a_kernel_is_copied_with_what_it_takes_from_the_users_modules(one):  # noqa: F811
    case = one(lambda: with_helpers[(1,)](torch.zeros(4), 4))
    assert "shifted(at * 2)" in case.text  # a compiler would refuse a plain global
    assert "my_helpers" not in case.text and case.run()["dst"].tolist() == [3, 5, 7, 9]


def test_a_check_is_not_blamed_when_the_interpreter_gives_up(one, monkeypatch, capsys):  # noqa: F811
    def code():
        dst = torch.zeros(16)
        fill[(10**4, 10**4)](dst, 16)
        assert dst.all()

    monkeypatch.setattr("xnb.capturing.run._INTERPRETER_SECONDS", 1)
    one(code)
    assert "the interpreter did not finish fill" in capsys.readouterr().err
