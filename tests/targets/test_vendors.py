"""Where a vendor's stack differs from upstream's. Kunlunxin is the fake; no card has run this."""

import ast
import json
import struct
import types

import pytest
import torch
from helpers import CASES, made_up, write_case
from kunlunxin import NEW, OLD

import xnb
from xnb import probes
from xnb.findings import toolchain_notes
from xnb.importers.inductor.wrapper import find_calls
from xnb.views.layout import lay_out

INCREMENT = CASES / "increment.py"


@pytest.fixture
def sound_card(card):
    return lambda version: (card(version) / "any kernel").touch()


@pytest.mark.parametrize(
    ("version", "skipped"), [(OLD, {"join", "3d", "transpose"}), (NEW, {"join"})]
)
def test_a_probe_sweeps_the_vendors_option_and_skips_what_it_lacks(sound_card, version, skipped):
    sound_card(version)
    sweep = probes.sum_lanes("kunlunxin", form="join,3d,transpose,broadcast", along=0)
    assert "num_warps" not in sweep.axes and sweep.axes["buffer_size_limit"] == [512, 2048]
    assert {r.config["form"] for r in sweep.records if r.cause == "not_implemented"} == skipped
    assert {r.status for r in sweep.records if r.config["form"] not in skipped} == {"pass"}
    assert "does not implement" in " ".join(str(sweep).split())


def test_the_picture_has_the_vendors_option_unless_the_call_names_num_warps(sound_card):
    sound_card(NEW)
    drawn = lay_out(probes.folded_store("kunlunxin", BLOCK=[64, 256], n=100).run)
    assert (drawn.x, drawn.y) == ("BLOCK", "buffer_size_limit")
    sweep = probes.float64("kunlunxin", BLOCK=128, num_warps=[2, 8])
    assert sweep.axes["num_warps"] == [2, 8] and "buffer_size_limit" not in sweep.axes


def test_torchs_own_kernel_runs_on_the_card(sound_card):
    sound_card(NEW)
    sweep = probes.register_spill("kunlunxin", TILE=256, n=512)
    assert [record.status for record in sweep.records] == ["pass", "pass"]


def test_a_notebook_finds_the_option_that_counts_on_its_device():
    assert xnb.main_axis("intel-cpu", [1, 4]) == {"num_warps": [1, 4]}
    assert xnb.main_axis("kunlunxin", [1, 4]) == {"buffer_size_limit": [512, 2048]}


def test_a_form_that_faults_the_card_runs_only_on_request_and_last(sound_card, tmp_path):
    sound_card(NEW)
    assert "far_dead_lanes" not in probes.masks("kunlunxin", BLOCK=64, n=10).axes["form"]
    out = tmp_path / "results.jsonl"
    probes.masks("kunlunxin", form="far_dead_lanes,scatter", BLOCK=64, n=10, out=out)
    lines = map(json.loads, out.read_text().splitlines())
    measured = [line["config"]["form"] for line in lines if line["kind"] == "cell"]
    assert measured == ["scatter"] * 2 + ["far_dead_lanes"] * 2
    assert "clamped_tail" not in probes.masked_load("interpreter", BLOCK=64, n=10).axes["form"]


def test_the_interpreter_of_kunlunxins_triton_heeds_a_scalar_mask():
    sweep = probes.masks("interpreter", form="loop_mask", BLOCK=64, triton=OLD)
    assert [record.status for record in sweep.records] == ["pass"]


def test_the_same_binary_is_no_more_evidence(card):
    card(NEW)
    axes = {"num_warps": [1, 4, 8], "buffer_size_limit": [512, 2048]}
    said = " ".join(str(xnb.sweep(INCREMENT, axes, target="kunlunxin")).split())
    assert "4 configurations of 6 compiled to the same binary" in said
    assert "No binary changes with `num_warps`." in said and "lowered" not in said


def test_another_size_or_another_binary_is_evidence():
    axes = {"BLOCK": 512, "num_warps": [1, 4], "n": [512, 1024]}
    assert "same binary" not in str(xnb.sweep(CASES / "unmasked_tail.py", axes, target="intel-cpu"))


