"""From a finding to a small case, on the real compilers."""

import ast
import json

import pytest
from helpers import CASES, assert_no_workers, made_up, write_case

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.isolate import checker
from xnb.isolate.draft import Draft
from xnb.isolate.subject import Subject
from xnb.pysource import trees
from xnb.store.journal import small_run
from xnb.targets import catalog

BURIED = CASES / "buried_miscompile.py"
SMALL = {"BLOCK": [64], "num_warps": [1, 4], "n": [16]}


def only(sweep):
    (isolation,) = sweep.run.isolations.values()
    return isolation


@pytest.mark.long
def test_a_buried_miscompile_comes_out_as_a_case_of_its_own(shell, tmp_path):
    xnb.sweep(BURIED, SMALL, target="intel-cpu", out="all.jsonl")
    code, out, _ = shell("isolate", "all.jsonl", "--out", "small", "--triton", "none", "--json")
    (finding,) = json.loads(out)["findings"]
    text = (tmp_path / finding["case"]).read_text()
    assert code == 0 and trees.count_statements(ast.parse(text)) <= 3
    assert "other=-128" in text and "def row_statistics(codes, peaks" in text
    assert "coalesce" in finding["passes"]
    lines = BURIED.read_text().split("\n")
    assert any("other=-128" in lines[number - 1] for number in finding["kept_lines"])
    assert not any("squares" in lines[number - 1] for number in finding["kept_lines"])

    again = xnb.sweep(finding["case"], target="intel-cpu").diagnose()
    assert [record.status for record in again.records] == ["wrong", "pass"]
    assert again.findings()[0].blame == "compiler"
    comment = (tmp_path / "small" / "comment.md").read_text()
    assert "squares" not in comment[: comment.index("coalesce")]

    size = (tmp_path / "all.jsonl").stat().st_size
    xnb.load("all.jsonl").isolate(triton=[])
    assert (tmp_path / "all.jsonl").stat().st_size == size  # nothing is done twice


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("mask=live, other=-128", "mask=live"),  # undefined lanes
        (", mask=live, other=-128", ""),  # out of bounds
        ("tl.store(peaks + row, tl.max(peak, 0))", "tl.store(peaks + 0 * peak, peak)"),  # a race
        ("code.to(tl.int32))", "code.to(tl.int32) << 40)"),
    ],
)
def test_a_candidate_with_a_bug_of_its_own_never_reaches_the_target(old, new, monkeypatch):
    source = xnb.Case.from_file(BURIED).read()
    config = {"BLOCK": 64, "num_warps": 1, "n": 16}
    with Evaluator(catalog.resolve("interpreter"), Options()) as evaluator:
        reached = []
        monkeypatch.setattr(checker.Checker, "_evaluate", lambda *args: reached.append(1) or 1 / 0)
        check = checker.Checker(evaluator, Subject(source, None, None)).check
        parent = checker.Checked(None, None, None, set(), "compiler", [])
        broken = Draft(trees.parse(source.text.replace(old, new)), config, None)
        assert check(broken, parent, resized=True) is None and not reached
        with pytest.raises(ZeroDivisionError):
            check(Draft(trees.parse(source.text), config, None), parent, resized=True)


def test_an_error_that_names_the_file_is_the_same_in_a_smaller_case():
    axes = {"M": [8], "N": [32], "num_warps": [1]}
    sweep = xnb.sweep(CASES / "split_in_branch.py", axes, target="intel-cpu")
    assert "split_in_branch.py:" in sweep.cell().message
    source, record = sweep.run.source, sweep.cell()
    with Evaluator(catalog.resolve("intel-cpu"), Options()) as evaluator:
        check = checker.Checker(evaluator, Subject(source, record, None)).check
        again = check(Draft(trees.parse(source.text), record.config, None))
    assert again and "split_in_branch_small.py:" in again.record.message


@pytest.mark.long
def test_a_kernels_own_fault_keeps_its_reference_and_its_blame():
    axes = {"BLOCK": [16, 32], "num_warps": [1], "n": [16]}
    sweep = xnb.sweep(CASES / "unmasked_tail.py", axes, target="interpreter").isolate()
    small = xnb.Sweep(small_run(only(sweep)))
    assert only(sweep)["blame"] == small.findings()[0].blame == "kernel"
    assert "tl.load(src" in small.run.source.text and "def reference" in small.run.source.text
    assert "passes" not in only(sweep) and "versions" not in only(sweep)


