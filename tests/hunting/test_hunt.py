"""Whole hunts, on the real compilers."""

import json
import math
import random

import pytest
from helpers import CASES, ROOT, assert_no_workers, write_case

import xnb
from xnb.findings.signature import WRONG_VALUES
from xnb.hunting import log
from xnb.hunting.generate import Builder
from xnb.hunting.operations import OPERATIONS, RANGES
from xnb.hunting.program import GeneratedKernel
from xnb.hunting.screen import run_all

ROWS = {each.name: each for each in OPERATIONS}
RECORDED = ROOT / "data" / "hunts"


def masked_load(other):
    return xnb.Operation(
        "masked load",
        "load with a constant other",
        f"tl.load(src_int8 + {{a}}, mask={{m}}, other={other})",
        f"np.where({{m}}, src_int8[{{a}}], {other})",
        "int8",
    )


@pytest.fixture
def hunt_of(monkeypatch, tmp_path):
    """A hunt whose kernels are made of the given rows, since a fault takes minutes to come up."""
    monkeypatch.setattr("xnb.hunting.examine.ISOLATE_S", 1)

    def kernel(rows):
        builder = Builder(random.Random(0), [(2, 512), (4, 256)], [[ROWS["negate"]]])
        for row in (RANGES[1], *rows):
            assert builder.add(ROWS.get(row, row)), builder.objection
        builder.store_unused()
        return GeneratedKernel(tuple(builder.statements), ({"M": 2, "N": 512, "num_warps": 1},))

    def hunt(target, *kernels, **options):
        programs = list(map(kernel, kernels))
        monkeypatch.setattr(
            "xnb.hunting.screen.generate", lambda seed, n, added: programs[n % len(programs)]
        )
        return xnb.hunt(target, kernels=len(kernels), out=tmp_path / "hunt", jobs=1, **options)

    return hunt


def test_a_real_fault_is_found_once_and_is_ready_to_post(hunt_of):
    found = hunt_of(
        "intel-cpu",
        ["tail", masked_load(-3), "add a constant"],
        ["tail", masked_load(3), "abs"],
        ["tail", masked_load(-5), "negate"],
    )
    (fault,) = found.findings
    assert (fault.status, fault.blame, fault.known) == ("wrong", "compiler", "R1")
    assert (fault.kernel, fault.repeats) == (0, [2]) and not found.set_apart
    assert fault.needs == ["load with a constant other of int8"] and fault.statements <= 5
    assert "other=-" in fault.case.with_name("comment.md").read_text()
    for target, status in (("intel-cpu", "wrong"), ("interpreter", "pass")):
        assert xnb.sweep(fault.case, fault.config, target=target).cell().status == status
    assert "3 kernels showed 1 distinct fault of the compiler." in repr(found)
    assert xnb.Hunt(found.folder).to_json() == found.to_json()
    assert_no_workers()


@pytest.mark.long
def test_errors_that_name_one_instruction_are_one_fault(hunt_of):
    load = xnb.Operation(
        "load", "load", "tl.load(src_bfloat16 + {a})", "src_bfloat16[{a}]", "bfloat16"
    )
    both = "tl.join({x}, tl.abs({x}))", "np.stack([{x}, abs({x})], -1)"
    rows = [xnb.Operation(name, name, *both, requires="'{dtype}' == 'bfloat16'") for name in "ab"]
    (fault,) = hunt_of("intel-cpu", *([load, row] for row in rows)).findings
    assert "llvm.fabs.bf16" in fault.case.with_name("comment.md").read_text()
    assert fault.repeats == [1]


def test_a_wrong_reference_accuses_nobody(hunt_of):
    down = xnb.Operation("mine", "quotient", "({i} - 9) // 2")  # NumPy rounds down
    found = hunt_of("intel-cpu", ["load", "cast", down], [down])
    assert not found.findings and {each["verdict"] for each in found.set_apart} == {"interpreter"}
    assert "no fault of the compiler" in found.verdict and "differs from NumPy" in found.verdict


def test_what_triton_lacks_is_set_apart(hunt_of):
    absent = xnb.Operation("mine", "absent", "tl.no_such({x})", "{x}")
    found = hunt_of("intel-cpu", [absent], ["load", "abs"])
    assert [(each["verdict"], each["kernels"]) for each in found.set_apart] == [("refused", [0])]
    assert "mine" not in found.covered and found.covered["arithmetic"] == 1
    assert found.verdict.startswith("1 kernel showed no") and "1 more could not be" in found.verdict


