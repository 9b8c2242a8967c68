"""Each rewrite applies somewhere, and keeps the meaning there."""

import numpy as np
import pytest
from helpers import write_case

import xnb
from xnb.pysource import trees
from xnb.pysource.edits import Edits
from xnb.workaround.kernel import KernelText
from xnb.workaround.rewrites import CONSTANT_OTHER, GENERAL, SPECIFIC

KERNEL = """
@triton.jit
def kernel(src, dst, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    low = tl.load(src + at, mask=at < n, other=-3)
    high = tl.load(src + at,
                   at < n, 5)  # by position
    at = tl.load(src + at, mask=at % 3 == 0, other=at)
    total = tl.zeros((), tl.int32)
    for step in tl.range(0, 2, num_stages=2):
        total += tl.sum(tl.abs(low - high), 0)
    lane = tl.arange(0, BLOCK)
    both = tl.where(lane > 1, lane < 9, False)
    rows = tl.reshape(low, (2, BLOCK // 2))
    powers = tl.exp2(lane % 3 + 0.125) + 0.5
    scanned = tl.cumsum(high, 0) + (lane - 4) // 3 + powers.to(tl.int32)
    tl.store(dst + 0 + lane, scanned + total + tl.max(tl.sum(rows, 1)) + both + at)
"""
CASE = """
import torch, triton, triton.language as tl
{kernels}
SIZES = [11]
def make_inputs(n, device):
    return torch.arange(-5, 11, dtype=torch.int32), n
def launch(inputs, form):
    dst = torch.zeros(16, dtype=torch.int32)
    globals()[f"kernel_{{form}}"][(1,)](inputs[0], dst, inputs[1], 16)
    return dst
def reference(inputs):
    return torch.tensor({expected}, dtype=torch.int32)
"""


def expected():
    lane, src = np.arange(16), np.arange(-5, 11)
    low, high = np.where(lane < 11, src, -3), np.where(lane < 11, src, 5)
    scanned = high.cumsum() + np.fix((lane - 4) / 3) + 2 ** (lane % 3)
    rest = 2 * abs(low - high).sum() + low.reshape(2, 8).sum(1).max() + ((lane > 1) & (lane < 9))
    return (scanned + rest + np.where(lane % 3 == 0, src, lane)).astype(int).tolist()


def rewritten(row):
    def kernel():
        edits = Edits(KERNEL)
        return KernelText(edits, trees.kernels(edits.tree)[0])

    for number in range(len(list(kernel().expressions()))):
        one = kernel()
        if row.apply(one, list(one.expressions())[number]):
            yield one.edits.text()


@pytest.mark.parametrize(
    "target", ["interpreter", pytest.param("intel-cpu", marks=pytest.mark.long)]
)
def test_each_rewrite_keeps_the_meaning_at_each_of_its_places(target, tmp_path):
    by_row = [list(rewritten(row)) for row in (*SPECIFIC, *GENERAL)]
    assert all(by_row)
    texts = [KERNEL, *(text for texts in by_row for text in texts)]
    assert KERNEL not in texts[1:]
    kernels = "".join(
        text.replace("def kernel", f"def kernel_{at}") for at, text in enumerate(texts)
    )
    case = write_case(tmp_path, CASE.format(kernels=kernels, expected=expected()))
    sweep = xnb.sweep(case, {"form": list(range(len(texts)))}, target=target)
    wrong = {texts[r.config["form"]]: r.message for r in sweep.records if r.status != "pass"}
    assert wrong == {} and len(sweep) == len(texts)


@pytest.mark.parametrize(
    ("imports", "load", "where"),
    [
        ("from triton import language as L", "L.load", "L.where"),
        ("from triton.language import load", "load", "triton.language.where"),
    ],
)
def test_a_rewrite_uses_the_module_s_own_name_for_the_language(imports, load, where):
    edits = Edits(f"{imports}\n@triton.jit\ndef kernel(p, m):\n    x = {load}(p, m, -2)\n")
    kernel = KernelText(edits, trees.kernels(edits.tree)[0])
    assert CONSTANT_OTHER.apply(kernel, next(kernel.expressions()))
    assert f"x = {load}(p, m, 0)\n    x = {where}(m, x, " in edits.text()
