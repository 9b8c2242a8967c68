"""The live path, with fakes in place of the hardware that we lack. test_gpu.py has a real GPU."""

import dataclasses
import json
import re
import subprocess
import sys
import types

import pytest
from helpers import CASES, ROOT, assert_as_expected, write_case

import xnb
from xnb.cli import doctor
from xnb.engine.pool.process import describe_exit
from xnb.targets import catalog, python
from xnb.worker import survey as environment

SMALL = {"BLOCK": [64, 1024], "n": [8192, 8704]}


def test_intel_runs_on_every_device_and_normalises_its_figures(fake):
    axes = SMALL | {"grf_mode": "default", "warp_size": 32}
    sweep = xnb.sweep(CASES / "unmasked_tail.py", axes, target="xpu", jobs=1)
    assert_as_expected(sweep, "unmasked_tail")
    assert {r.device for r in sweep.records} <= {"ZE_AFFINITY_MASK=0", "ZE_AFFINITY_MASK=1"}
    spilling, clean = (sweep.cell(num_warps=warps).metrics for warps in (1, 4))
    assert (spilling["n_spills"], spilling["spill_bytes"], spilling["grf_count"]) == (
        4096,
        4096,
        256,
    )
    assert (spilling["rebuilt"], clean["rebuilt"], clean["grf_count"]) == (1, 0, 128)
    assert spilling["scratch_headroom_bytes"] == 262144 - 4096
    facts = sweep.run.header["environment"]
    assert (facts["gpu"], facts["driver"], facts["fp64"]) == ("Fake xpu", "1.6.35096", "no")
    assert facts["spill_unit"] == "bytes for a hardware thread"


def test_a_script_runs_in_place_on_the_device_between_guards(fake):
    script = ROOT / "tests" / "own_code" / "transpose_unmasked.py"
    sweep = xnb.sweep(script, {"BLOCK_M": [32, 64]}, target="xpu", jobs=1)
    assert [each.cause for each in sweep.records] == [None, "out_of_bounds"]


def test_two_devices_share_the_cells(fake, tmp_path):
    source = f"""
        import os, pathlib, time, torch
        SIZES = [1]
        def make_inputs(n, device):
            return torch.ones(1), device
        def launch(inputs, K):
            if inputs[1] != "cpu":  # not the worker that compiles ahead
                folder = pathlib.Path({str(tmp_path)!r})
                (folder / ("device" + os.environ.get("ZE_AFFINITY_MASK", "0"))).touch()
                while len(list(folder.glob("device*"))) < 2:
                    time.sleep(0.05)
            return inputs[0]
        def reference(inputs):
            return inputs[0]
    """
    sweep = xnb.sweep(write_case(tmp_path, source), {"K": [1, 2]}, target="xpu", timeout=60)
    assert [r.status for r in sweep.records] == ["pass", "pass"]
    assert {r.device for r in sweep.records} == {"ZE_AFFINITY_MASK=0", "ZE_AFFINITY_MASK=1"}


def test_a_device_that_stays_lost_stops_the_sweep_and_blames_no_other_cell(
    fake, tmp_path, monkeypatch
):
    monkeypatch.setenv("ZE_AFFINITY_MASK", "0")
    monkeypatch.setenv("FAKE_LOST", str(tmp_path / "lost"))
    source = """
        import os, torch
        SIZES = [1, 2, 3]
        def make_inputs(n, device):
            return torch.tensor([n]), device
        def launch(inputs):
            if inputs[0] == 1 and inputs[1] != "cpu":
                open(os.environ["FAKE_LOST"], "w").close()
                raise RuntimeError("Triton Error [ZE]: 0x70000001")
            return inputs[0]
        def reference(inputs):
            return inputs[0]
    """
    case, out = write_case(tmp_path, source), tmp_path / "out.jsonl"
    with pytest.raises(xnb.XnbError, match="does not compute"):
        xnb.sweep(case, target="xpu", out=out)
    assert [r.cause for r in xnb.load(out).records] == ["device_lost"]
    (tmp_path / "lost").unlink()
    assert list(xnb.sweep(case, target="xpu", out=out).df.status) == [
        "runtime_error",
        "pass",
        "pass",
    ]


