"""What people run: tests, and scripts pasted from a web page."""

import runpy
import textwrap

import pytest
import torch
import triton
import triton.language as tl

from xnb.capturing.capture import capture, capture_script
from xnb.cases.programs import holds_tests, runnable
from xnb.model.errors import XnbError

KERNEL = """import torch
import triton
import triton.language as tl

@triton.jit
def halve(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at < n) / 2, at < n)

def check(n, block, warps=4):
    src = torch.rand(n, device="xpu")
    dst = torch.empty_like(src)
    halve[(triton.cdiv(n, block),)](src, dst, n, BLOCK=block, num_warps=warps)
    torch.testing.assert_close(dst, src / 2)
"""
TESTS = """
import pytest, unittest

class TestHalve:
    @pytest.mark.parametrize("block, warps", [(64, 4), (1024, 2), (8, 4)])
    def test_tiles(self, block, warps):
        check(200, block, warps)

    def test_left_out(self):
        check(300, 64)

class Other(unittest.TestCase):
    def test_other(self):
        check(400, 64)
"""


@triton.jit
def copy(src, dst, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at))


def settings(case):
    return runpy.run_path(str(case.read().path if hasattr(case, "read") else case))


def test_a_pasted_test_is_run_by_its_node_id_and_its_tiles_are_one_case(tmp_path):
    pasted = textwrap.indent(f"```python\n{KERNEL}{TESTS}```\n", "    ").replace("  ", "\xa0 ")
    file = tmp_path / "reproducer.py.txt"
    file.write_text(pasted, encoding="utf-16")
    (path,) = capture_script(f"{file}::TestHalve", tmp_path / "out", args=["-k", "tiles", "-n2"])
    case = settings(path)
    assert {8, 64, 1024} <= {*case["SPACE"]["BLOCK"]} and 2 in case["SPACE"]["num_warps"]


@pytest.mark.parametrize(
    "code, expected",
    [
        (TESTS, True),
        ("class A(TestCase):\n    def test_a(self): ...\ninstantiate(A, globals())", True),
        ("def test_a(): ...\nif __name__ == '__main__':\n    pass", False),
        ("def test_a(): ...\ntest_a()", False),
        ("def test_a(): ...\ndef main():\n    test_a()\nmain()", False),
        ("@triton.jit\ndef test_kernel(): ...", False),
        (TESTS + "unittest.main()", False),
    ],
)
def test_tests_are_told_from_scripts(code, expected):
    assert holds_tests(code) == expected


@pytest.mark.parametrize(
    "pasted",
    [
        textwrap.indent(KERNEL, "    ").lstrip(),
        textwrap.indent(KERNEL, "\xa0\xa0").replace("\n", "\r\n"),
        f"~~~ py\n{textwrap.indent(KERNEL, '  ')}~~~",
    ],
)
def test_a_paste_is_mended(tmp_path, pasted):
    (tmp_path / "paste.txt").write_bytes(pasted.encode())
    assert runnable(tmp_path / "paste.txt", tmp_path).read_text() == KERNEL


def test_a_missing_file_of_a_node_id_is_named(tmp_path):
    with pytest.raises(XnbError, match=r"no file at .*absent\.py\. "):
        capture_script(f"{tmp_path}/absent.py::test_a", tmp_path)


def test_a_tile_that_the_code_launched_is_allowed(tmp_path):
    src, results = torch.rand(256), {block: torch.empty(256) for block in (16, 64)}

    def code():
        for block, dst in results.items():
            copy[(256 // block,)](src, dst, block)

    (case,) = map(settings, capture(code, out=tmp_path))
    assert torch.equal(results[16], src) and torch.equal(results[64], src)
    assert {16, 64} <= {*case["SPACE"]["BLOCK"]} and case["LIMITS"]["BLOCK"][1] == 64
