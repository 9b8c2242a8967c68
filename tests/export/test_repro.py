"""repro.py judges as a worker does, and the export says truly whether it reproduced."""

import ast
import os
import re
import shlex
import subprocess
import sys

import psutil
import pytest
import torch
from helpers import CASES, ROOT, made_up, our_workers, wait_for, write_case

import xnb
from xnb import probes
from xnb.cli import main
from xnb.export import repro
from xnb.export.reproducer import Reproducer
from xnb.pysource.reading import parsed
from xnb.worker import compare
from xnb.worker.poison import PoisonMode

CASE = """
from __future__ import annotations
import os, numpy, torch
device, config = "the case's own", "names"
check = main = compare = FAILING = SEEN_ON = sys = copy = random = "the case's own too"
def make_inputs(n, device): return torch.tensor(numpy.random.rand(n)), lambda: "no pickle"
def reference(inputs): return inputs[0], torch.zeros(4, dtype=torch.int8)
def launch(inputs, how):
    assert (device, config) == ("the case's own", "names") and "UNSET" not in os.environ
    assert {check, main, compare, FAILING, SEEN_ON, sys, copy, random} == {"the case's own too"}
    assert inputs[0][0] == numpy.random.RandomState(0).rand()
    zeros = torch.empty(4, dtype=torch.int8)
    return inputs[0], zeros if how == "no_write" else zeros.zero_()
"""
RECORDED = ("intel-cpu-running_total_miscompile", "intel-bmg-register-spill", "cuda-zero_step_hang")
WANT_NOTHING = "def make_inputs(n, device): return n\ndef launch(n): {}\n"


def script_of(sweep):
    return repro.script(Reproducer.of(sweep.run, sweep.findings()[0].smallest))


def run(folder, script, *flags):
    (folder / "repro.py").write_text(script)
    command = [sys.executable, folder / "repro.py", "--device", "cpu", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"UNSET": "1"})
    return done.returncode, done.stdout + done.stderr


def interpreted(axes, outcome, source, **case):
    """A made-up sweep on the interpreter, with no reference unless the source has one."""
    sweep = made_up(axes, outcome, source=source, name="interpreter", kind="interpreter")
    sweep.run.header["case"] |= {"has_reference": "def reference" in source, **case}
    return sweep


@pytest.fixture
def no_torch(folder):
    """With an empty torch too, for scripts that compare nothing."""
    (folder / "torch.py").write_text("manual_seed = id\nclass cpu: synchronize = list")
    return folder


@pytest.fixture
def folder(tmp_path):
    """With an empty Triton, which saves its import."""
    (tmp_path / "triton.py").touch()
    return tmp_path


def test_it_compares_as_the_worker_does():
    harness = ast.parse((ROOT / "xnb" / "export" / "harness.py.in").read_text())
    names = {"torch": torch}
    functions = [n for n in harness.body[0].body if isinstance(n, ast.FunctionDef)]
    exec(ast.unparse(ast.Module(functions, [])), names)

    def differs(got, want, tol):
        names["TEST"] = {"TOL": tol}
        try:
            names["compare"](got, want)
        except AssertionError:
            return True
        return False

    torch.manual_seed(0)
    verdicts = []
    dtypes = "float64 float32 float16 bfloat16 float8_e5m2 complex64 int64 int8 uint16 bool"
    for dtype in (getattr(torch, name) for name in dtypes.split()):
        with PoisonMode():
            unwritten = torch.empty(50, dtype=dtype)
        for scale in (1e-6, 1, 100):
            exact = scale * torch.rand(50, dtype=torch.float64)
            want = exact.to(dtype)
            results = [(exact * (1 + 10.0**-k)).to(dtype) for k in range(0, 12)]
            results += [(exact + scale * 10.0**-k).to(dtype) for k in range(0, 12)]
            pairs = [(got, want) for got in [*results, unwritten, want[1:], exact]]
            for got, want in pairs:
                # A second output, whose loose tolerance must not pass to the first.
                got, want = ({"a": t, "b": torch.full((2,), 1e4).half()} for t in (got, want))
                for tol in ({}, {"rtol": 0.0}):
                    wrong = not compare.agree(got, want, tol)
                    assert differs(got, want, tol) == wrong, (got, want)
                    verdicts.append(wrong)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize(("how", "code"), [("no_write", 1), ("ok", 0)])
def test_a_joined_sweeps_script_runs_the_failing_source_as_the_worker_does(how, code, folder):
    axes = {"how": [how], "n": [4], "env.UNSET": [""]}
    old = interpreted(axes, lambda **_: "pass", "raise SystemExit('the other source')")
    new = interpreted(axes, lambda **_: "crash", CASE)
    found, output = run(folder, script_of(xnb.diff(old, new).both))
    assert found == code and ("output[1]: Tensor-likes are not equal" in output) == (
        how == "no_write"
    ), output


