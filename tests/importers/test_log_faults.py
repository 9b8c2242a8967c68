"""Faults, their details and their advice. The logs were written for this, and model-labelled."""

from pathlib import Path

import pytest

from xnb.findings import known_errors
from xnb.importers.logs import explain, read_log

REPORTS = Path(__file__).parents[1] / "reports"
KINDS = [line.split(" ", 1) for line in read_log(REPORTS / "kinds.txt").splitlines()]
PASS_FAILED = "RuntimeError: PassManager::run failed"
BAD_IR = "k.py:3:1: error: 'tt.dot' op requires the same element type"


def sample(name):
    return read_log(REPORTS / f"{name}.txt")


def causes(text):
    return [match.cause for match in explain(text).matches]


def advice(match):
    return " ".join([*match.likely_causes, *match.next])


def failing(kernel, error):
    return f"""Traceback (most recent call last):
  File "run.py", line 5, in <module>
    {kernel}[grid](x, BLOCK={len(kernel)})
  File "/env/triton/runtime/jit.py", line 336, in <lambda>
{error}
"""


@pytest.mark.parametrize(
    ("name", "cause", "said", "unsaid"),
    [
        ("abort_in_driver", "driver_start", "ONEAPI_DEVICE_SELECTOR", "faulthandler"),
        ("assertion_in_intel_pass", "compiler_assertion", "invalid index for value", "Kunlunxin"),
        ("assertion_in_intel_pass", "compiler_assertion", "TritonIntelStrideVersioning", "CUDA"),
        ("device_lost_second_card", "device_lost", "other than the first", "Kunlunxin"),
        ("group_size", "bad_launch", "pin `grf_mode`", "grid"),
        ("igc_abort", "igc_crash", "gather_rows_kernel", "Kunlunxin"),
        ("map_at", "pass_failure", "stage `llir`", "Intel"),
        ("mismatch_autotune_choice", "mismatch", "BLOCK_N=64, num_stages=2", "Kunlunxin"),
        ("mismatch_no_heading", "mismatch", "9 / 48", "Kunlunxin"),
        ("segfault_with_stack", "segfault", "Kunlunxin's compiler crashed in `make_ttxir`", "-X"),
        ("uni_sram_with_verifier_text", "invalid_ir", "triton_xpu.cmpf", "smaller BLOCK"),
        ("zero_event_time", "zero_event_time", "not at fault", "sweep"),
    ],
)
def test_a_report_gets_its_answer(name, cause, said, unsaid):
    explanation = explain(sample(name))
    assert [match.cause for match in explanation.matches] == [cause]
    for shown in (" ".join(str(explanation).split()), explanation._repr_markdown_()):
        assert said in shown and unsaid not in shown


@pytest.mark.parametrize(
    ("machine", "others"),
    [
        ("GPU: Max 1550", ("Kunlunxin", "CUDA", "cuda-", "ptxas")),
        ("GPU: H100", ("Kunlunxin", "Intel", "intel-", "grf_mode")),
        ("Kunlunxin P800", ("Intel", "intel-", "CUDA", "cuda-")),
        ("torch_npu 2.10", ("Kunlunxin", "Intel", "intel-", "CUDA", "cuda-")),
    ],
)
def test_no_advice_is_for_another_vendor(machine, others):
    anyones = {entry["cause"] for entry in known_errors.table() if "vendor" not in entry}
    kinds = [(c, text) for c, text in KINDS if c in anyones and not explain(text).reported.vendor]
    assert len(kinds) > 20
    for cause, message in kinds:
        [match] = explain(f"{machine}\n{message}").matches
        assert match.likely_causes and match.next
        assert not [word for word in others if word in advice(match)], cause


@pytest.mark.parametrize(
    ("error", "more", "dropped"),
    [
        ("Segmentation fault (core dumped)", "Fatal Python error: Segmentation fault", "-X"),
        ("Triton Error [ZE]: 0x78000011", "Driver version: 32.0.101.6734", "xnb doctor"),
        ("Triton Error [ZE]: 0x78000011", "GPU: PVC", "intel-bmg"),
        ("Triton Error [ZE]: 0x78000013", "It fails with num_warps=8.", "over 32"),
    ],
)
def test_advice_heeds_what_the_log_shows(error, more, dropped):
    assert dropped in advice(explain(error).matches[0])
    assert dropped not in advice(explain(f"{more}\n{error}").matches[0])


