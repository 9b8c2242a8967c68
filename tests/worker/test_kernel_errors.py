"""A mistake in a kernel is told with its function, its line and its name."""

import pytest
from helpers import CASES, write_case

import xnb
from xnb.importers.logs import explain

LINES = (CASES / "typos.py").read_text().splitlines()
# For each mistake: what is on its line, and how the error ends.
MISTAKES = {
    "name": ("ofsets", "is not defined. Did you mean 'offsets'?"),
    "attribute": ("tl.laod", "has no attribute 'laod'. Did you mean 'load'?"),
    "method": ("reshpae", "has no attribute 'reshpae'. Did you mean 'reshape'?"),
    "keyword": ("maks", "TypeError: load() got an unexpected keyword argument 'maks'"),
    "value": ("tl.zeros", "ValueError: Shape element 0 must be a power of 2"),
    "division": ("1 // 0", "by zero"),
}


def place(function, text):
    [(number, line)] = [(i, line) for i, line in enumerate(LINES, 1) if text in line]
    return f'{function}, line {number}, "{line.strip()}"'


@pytest.mark.parametrize("target", ["interpreter", "intel-cpu", "cuda-sm90"])
def test_an_error_has_its_place_and_its_callers(target):
    sweep = xnb.sweep(CASES / "typos.py", {"mistake": [*MISTAKES, "direct"]}, target=target, jobs=1)
    assert {record.status for record in sweep.records} == {"compile_error"}
    for mistake, (text, ending) in MISTAKES.items():
        error, *callers = sweep.cell(mistake=mistake).message.splitlines()
        assert error.startswith(f"In {place(mistake, text)}: ") and error.endswith(ending)
        assert callers == [
            f"Called from {place('middle', 'return helper(')}",
            f"Called from {place('kernel', ', middle(')}",
        ]
    direct = sweep.cell(mistake="direct")
    assert direct.message.startswith(f"In {place('attribute', 'tl.laod')}: AttributeError")
    assert direct.cause == "undefined_name"
    assert "In keyword, line" in " ".join(finding.text for finding in sweep.findings())


@pytest.mark.parametrize(("name", "cause"), [("laod", "undefined_name"), ("gather", "missing_api")])
def test_in_a_log_only_a_name_of_another_release_is_missing(name, cause):
    found = explain(f"AttributeError: module 'triton.language' has no attribute '{name}'")
    assert [match.cause for match in found.matches] == [cause]


def test_the_interpreter_refuses_the_options_that_compilers_refuse():
    axes = {"BLOCK": 64, "n": 64, "num_warps": [0, 3, 4], "num_stages": [2, 1.5]}
    ours, theirs = (
        xnb.sweep(CASES / "unmasked_tail.py", axes, target=target, jobs=1)
        for target in ("interpreter", "intel-cpu")
    )
    assert [r.status for r in ours.records] == [r.status for r in theirs.records]
    assert [r.config for r in ours.records if r.good] == [
        {"BLOCK": 64, "n": 64, "num_warps": 4, "num_stages": 2}
    ]
    assert ours.cell(num_warps=3, num_stages=2).cause == "not_power_of_two"


def test_a_parameter_may_have_a_name_that_xnbs_hooks_use(tmp_path):
    source = """
        import torch, triton, triton.language as tl
        SIZES = [1]
        @triton.jit
        def put(plain, function: tl.constexpr):
            tl.store(plain, function)
        def make_inputs(n, device):
            return torch.zeros(n, device=device)
        def launch(x):
            put[(1,)](plain=x, function=2)
    """
    assert xnb.sweep(write_case(tmp_path, source), target="cuda-sm90").cell().status == "built"