def test_an_axis_of_the_users_own_may_be_called_target():
    sweep = made_up({"n": [1], "target": ["x"]}, lambda **_: "crash")
    assert 'target=config["target"]' in script_of(sweep)


@pytest.mark.parametrize("broken", ["torch", "triton", "absent"])
def test_it_cannot_test_where_an_import_fails(broken, no_torch):
    (no_torch / "absent.py").touch()
    (no_torch / f"{broken}.py").write_text("raise OSError('no libsycl')")
    source = f"{WANT_NOTHING.format('1 / 0')}import absent\n"
    code, output = run(no_torch, script_of(interpreted({"n": [1]}, lambda n: "crash", source)))
    assert code == 125 and "no libsycl" in output


@pytest.mark.parametrize(
    ("does", "cause", "code"),
    [
        ("exit(0)", "exit", 1),
        ("import os; os._exit(0)", "exit", 1),
        ("pass", "exit", 0),
        ("import os; os.abort()", None, 1),
        ("raise NotImplementedError", None, 125),
    ],
)
def test_a_death_fails_and_a_refusal_does_not(does, cause, code, no_torch):
    failure = {"status": "crash", "cause": cause}
    sweep = interpreted({"n": [1]}, lambda n: failure, WANT_NOTHING.format(does))
    assert run(no_torch, script_of(sweep))[0] == code


def test_a_launchs_own_check_is_not_the_compile_error(no_torch):
    source = WANT_NOTHING.format("assert n == 0")
    sweep = made_up({"n": [1]}, lambda n: "compile_error", source=source, kind="cuda-sm")
    assert run(no_torch, script_of(sweep))[0] == 125


def test_a_hang_fails(no_torch):
    failure = {"status": "timeout", "metrics": {"timeout_s": -9}}  # which leaves one second
    source = WANT_NOTHING.format("import time; time.sleep(600)")
    code, output = run(no_torch, script_of(interpreted({"n": [1]}, lambda n: failure, source)))
    assert code == 1 and "Timeout" in output


@pytest.mark.parametrize(
    "target",
    [
        {"name": "cuda", "kind": "live"},
        {"name": "intel-bmg", "kind": "intel-gpu"},
        {"name": "interpreter", "kind": "interpreter", "inject": "drop-sum-lanes"},
    ],
)
def test_it_does_not_pass_where_the_bug_was_never_seen(target, no_torch):
    source = WANT_NOTHING.format("pass")
    sweep = made_up({"n": [1, 2]}, lambda n: ["pass", "crash"][n - 1], source=source, **target)
    sweep.run.header["case"]["has_reference"] = False
    code, output = run(no_torch, script_of(sweep))
    assert code == 125 and "passes" not in output and f"seen on {target['name']}" in output
    assert run(no_torch, script_of(sweep), "--passing")[0] == 0


@pytest.mark.parametrize(
    "defined",
    [
        "def make_inputs(n, B, device): return n, B, device",
        "def make_inputs(size, where, B): return size, B, where",
        "def mine(device, *, B, n): return n, B, device\nmake_inputs = mine",
        "make_inputs = lambda device, B, n: (n, B, device)",
    ],
)
def test_make_inputs_takes_its_parameters_in_any_order(defined, no_torch):
    source = f"{defined}\ndef launch(inputs): print(inputs)\n"
    sweep = interpreted({"n": [5], "B": [2]}, lambda **_: "crash", source, input_axes=["B"])
    sweep.run.header["case"] |= {"inputs_by_name": True} if "lambda" in defined else {}
    assert run(no_torch, script_of(sweep))[1].startswith("(5, 2, 'cpu')\n")


@pytest.mark.parametrize("passes_on", ["", ", **config"])
def test_an_autotuned_kernel_runs_the_failing_configuration(passes_on, tmp_path):
    source = f"""
        import torch, triton, triton.language as tl
        @triton.autotune([triton.Config({{"BLOCK": size}}) for size in (8, 4)], key=[])
        @triton.jit
        def check(out, BLOCK: tl.constexpr): tl.store(out + tl.arange(0, BLOCK), 1)
        def make_inputs(device, n): return torch.zeros(n, device=device)
        def launch(out{passes_on}):
            check[(1,)](out{passes_on})
            return {{"out": out}}
        def reference(out): return {{"out": out + 1}}
    """
    sweep = xnb.sweep(write_case(tmp_path, source), {"n": 8}, target="interpreter")
    (tmp_path / "repro.py").write_text(script_of(sweep))
    plain = write_case(
        tmp_path, repro.plain_script(Reproducer.of(sweep.run, sweep.cell().config)), "s.py"
    )
    said = subprocess.run([sys.executable, plain], capture_output=True, text=True).stderr
    assert "Mismatched elements: 4 / 8" in said
    command = [sys.executable, tmp_path / "repro.py", "--child", *["--passing"] * bool(passes_on)]
    env = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 if passes_on else "Mismatched elements: 4 / 8" in done.stderr