@pytest.mark.long
def test_a_target_that_only_compiles_finds_a_crash_and_an_injection_is_named(hunt_of):
    halving = "{v} = {i}\nwhile tl.max({v}) > 0:\n    {v} = {v} >> 1"
    loop = xnb.Operation("loop", "while", halving)
    found = hunt_of("cuda-sm90", ["load", loop], ["load"], inject="break-loops")
    (fault,) = found.findings
    assert fault.status in ("crash", "compile_error") and fault.needs == ["while"]
    assert found.verdict.startswith("SIMULATED") and "compiled and were not run" in str(found)
    assert "SIMULATED" in fault.case.with_name("comment.md").read_text()


def tried_in(folder):
    lines = map(json.loads, (folder / "hunt.jsonl").read_text().splitlines())
    return [line["kernel"] for line in lines if line["kind"] == "kernel"]


def test_the_same_call_goes_on_after_a_torn_line(shell, tmp_path):
    words = ["hunt", "--target", "interpreter", "--jobs", 1, "--out", "h"]
    assert shell(*words, "--kernels", 3)[0] == 0
    file = tmp_path / "h" / "hunt.jsonl"
    file.write_bytes(file.read_bytes()[:-20])
    code, out, _ = shell(*words, "--kernels", 6, "--json")
    assert code == 0 and json.loads(out)["kernels"] == 6 and json.loads(out)["findings"] == []
    assert sorted(tried_in(file.parent)) == list(range(6))

    before = file.read_bytes()
    rows = write_case(tmp_path, "import xnb\nOPERATIONS = [xnb.Operation('a', 'b', '{x} + 1')]")
    for more, said in [
        (["--seed", 1], "seed is 1, not 0"),
        (["--operations", rows], "the table of operations has changed"),
        (["--operations", "absent.py"], "Cannot run absent.py"),
        (["--kernels", 0], "kernels must be"),
        (["--seconds", -1], "seconds must be"),
    ]:
        code, _, error = shell(*words, *more)
        assert code == 2 and said in error
    with log.opened(file.parent):
        assert "Another hunt is writing" in shell(*words)[2]
    assert file.read_bytes() == before


def test_a_hunt_ends_when_its_time_is_up(hunt_of, tmp_path):
    began = tmp_path / "began"
    hangs = f"def hangs(x):\n    open({str(began)!r}, 'w').close()\n    while True:\n        pass\n"
    row = xnb.Operation("mine", "hang", "hangs({x})", "{x}", helper=hangs)
    xnb.sweep(
        CASES / "increment.py", target="interpreter"
    )  # the hunt's seconds are not for imports
    found = hunt_of("interpreter", ["load", row], seconds=8, timeout=3600)
    assert began.exists() and found.verdict == "No kernel was tried in the time."
    assert_no_workers()


def test_an_alarm_with_no_time_is_reported_and_its_reduction_is_kept(hunt_of, monkeypatch):
    rows = ["load", "cast", xnb.Operation("mine", "quotient", "({i} - 9) // 2"), "abs"]
    rounds = []

    def counted(evaluator, programs, *rest):
        rounds.append(len(programs))
        return run_all(evaluator, programs, *rest)

    monkeypatch.setattr("xnb.hunting.reduce.run_all", counted)
    monkeypatch.setattr("xnb.hunting.driver.EXPORT_S", math.inf)
    verdict = hunt_of("interpreter", rows).verdict
    assert "no fault" not in verdict and "1 kernel failed and is not yet examined" in verdict
    assert sum(rounds) > 2
    rounds.clear()
    hunt_of("interpreter", rows)
    assert sum(rounds) == 1  # only the smallest kernel so far runs again


def test_a_folder_with_no_hunt_or_a_damaged_one(tmp_path):
    with pytest.raises(xnb.XnbError, match="holds no hunt"):
        xnb.Hunt(tmp_path)
    start, *rest = (RECORDED / "intel-cpu" / "hunt.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "hunt.jsonl").write_text("".join([start, "oops\n", *rest]))
    with pytest.raises(xnb.XnbError, match="Line 2 of .* is damaged"):
        xnb.Hunt(tmp_path)


@pytest.mark.parametrize("name", ["intel-cpu", "cuda"])
@pytest.mark.long
def test_the_recorded_faults_are_real(name):
    faults = xnb.Hunt(RECORDED / name).findings
    assert len(faults) >= 2
    for fault in faults:
        assert fault.statements <= 8 and fault.sweep.failed
        assert fault.case.with_name("comment.md").exists()
        assert xnb.sweep(fault.case, fault.config, target="interpreter").cell().status == "pass"
        if name == "intel-cpu":
            # One whose values vary can be right by chance.
            again = xnb.sweep(fault.case, fault.config, target=name, repeats=5).cell()
            assert again.status == fault.status or {again.status, fault.status} == set(WRONG_VALUES)