def test_one_tests_error_is_no_cause_of_anothers():
    log = f"""____ test_a[1] ____
E   {PASS_FAILED}
---- Captured stderr call ----
{BAD_IR}
____ test_a[2] ____
{BAD_IR}
____ TestRows.test_b ____
E   {PASS_FAILED}
==== short test summary info ====
FAILED t.py::test_a[1] - {PASS_FAILED}
FAILED t.py::TestRows::test_b - {PASS_FAILED}"""
    assert [(match["cause"], match["tests"]) for match in explain(log).to_json()["matches"]] == [
        ("invalid_ir", ["test_a[1]", "test_a[2]"]),
        ("pass_failure", ["test_b"]),
    ]


def test_a_diagnostic_under_no_tests_name_may_be_any_tests():
    assert causes(f"{BAD_IR}\nFAILED t.py::test_a - {PASS_FAILED}") == ["invalid_ir"]


def test_each_traceback_keeps_its_kernel_and_configuration():
    log = BAD_IR + "\n" + failing("rows", PASS_FAILED) + failing("cumulate", PASS_FAILED)
    found = [(m.cause, m.figures["kernel"], m.config) for m in explain(log * 2).matches]
    assert found == [
        ("invalid_ir", "rows", {"BLOCK": 4}),
        ("pass_failure", "cumulate", {"BLOCK": 8}),
    ]


def test_one_cause_can_be_several_faults():
    log = "NameError('a is not defined')\nNameError('b is not defined')\n" * 2
    assert [match.figures["name"] for match in explain(log).matches] == ["a", "b"]
    assert str(explain(log)).count("Next:") == 1


def test_a_compilers_fault_in_many_kernels_is_one():
    error = "IGC: Internal Compiler Error\nRuntimeError: ZE_RESULT_ERROR_MODULE_BUILD_FAILURE"
    assert causes(failing("rows", error) + failing("cols", error)) == ["igc_crash"]


def test_a_pass_that_throws_is_its_own_fault():
    first, second = explain(sample("assertion_in_intel_pass") + sample("map_at")).matches
    assert "stage" not in first.figures and "pass" not in second.figures


def test_a_pass_is_not_given_to_each_of_several_errors():
    log = f"{BAD_IR}\nerror: failed to legalize operation 'tt.scan'\nthe 'ConvertToLLVM' pass"
    assert ["pass" in match.figures for match in explain(log).matches] == [False, False]


@pytest.mark.parametrize(
    "text",
    [
        "k.py:3:1: warning: 'tt.dot' op requires a transpose",
        "Why is the 'tt.dot' op slow?",
        "Mismatched elements: 0 / 48 (0.0%)",
        'print("Triton and Torch differ")',
        '    if "ZE_RESULT_ERROR_INVALID_KERNEL_NAME" in str(e):',
        "assert torch.allclose(a, b)\nprint(a)",
        "    mean = total / count\nZeroDivisionError: division by zero",
    ],
)
def test_a_likeness_is_no_error(text):
    assert causes(text) == []


def test_a_sweep_keeps_its_own_words_for_an_abort():
    assert known_errors.recognise("Fatal Python error: Aborted") is None
    assert known_errors.meaning("abort") is None


def test_crashes_in_two_stages_are_two_faults():
    crash = sample("segfault_with_stack")
    matches = explain(crash + crash.replace("make_ttxir", "make_llir") + crash).matches
    assert [match.figures["stage"] for match in matches] == ["ttxir", "llir"]


def test_the_stage_in_pytests_long_report():
    frame = '    stages["llir"] = lambda src, metadata: self.make_llir(src, metadata, options)'
    [match] = explain(f"{frame}\nE   {PASS_FAILED}").matches
    assert match.figures["stage"] == "llir"
