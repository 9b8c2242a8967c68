"""The live path on a real NVIDIA GPU. Skipped where there is none."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import CASES, assert_no_workers, statuses, write_case

import xnb
from xnb import probes

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


def processes_on_gpu():
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("name", "bad", "status"),
    [("illegal_access", [2048, 4096], "runtime_error"), ("zero_step_hang", [1024], "timeout")],
)
def test_a_ruined_device_affects_no_other_cell(name, bad, status, tmp_path):
    before, out = processes_on_gpu(), tmp_path / "out.jsonl"
    options = {"target": "auto", "timeout": 8, "jobs": 1, "out": out}
    # Quick cells go first, so only a second size puts good cells after the bad ones.
    sweep = xnb.sweep(CASES / f"{name}.py", {"BLOCK": [*bad, 256], "num_warps": [1, 32]}, **options)
    assert sweep.run.header["target"]["name"] == "cuda"
    assert statuses(sweep, "BLOCK") == {256: {"pass"}, **{block: {status} for block in bad}}
    order = [line for line in out.read_text().splitlines() if '"kind":"cell"' in line]
    assert '"status":"pass"' in "".join(order[[status in line for line in order].index(True) :])
    assert_no_workers()
    assert processes_on_gpu() == before


def test_repro_runs_without_xnb(tmp_path):
    axes = {"BLOCK": [128, 256], "num_warps": [4], "GRAND_TOTAL": [True]}
    sweep = xnb.sweep(CASES / "running_total_miscompile.py", axes, target="cuda")
    if not sweep.failed:
        pytest.skip("this Triton has the fix")
    assert "it reproduced the failure" in str(sweep.export(tmp_path))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env).returncode

    assert "import xnb" not in (tmp_path / "repro.py").read_text()
    assert (run("repro.py"), run("repro.py", "--passing")) == (1, 0)


def test_tensors_left_on_the_cpu_are_named(tmp_path):
    source = (CASES / "unmasked_tail.py").read_text().replace("3.0, device=device", "3.0")
    (record,) = xnb.sweep(
        write_case(tmp_path, source), {"BLOCK": 64, "num_warps": 1, "n": 64}, target="cuda"
    ).records
    assert (record.status, record.cause) == ("runtime_error", "cpu_tensor")
    assert "on the CPU" in record.message


def test_the_interpreter_judges_inputs_that_were_drawn_on_the_device(tmp_path):
    source = (CASES / "unmasked_tail.py").read_text().replace("def reference", "def unused")
    source = source.replace("= 1.0", "= torch.randint(9, (n,), device=device)")
    sweep = xnb.sweep(write_case(tmp_path, source), {"BLOCK": 64, "num_warps": 1}, target="cuda")
    assert set(sweep.df.status) == {"pass"}


def test_a_fault_can_be_injected():
    axes = {"BLOCK": [8192, 32768], "num_warps": 32, "n": 65536}
    sweep = probes.sum_lanes("cuda", axes=axes, inject="drop-sum-lanes")
    assert list(sweep.df.lost_lanes) == [0, 49152]


def test_another_vendors_target_is_refused():
    with pytest.raises(xnb.XnbError, match="the device here is cuda"):
        probes.float64("kunlunxin")
