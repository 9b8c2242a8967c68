"""No green that could not have been red, and no sentence that the results do not support."""

import json

import pytest
from helpers import CASES, made_up, write_case

import xnb
from xnb import probes
from xnb.model.axes import key_of
from xnb.pysource.constants import holds
from xnb.views.layout import lay_out

TWO_LAUNCHES = """
import torch, triton, triton.language as tl
SPACE, SIZES = {"BLOCK": [4, 8]}, [4]
@triton.jit
def first(x, BLOCK: tl.constexpr): tl.store(x + tl.arange(0, 4), BLOCK)
@triton.jit
def second(x): tl.store(x + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) + 1)
def make_inputs(n, device): return torch.zeros(n, device=device)
def launch(x, BLOCK):
    first[(1,)](x, BLOCK)
    second[(1,)](x)
    return x
def reference(x): return x + 5
"""
MIN_AND_MAX = """
import torch, triton, triton.language as tl
SPACE, SIZES = {"BLOCK": [128, 256]}, [100, 128]
@triton.jit
def spread(src, dst, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    low = tl.min(tl.load(src + at, mask=at < n, other=9.0), 0)
    tl.store(dst, tl.max(tl.load(src + at, mask=at < n, other=-9.0), 0) - low)
def make_inputs(n, device): return torch.rand(n, device=device)
def launch(src, BLOCK):
    dst = src.new_empty(())
    spread[(1,)](src, dst, len(src), BLOCK)
    return dst
def reference(src): return src.max() - src.min()
"""
SUM = """
import torch, triton, triton.language as tl
SPACE, SIZES = {"BLOCK": [16384]}, [8198]
@triton.jit
def normalise(src, dst, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(dst + at, x / tl.sum(x, 0), mask=at < n)
def make_inputs(n, device): return 1 + torch.rand(n, device=device)
def launch(src, BLOCK):
    dst = torch.empty_like(src)
    normalise[(1,)](src, dst, len(src), BLOCK)
    return dst
def reference(src): return src / src.sum()
"""


def test_seeding_is_not_taken_for_random_numbers_in_the_launch(tmp_path):
    source = TWO_LAUNCHES.replace("def reference", "def unused").replace(
        "torch.zeros", "torch.rand"
    )
    for name, more in (("seeded", ""), ("draws", "torch.rand(1); ")):
        text = source.replace("    return x", f"    {more}return x + BLOCK * INJECTED")
        text += "import sys\nINJECTED = 'xnb.worker.inject.models' in sys.modules\n"
        case = write_case(tmp_path, text, f"{name}.py")
        sweep = xnb.sweep(
            case, {"BLOCK": 8}, target="intel-cpu", inject="drop-sum-lanes"
        ).diagnose()
        facts = [controls["interpreter"]["facts"] for controls in sweep.run.controls.values()]
        assert facts and {"random" in each for each in facts} == {name == "draws"}


@pytest.mark.long
@pytest.mark.parametrize("dtypes", [["bfloat16"], ["bfloat16", "float32"]])
def test_a_bias_in_bfloat16_is_no_rounding(dtypes):
    case, axes = CASES / "lost_lanes_in_bf16.py", {"dtype": dtypes, "n": 9000}
    (finding,) = (
        xnb.sweep(case, axes, target="interpreter", inject="drop-sum-lanes").diagnose().findings()
    )
    assert finding.blame == "compiler" and "rounding" not in finding.patterns


def test_an_error_of_7e_4_in_float32_is_no_rounding(tmp_path):
    sweep = xnb.sweep(write_case(tmp_path, SUM), target="interpreter", inject="drop-sum-lanes")
    (finding,) = sweep.diagnose().findings()
    assert finding.blame == "compiler" and "rounding" not in finding.patterns
    assert "rounding: it cannot cause such an error" in finding.text


@pytest.mark.parametrize("in_float32", ["wrong", "pass"])
def test_the_clearest_configuration_decides(in_float32):
    sweep = made_up({"dtype": ["bfloat16", "float32"], "n": [1]}, lambda **_: "wrong")
    passes = {"status": "pass"}
    sweep.run.controls = {
        key_of({"dtype": "bfloat16", "n": 1}): {"interpreter": passes, "float64": passes},
        key_of({"dtype": "float32", "n": 1}): {"interpreter": {"status": in_float32}},
    }
    (finding,) = sweep.findings()
    assert finding.blame == {"wrong": "kernel", "pass": "compiler"}[in_float32]
    assert finding.smallest["dtype"] == "float32" and "rounding alone can explain" in finding.text


def test_the_interpreter_shows_no_fault_to_be_absent():
    checkup = probes.checkup("interpreter")
    assert {check.state for check in checkup.faults()} == {"not testable"}
    assert "passes" not in {each["state"] for s in checkup.sweeps.values() for each in s.coverage()}


def test_narrow_sums_say_nothing_of_wide_ones():
    sweep = probes.sum_lanes("intel-cpu", BLOCK=[64, 128], num_warps=4, n=1000)
    assert [check.state for check in sweep.faults()] == ["not testable"]
    assert (
        sweep.coverage()[0] | {"what": "wide 1D sums", "state": "not covered"}
        == sweep.coverage()[0]
    )


