"""diagnose and refine, on real kernels. None of these may accuse the compiler."""

import re
import runpy

import pytest
from helpers import CASES, made_up, write_case

import xnb
from xnb.model.axes import key_of

CULPRITS = runpy.run_path(str(CASES / "suspects.py"))["CULPRITS"]


def blames(sweep):
    return {finding.blame for finding in sweep.diagnose().findings()}


@pytest.mark.parametrize("kind", [kind for kind in CULPRITS if kind != "undefined_lanes"])
def test_look_alikes(kind):
    sweep = xnb.sweep(CASES / "suspects.py", {"kind": kind}, target="intel-cpu")
    assert blames(sweep) == {CULPRITS[kind]}, sweep


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("false_contiguous", "tl.max_contiguous"),
        ("false_constancy", "tl.max_constancy"),
        ("remainder_of_zero", "divides an integer by 0"),
        ("negative_shift", "shifts a value of 32 bits by -1"),
        ("too_large_for_int8", "to int8"),
        ("not_commutative", "order or grouping"),
        ("product_overflows", "overflows int32"),
    ],
)
def test_undefined_behaviour_is_named_with_its_line(kind, words):
    file = CASES / "look_alikes.py"
    sweep = xnb.sweep(file, {"kind": kind, "num_warps": 1}, target="intel-cpu")
    if kind == "too_large_for_int8" and sweep.cell().status == "pass":
        pytest.skip("with AVX-512 the cast wraps as torch's does, so it is right by luck")
    assert blames(sweep) == {"kernel"}, sweep
    text = sweep.findings()[0].text
    line = file.read_text().splitlines()[int(re.search(r"in line (\d+)", text)[1]) - 1]
    assert words in text and f"`{line.strip()}`" in text


def test_undefined_lanes_are_the_kernels_fault():
    # A target that leaves something other than zero there is within its rights.
    axes = {"kind": "undefined_lanes", "num_warps": 8}
    sweep = xnb.sweep(CASES / "suspects.py", axes, target="interpreter")
    sweep.cell().status = "wrong"
    assert blames(sweep) == {"kernel"} and "undefined" in sweep.findings()[0].text


def test_tf32_is_precision():
    measured = xnb.recorded("cuda-dot_tf32").cell()
    sweep = xnb.sweep(
        CASES / "dot_tf32.py", {k: [v] for k, v in measured.config.items()}, target="interpreter"
    )
    sweep.run.cells[key_of(measured.config)] = measured
    sweep.diagnose().run.cells[key_of(measured.config)] = measured
    controls = sweep.run.controls[key_of(measured.config)]
    controls["repeats"]["status"] = controls["float64"]["status"] = "wrong"  # as on the GPU
    assert controls["interpreter"]["status"] == "pass"
    assert sweep.findings()[0].blame == "precision" and "tf32" in sweep.findings()[0].text


def test_a_stray_address_is_the_kernels_fault_and_controls_are_stored(tmp_path):
    out = tmp_path / "out.jsonl"
    xnb.sweep(CASES / "illegal_access.py", {"BLOCK": [1024, 2048]}, target="intel-cpu", out=out)
    assert blames(xnb.load(out)) == {"kernel"}
    assert xnb.load(out).findings()[0].blame == "kernel"


def test_an_undefined_name_fails_everywhere(tmp_path):
    source = (
        (CASES / "unmasked_tail.py").read_text().replace("arange(0, BLOCK)", "arange(0, XBLOCK)")
    )
    for target in ("intel-cpu", "interpreter"):
        (finding,) = xnb.sweep(
            write_case(tmp_path, source), {"BLOCK": [64, 128], "n": 64}, target=target
        ).findings()
        assert (finding.status, finding.cause) == ("compile_error", "undefined_name")
        assert (finding.rule, finding.blame) == ("every configuration", "kernel")


@pytest.mark.parametrize(
    "doubt",
    [
        {"repeats": {"status": "flaky"}},
        {"interpreter": {"status": "timeout"}},
        {"interpreter": {"status": "pass", "facts": {"hazard": "A lane races"}}},
        {"interpreter": {"status": "pass", "facts": {"incomplete": True}}},
        {"rough": {"status": "wrong", "max_abs_error": 50}},
        {"rough": {"status": "timeout"}},
        {"order_matters": True},
    ],
)
def test_any_doubt_leaves_the_blame_unknown_and_names_two(doubt):
    def finding(controls):
        sweep = made_up({"n": [1]}, lambda n: {"status": "wrong", "metrics": {"max_abs_error": 99}})
        sweep.run.controls[key_of({"n": 1})] = controls
        return sweep.findings()[0]

    clear = {"interpreter": {"status": "pass"}, "repeats": {"status": "wrong"}}
    assert finding(clear).blame == "compiler"
    assert finding(clear | doubt).blame == "unknown" and "It may be" in finding(clear | doubt).text


@pytest.mark.parametrize(("cause", "blame"), [("shape_mismatch", "kernel"), (None, "unknown")])
def test_a_wrong_shape_may_come_from_the_vendors_torch(cause, blame):
    sweep = made_up({"n": [1]}, lambda n: {"status": "wrong", "cause": "shape_mismatch"})
    interpreter = {"status": "wrong" if cause else "pass", "cause": cause}
    sweep.run.controls[key_of({"n": 1})] = {"interpreter": interpreter}
    assert sweep.findings()[0].blame == blame


def test_refine_and_boundary_search_from_the_shell(tmp_path, shell):
    source = """
        import torch
        SIZES = [100, 200_000]
        def make_inputs(n, device):
            return torch.tensor(n)
        def launch(n, BLOCK=1, num_warps=1):
            return n + (n > 131_072 or BLOCK > 32 * num_warps)
        def reference(n):
            return n
    """
    common = ("sweep", write_case(tmp_path, source), "--target", "interpreter")
    assert "131,072 passes, and 131,073 fails" in " ".join(
        shell(*common, "--refine", "n", "--diagnose")[1].split()
    )
    assert xnb.load("case.jsonl").findings()[0].rule == "n >= 131073"
    axes = ("--axis", "BLOCK=2**2..2**13", "--axis", "num_warps=1..32", "--axis", "n=1")
    assert "not measured" in shell(*common, *axes, "--search", "boundary", "--out", "edge.jsonl")[1]
    sweep = xnb.load("edge.jsonl")
    assert len(sweep) <= 24 and len(sweep) + sweep.run.unmeasured == 72
    assert sweep.findings()[0].rule == "BLOCK / num_warps > 32"


@pytest.mark.parametrize(
    ("outcome", "again"),
    [
        ({"status": "wrong"}, "flaky"),
        (
            {"status": "runtime_error", "cause": "misaligned_address", "phase": "run"},
            "runtime_error",
        ),
    ],
)
def test_a_sound_source_leaves_varying_results_and_faults_to_the_compiler(outcome, again):
    def blame(repeats, **facts):
        sweep = made_up({"n": [1]}, lambda n: outcome)
        traced = {"status": "pass", "facts": {"launches": 1} | facts}
        sweep.run.controls[key_of({"n": 1})] = {
            "interpreter": traced,
            "repeats": {"status": repeats},
        }
        return sweep.findings()[0].blame

    assert blame(again, undefined=[]) == "compiler"
    assert blame("pass", undefined=[]) == "unknown"
    assert blame(again, undefined=[], incomplete=True) == "unknown"
    assert blame(again) == "unknown"  # an older file, whose trace checked less
