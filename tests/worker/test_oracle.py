"""The interpreter means what the compiler means, and is never taken on trust."""

import pytest
from helpers import CASES, write_case

import xnb
from xnb.findings import known_errors

DESCRIPTORS = """
    import torch, triton, triton.language as tl
    SPACE, SIZES = {"BLOCK": [16, 32]}, [48]
    @triton.jit
    def double(src, dst, n, BLOCK: tl.constexpr):
        start = tl.program_id(0) * BLOCK
        tile = tl.make_tensor_descriptor(src, [n], [1], [BLOCK]).load([start])
        tl.make_tensor_descriptor(dst, [n], [1], [BLOCK]).store([start], 2 * tile)
    def make_inputs(n, device):
        return torch.rand(n, device=device)
    def launch(src, BLOCK):
        dst = torch.empty_like(src)
        double[(len(src) // BLOCK,)](src, dst, len(src), BLOCK)
        return dst
    def reference(src):
        return 2 * src
"""


@pytest.mark.long
def test_two_versions_of_the_interpreter_agree_with_the_compiler():
    compiled = xnb.sweep(CASES / "meanings.py", target="intel-cpu")  # against its own interpreter
    assert {r.config["body"]: r.message for r in compiled.records if r.status != "pass"} == {}
    newest = xnb.sweep(CASES / "meanings.py", target="interpreter")
    differ = [
        ours.config["body"]
        for ours, theirs in zip(compiled.records, newest.records, strict=True)
        if ours.metrics["digest"] != theirs.metrics.get("digest")
    ]
    assert differ == ["block_pointer"]  # which that Triton no longer has


def test_descriptors_are_traced_and_an_old_triton_is_not_the_kernels_fault(tmp_path):
    case = write_case(tmp_path, DESCRIPTORS)
    (finding,) = xnb.sweep(case, target="interpreter").diagnose().findings()
    assert (finding.smallest["BLOCK"], finding.blame) == (32, "kernel")
    old = xnb.sweep(case, {"BLOCK": 16}, target="intel-cpu").cell()
    assert old.status == "invalid" and "too old" in old.message


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("AttributeError(\"module 'triton.language' has no attribute 'lod'\")", None),
        ("TypeError: load() got an unexpected keyword argument 'maks'", None),
        ("range.__init__() got an unexpected keyword argument 'warp_specialize'", "too old"),
        ("No module named 'triton.tools.tensor_descriptor'", "came in Triton 3.4"),
        ("cannot import name 'constexpr_function' from 'triton' (/x.py)", "came in Triton 3.5"),
        ("AttributeError(\"\\'tensor\\' object has no attribute \\'item\\'\")", "too old"),
    ],
)
def test_a_misspelt_name_is_no_matter_of_versions(error, words):
    said = known_errors.explain(error)
    assert words in said if words else said is None