@pytest.mark.parametrize(
    ("probe", "fault", "axes"),
    [
        (probes.sum_lanes, "K3", {"BLOCK": [8192, 16384], "n": [8192, 8193, 16384]}),
        (probes.masked_load, "K1", {"form": "two_loads", "BLOCK": [64, 128], "n": [192, 256]}),
        (
            probes.masked_load,
            "K2",
            {"form": "masked_tail", "BLOCK": [1024, 2048], "n": [2048, 2049, 3072]},
        ),
    ],
)
def test_a_fault_needs_what_its_injection_turns_red(probe, fault, axes):
    (known,) = (each for each in probe.faults if each["id"] == fault)
    sweep = probe("interpreter", axes=axes, num_warps=4, inject=known["injection"])
    failing = [record.failed for record in sweep.records]
    assert failing == [holds(known["needs"], record.config) for record in sweep.records]
    assert len(set(failing)) == 2


def test_a_users_kernel_shows_the_injected_fault_and_proves_none_absent(tmp_path):
    def states(source, **options):
        sweep = probes.masked_load("interpreter", case=write_case(tmp_path, source), **options)
        return {check.fault: check.state for check in sweep.diagnose().faults()}

    assert states(MIN_AND_MAX, inject="merge-masked-loads") == {
        "K1": "present",
        "K10": "not testable",
        "K2": "not testable",
    }
    assert set(states(MIN_AND_MAX).values()) == {"not testable"}
    assert set(
        states(MIN_AND_MAX.replace("-9.0", "9.0"), inject="merge-masked-loads").values()
    ) == {"not testable"}


def test_a_file_of_several_cases_shows_them_all(tmp_path, shell):
    bad, good = (
        write_case(tmp_path, TWO_LAUNCHES, "bad.py"),
        write_case(tmp_path, MIN_AND_MAX, "good.py"),
    )
    shell("sweep", bad, good, "--target", "interpreter", "--out", "all.jsonl")
    code, out, _ = shell("show", "all.jsonl", "--check")
    assert (
        code == 1
        and out.startswith("1 of 2 cases fail.")
        and out.index("\nbad ") < out.index("\ngood ")
    )
    assert [each["case"] for each in json.loads(shell("show", "all.jsonl", "--json")[1])] == [
        "bad",
        "good",
    ]
    assert shell("export", "all.jsonl", "--out", "issue", "--no-run")[0] == 0
    assert [file.parent.name for file in tmp_path.glob("issue/*/comment.md")] == ["bad"]
    shell("sweep", bad, good, "--target", "interpreter")
    assert list(xnb.load("good.jsonl", "bad.jsonl").sweeps) == ["good", "bad"]
    bad.write_text(TWO_LAUNCHES.replace("4), BLOCK)", "4), 4)"))
    shell("sweep", bad, "--target", "interpreter", "--out", "all.jsonl")
    assert shell("show", "all.jsonl", "--check")[0] == 0  # only each case's latest counts


def test_the_interpreter_against_itself_checks_no_value(tmp_path):
    case = write_case(tmp_path, TWO_LAUNCHES.replace("def reference", "def unused"))
    sweep = xnb.sweep(case, target="interpreter")
    assert sweep.verdict.startswith("All 2 configurations run, but no value was checked")
    sweep.export(tmp_path)
    assert "no value was checked" in (tmp_path / "comment.md").read_text().partition("\n")[0]


def test_no_kernel_is_named_without_evidence(tmp_path):
    sweep = xnb.sweep(write_case(tmp_path, TWO_LAUNCHES), target="interpreter").diagnose()
    assert sweep.findings()[0].kernel is None
    sweep.export(tmp_path / "issue", run_repro=False)
    assert (tmp_path / "issue" / "repro.py").read_text().startswith('"""case gives a wrong')
    text = (tmp_path / "issue" / "comment.md").read_text()
    assert (
        text.startswith("**The test `case` gives") and "def " not in text.partition("<details>")[0]
    )
    crashing = TWO_LAUNCHES.replace(
        "tl.store(x + tl.arange(0, 4), BLOCK)", "tl.store(x + (1 << 44), 1)"
    )
    sweep = xnb.sweep(write_case(tmp_path, crashing), {"BLOCK": 4}, target="intel-cpu")
    assert (sweep.cell().status, sweep.findings()[0].kernel) == ("crash", "first")


def test_values_never_written_have_no_largest_error():
    record = xnb.sweep(CASES / "misbehaving.py", {"how": "no_write"}, target="interpreter").cell()
    assert record.cause == "never_written" and "max_abs_error" not in record.metrics


def test_minus_2_that_became_minus_1_has_lost_no_share():
    sweep = probes.masked_load(
        "intel-cpu", form="negative_other", dtype="int8", BLOCK=512, num_warps=1
    )
    assert "is -1, and should be -2" in sweep.findings()[0].text
    assert (
        "lost" not in sweep.findings()[0].text
        and "fraction_lost" not in sweep.findings()[0].patterns
    )


def test_the_picture_opens_on_the_axes_of_the_rule():
    axes = {
        "BLOCK_M": [16, 32, 64, 128],
        "BLOCK_N": [16, 32, 64],
        "BLOCK_K": [16, 32],
        "num_warps": [1, 2],
        "n": [64, 80],
    }
    for rule, drawn in (
        ("BLOCK_K > 16", ("BLOCK_K", "num_warps")),
        ("n % BLOCK_K", ("BLOCK_K", "n")),
    ):
        sweep = made_up(axes, lambda rule=rule, **config: "wrong" if eval(rule, config) else "pass")
        layout = lay_out(sweep.run, about=sweep.findings().axes)
        assert (layout.x, layout.y) == drawn and f"{drawn[1]} \\ {drawn[0]}" in str(sweep)