def test_an_option_that_the_compiler_lowers_is_recorded(card):
    (card(NEW) / "small stack").touch()
    sweep = xnb.sweep(INCREMENT, {"buffer_size_limit": [256, 2048]}, target="kunlunxin")
    assert list(sweep.df.final_buffer_size_limit) == [256, 512]
    assert "from 2048 to 512" in " ".join(str(sweep).split())


def test_a_hunt_sweeps_the_vendors_option_and_reports_a_failed_pass(card, tmp_path, monkeypatch):
    folder = card(NEW)
    assert not xnb.sweep(INCREMENT, target="kunlunxin").failed  # the self-check has to pass
    (folder / "a pass fails").touch()
    monkeypatch.setattr("xnb.hunting.driver.Driver._reducing", lambda *_: None)
    found = xnb.hunt("kunlunxin", kernels=3, out=tmp_path, jobs=1)
    assert "no fault" not in found.verdict and "failed" in found.verdict
    assert "buffer_size_limit" in (tmp_path / "hunt.jsonl").read_text()


def test_a_dtype_that_the_gpu_lacks_is_skipped_in_a_probe():
    sweep = probes.masked_load("cuda-sm80", form="tail", dtype="float8_e4m3fn,float16")
    assert {r.config["dtype"]: r.status for r in sweep.records} == {
        "float16": "built",
        "float8_e4m3fn": "invalid",
    }


def test_float64_that_the_device_narrows_is_not_covered(tmp_path):
    source = probes.masked_load.path.read_text().replace(
        "values.to(kind).to(", "values.float().to("
    )
    sweep = probes.find(write_case(tmp_path, source))("interpreter", form="tail", dtype="float64")
    assert sweep.cell().status == "invalid" and "into torch.float32" in sweep.cell().message


@pytest.mark.parametrize(
    ("attributes", "flags"),
    [
        ({}, []),  # 3.5
        ({"padding": "nan"}, [b"\1"]),  # 3.6
        ({"padding": "zero", "round_f32_to_tf32": True}, [b"\0", b"\1"]),  # 3.7.2
    ],
)
def test_intel_cpu_passes_a_host_descriptor_as_intels_launcher_does(attributes, flags):
    from xnb.worker.backends.intel_cpu import _arguments

    base = torch.zeros(7, 16)
    descriptor = types.SimpleNamespace(base=base, shape=[7, 13], strides=[16, 1], **attributes)
    wide = [struct.pack("<q", each) for each in (7, 13, 16, 1)]
    narrow = [struct.pack("<i", each) for each in (7, 13)]
    passed = list(_arguments(["tensordesc<fp32[8, 16]>"], [descriptor]))
    assert passed == [base.data_ptr(), *wide, *flags, *narrow, *wide[2:]]


def test_block_pointers_that_the_front_end_lowered_keep_their_caveat():
    run = made_up({"n": [1]}, lambda n: "pass", source="tl.make_block_ptr", kind="intel-cpu").run
    assert "2D block IO" in toolchain_notes.left_out(run)[0]


def test_fault_c_is_not_absent_where_block_pointers_are_lowered_away():
    axes = {"kernel": "matmul_int8", "TILE": 256, "num_warps": 4, "n": 32}
    sweep = probes.tile_size("intel-bmg", axes=axes)
    assert sweep.faults()[0].state == "absent"
    sweep.cell().kernels[0]["ir"].pop("ttir")
    assert xnb.Sweep(sweep.run).faults()[0].state == "not testable"


def test_inductors_grouped_check_gives_the_shapes():
    paste = (
        "assert_size_stride_grouped((a, b), ((8, 4), (4,)), ((4, 1), (1,)), 'input')\nk.run(a, b)"
    )
    first, second = find_calls(ast.parse(paste).body)["k"].args
    assert (first.size, first.stride, second.size) == ((8, 4), (4, 1), (4,))
