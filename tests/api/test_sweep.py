"""Real workers on the real compilers: verdicts, isolation and resuming."""

import signal
import subprocess
import sys
import venv

import pytest
from helpers import (
    CASES,
    ROOT,
    assert_as_expected,
    assert_no_workers,
    misbehaving_hangs,
    our_workers,
    take_ctrl_c,
    wait_for,
    write_case,
)

import xnb

TRIVIAL = """
    import time, torch
    SIZES = [1]
    def make_inputs(n, device):
        return torch.tensor([float(n)])
    def launch(x, pause=0.0):
        time.sleep(pause)
        return x
    def reference(x):
        return x
"""
OUTCOMES = {
    "segfault": ("crash", "segfault"),
    "abort": ("crash", "llvm_error"),
    "exit": ("crash", "exit"),
    "sys_exit": ("crash", "exit"),
    "orphan": ("crash", "exit"),
    "hang": ("timeout", "run_timeout"),
    "flood": ("pass", None),
    "forge": ("pass", None),
    "poison": ("runtime_error", "illegal_access"),
    "no_write": ("wrong", "never_written"),
    "no_return": ("wrong", "no_output"),
}


@pytest.fixture
def no_workers_may_start(monkeypatch):
    return lambda: monkeypatch.setattr(
        "xnb.engine.pool.warm.KEEPER.acquire", lambda *args: pytest.fail("a worker")
    )


@pytest.mark.parametrize("target", ["intel-cpu", "interpreter"])
def test_unmasked_tail_gives_its_expected(target):
    sweep = xnb.sweep(CASES / "unmasked_tail.py", target=target, jobs=2)
    assert len(sweep) == 42
    assert_as_expected(sweep, "unmasked_tail")
    for record in sweep.records:
        assert record.metrics["max_abs_error"] == 3 * (-record.config["n"] % record.config["BLOCK"])


def test_each_misbehaviour_costs_one_cell():
    how = [word for name in OUTCOMES for word in (name, f"fine after {name}")]
    sweep = xnb.sweep(CASES / "misbehaving.py", {"how": how}, target="intel-cpu", timeout=10)
    found = {r.config["how"]: (r.status, r.cause) for r in sweep.records}
    assert found == dict.fromkeys(how, ("pass", None)) | OUTCOMES
    assert "last words" in sweep.cell(how="abort").log
    assert "last words" not in sweep.cell(how="fine after abort").log
    assert len(sweep.cell(how="flood").log) < 2000
    assert sweep.cell(how="hang").phase == "run"
    assert_no_workers()


def test_workers_are_also_replaced_without_fork(monkeypatch):
    monkeypatch.setenv("XNB_NO_FORK", "1")  # as on Windows
    how = ["orphan", "fine", "hang", "also fine"]
    sweep = xnb.sweep(CASES / "misbehaving.py", {"how": how}, target="interpreter", timeout=3)
    assert list(sweep.df.status) == ["crash", "pass", "timeout", "pass"]
    assert_no_workers()


def test_eating_memory_costs_one_cell():
    axes = {"how": ["glutton", "fine"]}
    sweep = xnb.sweep(CASES / "misbehaving.py", axes, target="interpreter", memory_gb=1)
    assert [(r.status, r.cause) for r in sweep.records] == [
        ("crash", "host_memory"),
        ("pass", None),
    ]


def test_a_short_soak(tmp_path):
    case, out = ROOT / "benchmarks" / "cases" / "hostile.py", tmp_path / "out.jsonl"
    sweep = xnb.sweep(case, {"n": range(100)}, target="interpreter", timeout=3, jobs=2, out=out)
    assert sweep.df.status.value_counts().to_dict() == {"pass": 96, "crash": 3, "timeout": 1}
    assert out.read_text().count('"kind":"cell"') == 100


def test_the_same_call_resumes_and_an_edit_does_not(tmp_path, no_workers_may_start):
    case, out = write_case(tmp_path, TRIVIAL), tmp_path / "out.jsonl"
    xnb.sweep(case, {"n": [1, 2]}, target="interpreter", out=out)
    assert len(xnb.sweep(case, {"n": [2, 3]}, target="interpreter", out=out)) == 2
    assert out.read_text().count('"kind":"cell"') == 3
    write_case(tmp_path, TRIVIAL.replace("return x\n    def", "return -x\n    def"))
    assert xnb.sweep(case, {"n": [1]}, target="interpreter", out=out).failed
    assert (len(xnb.load(out)), len(xnb.load(out, run=0))) == (1, 3)
    write_case(tmp_path, TRIVIAL)
    no_workers_may_start()
    assert not xnb.sweep(case, {"n": [1, 2, 3]}, target="interpreter", out=out).failed
    before = out.read_bytes()
    xnb.sweep(case, {"n": [1, 2, 3]}, target="interpreter", out=out)
    assert out.read_bytes() == before


def test_cells_are_not_reused_across_imports_or_switches(tmp_path, monkeypatch):
    case = write_case(
        tmp_path, TRIVIAL.replace("time.sleep(pause)", "import beside; x = x + beside.ERROR")
    )
    options = {"target": "interpreter", "out": tmp_path / "out.jsonl"}
    (tmp_path / "beside.py").write_text("ERROR = 0")
    assert not xnb.sweep(case, **options).failed
    (tmp_path / "beside.py").write_text("import os; ERROR = 1 - int(os.getenv('IGC_FIX', 0))")
    assert xnb.sweep(case, **options).failed
    monkeypatch.setenv("IGC_FIX", "1")
    assert not xnb.sweep(case, **options).failed


