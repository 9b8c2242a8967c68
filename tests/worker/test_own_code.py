"""Scripts, functions and tests are swept as they are, and diagnosed down to a launch and a line."""

import shutil

import pytest
import torch
import triton
import triton.language as tl
from helpers import CASES, ROOT, write_case

import xnb
from xnb.views.explorer.details import content_of

OWN = ROOT / "tests" / "own_code"


def failing(sweep, *names):
    return {tuple(r.config[name] for name in names) for r in sweep.records if r.failed}


def marked(finding, folder=OWN):
    return (folder / finding.file).read_text().splitlines()[finding.line - 1].strip()


def test_the_scripts_own_check_decides_and_axes_keep_their_names():
    axes = {"BK": [32, 64], "K": [96, 128]}
    sweep = xnb.sweep(OWN / "matmul_drops_tail.py", axes, target="interpreter")
    assert failing(sweep, "K", "BK") == {(96, 64)}
    assert sweep.cell().cause == "failed_check" and "line 25" in sweep.cell().message


def test_a_tile_that_was_asked_for_is_tried_and_its_stray_store_gets_a_line():
    sweep = xnb.sweep(OWN / "transpose_unmasked.py", {"BLOCK_M": [16, 64]}, target="intel-cpu")
    assert failing(sweep, "BLOCK_M") == {(64,)}  # at 16 the grid has followed the tile
    (finding,) = sweep.diagnose().findings()
    assert (finding.cause, finding.blame) == ("out_of_bounds", "kernel")
    assert (finding.kernel, finding.file, finding.line) == ("transpose", "transpose_unmasked.py", 8)


def test_masked_off_lanes_that_reach_a_sum_are_the_kernels_fault():
    axes = {"N": [100, 128], "dtype": ["float32", "bfloat16"]}
    sweep = xnb.sweep(OWN / "row_variance.py", axes, target="interpreter")
    assert failing(sweep, "N", "dtype") == {(100, "float32"), (100, "bfloat16")}
    (finding,) = sweep.diagnose().findings()
    assert finding.blame == "kernel" and marked(finding) == "d = x - mean"
    assert "d = x - mean" in content_of("Line", sweep, finding.smallest).value


@pytest.mark.long
def test_failures_in_different_launches_are_different_findings():
    test = f"{OWN}/test_reductions.py::test_count_nonzero"
    axes = {"block_size": [1024, 2048], "n": 1_050_000}
    sweep = xnb.sweep(test, axes, target="intel-cpu", inject="coarse-tail-mask").diagnose()
    found = {(each.kernel, each.blame) for each in sweep.findings()}
    assert found == {("count_in_tiles", "compiler"), ("add_counts", "compiler")}


@pytest.mark.long
def test_the_first_wrong_line_is_shown_and_the_frozen_launch_is_exported(tmp_path):
    test = f"{OWN}/test_reductions.py::test_extremes"
    how = {"target": "intel-cpu", "inject": "merge-masked-loads", "out": tmp_path / "r.jsonl"}
    sweep = xnb.sweep(test, {"num_warps": 4}, **how).diagnose()
    assert failing(sweep, "n") == {(130,)}
    (finding,) = xnb.load(tmp_path / "r.jsonl").findings()
    assert (finding.kernel, finding.file) == ("extremes_in_tiles", "reductions.py")
    assert marked(finding).startswith("for_max = tl.load")
    assert (
        finding.to_json()["line"] == finding.line
        and marked(finding) in sweep.findings()._repr_markdown_()
    )
    sweep.export(tmp_path / "out", run_repro=False)
    comment = (tmp_path / "out" / "comment.md").read_text()
    assert marked(finding) in comment and "def join_extremes" not in comment


def test_a_real_miscompile_of_a_case_gets_its_line():
    axes = {"BLOCK": [128, 256], "num_warps": 4, "GRAND_TOTAL": True}
    sweep = xnb.sweep(CASES / "running_total_miscompile.py", axes, target="intel-cpu").diagnose()
    (finding,) = sweep.findings()
    assert finding.blame == "compiler" and marked(finding, CASES).startswith("tl.store(dst")


def test_a_correct_backward_kernel_passes():
    pytest.importorskip("liger_kernel")
    test = f"{OWN}/test_liger_gradients.py::test_rms_norm"
    assert {r.status for r in xnb.sweep(test, {"num_warps": 8}, target="intel-cpu").records} == {
        "pass"
    }


def test_an_edit_of_a_library_takes_effect_and_nothing_else_is_measured_twice(tmp_path):
    for name in ("reductions.py", "test_reductions.py"):
        shutil.copy(OWN / name, tmp_path)

    def swept():
        test, out = f"{tmp_path}/test_reductions.py::test_extremes", tmp_path / "r.jsonl"
        return xnb.sweep(test, {"num_warps": 4}, target="interpreter", out=out)

    assert not swept().failed
    size = (tmp_path / "r.jsonl").stat().st_size
    assert not swept().failed and (tmp_path / "r.jsonl").stat().st_size == size
    library = tmp_path / "reductions.py"
    library.write_text(library.read_text().replace("tl.min(for_min)", "tl.max(for_min)"))
    assert swept().failed


def test_with_no_check_each_launch_is_compared_with_the_interpreter(tmp_path):
    script = (OWN / "reductions.py").read_text() + "print(extremes(torch.randn(130, device='xpu')))"
    how = {"target": "intel-cpu", "inject": "merge-masked-loads"}
    sweep = xnb.sweep(write_case(tmp_path, script), {"num_warps": 4}, **how)
    assert [r.status for r in sweep.records] == ["wrong"] and "interpreter" in repr(sweep)
    alone = xnb.sweep(tmp_path / "case.py", {"num_warps": 4}, target="interpreter")
    assert "no value was checked" in repr(alone)