@pytest.mark.long
def test_the_offending_line_stays_as_it_was(tmp_path):
    line = "shifted = tl.load(src + at) << (BLOCK + 8)"
    case = write_case(
        tmp_path,
        f"""\
        import torch, triton, triton.language as tl
        SPACE, SIZES = {{"BLOCK": [16, 32]}}, [32]
        @triton.jit
        def shift(src, dst, spare, BLOCK: tl.constexpr):
            at = tl.arange(0, 32)
            tl.store(spare + at, at * 2)
            {line}
            tl.store(dst + at, shifted >> (BLOCK + 8) % 32)
        def make_inputs(n, device):
            return torch.ones(32, dtype=torch.int32)
        def launch(src, BLOCK):
            dst, spare = torch.zeros_like(src), torch.zeros_like(src)
            shift[(1,)](src, dst, spare, BLOCK)
            return dst
        def reference(src):
            return src
        """,
    )
    found = only(xnb.sweep(case, target="interpreter").isolate())
    text = small_run(found).source.text
    assert found["blame"] == "kernel" and found["shrinking"]["offending_line"] == 7
    assert f"{line}  # line 7" in text and "spare + at" not in text


@pytest.mark.long
def test_a_librarys_kernel_shrinks_with_no_reference_and_no_good_configuration(tmp_path):
    (tmp_path / "library.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef total(src, dst):\n"
        "    tl.store(dst + 1, 7)\n    tl.store(dst, tl.sum(tl.load(src + tl.arange(0, 16384))))\n"
    )
    case = write_case(
        tmp_path,
        """\
        import torch
        from library import total
        def make_inputs(n, device):
            return torch.ones(16384, dtype=torch.int32)
        def launch(src):
            dst = src.new_zeros(2)
            total[(1,)](src, dst)
            return dst
        """,
    )
    sweep = xnb.sweep(case, {"n": [1]}, target="interpreter", inject="drop-sum-lanes").isolate()
    text = small_run(only(sweep)).source.text
    assert "tl.sum(" in text and "dst + 1" not in text


@pytest.mark.long
def test_an_interrupt_keeps_the_best_so_far(tmp_path, monkeypatch):
    def interrupt(bar, remark=""):
        if remark and int(remark.split()[0]) < 21:
            raise KeyboardInterrupt

    sweep = xnb.sweep(BURIED, SMALL, target="intel-cpu", out=tmp_path / "all.jsonl")
    monkeypatch.setattr("xnb.views.progress.Bar.step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sweep.isolate()
    for found in (only(sweep), only(xnb.load(tmp_path / "all.jsonl"))):
        assert found["stopped"] == "interrupt" and found["shrinking"]["statements_after"] < 21
    assert_no_workers()


def test_the_time_limit_ends_a_candidate_that_hangs(tmp_path):
    source = (CASES / "unmasked_tail.py").read_text()
    source += "\nif 'small' in __file__:\n    import time\n    time.sleep(600)\n"
    sweep = xnb.sweep(
        write_case(tmp_path, source),
        {"BLOCK": [64], "num_warps": [1], "n": [8]},
        target="interpreter",
    )
    found = only(sweep.isolate(seconds=2))
    assert found["stopped"] == "time" and small_run(found).source.text == source
    assert "time ran out" in repr(sweep)
    assert_no_workers()


@pytest.mark.parametrize("seconds", [0, -1, "60", float("nan"), True])
def test_a_bad_time_limit_is_refused(seconds):
    sweep = xnb.sweep(CASES / "increment.py", target="interpreter")
    with pytest.raises(xnb.XnbError, match="seconds must be a number above 0"):
        sweep.isolate(seconds=seconds)


def test_someone_elses_results_need_trust():
    with pytest.raises(xnb.XnbError, match="--trust"):
        made_up({"n": [1]}, lambda n: "wrong", source="import os").isolate()