def test_a_timeout_is_tried_again_with_a_longer_limit(tmp_path):
    options = {"axes": {"pause": 1.0}, "target": "interpreter", "out": tmp_path / "out.jsonl"}
    case = write_case(tmp_path, TRIVIAL)
    assert xnb.sweep(case, timeout=0.2, **options).cell().status == "timeout"
    assert xnb.sweep(case, timeout=60, **options).cell().status == "pass"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.usefixtures("own_workers")
def test_stopping_the_parent_keeps_what_is_done_and_leaves_no_process(how, tmp_path):
    out = tmp_path / "out.jsonl"
    command = [sys.executable, "-m", "xnb", "sweep", CASES / "misbehaving.py", "--out", out]
    command += ["--target", "interpreter", "--jobs", "1", "--axis", "how=fine,hang,last"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=take_ctrl_c) as parent:
        wait_for(misbehaving_hangs)
        parent.send_signal(how)
        said = parent.communicate()[1].decode()
    wait_for(lambda: not our_workers(), 20)
    if how == signal.SIGINT:
        assert parent.returncode == 130 and "resumes" in said and "Traceback" not in said
    partial = xnb.load(out)
    assert (len(partial), partial.run.unmeasured) == (1, 2)
    sweep = xnb.sweep(CASES / "misbehaving.py", {"how": "fine,last"}, target="interpreter", out=out)
    assert len(sweep) == out.read_text().count('"kind":"cell"') == 2


def test_inputs_keep_their_form_and_the_reference_runs_once(tmp_path):
    source = f"""
        import torch, triton, triton.language as tl
        SPACE = {{"BLOCK": [16, 32], "dtype": ["float32", "int64"]}}
        SIZES = [5]
        @triton.jit
        def double(x, n, stride, BLOCK: tl.constexpr):
            tl.static_assert(BLOCK <= 32)
            at = tl.arange(0, BLOCK)
            tl.store(x + at * stride, 2 * tl.load(x + at * stride, mask=at < n), mask=at < n)
        def make_inputs(n, device, dtype):
            if n == 0:
                raise ValueError("n must be positive")
            whole = torch.randint(1, 99, (n, 3), device=device).to(getattr(torch, dtype))
            return whole, whole[:, 1]
        def launch(inputs, **config):
            double[(1,)](inputs[1], len(inputs[1]), 3, **config)
            return {{"whole": inputs[0], "metrics": {{"mine": 7}}}}
        def reference(inputs):
            print(file=open({str(tmp_path / "calls")!r}, "a"))
            inputs[1].mul_(2)
            return {{"whole": inputs[0]}}
    """
    for target in ("interpreter", "intel-cpu"):
        (tmp_path / "calls").write_text("")
        sweep = xnb.sweep(
            write_case(tmp_path, source),
            {"n": [0, 5], "BLOCK": [16, 32, 64]},
            target=target,
            jobs=2,
        )
        for record in sweep.records:
            ruled_out = record.config["n"] == 0 or record.config["BLOCK"] == 64
            assert record.status == ("invalid" if ruled_out else "pass")
        assert sweep.cell(n=5, BLOCK=16).metrics["mine"] == 7
        assert (tmp_path / "calls").read_text() == "\n\n"


def test_without_a_reference_the_interpreter_is_the_oracle(tmp_path):
    source = (
        (CASES / "running_total_miscompile.py").read_text().replace("def reference", "def unused")
    )
    axes = {"BLOCK": [128, 256], "num_warps": 4, "GRAND_TOTAL": True}
    sweep = xnb.sweep(write_case(tmp_path, source), axes, target="intel-cpu")
    assert list(sweep.df.status) == ["pass", "wrong"] and (sweep.df.run_ms > 0).all()
    assert "The interpreter can be wrong too" in " ".join(str(sweep).split())
    assert "it reproduced" in str(sweep.export(tmp_path / "issue"))
    source = (CASES / "misbehaving.py").read_text().replace("def reference", "def unused")
    assert xnb.sweep(write_case(tmp_path, source), {"how": "no_write"}, target="interpreter").failed


def test_repeats_that_disagree_are_flaky(tmp_path):
    source = (
        TRIVIAL.replace("time.sleep(pause)", "x = x + next(TURN) % 2")
        + "    TURN = iter(range(99))"
    )
    assert (
        xnb.sweep(write_case(tmp_path, source), target="interpreter", repeats=3).cell().status
        == "flaky"
    )


def test_another_python_needs_no_xnb(tmp_path):
    venv.create(tmp_path / "env")
    version = "python{}.{}".format(*sys.version_info)
    ours = next(path for path in sys.path if path.endswith("site-packages"))
    (tmp_path / "env" / "lib" / version / "site-packages" / "torch.pth").write_text(ours)
    python = tmp_path / "env" / "bin" / "python"
    assert subprocess.run(
        [python, "-c", "import xnb.cli"], cwd=tmp_path, capture_output=True
    ).returncode
    case = write_case(
        tmp_path, TRIVIAL.replace("time.sleep(pause)", "import sys; print(sys.prefix)")
    )
    record = xnb.sweep(case, target="interpreter", python=tmp_path / "env").cell()
    assert (record.status, record.log) == ("pass", str(tmp_path / "env"))
