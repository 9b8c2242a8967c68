"""What capture takes from the code around a launch: its check, its size and its grid."""

import numpy
import pytest
import torch
import triton
import triton.language as tl
import triton.testing
from test_capture import Loaded, add, one, partial_sums  # noqa: F401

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


def launch_add(src):
    dst, block = torch.empty_like(src), 64
    add[(triton.cdiv(len(src), block),)](src, dst, len(src), 1, block)
    return dst


def agrees(case, n=None, **config):
    inputs, results = case.module.make_inputs(n or case.module.SIZES[0], "cpu"), []
    want = case.module.reference(inputs)
    xnb.capture(lambda: results.append(case.module.launch(inputs, **config)), out=case.scratch)
    return all(torch.allclose(results[0][name], want[name], **case.module.TOL) for name in want)


@pytest.mark.parametrize(
    "check",
    [
        lambda got, x: torch.testing.assert_close(got, x + 3),
        lambda got, x: torch.testing.assert_close((3 + x.double()).float(), got.cpu()),
        lambda got, x: torch.allclose(got.view(2, -1).T[1:], (x - (-3)).view(2, -1).T[1:]),
        lambda got, x: (got == x + 3).all(),
        lambda got, x: (x.add(3) - got).abs().max() < 1e-5,
        lambda got, x: got.equal(torch.where(x > 9, 0, x + 3)),
    ],
)
def test_a_check_is_the_reference_at_any_size_and_tile(captured, check):
    def code():
        x = torch.randn(300, device="cuda")
        check(launch_add(x), x)

    case = captured(code)
    assert "DATA" not in case.text and case.module.SIZES == [300]
    assert agrees(case, BLOCK=16) and (".T" in case.text or agrees(case, 78, BLOCK=32))


def test_a_check_that_fails_still_fails_and_keeps_its_tolerance(captured):
    def code():
        x = torch.randn(300).cuda()
        torch.testing.assert_close(launch_add(x), x + 3.1, rtol=0, atol=0.05)

    case = captured(code)
    assert case.module.TOL == {"rtol": 0, "atol": 0.05} and not agrees(case)


def test_inputs_that_torch_did_not_make_keep_the_expected_values(captured):
    def code():
        x = numpy.linspace(0, 1, 100)
        assert torch.allclose(launch_add(torch.from_numpy(x)), torch.from_numpy(x + 3))

    case = captured(code)
    assert agrees(case, BLOCK=16)
    with pytest.raises(ValueError, match="n must be"):
        case.module.make_inputs(50, "cpu")


def test_partial_sums_get_a_slot_for_each_program(captured):
    def code():
        x, block = torch.randn(1000), 128
        sums = torch.empty(triton.cdiv(1000, block))
        partial_sums[(triton.cdiv(1000, block),)](x, sums, 1000, block)
        torch.testing.assert_close(sums.sum(), x.sum())

    case = captured(code)
    assert agrees(case, BLOCK=32) and agrees(case, 3000, BLOCK=512)


def expects_each_tile():
    x, sums = torch.randn(256), torch.empty(4)
    partial_sums[(256 // 64,)](x, sums, 256, 64)
    torch.testing.assert_close(sums, x.view(4, 64).sum(1))


def expects_a_difference():
    x = torch.randn(100)
    assert not torch.equal(launch_add(x), x)


def uses_the_tile():
    x = torch.randn(256)
    torch.allclose(launch_add(x), x.view(-1, 64).flip(1).flatten())


def compares_two_kernels():
    x = torch.randn(100)
    got = launch_add(x)
    torch.allclose(got, 2 * got)


@pytest.mark.parametrize(
    "code", [expects_each_tile, uses_the_tile, expects_a_difference, compares_two_kernels]
)
def test_a_check_that_would_accuse_a_right_kernel_is_not_the_reference(captured, code):
    assert not hasattr(captured(code).module, "reference")


def test_a_number_that_is_read_from_random_inputs_keeps_those_inputs(captured):
    def code():
        x, dst = torch.randn(64, device="cuda"), torch.empty(64)
        factor = 1 / x.max().item()
        scaled[(1,)](x, dst, 1, factor, 64)
        torch.testing.assert_close(dst, x / x.max())

    case = captured(code)
    assert "randn" not in case.text and agrees(case)  # a GPU would draw other numbers


def test_a_number_that_may_come_from_the_size_holds_it(captured):
    def code():
        x, dst = torch.randn(640), torch.empty(640)
        scaled[(1,)](x, dst, 10, 640**-0.5, 64)

    with pytest.raises(ValueError, match="may have been computed from the size 640"):
        captured(code).module.make_inputs(128, "cpu")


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


def test_large_inputs_from_elsewhere_keep_their_check(captured):
    x = torch.randn(100_000)
    case = captured(lambda: torch.allclose(launch_add(x), x + 3))
    assert "too large" in case.module.__doc__ and agrees(case, BLOCK=8192)


def test_a_printed_difference_is_no_check_and_a_tight_check_is_not_hidden(captured):
    def code(tight):
        x = torch.randn(100)
        got = launch_add(x)
        torch.testing.assert_close(got, x + 3.01, rtol=0, atol=0.1)
        print(torch.equal(got, x))
        assert torch.allclose(got, x + 3.01, rtol=0, atol=tight)

    assert agrees(captured(lambda: code(0.05)))
    assert not agrees(captured(lambda: code(1e-6)))


def test_expected_numbers_hold_the_size_and_stated_ones_do_not(captured):
    def closed_form():
        torch.allclose(launch_add(torch.zeros(100)).sum(), torch.tensor(303.0))

    def two_sizes():
        rows, columns = 48, 96
        launch_add(torch.randn(rows, columns)[0])

    with pytest.raises(ValueError, match="plain numbers"):
        captured(closed_form).module.make_inputs(50, "cpu")
    assert captured(two_sizes).module.make_inputs(50, "cpu")["src"].shape == (50,)


def assert_verbose_allclose(first, second, rtol=1e-5, atol=1e-8):
    mismatched = torch.abs(first - second) > atol + rtol * torch.abs(second)
    assert not mismatched.any()


@pytest.mark.parametrize(
    "check",
    [
        lambda got, x: assert_verbose_allclose(got, x + 3, rtol=0.0, atol=0.25),
        lambda got, x: triton.testing.assert_close(got, x + 3, atol=0.25),
        lambda got, x: numpy.testing.assert_allclose(got.numpy(), x.numpy() + 3, 0, 0.25),
    ],
)
def test_the_checks_of_libraries_are_references(captured, check):
    def code():
        x = torch.randn(100)
        check(launch_add(x), x)

    case = captured(code)
    inputs = case.inputs()
    assert case.module.TOL == {"rtol": 0.0, "atol": 0.25}
    assert torch.equal(case.module.reference(inputs)["dst"], inputs["src"] + 3)


def test_a_result_that_numpy_changed_is_not_checked(captured):
    def code():
        x = torch.randn(100)
        got = launch_add(x).numpy()
        got -= 3
        numpy.testing.assert_allclose(got, x.numpy(), atol=1e-5)

    module = captured(code).module
    assert not hasattr(module, "reference") and module.TOL == {"rtol": 2e-4}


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
