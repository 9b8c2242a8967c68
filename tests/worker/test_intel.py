"""What differs between versions of Intel's Triton. Only 3.3.0b1 is here, so the rest is made up."""

import dataclasses
import json
import sys
import types

import numpy as np
import pytest
from helpers import CASES, made_up, write_case

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.export.comment import environment
from xnb.findings.groups import caveats
from xnb.model.vendors import NOT_FOUND
from xnb.targets import catalog, toolchain
from xnb.targets.target import Target
from xnb.worker import detect, survey
from xnb.worker.backends import intel, live
from xnb.worker.backends.emulator import CORE
from xnb.worker.backends.intel import Dialect, Threshold
from xnb.worker.backends.intel_gpu import IntelGpu
from xnb.worker.backends.watch import Watch
from xnb.worker.refusal import Refusal

IN_BYTES = "n_spills = p.spillMemSize; "
PER_LANE = "bytes / (4 * subgroupSize); "
NEW = Dialect.from_sources(
    "    warp_size: int = 32\n  if options.grf_mode == '256':",
    PER_LANE + "kRebuildSpillBytesPerThread = 1024; // retrying with large GRF",
)
UNKNOWN = Dialect.from_sources("", "")


def test_dialects():
    folder = toolchain.intel_triton("{}.{}".format(*sys.version_info)) / "triton/backends/intel"
    sources = ((folder / name).read_text() for name in ("compiler.py", "driver.c"))
    old = Dialect.from_sources(*sources)
    assert old == Dialect("threads_per_warp", False, False, Threshold(1000), False, False, False)
    assert Dialect("warp_size", True, True, Threshold(1023), True, True, False) == NEW
    assert [old.spill_bytes(128, 32), NEW.spill_bytes(1, 32), NEW.spill_bytes(2, 16)] == [128] * 3
    spelt = old.respell({"grf_mode": 256, "warp_size": 16}, [])
    assert spelt == {"grf_mode": "large", "threads_per_warp": 16}
    spelt = NEW.respell({"grf_mode": "small", "threads_per_warp": 16}, [])
    assert spelt == {"grf_mode": "128", "warp_size": 16}
    assert old.respell({"warp_size": 8}, ["warp_size"]) == {"warp_size": 8}
    for mode, warps in (("huge", 4), (512, 4), ("large", 64)):
        with pytest.raises(Refusal):
            old.respell({"grf_mode": mode, "num_warps": warps}, [])


def build(monkeypatch, dialect, spill, warps=4, lanes=32):
    monkeypatch.setattr(intel, "dialect", lambda: dialect)
    gpu = IntelGpu.__new__(IntelGpu)
    gpu.watch = Watch(None)
    gpu._ocloc = lambda binary, flags: {"error": None, "metrics": {"spill_bytes": spill}}
    metadata = types.SimpleNamespace(build_flags="", num_warps=warps, warp_size=lanes)
    return gpu.build("kernel", b"", metadata)


@pytest.mark.parametrize(
    ("driver_c", "first_rebuilt"),
    [
        (IN_BYTES + "max_reg_spill = 0;", 1),
        (PER_LANE + "max_reg_spill = 1000;", 1001),  # in bytes, whatever n_spills counts
        (PER_LANE + "kMaxSpillSlotsPerLane = 16;", 17 * 4 * 32),
        (PER_LANE + "kRebuildSpillBytesPerThread = 1024;", 1024),
    ],
)
def test_the_rebuild_starts_where_the_driver_says(driver_c, first_rebuilt, monkeypatch):
    dialect = Dialect.from_sources("", driver_c)
    builds = [build(monkeypatch, dialect, spill) for spill in (first_rebuilt - 1, first_rebuilt)]
    assert [metrics["rebuilt"] for metrics in builds] == [0, 1]


def test_a_kernel_that_is_rebuilt_above_32_warps_cannot_launch(monkeypatch):
    with pytest.raises(Refusal, match="With 64 it cannot launch") as refusal:
        build(monkeypatch, NEW, 2048, warps=64, lanes=16)
    assert refusal.value.status == "out_of_resources"
    assert build(monkeypatch, NEW, 512, warps=64, lanes=16)["rebuilt"] == 0
    drops_it = dataclasses.replace(NEW, keeps_rebuild=False)
    assert build(monkeypatch, drops_it, 2048, warps=64, lanes=16)["rebuilt"] == 1