def test_a_live_target_with_no_device_says_so():
    with pytest.raises(xnb.XnbError, match="sees no GPU.*xnb doctor"):
        xnb.sweep(CASES / "unmasked_tail.py", target="xpu")


def test_workers_build_intels_helpers_once_and_last_through_launch_code(
    fake, tmp_path, monkeypatch
):
    monkeypatch.setenv("ZE_AFFINITY_MASK", "0")
    monkeypatch.setenv("FAKE_HELPERS", str(tmp_path))
    source = f"""
        import os, torch
        SIZES = [1, 2, 3]
        def make_inputs(n, device):
            return torch.ones(1), device
        def launch(inputs):
            with torch.xpu.device(torch.device(inputs[1])):
                if inputs[1] == "cpu":  # the worker that compiles ahead
                    with open({str(tmp_path / "ahead")!r}, "a") as log:
                        print(os.getpid(), file=log)
                    raise RuntimeError("this too must not cost the worker")
            return inputs[0]
        def reference(inputs):
            return inputs[0]
    """
    sweep = xnb.sweep(write_case(tmp_path, source), target="xpu")
    assert [r.status for r in sweep.records] == ["pass"] * 3
    assert len(list(tmp_path.glob("built by *"))) == 1
    workers = (tmp_path / "ahead").read_text().split()
    assert len(workers) > len(set(workers)) == 1


def test_a_gpu_that_triton_cannot_open_is_shown_and_not_replaced(
    fake, shell, tmp_path, monkeypatch
):
    (tmp_path / "no headers").touch()
    monkeypatch.setenv("FAKE_HELPERS", str(tmp_path))
    survey = dataclasses.replace(python.survey_of(sys.executable), may_have_gpu=True, stamp="new")
    answer = python.ask(sys.executable, "detect")  # once, for auto and for doctor
    monkeypatch.setattr(python, "ask", lambda *args, **options: answer)
    for module in (catalog, doctor):
        monkeypatch.setattr(module, "survey_of", lambda *args: survey)
    said = r"torch sees an Intel GPU, but Triton cannot open it .*absent\.h.* Install "
    with pytest.raises(xnb.XnbError, match=said):
        catalog.resolve("auto")
    shown = shell("doctor")[1]
    assert re.search(said, shown) and "GPU was not found" not in shown


def test_linux_hardware(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    files = {
        "usr/lib64/libigc.so.2.11.7": "",
        "usr/lib64/libze_loader.so.1.21.9": "",
        "usr/lib64/libze_intel_gpu.so.1.6.33578": "",
        "sys/class/drm/renderD128/device/vendor": "0x8086\n",
        "sys/class/drm/renderD128/device/device": "0xe20b\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = environment.linux_hardware(tmp_path)
    wanted = {
        "gpu": "Intel GPU 0xe20b",
        "driver": "1.6.33578",
        "igc": "2.11.7",
        "level_zero": "1.21.9",
    }
    assert wanted.items() <= found.items()


def test_windows_hardware_and_crash_codes(monkeypatch):
    answer = {"gpu": "Arc B580", "driver": "32.0.101.6874", "igc": None, "level_zero": "1.21.1"}
    answer["agama"] = answer["driver"]
    reply = types.SimpleNamespace(stdout=json.dumps(answer).encode())
    monkeypatch.setattr(subprocess, "run", lambda *args, **kwargs: reply)
    assert environment.windows_hardware() == answer
    reply.stdout = b"powershell is not allowed here"
    assert set(environment.windows_hardware().values()) == {None}
    assert [describe_exit(code)[0] for code in (0xC0000005, -1073740791, 3)] == [
        "segfault",
        "abort",
        "exit",
    ]


def test_doctor_warns_of_two_tritons_and_reads_the_commit(shell, tmp_path, monkeypatch):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton" / "__init__.py").write_text("__version__ = '3.5.0'")
    for name, version in (("triton", "3.5.0"), ("pytorch_triton_xpu", "3.5.0+git1b0418a9")):
        (info := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    found = json.loads(shell("doctor", "--json")[1])
    assert found["environment"]["triton_commit"] == "1b0418a9"
    assert "installed over each other" in found["warnings"][0]
    assert "Warning: triton and pytorch_triton_xpu" in shell("doctor")[1]
