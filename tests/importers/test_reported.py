"""The texts here were written for these tests, and their answers are model-labelled."""

import json

import pytest

from xnb.findings.known_errors import Match, stage_of
from xnb.findings.signature import can_cause
from xnb.importers.logs import explain
from xnb.model.records import Record

JIT = "/env/lib/python3.12/site-packages/triton/runtime/jit.py"
TRACEBACK = f"""Traceback (most recent call last):
  File "run.py", line 9, in <module>
    rows_wrapper(x)
  File "run.py", line 5, in rows_wrapper
    rows[(n,)](x, BLOCK=2**12, num_warps=8)
  File "{JIT}", line 336, in <lambda>
    return lambda *args, **kwargs: self.run(grid=grid, warmup=False, *args, **kwargs)
"""
PYTEST = f"""    def test_rows():
        fill[grid](x, BLOCK=8)
>       rows[grid](
            x, BLOCK=64)

test_rows.py:12: 
_ _ _ _ _ _ _ _
{JIT}:336: in <lambda>
"""  # noqa: W291
DUMP = """AUTOTUNE mm(64x64, 64x64)
  triton_mm_1 0.0061 ms 100.0% BLOCK_M=128, num_stages=5, num_warps=8
Triton compilation failed: Placeholder.DESCRIPTIVE_NAME
def triton_(a, b):
    BLOCK_M : tl.constexpr = 32
    M = 64

metadata: {'constants': {}, 'device_type': 'cuda', 'num_warps': 4, 'num_stages': 2, 'cc': 90}
"""
INDUCTOR = """triton_poi_0 = async_compile.triton('triton_poi_0', '''
  File "output_code.py", line 234, in <module>
    triton_poi_1 = async_compile.triton('triton_poi_1', '''
"""


def reported(text):
    return explain(text).reported


@pytest.mark.parametrize(
    ("text", "kernel", "config"),
    [
        (TRACEBACK, "rows", {"BLOCK": 4096, "num_warps": 8}),
        (PYTEST, "rows", {"BLOCK": 64}),
        (DUMP, "triton_", {"BLOCK_M": 32, "num_warps": 4, "num_stages": 2}),
        (INDUCTOR, "triton_poi_1", {}),
        ("rows[grid](x, BLOCK=64)\nAssertionError", None, {}),
        ("BLOCK=64 works, but BLOCK=128 crashes", None, {"BLOCK": 128}),
        ("It compiles at BLOCK=128. At 256:", None, {"BLOCK": 256}),
        ("It does not fail with BLOCK=64.", None, {}),
        ("Does it fail with BLOCK=64?", None, {}),
    ],
)
def test_the_failing_launch(text, kernel, config):
    assert (reported(text).kernel, reported(text).config) == (kernel, config)


@pytest.mark.parametrize(
    ("text", "vendor", "target"),
    [
        ("GPU_DEVICE=Intel(R) Data Center GPU Max 1550", "xpu", "intel-pvc"),
        ("Works on H100 and on PVC, but fails on B580.", "xpu", "intel-bmg"),
        ("It fails on PVC and on BMG.", "xpu", None),
        ("GPU 0: NVIDIA H100 80GB HBM3", "cuda", "cuda-sm90"),
        (DUMP, "cuda", "cuda-sm90"),
        ("Kunlunxin P800: CUDA error: invalid device function", "kunlunxin", None),
        ('File "triton/backends/ascend/compiler.py"\nCompare an A100.', None, None),
        ("/data/pvc/run_b580.py", None, None),
    ],
)
def test_the_machine(text, vendor, target):
    assert (reported(text).vendor, reported(text).target) == (vendor, target)


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        (
            "PyTorch version: 2.9.0+xpu\nPython version: 3.11.9 (main)\n[pip3] torchao==0.9.0\n"
            "[pip3] pytorch-triton-xpu==3.5.0\n* libze1:\t1.21.9-1",
            {"torch": "2.9.0+xpu", "python": "3.11.9", "triton": "3.5.0", "level_zero": "1.21.9-1"},
        ),
        (
            "torch      2.6.0\ntriton     3.2.0\ntritonbench 2.0",
            {"torch": "2.6.0", "triton": "3.2.0"},
        ),
        (
            "LIBIGC1_VERSION=2.11.12-1146\nLEVEL_ZERO_VERSION=1.21.9\nAGAMA_VERSION=1146",
            {"igc": "2.11.12-1146", "level_zero": "1.21.9", "driver": "1146"},
        ),
        ("Triton 3.4 works.", {}),
    ],
)
def test_versions(text, versions):
    assert reported(text).versions == versions


@pytest.mark.parametrize(
    ("text", "works_on", "fails_on"),
    [
        ("works with triton-xpu 3.4 but failed with 3.5", ["3.4"], ["3.5"]),
        ("Triton 3.6.0 doesn't work, 3.5.1 is fine", ["3.5.1"], ["3.6.0"]),
        ("Triton fails with torch 2.9 and Python 3.12", [], []),
    ],
)
def test_versions_that_work_and_fail(text, works_on, fails_on):
    assert (reported(text).works_on, reported(text).fails_on) == (works_on, fails_on)


def test_attachments_and_tests_reach_the_json():
    text = """I attached repro.py.txt, which imports torch.
[a](https://github.com/user-attachments/files/12/dump.zip)
kernel.spv.txt
$ pytest -x tests/test_a.py -k rows
tests/test_a.py::test_good PASSED
FAILED tests/test_a.py::test_rows[8-float16] - oops"""
    facts = json.loads(json.dumps(explain(text).to_json()))["reported"]
    assert facts["attachments"] == ["dump.zip", "kernel.spv.txt", "repro.py.txt"]
    assert facts["tests"] == [
        "pytest -x tests/test_a.py -k rows",
        "tests/test_a.py::test_rows[8-float16]",
    ]


@pytest.mark.parametrize(
    ("here", "there", "can"),
    [
        ("scratch_overflow", "invalid_kernel_name", True),
        ("build_failure", "module_build_failure", True),
        ("never_written", "mismatch", True),
        ("undefined_name", "compilation_error", True),
        ("undefined_name", "module_build_failure", False),
        ("module_build_failure", "scratch_overflow", False),
        ("timeout", "mismatch", False),
    ],
)
def test_which_failure_of_a_sweep_can_be_the_reported_one(here, there, can):
    record = Record({}, "wrong" if here == "never_written" else "crash", here)
    assert can_cause(record, Match(there, None, "", "", {})) is can


def test_stages():
    assert [stage_of("scratch_overflow"), stage_of("exit")] == ["build", None]


def test_the_failing_candidate_of_an_autotuner():
    tried = "Autotuning kernel mm with config BLOCK: {}, maxnreg: None\n".format
    assert reported(tried(8) + tried(16)).config == {}
    log = tried(8) + tried(16) + "Autotuning failed with out of resource\n" + tried(32)
    assert (reported(log).kernel, reported(log).config) == ("mm", {"BLOCK": 16})


def test_a_machine_with_two_vendors_gpus():
    facts = reported("""PyTorch version: 2.9.0+xpu
GPU 0: NVIDIA GeForce RTX 4090
Nvidia driver version: 550.54
* intel-opencl-icd:\t25.18.33578
* Intel(R) Arc(TM) A770 Graphics""")
    assert (facts.target, facts.versions["driver"]) == ("intel-dg2", "25.18.33578")