@triton.jit
def head_sum(src, dst, BLOCK: tl.constexpr):
    tl.store(dst, tl.sum(tl.load(src + tl.arange(0, BLOCK))))


def check_head_sum(n):
    src, dst = torch.ones(64, device="xpu"), torch.empty((), device="xpu")
    head_sum[(1,)](src, dst, 32)
    assert dst == n


def test_a_function_takes_axes_as_its_parameters():
    sweep = xnb.sweep(check_head_sum, {"n": [16, 32], "BLOCK": [16, 32]}, target="interpreter")
    assert failing(sweep, "n", "BLOCK") == {(16, 32), (32, 16)}


@pytest.mark.parametrize(
    ("axes", "kernel", "words"),
    [
        ({"blocksize": 8}, None, "Did you mean 'block_size'.*These can be swept"),
        ({"BLOCK": 8}, None, "BLOCK is .* and .*kernel="),
        ({"num_warps": 4}, "join_extreme", "Did you mean 'join_extremes'"),
    ],
)
def test_a_name_that_matches_nothing_or_several_things_is_an_error(axes, kernel, words):
    with pytest.raises(xnb.XnbError, match=words):
        test = f"{OWN}/test_reductions.py::test_extremes"
        xnb.sweep(test, axes, kernel=kernel, target="interpreter")


def test_a_target_that_only_compiles_passes_nothing():
    sweep = xnb.sweep(OWN / "row_variance.py", {"num_warps": 4}, target="intel-bmg")
    assert [record.status for record in sweep.records] == ["built"]


REPLACES_COPY = """
import threading, torch, triton, triton.language as tl

@triton.jit
def move(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at < n), at < n + SPILL)

def copy_(dst, src, non_blocking=False):
    assert lock.acquire(timeout=1), "the library was entered twice"
    move[(triton.cdiv(src.numel(), 64),)](src, dst, src.numel(), 64)
    lock.release()
    return dst

def fill_(dst, value):
    raise RuntimeError("the script fills nothing")

extra = 0
SPILL, lock, x = tl.constexpr(extra), threading.Lock(), torch.rand(100)
with torch.library._scoped_library("aten", "IMPL") as library:
    library.impl("copy_", copy_, "CPU")
    library.impl("fill_.Scalar", fill_, "CPU")
    y = torch.empty(100).copy_(x)
assert y.equal(x)
"""


def test_guards_do_not_use_the_operators_that_a_library_replaced(tmp_path):
    """As flag_gems.use_gems() does on a GPU."""
    for extra, cause in ((0, None), (1, "out_of_bounds")):
        script = write_case(tmp_path, REPLACES_COPY.replace("extra = 0", f"extra = {extra}"))
        (record,) = xnb.sweep(script, {"num_warps": 4}, target="intel-cpu").records
        assert record.cause == cause, record.message


@pytest.mark.parametrize(
    ("ending", "statuses"),
    [
        ("print(torch.allclose(out, want, 1e-3))", ["wrong", "pass"]),
        ("try: torch.testing.assert_close(out, want)\nexcept Exception: pass", ["wrong", "pass"]),
        ("assert not torch.allclose(out, -want) and out.isfinite().all()", ["pass", "pass"]),
        (
            "try: row_variance[(M,)](x, out, N, BLOCK=N)\nexcept Exception: pass\nassert out.min() > 0",
            ["compile_error", "pass"],
        ),
    ],
    ids=["printed", "caught", "meant to differ", "a launch that is caught"],
)
def test_a_script_cannot_hide_its_failure(ending, statuses, tmp_path):
    script = (OWN / "row_variance.py").read_text().partition("torch.testing")[0]
    file = write_case(tmp_path, f"{script}want = x.var(1, correction=0)\n{ending}")
    sweep = xnb.sweep(file, {"N": [100, 128]}, target="intel-cpu")
    assert [record.status for record in sweep.records] == statuses


def test_a_variable_that_reaches_its_constexpr_indirectly_moves_the_grid_too(tmp_path):
    case = (CASES / "unmasked_tail.py").read_text().replace("make_inputs", "draw")
    call = "BLOCK, x = 64, draw(256, 'xpu')\nassert start(x, BLOCK=BLOCK) == 256"
    script = write_case(tmp_path, case.replace("launch(", "start(") + call)
    sweep = xnb.sweep(script, {"BLOCK": [32, 512]}, target="interpreter")
    assert [record.status for record in sweep.records] == ["pass", "wrong"]


ADD = """import torch, triton, triton.language as tl

@triton.jit
def add(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at < n) + 1, at < n)

x, y, tile = torch.ones(100, device="xpu"), torch.zeros(100, device="xpu"), 1
while tile < 20:
    tile *= 2
add[(triton.cdiv(100, tile),)](x, y, 100, tile)
assert torch.equal(y, x + 1) and (len(y), tile) in [(70, 32), (100, 8)]
"""


@pytest.mark.parametrize("axes", [{"n": [70, 100]}, {"tile": [8, 32]}])
def test_a_number_and_the_counter_of_a_loop_can_be_axes(axes, tmp_path):
    sweep = xnb.sweep(write_case(tmp_path, ADD), axes, target="interpreter")
    assert [record.status for record in sweep.records] == ["pass", "wrong"]