def test_a_result_that_varies_fails(folder):
    source = (
        "import itertools, torch\ncalls = itertools.count()\ndef make_inputs(n, device): return n\n"
        "def launch(n): return torch.tensor(next(calls) == 9)\n"
    )
    assert (
        run(folder, script_of(interpreted({"n": [1]}, lambda n: "flaky", source)), "--child")[0]
        == 1
    )


def test_every_script_has_the_same_harness_after_its_own_code():
    harness = (ROOT / "xnb" / "export" / "harness.py.in").read_text()
    scripts = [script_of(xnb.recorded(name)) for name in RECORDED]
    assert all(script.endswith(harness) and "import xnb" not in script for script in scripts)
    defined = re.findall(r"^(?:def|class) (\w+)", scripts[0], re.MULTILINE)
    assert defined == [
        "totals_so_far",
        "make_inputs",
        "launch",
        "reference",
        "new_inputs",
        "run",
        "reproduce",
    ]
    assert "xnb repro repro.py --target intel-cpu" in scripts[0]


def test_a_script_is_whole_after_many_others():
    imports = "".join(f"from math import pi as pi_{number}\n" for number in range(20))
    source = WANT_NOTHING.format("'many'")
    for failure in ("crash", "wrong", "flaky", "timeout"):
        sweep = interpreted({"n": [1]}, lambda n, failure=failure: failure, imports + source)
        sweep.run.header["case"]["has_reference"] = failure == "wrong"
        assert source in script_of(sweep)
        parsed.cache_clear()


def test_the_comments_command_reproduces_an_injected_fault(tmp_path, monkeypatch, capfd):
    sweep = probes.masked_load(
        "interpreter", BLOCK=4096, num_warps=4, n=5120, inject="coarse-tail-mask"
    )
    sweep.export(tmp_path, run_repro=False)
    (line,) = re.findall("```sh\nxnb (.*)\n", (tmp_path / "comment.md").read_text())
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(line)) == 1
    assert "FAILS on interpreter with the simulated fault" in capfd.readouterr().out
    assert main(["repro", "repro.py", "--target", "interpreter"]) == 125
    assert "does not show a fix" in capfd.readouterr().out
    for words, said in (
        (["repro.py", "--target", "cuda-sm90"], "only compiles"),
        ([str(CASES / "increment.py"), "--target", "interpreter"], "not a reproducer"),
    ):
        assert main(["repro", *words]) == 2 and said in capfd.readouterr().err


@pytest.mark.parametrize(
    ("oracle", "said"), [("os.abort()", "interpreter cannot run"), ("B + 5", "PASSING fails too")]
)
@pytest.mark.long
def test_it_cannot_test_where_its_oracle_fails_or_is_off(oracle, said, folder):
    source = (
        "import os, torch\ndef make_inputs(n, device):\n    global n_made; n_made = n\n"
        f"def launch(_, B): return torch.tensor(1 if 'n_made' in globals() else {oracle})\n"
    )
    axes = {"n": [1], "B": [1, 2]}
    sweep = interpreted(axes, lambda n, B: "wrong" if B == 2 else "pass", source)
    code, output = run(folder, script_of(sweep))
    assert code == 125 and said in output
    assert "right answer" not in script_of(sweep)


@pytest.mark.long
def test_verifying_is_not_misled_by_the_plain_interpreter_and_ends_with_the_export(tmp_path):
    source = f"""
        import os, sys, time, torch
        PLAIN = "xnb" not in sys.modules
        def make_inputs(n, device): return torch.zeros(n)
        def reference(x): return x
        def launch(x):
            if PLAIN and os.path.exists({str(tmp_path / "hang")!r}):
                os.remove({str(tmp_path / "hang")!r}), time.sleep(600)
            return x + (torch.arange(len(x)) >= (0 if PLAIN else 3))
    """
    out = tmp_path / "r.jsonl"
    sweep = xnb.sweep(write_case(tmp_path, source), {"n": 4}, target="interpreter", out=out)
    said = str(xnb.diff(sweep, sweep).export(tmp_path / "issue"))
    assert "xnb repro repro.py --target interpreter" in said and "it reproduced" in said
    assert "SEEN_ON = \"interpreter with xnb's fixes" in (tmp_path / "issue/repro.py").read_text()

    def scripts():
        try:
            return [process for process in our_workers() if "repro.py" in str(process.cmdline())]
        except psutil.Error:
            return []

    (tmp_path / "hang").touch()
    export = subprocess.Popen([sys.executable, "-m", "xnb", "export", out, "--out", tmp_path / "i"])
    wait_for(lambda: not (tmp_path / "hang").exists())
    assert scripts()
    export.kill(), export.wait()
    wait_for(lambda: not scripts(), 10)
