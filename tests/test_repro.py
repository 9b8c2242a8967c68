"""repro.py judges as a worker does, and the export says truly whether it reproduced."""

import os
import subprocess
import sys

import psutil
import pytest
import torch
from helpers import made_up, our_workers, wait_for, write_case

import xnb
from xnb.export.evidence import gather
from xnb.worker import compare
from xnb.worker.poison import PoisonMode

CASE = """
from __future__ import annotations
import os, numpy, torch
device, config = "the case's own", "names"
def make_inputs(n, device): return torch.tensor(numpy.random.rand(n)), lambda: "no pickle"
def reference(inputs): return inputs[0], torch.zeros(4, dtype=torch.int8)
def launch(inputs, how):
    assert (device, config) == ("the case's own", "names") and "UNSET" not in os.environ
    assert inputs[0][0] == numpy.random.RandomState(0).rand()
    zeros = torch.empty(4, dtype=torch.int8)
    return inputs[0], zeros if how == "no_write" else zeros.zero_()
"""
WANT_NOTHING = "def make_inputs(n, device): return n\ndef launch(n): {}\n"


def script_of(sweep):
    return gather(sweep.run, sweep.findings()[0], 1).script


def run(folder, script, *flags):
    (folder / "repro.py").write_text(script)
    command = [sys.executable, folder / "repro.py", "--device", "cpu", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"UNSET": "1"})
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def folder(tmp_path):
    """With an empty Triton, which saves its import."""
    (tmp_path / "triton.py").touch()
    return tmp_path


def test_it_compares_as_the_worker_does():
    exec(script_of(made_up({"n": [1]}, lambda n: "wrong", source="import torch")), script := {})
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
            pairs += [(unwritten, unwritten), (unwritten, (exact * torch.nan).to(dtype))]
            for got, want in pairs:
                # A second output, whose loose tolerance must not pass to the first.
                got, want = ({"a": t, "b": torch.full((2,), 1e4).half()} for t in (got, want))
                for tol, sound in (({}, True), ({"rtol": 0.0}, True), ({}, False)):
                    wrong = bool(compare.mismatch_in_form(got, want)) or any(
                        each.count
                        for each in compare.differences(got, want, tol, want_is_sound=sound)
                    )
                    assert bool(script["_difference"](got, want, tol, sound)) == wrong, (got, want)
                    verdicts.append(wrong)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize(("how", "code"), [("no_write", 1), ("ok", 0)])
def test_a_joined_sweeps_script_runs_the_failing_source_as_the_worker_does(how, code, folder):
    axes = {"how": [how], "n": [4], "env.UNSET": [""]}
    old = made_up(axes, lambda **_: "pass", source="raise SystemExit('the other source')")
    new = made_up(axes, lambda **_: "crash", source=CASE)
    found, output = run(folder, script_of(xnb.diff(old, new).both))
    assert found == code and ("4 were never written" in output) == (how == "no_write"), output


def test_an_axis_of_the_users_own_may_be_called_target():
    sweep = made_up({"n": [1], "target": ["x"]}, lambda **_: "crash")
    assert "for name in ['target']" in script_of(sweep)


@pytest.mark.parametrize(
    "broken", ["raise ImportError", "import os; os.abort()", "exit(0)", "import os; os._exit(3)"]
)
def test_it_cannot_test_where_torch_does_not_import(broken, folder):
    (folder / "torch.py").write_text(broken)
    assert run(folder, script_of(made_up({"n": [1]}, lambda n: "crash", source=CASE)))[0] == 125


def test_it_cannot_test_where_triton_or_the_case_does_not_import(folder):
    (folder / "torch.py").touch()
    sweep = made_up({"n": [1]}, lambda n: "crash", source=WANT_NOTHING.format("1 / 0"))
    sweep.run.header["case"]["has_reference"] = False
    script = script_of(sweep)
    code, output = run(folder, f"{script}import absent\n")
    assert code == 125 and "No module named 'absent'" in output
    (folder / "triton.py").write_text("raise OSError('no libsycl')")
    code, output = run(folder, script)
    assert code == 125 and "no libsycl" in output


@pytest.mark.parametrize(("does", "code"), [("exit(0)", 1), ("raise NotImplementedError", 125)])
def test_a_silent_exit_fails_and_a_refusal_does_not(does, code, folder):
    (folder / "torch.py").write_text("manual_seed = id")
    sweep = made_up({"n": [1]}, lambda n: "crash", source=WANT_NOTHING.format(does))
    sweep.run.header["case"]["has_reference"] = False
    assert run(folder, script_of(sweep))[0] == code


@pytest.mark.parametrize(
    ("oracle", "said"), [("os.abort()", "interpreter cannot run it"), ("B", "agrees with PASSING")]
)
def test_it_cannot_test_where_its_oracle_fails_or_is_off(oracle, said, folder):
    source = (
        "import os, torch\ndef make_inputs(n, device):\n    global n_made; n_made = n\n"
        f"def launch(_, B): return torch.tensor(1 if 'n_made' in globals() else {oracle})\n"
    )
    axes = {"n": [1], "B": [1, 2]}
    sweep = made_up(axes, lambda n, B: "wrong" if B == 2 else "pass", source=source)
    sweep.run.header["case"]["has_reference"] = False
    code, output = run(folder, script_of(sweep))
    assert code == 125 and said in output
    assert "right answer" not in script_of(sweep)


def test_the_passing_configuration_does_not_get_the_failing_kernel_from_a_cache(folder):
    source = (
        "import torch, types\nkernel = types.SimpleNamespace(kernel_cache=({},))\n"
        "def make_inputs(n, device):\n    global n_made; n_made = n\n"
        "def launch(_, B):\n"
        "    built = kernel.kernel_cache[0].setdefault('no options', B)\n"
        "    return torch.tensor(built if 'n_made' in globals() else 1)\n"
    )
    sweep = made_up({"n": [1], "B": [1, 2]}, lambda n, B: ["pass", "wrong"][B - 1], source=source)
    sweep.run.header["case"]["has_reference"] = False
    assert run(folder, script_of(sweep))[0] == 1


def test_a_trial_is_not_misled_by_the_plain_interpreter_and_ends_with_the_export(tmp_path):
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
    assert "ANOTHER way" in said and "lacks xnb's fixes" in said

    def trials():
        try:
            return [process for process in our_workers() if "repro.py" in process.cmdline()]
        except psutil.Error:
            return []

    (tmp_path / "hang").touch()
    export = subprocess.Popen([sys.executable, "-m", "xnb", "export", out, "--out", tmp_path / "i"])
    wait_for(lambda: not (tmp_path / "hang").exists())
    assert trials()
    export.kill(), export.wait()
    wait_for(lambda: not trials(), 10)
