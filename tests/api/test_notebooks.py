"""Every notebook through papermill, and kernels typed into cells."""

import json
import re

import nbformat
import papermill
import pytest
from helpers import ROOT, misbehaving_hangs, our_workers, wait_for
from jupyter_client.manager import start_new_kernel

import xnb

NOTEBOOKS = {file.stem: file for file in ROOT.glob("notebooks/*.ipynb")}
# Small parameters, and the statuses that the results file must then hold.
RUNS = {
    "tour": ({"blocks": "8192,16384"}, {"pass": 3, "wrong": 1}),
    "register_spill": (
        {"blocks": "1024,4096", "num_warps": 4, "grf_modes": "default,large", "dot_blocks": 256},
        {"built": 2},
    ),
    "masked_load": ({"blocks": "64,128", "num_warps": 4, "sizes": 1000}, {"pass": 8}),
    "sum_lanes": ({"blocks": "64,128", "num_warps": 4, "sizes": "1e3"}, {"pass": 2}),
    "tile_size": (
        {"blocks": 256, "num_warps": 4, "sizes": 40, "kernels": "softmax,matmul"},
        {"pass": 2},
    ),
    "my_kernel": (
        {"blocks": "256,512", "num_warps": 4, "axes": "num_stages=1"},
        {"pass": 3, "wrong": 1},
    ),
    "isolate": (
        {"blocks": 64, "num_warps": 1, "sizes": 16, "try_versions": False, "seconds": 1},
        {"wrong": 1},
    ),
    "triage_report": ({"axes": "XBLOCK=64,128 num_warps=4"}, {"built": 2}),
    "checkup": ({"target": "interpreter"}, None),
    "what_changed": ({}, None),
    "test_suite": ({"target": "interpreter", "axes": "num_warps=4"}, None),
    "hunt": ({"target": "interpreter", "kernels": 3}, None),
}


def execute(notebook, folder, **parameters):
    return papermill.execute_notebook(
        notebook, folder / "done.ipynb", parameters, cwd=folder, progress_bar=False
    )


# The wheel's check runs register_spill, and the other probes' notebooks are like masked_load.
# Another test here runs my_kernel.
SLOW = ["register_spill", "sum_lanes", "tile_size", "checkup", "my_kernel", "tour", "isolate"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long) if n in SLOW else n for n in NOTEBOOKS]
)
def test_a_notebook_runs_and_exports(name, tmp_path):
    template = nbformat.read(NOTEBOOKS[name], 4)
    assert template.cells[0].source.partition("\n")[0].endswith("?")
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in template.cells) == 1
    assert not any(cell.get("outputs") for cell in template.cells)
    parameters, counts = RUNS[name]
    known = papermill.inspect_notebook(NOTEBOOKS[name])  # it warns of any other
    (cell,) = [cell for cell in template.cells if "parameters" in cell.metadata.get("tags", ())]
    assert list(known) == re.findall(r"(?m)^(\w+) =", cell.source)
    done = execute(NOTEBOOKS[name], tmp_path, out="out", **parameters)
    comment = "" if name == "hunt" else (tmp_path / "out" / "comment.md").read_text()
    if name == "hunt":
        assert xnb.Hunt(tmp_path / "out").verdict == "3 kernels showed no fault."
        assert "3 kernels showed no fault." in json.dumps(done)
    elif name == "what_changed":
        assert "fails on Triton 3.4.0, 3.5.1, 3.6.0." in json.dumps(done) and "3.8.0" in comment
    elif name == "test_suite":
        assert "1 of 2 test functions fail" in comment and "sample.py:19" in comment
    elif name == "checkup":
        assert set(xnb.load(tmp_path / "out" / "results.jsonl").df.state) == {"not testable"}
        assert json.dumps(done).count("| present |") == 14
    else:
        sweep = xnb.load(tmp_path / "out" / "results.jsonl")
        assert sweep.df.status.value_counts().to_dict() == counts
        first = sweep.findings()[0].kernel if sweep.failed else sweep.verdict
        opening = comment if name == "triage_report" else comment.partition("\n")[0]
        assert first in opening
    if real := {"tour": "R1", "masked_load": "R1", "sum_lanes": "R3"}.get(name):
        shown = (json.dumps(cell.get("outputs")) for cell in done.cells)
        first = next(text for text in shown if "known fault" in text)
        assert f"It matches the known fault {real}" in first and "SIMULATED" not in first
    if name == "tile_size":
        assert "out of resource: shared memory" in json.dumps(done)
    assert "image/png" in json.dumps(done) and "jupyter.widget" not in json.dumps(done)


