"""Looking inside one configuration: its record, its IR, its values and its tensors."""

import copy
import json
import pickle

import pytest
import torch
from helpers import CASES, case_that, made_up, write_case

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.tensors import run_once
from xnb.targets import catalog
from xnb.views.code import MAX_SHOWN, Highlighted, record_html

RECORDED = "intel-cpu-running_total_miscompile"


def test_displays_keep_the_released_types():
    sweep = xnb.recorded(RECORDED)
    record, files, diff = sweep.cell(), sweep.ir(), sweep.ir_diff()
    assert record in sweep.records and "mismatch" in record_html(record)
    plain = json.loads(json.dumps([files, diff]))
    assert plain == [files, diff] == pickle.loads(pickle.dumps([files, diff]))
    assert '<span class="k">tt.func</span>' in files._repr_html_()
    assert '<span class="k">tt.func</span>' in copy.deepcopy(files)[min(files)]._repr_html_()
    assert '<span class="gi">+' in diff._repr_html_()


def test_users_text_stays_text_and_long_ir_is_cut():
    record = xnb.recorded("intel-bmg-register-spill").cell()
    record.message = record.log = record.cause = record.config["dtype"] = "</pre><img src=x>"
    record.metrics["<img src=x>"] = 1
    assert "<img" not in record_html(record) and "&lt;img" in record_html(record)
    shown = Highlighted("%1 = add i32 %0, 1\n" * 100_000, "llir")._repr_html_()
    assert "of 100,000 lines" in shown and len(shown) < 8 * MAX_SHOWN


OBJECTS = """
import dataclasses, numpy, torch
SIZES = [4]
@dataclasses.dataclass
class Inputs:
    x: torch.Tensor
    more: dict
def make_inputs(n, device):
    x = torch.arange(2.0 * n)
    return Inputs(x[::2], {"bits": x.view(torch.int32), "table": numpy.ones(2), "f": launch})
def launch(inputs):
    return {"y": inputs.x.add_(1), "metrics": {"mine": 1}}
"""


def test_tensors_are_those_that_the_record_describes():
    axes = {"BLOCK": 64, "num_warps": 1, "GRAND_TOTAL": True, "n": 4096}
    sweep = xnb.sweep(CASES / "running_total_miscompile.py", axes, target="intel-cpu")
    _, result, reference = sweep.tensors()
    assert (result != reference).sum() == sweep.cell().metrics["wrong_elements"] > 0
    assert torch.equal(*sweep.tensors(**axes | {"num_warps": 2})[1:])


def test_tensors_come_without_the_cases_classes_and_as_before_the_launch(tmp_path):
    sweep = xnb.sweep(write_case(tmp_path, OBJECTS), target="intel-cpu")
    inputs, result, reference = sweep.tensors()
    assert inputs.x.tolist() == [0, 2, 4, 6] and inputs.x.stride() == (2,)
    assert inputs.more["table"].tolist() == [1, 1] and "launch" in inputs.more["f"]
    assert list(result) == ["y"] and result["y"].tolist() == reference["y"].tolist() == [1, 3, 5, 7]
    with Evaluator(catalog.resolve("interpreter"), Options()) as evaluator:
        assert run_once(evaluator, sweep.run.source, {"n": 4}).reference is None


def test_tensors_say_why_there_are_none(tmp_path):
    with pytest.raises(xnb.XnbError, match="were not swept here"):
        made_up({"n": [1]}, lambda n: "wrong").tensors()
    with pytest.raises(xnb.XnbError, match="status is crash"):
        xnb.sweep(case_that(tmp_path, "os.abort()"), {"n": 1}, target="interpreter").tensors()
    with pytest.raises(xnb.XnbError, match="only compiles"):
        xnb.sweep(case_that(tmp_path, "pass"), {"n": 1}, target="cuda-sm90").tensors()


def test_llvm_ir_is_stored_only_where_it_fails(tmp_path):
    source = (CASES / "running_total_miscompile.py").read_text() + "\ndel reference"
    axes = {"BLOCK": 64, "num_warps": [1, 2], "GRAND_TOTAL": True, "n": 4096}
    sweep = xnb.sweep(write_case(tmp_path, source), axes, target="intel-cpu")
    assert "define spir_kernel" in sweep.ir(num_warps=1)["totals_so_far.llir"]
    assert set(sweep.cell(num_warps=2).kernels[0]["ir"]) == {"ttir", "ttgir"}
    assert "and Triton's interpreter gives" in sweep.cell().message
    assert "totals_so_far.llir" in sweep.assembly(num_warps=2)


@pytest.mark.parametrize(
    ("target", "listings"),
    [("intel-bmg", {"asm": "send.ugm"}), ("cuda-sm90", {"ptx": "ld.global", "sass": "LDG"})],
)
def test_assembly_comes_on_request(target, listings):
    axes = {"BLOCK": 64, "num_warps": 1, "GRAND_TOTAL": True, "n": 4096}
    sweep = xnb.sweep(CASES / "running_total_miscompile.py", axes, target=target)
    files = sweep.assembly()
    assert all(word in files[f"totals_so_far.{stage}"] for stage, word in listings.items())
    assert len(sweep.run.artifacts) == len(sweep.ir()) == 2
