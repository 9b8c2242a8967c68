"""Shrinking the IR that a compile-only case holds."""

import runpy

import pytest
from helpers import ROOT

from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.findings.signature import signature_of
from xnb.importers.compile_only import IrKernel, write_kernels
from xnb.importers.ir import find_kernels
from xnb.isolate.ir_edits import operations, smaller_texts
from xnb.model.source import Source
from xnb.targets import catalog

TANGLED = """\
#loc = loc("kernel.py":1:0)
module {
  tt.func public @tangled(%src: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32, %idle: f16) {
    %c0 = arith.constant 0 : i32 loc(#loc)
    %c1 = arith.constant 1 : i32
    %zero = arith.constant dense<0.000000e+00> : tensor<8xf32>
    %0 = tt.make_range {end = 8 : i32, start = 0 : i32} : tensor<8xi32>
    %1 = tt.splat %src : !tt.ptr<f32> -> tensor<8x!tt.ptr<f32>>
    %2:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %zero, %p = %1) -> (tensor<8xf32>, tensor<8x!tt.ptr<f32>>)  : i32 {
      %3 = tt.load %p : tensor<8x!tt.ptr<f32>>
      %4 = arith.cmpf olt, %3, %a : tensor<8xf32>
      %5 = arith.select %4, %3, %a : tensor<8xi1>, tensor<8xf32>
      %6 = tt.addptr %p, %0 : tensor<8x!tt.ptr<f32>>, tensor<8xi32>
      scf.yield %5, %6 : tensor<8xf32>, tensor<8x!tt.ptr<f32>>
    }
    %3 = arith.cmpi slt, %n, %c1 : i32
    %4 = scf.if %3 -> (tensor<8xf32>) {
      %5 = tt.call @twice(%2#0) : (tensor<8xf32>) -> tensor<8xf32>
      scf.yield %5 : tensor<8xf32>
    } else {
      %5 = arith.sitofp %0 : tensor<8xi32> to tensor<8xf32>
      scf.yield %5 : tensor<8xf32>
    }
    %5 = math.exp %4 : tensor<8xf32>
    tt.store %2#1, %5 : tensor<8x!tt.ptr<f32>>
    tt.store %1, %zero : tensor<8x!tt.ptr<f32>>
    tt.return
  }
  tt.func private @twice(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = arith.addf %x, %x : tensor<8xf32>
    tt.return %0 : tensor<8xf32>
  }
}
"""


def case_of(kernel, folder):
    return write_kernels([kernel], folder)[0].read_text()


def shrunk(text, still_fails):
    while smaller := next(filter(still_fails, smaller_texts(text)), None):
        text = smaller
    return text


def test_each_candidate_is_smaller_and_tritons_parser_takes_it(tmp_path):
    from triton._C.libtriton import ir

    text = case_of(IrKernel("tangled", "ttir", TANGLED), tmp_path)
    candidates = list(smaller_texts(text))
    assert 20 < len(candidates) == len(set(candidates)) < 3 * operations(text)
    context = ir.context()
    ir.load_dialects(context)
    for candidate in candidates:
        assert (operations(candidate), len(candidate)) < (operations(text), len(text))
        assert candidate.partition("IR = ")[0] == text.partition("IR = ")[0]
        (tmp_path / "case.py").write_text(candidate)
        (tmp_path / "k.ttir").write_text(runpy.run_path(str(tmp_path / "case.py"))["IR"])
        ir.parse_mlir_module(str(tmp_path / "k.ttir"), context)


@pytest.mark.parametrize(("needed", "most"), [("arith.select", 4), ("arith.sitofp", 2)])
def test_an_operation_comes_out_of_its_loop_or_branch(needed, most, tmp_path):
    text = shrunk(case_of(IrKernel("tangled", "ttir", TANGLED), tmp_path), lambda t: needed in t)
    assert operations(text) <= most
    assert not any(gone in text for gone in ("scf.", "@twice", "%idle", "loc("))


def test_a_real_crash_shrinks_to_its_scan(tmp_path):
    (kernel,) = find_kernels((ROOT / "tests/ir/cuda_crash.txt").read_text())
    text = case_of(kernel, tmp_path)
    with Evaluator(catalog.resolve("cuda-sm90", triton="3.6.0"), Options()) as evaluator:

        def failure(text):
            record = evaluator.evaluate(Source("case", text), {"n": 1, "num_warps": 2}).record
            return signature_of(record)

        crash = failure(text)
        small = shrunk(text, lambda each: "tt.scan" in each and failure(each) == crash)
    assert crash.place == "ScanOpToLLVM.cpp:158"
    assert operations(text) > 20 and operations(small) <= 6


def test_spirv_has_no_candidates(tmp_path):
    text = case_of(IrKernel("dot", "spirv", (ROOT / "tests/ir/dot.spv").read_bytes()), tmp_path)
    assert (list(smaller_texts(text)), operations(text)) == ([], 0)