def test_the_executed_example_renders_on_github():
    example = nbformat.read(ROOT / "examples" / "running_total.ipynb", 4)
    outputs = [output for cell in example.cells for output in cell.get("outputs", ())]
    kinds = [kind for output in outputs for kind in output.get("data", [output.output_type])]
    assert "widgets" not in example.metadata and kinds.count("image/png") == 2
    assert set(kinds) <= {"image/png", "text/markdown", "text/plain", "text/html", "stream"}


def test_my_kernel_can_sweep_a_file_and_fail_the_run(tmp_path):
    case = str(ROOT / "tests" / "cases" / "unmasked_tail.py")
    axes = {"BLOCK": [512], "num_warps": [4], "n": [1000]}
    with pytest.raises(papermill.PapermillExecutionError, match="only configuration fails"):
        execute(
            NOTEBOOKS["my_kernel"], tmp_path, case=case, axes=axes, target="interpreter", check=True
        )


def test_what_changed_compares_two_files(tmp_path):
    before = ROOT / "data" / "sweeps" / "cuda-sm90-old-triton.jsonl"
    after = before.with_stem("cuda-sm90-new-triton")
    sides = {"before": str(before), "after": str(after), "names": "old,new"}
    done = execute(NOTEBOOKS["what_changed"], tmp_path, out="out", **sides)
    assert "from `old` to `new` fixes all 14 failures" in json.dumps(done)
    assert "fixes all 14 failures" in (tmp_path / "out" / "comment.md").read_text()
    with pytest.raises(papermill.PapermillExecutionError, match="Give `after` too"):
        execute(NOTEBOOKS["what_changed"], tmp_path, before=str(before), out="alone")
    assert not (tmp_path / "alone" / "comment.md").exists()


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'blocks'"):
        execute(NOTEBOOKS["sum_lanes"], tmp_path, blokcs=64)
    assert not (tmp_path / "out").exists()


CELLS = [
    "import os.path, torch, triton, triton.language as tl, xnb\nfrom math import floor as down",
    "STEP = tl.constexpr(1)\nKIND, TABLE = torch.float32, {'pad': float('inf'), 'type': tl.float32}",
    "CONFIGS = [triton.Config({'UNUSED': 1}, num_stages=1)]\nSPACE, SIZES = {'BLOCK': [16]}, [16]",
    "class Shape:\n    rows = 1\nscale = lambda x: x * down(1.5)",
    "@triton.jit\ndef helper(x):\n    return x + STEP",
    """@triton.autotune(CONFIGS, key=[])
@triton.jit
def kernel(src, dst, TYPE: tl.constexpr, BLOCK: tl.constexpr, UNUSED: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(dst + at, helper(tl.load(src + at)).to(TYPE))""",
    """def inputs(n, device):
    return torch.ones(n * Shape.rows, dtype=KIND, device=device)
def run(x, **config):
    kernel[(1,)](x, y := torch.empty_like(x), TABLE["type"], **config)
    return y
def right(x):
    return scale(x) + len(os.path.sep)
case = xnb.Case(inputs, run, right)
def go():
    return xnb.sweep(case, target="intel-cpu", jobs=1, out="out.jsonl").cell().status""",
    "assert go() == 'pass'",
    "@triton.jit\ndef helper(x):\n    return x - STEP",
    "assert go() == 'wrong'",
    "STEP = tl.constexpr(-1)\nassert go() == 'pass'",
    "def right(x):\n    return x\nassert go() == 'wrong'",
]


def test_a_kernel_in_cells_works_and_edits_take_effect(tmp_path):
    notebook = nbformat.read(NOTEBOOKS["tour"], 4)
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    nbformat.write(notebook, tmp_path / "cells.ipynb")
    execute(tmp_path / "cells.ipynb", tmp_path)
    statuses = [xnb.load(tmp_path / "out.jsonl", run=run).cell().status for run in range(4)]
    assert statuses == ["pass", "wrong", "pass", "wrong"]


def test_a_global_that_has_no_source_is_named():
    table = object()

    def make_inputs(n, device):
        return table

    with pytest.raises(xnb.XnbError, match="uses table.*Build it inside make_inputs"):
        xnb.Case(make_inputs, make_inputs)


@pytest.mark.parametrize("now", [False, True])
@pytest.mark.usefixtures("own_workers")
def test_restarting_the_kernel_leaves_no_worker(now, tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    case = ROOT / "tests" / "cases" / "misbehaving.py"
    try:
        client.execute(
            f"import xnb; xnb.sweep({str(case)!r}, {{'how': 'fine,hang'}}, target='interpreter', jobs=1, out='o')"
        )
        wait_for(misbehaving_hangs)
        manager.restart_kernel(now=now)
        wait_for(lambda: not our_workers(), 20)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert len(xnb.load(tmp_path / "o")) == 1