def test_a_guess_that_finds_nothing_gives_no_figure_and_says_so(monkeypatch):
    assert build(monkeypatch, UNKNOWN, 4096) == {"spill_bytes": 4096}
    metadata = types.SimpleNamespace(warp_size=32, grf_mode="default")
    kernel = types.SimpleNamespace(metadata=metadata, n_regs=256, n_spills=7)
    assert not {"spill_bytes", "rebuilt_spill_bytes"} & set(live._intel_metrics(kernel))
    assert UNKNOWN.respell({"grf_mode": "huge"}, []) == {"grf_mode": "huge"}
    sweep = made_up({"n": [1]}, lambda n: "built")
    names = ("spill_unit", "grf_rebuild", "grf_modes")
    sweep.run.header["environment"] |= NEW.guesses(*names)
    assert not caveats(sweep.run)
    sweep.run.header["environment"] |= UNKNOWN.guesses(*names)
    assert repr(sweep).count("xnb did not find") == 3
    assert environment(sweep.run).count(NOT_FOUND) == 3


def test_a_gpu_target_names_its_compilers_driver_and_its_guesses(tmp_path):
    source = """
        import triton
        SIZES = [1]
        def make_inputs(n, device):
            raise ValueError(triton.runtime.driver.active.get_current_target().arch["driver_version"])
        def launch(inputs):
            pass
    """
    sweep = xnb.sweep(write_case(tmp_path, source), target="intel-bmg")
    facts = sweep.run.header["environment"]
    build, revision = facts["ocloc"].split(".")[2:]
    assert sweep.cell().message.endswith(f"1.6.{build}+{revision}")
    assert facts["grf_rebuild"].startswith("above 1000 bytes")
    assert intel.driver_of("unknown") == "1.6.35096+9"


def test_static_shared_memory_runs_on_the_cpu_and_in_the_emulator():
    source = xnb.Case.from_file(CASES / "static_shared.py").read()
    with Evaluator(catalog.resolve("intel-cpu"), Options()) as evaluator:
        for seconds in (None, 30):
            record = evaluator.evaluate(source, {"n": 512}, emulate_s=seconds).record
            assert (record.status, record.message) == ("pass", "")
            assert record.metrics["shared_bytes"] > 0


@pytest.mark.parametrize("width", [8, 32, 64])
def test_the_emulator_reverses_bits(width):
    values = [1, 6, 200, 2**width - 3]
    reversed_bits = CORE[204](np.array(values, f"uint{width}"))
    assert reversed_bits.tolist() == [int(f"{value:0{width}b}"[::-1], 2) for value in values]


@pytest.mark.parametrize(
    ("ocloc", "agama"),
    [("25.18.33578.38-1146~24.04", "1146"), ("26.22.38646.6-1~24.04", "38646.6")],
)
def test_agama_is_the_packages_build_and_not_torchs_driver(ocloc, agama, tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    entry = "Package: {}\nStatus: install ok installed\nSection: libs\nVersion: {}\n\n".format
    status = entry("intel-ocloc", ocloc) + entry("libigc2", "2.11.29-1146~24.04")
    for name, text in {"usr/lib64/libigc.so.2.11.29": "", "var/lib/dpkg/status": status}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    found = survey.linux_hardware(tmp_path)
    monkeypatch.setattr(survey, "linux_hardware", lambda: found)
    target = Target("xpu", "live", sys.executable, survey.take_survey())
    assert "agama" not in target.environment  # which is part of a stored identity
    run = made_up({"n": [1]}, lambda n: "pass", name="xpu").run
    run.header["environment"] = target.facts_that_took_part() | {"driver": "1.6.33578+38"}
    rows = [row for row in environment(run).splitlines() if "AGAMA" in row]
    assert len(rows) == 1 and f"`{agama}`" in rows[0]


def test_an_error_that_explains_nothing_gets_tritons_function(monkeypatch):
    exec(compile("def find_sycl(): len(None)", "/lib/triton/driver.py", "exec"), scope := {})
    monkeypatch.setattr(detect, "_open", scope["find_sycl"])
    monkeypatch.setattr("torch.xpu.is_available", lambda: True)
    assert "(TypeError in find_sycl: " in detect.detect()["error"]


def test_doctor_shows_each_targets_own_triton_and_igc(shell):
    used = catalog.resolve("intel-bmg").environment
    targets = json.loads(shell("doctor", "--json")[1])["targets"]
    assert targets["intel-bmg"]["triton"] == used["triton_distribution"]
    assert (targets["intel-bmg"]["igc"], targets["intel-cpu"]["igc"]) == (used["igc"], None)
    own = catalog.resolve("interpreter").environment["triton_distribution"]
    assert targets["interpreter"]["triton"] == own
    row = next(line for line in shell("doctor")[1].splitlines() if line.startswith("intel-bmg"))
    assert used["triton_distribution"] in row and used["igc"] in row
