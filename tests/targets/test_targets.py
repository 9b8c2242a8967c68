"""The GPU-free targets, and installing Intel's toolchain."""

import subprocess
import threading
import time

import pytest
from helpers import CASES, assert_as_expected, write_case

import xnb
from xnb import probes
from xnb.ir import ocloc
from xnb.targets import catalog, toolchain

GPU_CODE = """
    import torch, triton, triton.language as tl
    from torch.sparse._triton_ops import bsr_softmax
    from triton.language.extra import libdevice
    SIZES = [64]
    @triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=["n"])
    @triton.jit
    def squash(src, dst, n, scale, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        x = tl.load(src + at, mask=at < n, other=0)
        y = libdevice.tanh((x + x).to(tl.float32)) * scale.to(tl.float32)
        tl.store(dst + at, y, mask=at < n)
    def make_inputs(n, device):
        generator = torch.Generator(device="cuda").manual_seed(1)
        return torch.rand(n, device="cuda", generator=generator).bfloat16().cuda()
    def launch(x):
        assert x.is_cuda
        y = torch.empty(len(x), device="xpu:0")
        with torch.cuda.device(x.device):
            squash[(1,)](x, y, len(x), 0.5)
        torch.xpu.synchronize()
        return bsr_softmax(y.view(2, -1).to_sparse_bsr(2))
    def reference(x):
        return (2 * x).float().tanh().div(2).view(2, -1).softmax(1)
"""


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("intel-cpu", "pass"),
        ("interpreter", "pass"),
        ("intel-dg2", "built"),
        ("cuda-sm90", "built"),
    ],
)
def test_launch_code_written_for_a_gpu_works_unchanged(target, status, tmp_path):
    record = xnb.sweep(write_case(tmp_path, GPU_CODE), target=target).cell()
    assert (record.status, record.message) == (status, "")


def test_spills_agree_with_the_reference_figures():
    sweep = probes.register_spill(
        "intel-bmg", TILE=[1024, 4096], num_warps=[4, 64], grf_mode=["default", "large"]
    )
    first = [
        sweep.cell(TILE=tile, num_warps=4, grf_mode="default").metrics for tile in (1024, 4096)
    ]
    spills = [metrics["spill_bytes"] for metrics in first]
    if sweep.run.header["environment"]["ocloc"].startswith("26.27."):
        assert spills == [1856, 27776]
    assert 1000 < spills[0] < spills[1]
    large = sweep.cell(TILE=4096, num_warps=4, grf_mode="large").metrics
    assert (first[1]["rebuilt"], first[1]["grf_count"], large["rebuilt"], large["grf_count"]) == (
        1,
        128,
        0,
        256,
    )
    assert first[1]["rebuilt_spill_bytes"] == large["spill_bytes"] < spills[1]
    assert set(sweep.df[sweep.df.num_warps == 64].status) == {"invalid"}
    assert sweep.faults()[0].state == "not testable"  # no tile here is large enough


def test_shared_memory_limit_on_cuda():
    axes = {"TILE": 128, "DEPTH": 128, "num_stages": [3, 4], "num_warps": 8}
    sweep = xnb.sweep(CASES / "shared_memory_stages.py", axes, target="cuda-sm90")
    assert list(sweep.df.status) == ["built", "out_of_resources"]
    assert sweep.df.registers[0] > 0 and sweep.df.shared_bytes[1] > 232448


def test_a_real_miscompile_and_a_real_pass_failure():
    axes = {"BLOCK": [128, 256], "num_warps": 4}
    sweep = xnb.sweep(CASES / "running_total_miscompile.py", axes, target="intel-cpu")
    assert_as_expected(sweep, "running_total_miscompile")
    assert [finding.blame for finding in sweep.findings()] == ["unknown", "unknown"]
    assert [finding.blame for finding in sweep.diagnose().findings()] == ["compiler", "compiler"]
    (failure,) = (finding for finding in sweep.findings() if finding.status == "compile_error")
    assert failure.stage == "ttgir" and "ThreadLocality" in failure.compiler_pass
    diff = sweep.ir_diff(GRAND_TOTAL=True)
    assert "\n+" in diff and "256xf32" in diff and "loc(" not in diff


@pytest.mark.parametrize("gpu", catalog.INTEL_GPUS)
def test_the_gpu_table_agrees_with_intels_compiler(gpu, tmp_path):
    row = catalog.INTEL_GPUS[gpu]
    command = [
        toolchain.ocloc(row["ocloc"]).program,
        "query",
        "CL_DEVICE_EXTENSIONS",
        "-device",
        row["ocloc"],
    ]
    has = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.split()
    extensions = {
        "fp64": "cl_khr_fp64",
        "matrix": "cl_intel_subgroup_matrix_multiply_accumulate",
        "block_io": "cl_intel_subgroup_2d_block_io",
        "bf16": "cl_intel_bfloat16_conversions",
    }
    assert {key: name in has for key, name in extensions.items()} == {
        key: row[key] for key in extensions
    }


def test_older_compilers_output():
    built = ocloc.read_build(0, "warning: spilled around 10", b"\n  grf_count: 128\n", 32)
    assert built["metrics"]["spill_bytes"] == 320
    assert (
        "doesn't contain any kernels" in ocloc.read_build(0, "Build succeeded.", b"", 32)["error"]
    )


def test_the_users_own_ocloc_and_triton_are_used(tmp_path, monkeypatch):
    ours = catalog.resolve("intel-bmg")
    monkeypatch.setenv("XNB_CACHE", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", ours.overlay)
    monkeypatch.setenv("XNB_OCLOC", ours.settings["program"])
    axes = {"BLOCK": 64, "num_warps": 1, "n": 64}
    assert xnb.sweep(CASES / "unmasked_tail.py", axes, target="intel-bmg").cell().status == "built"
    assert not (tmp_path / "toolchain").exists()
    monkeypatch.setenv("XNB_OCLOC", "true")
    with pytest.raises(xnb.XnbError, match="not an ocloc that knows"):
        catalog.resolve("intel-bmg")


def test_an_install_is_whole_or_absent_and_happens_once(tmp_path):
    final, builds = tmp_path / "tool", []

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    def build(folder):
        builds.append(folder)
        time.sleep(0.2)
        (folder / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        toolchain.install(final, "it", interrupted, "")
    assert not final.exists()
    (tmp_path / "tool.partial").mkdir()  # as a killed installer leaves it
    threads = [
        threading.Thread(target=toolchain.install, args=(final, "it", build, "")) for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(builds) == 1 and [file.name for file in final.iterdir()] == ["whole"]


def test_where_it_cannot_be_installed_auto_takes_the_interpreter(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XNB_CACHE", str(tmp_path))
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(catalog, "live_vendor", lambda *args: None)
    with pytest.raises(xnb.XnbError, match="x86-64.*aarch64.*interpreter"):
        catalog.resolve("intel-cpu")
    assert catalog.resolve("auto").name == "interpreter"
    assert "auto is interpreter" in capsys.readouterr().err
