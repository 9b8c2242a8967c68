"""Captured launches. The captured code always says "cuda", and no GPU is needed."""

import importlib.util
import math
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from helpers import take_ctrl_c

import xnb
from xnb.capturing.capture import capture, capture_script
from xnb.model.errors import XnbError
from xnb.worker.tiles.formula import evaluated, formula

SHIFT = tl.constexpr(3.0)


@triton.jit
def shifted(x):
    return x + SHIFT


@triton.jit
def add(src, dst, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, shifted(tl.load(src + at * step, mask=at < n)), mask=at < n)


@triton.jit
def partial_sums(src, sums, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    at = pid * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + pid, tl.sum(tl.load(src + at, mask=at < n, other=0.0)))


@triton.jit
def folded(dst, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    at = pid // 2 * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + pid % 2 * n + at, at, mask=at < n)


@triton.jit
def gather(src, index, dst, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + tl.load(index + at)))


@triton.autotune([triton.Config({"BLOCK": b}, num_warps=b // 16) for b in (32, 128)], key=["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def tuned(dst, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(dst + at, at)
    else:
        tl.store(dst + at, at, mask=at < n)


class Loaded:
    """A case, run by the interpreter as a plain file, with no help from a worker."""

    def __init__(self, case):
        path = Path(case.read().path if hasattr(case, "read") else case)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        self.module, self.text = importlib.util.module_from_spec(spec), path.read_text()
        spec.loader.exec_module(self.module)
        self.space, self.scratch = self.module.SPACE, path.parent / "again"

    def inputs(self):
        return self.module.make_inputs(self.module.SIZES[0], "cpu")

    def run(self, **config):
        inputs, results = self.inputs(), []
        capture(lambda: results.append(self.module.launch(inputs, **config)), out=self.scratch)
        return results[0]


@pytest.fixture
def one(tmp_path):
    def capture_one(fn, **options):
        (case,) = capture(fn, out=tmp_path, **options)
        return Loaded(case)

    return capture_one


def launch_add(grid, n=300):
    src = torch.arange(n, dtype=torch.float32, device="cuda")
    add[grid](src, torch.empty_like(src), n, 1, 128)


def test_importing_loads_neither_torch_nor_triton():
    code = "import sys, xnb.capturing.capture; sys.exit(len({'torch', 'triton'} & {*sys.modules}))"
    assert subprocess.call([sys.executable, "-c", code]) == 0


@pytest.mark.parametrize(
    "grid",
    [(3,), lambda meta: (triton.cdiv(300, meta["BLOCK"]),), lambda meta: (3,)],
    ids=["tuple", "function", "function that ignores the tile"],
)
def test_the_grid_follows_the_tile(one, grid):
    case = one(lambda: launch_add(grid))
    assert case.space["BLOCK"] == [32, 64, 128, 256, 512] and 4 in case.space["num_warps"]
    for block in (16, 512):
        assert torch.equal(case.run(BLOCK=block)["dst"], torch.arange(300.0) + 3)


def test_a_grid_that_cannot_be_recomputed_is_asked_for(one, capsys):
    def code():
        folded[(4,)](torch.zeros(200, dtype=torch.int32, device="xpu"), 100, BLOCK=64)

    case = one(code)
    assert case.space["BLOCK"] == [64]
    assert "--grid" in capsys.readouterr().err and "stale" in case.module.__doc__
    with pytest.raises(NotImplementedError):
        case.module.launch(case.inputs(), BLOCK=32)

    assert one(code, grid="(cdiv(n, BLOCK),)").space["BLOCK"] == [64]
    assert "not used" in capsys.readouterr().err

    case = one(code, grid="(2 * cdiv(n, BLOCK),)")
    assert 16 in case.space["BLOCK"]
    assert case.run(BLOCK=16)["dst"].tolist() == 2 * list(range(100))


def test_tiles_that_would_overrun_a_buffer_are_not_offered(one):
    x, index = torch.ones(256), torch.arange(256)
    case = one(lambda: partial_sums[lambda m: (256 // m["BLOCK"],)](x, torch.zeros(4), 256, 64))
    assert min(case.space["BLOCK"]) == 64
    case = one(lambda: gather[(4,)](x, index, torch.zeros(256), 64))
    assert case.space["BLOCK"] == [16, 32, 64]


def test_autotune_gives_the_axes_and_heuristics_follow_them(one):
    memory = torch.zeros(128, dtype=torch.int32)
    case = one(lambda: tuned[lambda m: (triton.cdiv(96, m["BLOCK"]),)](memory[:96], 96))
    assert case.space == {"BLOCK": [32, 128], "num_warps": [2, 8]}
    assert not tuned.cache
    after = case.run(BLOCK=128)["dst"].as_strided((128,), (1,))
    assert after.tolist() == [*range(96), *[0] * 32]  # a stale EVEN would write all 128


@pytest.mark.parametrize(
    "function",
    [
        lambda m: min(132, triton.cdiv(m["n"], m["A"]) * triton.cdiv(77, m["B"])),
        lambda m: math.ceil(m["n"] / m["A"]),
        lambda m: m["n"] % m["A"] == 0 and m["B"] > 8,
    ],
)
def test_formulas_agree_beyond_the_captured_values(function):
    text = formula(function, {"n": 4800}, {"A": 64, "B": 16})
    for meta in ({"A": a, "B": b} for a in (3, 48, 4096) for b in (5, 100)):
        assert evaluated(text, meta) == function({"n": 4800, **meta})


def test_a_grid_with_no_formula_holds_the_tile(one):
    case = one(lambda: launch_add(lambda meta: ({128: 3, 64: 5}[meta["BLOCK"]],)))
    assert "BLOCK" not in case.space and case.module.LIMITS == {"BLOCK": (128, 128)}


def test_strides_offsets_and_aliasing_are_kept(one):
    memory = torch.randn(400)
    before = memory.clone()
    inputs = one(lambda: add[(1,)](memory[5:205:2], memory[300:], 100, 2, 128)).inputs()
    src, dst = inputs["src"], inputs["dst"]
    assert (src.stride(), src.storage_offset(), dst.storage_offset()) == ((2,), 5, 300)
    assert dst.data_ptr() - src.data_ptr() == 4 * 295
    assert torch.equal(src.as_strided((400,), (1,), 0), before)
    assert torch.equal(memory[300:], before[5:205:2] + 3)  # and the launch did happen


def test_large_floats_are_seeded_and_indices_are_exact(one):
    src, index = 5 + torch.rand(3_000_000), torch.randint(3_000_000, (100_000,))
    case = one(lambda: gather[(1,)](src, index, torch.empty(64), 64))
    inputs = case.inputs()
    assert torch.equal(inputs["index"], index) and torch.equal(inputs["src"], case.inputs()["src"])
    assert inputs["src"].min() >= 5 and inputs["src"].max() <= 6 and inputs["src"].std() > 0.2
    assert "src is too large" in case.module.__doc__ and len(case.text) < 4 << 20
    assert "import xnb" not in case.text and str(Path(__file__).parent) not in case.text


def test_repeats_are_one_case_and_nothing_is_overwritten(tmp_path):
    (tmp_path / "add.py").write_text("mine")
    cases = capture(lambda: [launch_add((1,), n) for n in (10, 10, 20)], out=tmp_path)
    assert [case.read().name for case in cases] == ["add_2", "add_3"]
    assert (tmp_path / "add.py").read_text() == "mine"


def test_torch_and_triton_are_left_as_they_were(tmp_path):
    def state():
        jit = triton.runtime.jit
        places = (torch.cuda, torch.utils._triton, triton.runtime.driver, tl, tl.tensor)
        found = [dict(vars(each)) for each in (*places, jit.JITFunction, jit.KernelInterface)]
        modes = torch.overrides._get_current_function_mode_stack()
        return found, torch.Generator, modes, dict(os.environ)

    def code():
        launch_add((3,))
        raise RuntimeError("after the launch")

    capture(code, out=tmp_path)  # what it imports may add names
    before = state()
    assert capture(code, out=tmp_path) and state() == before
    assert triton.runtime.jit.JITFunction.run.__module__.startswith("triton")
    assert torch.cuda.synchronize.__module__ == "torch.cuda"


def test_a_kernel_that_crashes_is_captured_and_the_caller_lives(one, capsys):
    index = torch.full((64,), 1 << 44)
    case = one(lambda: gather[(1,)](torch.ones(4), index, torch.empty(64), 64))
    assert torch.equal(case.inputs()["index"], index) and "crashed" in capsys.readouterr().err


def test_mistakes_are_named(tmp_path):
    for call, words in (
        (lambda: capture(3), "takes a function"),
        (lambda: capture(lambda: None, out=tmp_path), "no Triton kernel"),
        (lambda: capture(lambda: 1 / 0, out=tmp_path), "ZeroDivisionError"),
        (lambda: capture(print, grid="(n,"), "Cannot read the grid"),
        (lambda: capture(print, out=__file__), "Cannot write"),
        (lambda: capture_script(tmp_path / "absent.py", tmp_path), "no file"),
    ):
        with pytest.raises(XnbError, match=words):
            call()


def test_a_script_that_dies_leaves_a_case_that_sweeps(tmp_path, capfd):
    script = tmp_path / "script.py"
    code = """
        import os, sys, torch
        from torch.sparse._triton_ops import bsr_softmax
        bsr_softmax(torch.rand(16, int(sys.argv[1]), device="xpu").to_sparse_bsr(16))
        os.kill(os.getpid(), 9)
    """
    script.write_text(textwrap.dedent(code))
    (path,) = capture_script(script, tmp_path / "cases", args=["64"])
    assert "killed by signal 9" in capfd.readouterr().err
    assert "from torch.sparse._triton_ops import _bsr_softmax_kernel" in path.read_text()
    sweep = xnb.sweep(path, axes={"TILE": [16, 64], "num_warps": [4]}, target="intel-cpu")
    assert list(sweep.df.status) == ["pass", "pass"]


def test_torch_compile_with_no_gpu(tmp_path):
    compiled, x, results = torch.compile(lambda x: (2 * x).sin()), torch.randn(300), []
    (case,) = capture(lambda: results.append(compiled(x.cuda())), out=tmp_path)
    assert "XBLOCK" in case.source and "sin" in case.source
    assert torch.allclose(results[0], (2 * x).sin())


def test_liger(tmp_path):
    ops = pytest.importorskip("liger_kernel.ops")

    def code():
        x = torch.randn(4, 200, device="cuda", requires_grad=True)
        y = ops.LigerSoftmaxFunction.apply(x)
        assert torch.allclose(y, x.softmax(-1))
        y.backward(torch.randn_like(y))
        ops.LigerCrossEntropyFunction.apply(x * 1, torch.tensor([1, 5, 199, 0]).cuda(), None)

    forward, backward, entropy = map(Loaded, capture(code, out=tmp_path))
    assert min(forward.space["BLOCK_SIZE"]) == 256  # one tile must hold a row
    assert torch.allclose(backward.inputs()["y_ptr"].sum(-1), torch.ones(4))
    inputs = entropy.inputs()
    want = torch.nn.functional.cross_entropy(inputs["X_ptr"], inputs["Y_ptr"])
    assert torch.allclose(entropy.run(BLOCK_SIZE=64)["loss_ptr"].sum(), want)


def test_a_graph_is_kept_when_its_script_is_interrupted(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, signal, time, torch\n"
        "torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device='cuda'))\n"
        "os.kill(os.getppid(), signal.SIGINT)\n"
        "time.sleep(600)"
    )
    command = [sys.executable, "-m", "xnb", "capture", "train.py", "--out", "cases"]
    assert subprocess.call(command, cwd=tmp_path, preexec_fn=take_ctrl_c) == 130
    assert len(list(tmp_path.glob("cases/triton_poi_*.py"))) == 1
