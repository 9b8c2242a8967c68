"""The edits, with a test on the text in place of a compiler."""

import ast
import textwrap

import pytest

from xnb.isolate import shrink
from xnb.isolate.draft import Draft
from xnb.pysource import trees

CONFIG = {"BLOCK": 64, "num_warps": 4, "n": 1000}
HOST = """
def make_inputs(n, device):
    return {"src": torch.ones(n), "extra": torch.ones(n)}
def launch(inputs, **config):
    dst = torch.zeros(99)
    kernel[(1,)](%s, **config)
    return dst
"""


def case(body, call="inputs['src'], inputs['extra'], dst", more=""):
    head = "import torch, triton, triton.language as tl\n@triton.jit\n"
    head += "def kernel(src, extra, dst, BLOCK: tl.constexpr):\n"
    return head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n" + more + HOST % call


def shrunk(text, *needed, offending=None):
    draft = Draft(trees.parse(text), CONFIG, CONFIG | {"num_warps": 8})
    while True:
        edits = shrink.edits(draft, False, offending)
        smaller = filter(None, (shrink.applied(draft, edit, offending) for edit in edits))
        found = next((d for d in smaller if all(n in ast.unparse(d.tree) for n in needed)), None)
        if found is None:
            return draft
        draft = found


def body_of(draft):
    return [ast.unparse(each) for kernel in trees.kernels(draft.tree) for each in kernel.body]


def test_loops_branches_and_helpers_are_unwrapped():
    helper = "@triton.jit\ndef wave(x, gain=3):\n    y = tl.sin(x)\n    return y * gain\n"
    body = """
        total = 0.0
        for i in range(1, 9):
            if BLOCK > 4:
                while total < 5:
                    total += wave(tl.load(src + i))
            else:
                total += tl.load(extra)
        tl.store(dst, total)
    """
    draft = shrunk(case(body, more=helper), "tl.sin(", "tl.load(src", "tl.store(dst")
    assert body_of(draft) == ["tl.store(dst, tl.sin(tl.load(src)))"]
    assert "  # lines 8, 11, 14" in draft.text and "extra" not in draft.text


@pytest.mark.parametrize(
    ("call", "left"),
    [
        ("inputs['src'], inputs['extra'], dst", "inputs['src'], dst, **config"),
        ("inputs['src'], dst=dst, extra=inputs['extra']", "inputs['src'], dst=dst, **config"),
        ("*pair, dst", "pair[0], dst, **config"),
        ("dst=dst, **inputs", "dst=dst, **inputs, **config"),
    ],
)
def test_an_argument_goes_however_it_is_passed(call, left):
    draft = shrunk(case("tl.store(dst, tl.load(src))", call), "tl.store(dst, tl.load(src))")
    assert f"kernel[1,]({left})" in ast.unparse(draft.tree)
    assert "extra" not in draft.text and "kernel[(1,)](" in draft.text


def test_the_offending_line_is_not_touched():
    body = "at = tl.arange(0, BLOCK) + 1\nx = tl.load(src + at * 7) + 2\ntl.store(dst + at, x * 3)"
    assert "x = tl.load(src + at * 7) + 2" in body_of(shrunk(case(body), offending=5))


def test_host_code_that_moves_a_tensor_stays():
    text = case("tl.store(dst, 1)").replace(
        "zeros(99)", "zeros(99)\n    dst = dst.cuda()\n    k = 1"
    )
    draft = shrunk(text, "tl.store(dst")
    assert "dst = dst.cuda()" in draft.text and "k = 1" not in draft.text


def test_an_unused_half_of_a_double_assignment_goes():
    body = "i, j = tl.arange(0, 4), tl.arange(0, 8)\ntl.store(dst + i, i * i)"
    assert body_of(shrunk(case(body), "dst + i, i * i"))[0] == "i = tl.arange(0, 4)"


def test_a_docstring_and_a_future_import_keep_their_places():
    text = '"""Mine."""\nfrom __future__ import annotations\n' + case("tl.store(dst, 1)")
    small = Draft(trees.parse(text), CONFIG, None).text
    compile(small, "small.py", "exec")
    assert "Mine" not in small


def test_a_value_with_quotes_stays_text():
    config = {"mode": '"""\nimport os #', "n": 1}
    text = Draft(trees.parse(case("tl.store(dst, 1)")), config, None).text
    assert not any("os" in trees.writes(ast.walk(each)) for each in ast.parse(text).body)
