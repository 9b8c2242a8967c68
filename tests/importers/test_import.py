"""IR, SPIR-V and caches. tests/ir holds what Intel's Triton 3.3.0b1 and Triton 3.6.0 printed."""

import ast
import base64
import json
import runpy
import zipfile
import zlib

import pytest
from helpers import ROOT

import xnb
from xnb.cases.case import setting
from xnb.importers import cache, compile_only
from xnb.importers.attachments import (
    NothingToImport,
    OtherFormat,
    import_cases,
    kind_of,
    target_for,
    vendor_of,
)
from xnb.importers.ir import write_cases
from xnb.ir import spirv

SAMPLES = ROOT / "tests" / "ir"
TTIR = (SAMPLES / "row_peak.ttir").read_text()
TTGIR = (SAMPLES / "cuda_crash.txt").read_text()
CALLS = """\
module {
  tt.func public @caller(%p: !tt.ptr<f32>) {
    tt.call @helper(%p) : (!tt.ptr<f32>) -> ()
    tt.return
  }
  tt.func private @helper(%p: !tt.ptr<f32>) attributes {noinline = false} {
    %one = arith.constant 1.0 : f32
    tt.store %p, %one : !tt.ptr<f32>
    tt.return
  }
}
"""


def constant(case, name):
    assigned = (n for n in ast.parse(case.read_text()).body if isinstance(n, ast.Assign))
    return next(ast.literal_eval(n.value) for n in assigned if n.targets[0].id == name)


def sweep(case, target, **axes):
    return xnb.sweep(case, axes, target=target, progress=False)


def prefixed(prefix):
    return "".join(prefix + line for line in TTIR.splitlines(True))


def dump(*steps):
    header = "// -----// IR Dump Before Pass: {} ('builtin.module' operation) //----- //\n"
    return "".join(header.format(name) + text + "\n" for name, text in steps)


@pytest.mark.parametrize(
    "text",
    [
        f"It crashes {{ here:\n```mlir\n{TTIR}```\nAny idea? }}",
        prefixed("> "),
        prefixed("E       "),
        prefixed("2025-04-08T10:00:00.1234567Z "),
        prefixed("    ").replace("  ", "\xa0 ").replace("\n", "\r\n"),
        f"test_x.py ..{TTIR}",
        f'ir = """\n{TTIR}"""\n',
        TTIR.replace("tt.return\n", "// CHECK: }\n    tt.return loc(#loc7)\n"),
        f"```\n{TTIR[:300]}\n```\nSorry, all of it:\n{TTIR}{TTIR}",
    ],
)
def test_ir_is_found_however_it_was_pasted(text, tmp_path):
    (case,) = write_cases(text, tmp_path)
    assert constant(case, "IR") == TTIR


def test_a_dump_gives_a_case_for_each_kernel_with_its_options(tmp_path):
    laid_out = TTIR.replace("module {", 'module attributes {"ttg.num-warps" = 64 : i32} {')
    lowered = "module {\n  llvm.func @row_peak() {\n    llvm.return\n  }\n}\n"
    text = dump(
        ("inline", TTIR.replace("maxnumf", "minnumf")),
        ("convert-triton-to-tritongpu{num-warps=64 target=cuda:90}", TTIR),
        ("tritongpu-pipeline{num-stages=5}", laid_out),
        ("convert-triton-gpu-to-llvm", laid_out),
        ("cse", lowered),
        ("inline", CALLS),
    )
    stopped, whole = write_cases(text, tmp_path)
    assert constant(stopped, "IR") == CALLS
    assert constant(whole, "IR") == TTIR
    assert constant(whole, "SPACE") == {"num_warps": [1, 2, 4, 8, 16, 32, 64], "num_stages": [5]}
    assert (kind_of(whole), vendor_of(whole), target_for(whole)) == ("ir", "cuda", "cuda-sm90")


def test_ir_and_options_stay_data(tmp_path):
    marker = tmp_path / "ran"
    attack = f'\\"""+str(open({str(marker)!r}, "w"))+""""" é \\N{{x}} \\'
    text = TTIR.replace("tt.return\n", f"tt.return {attack}\n")
    options = {"ir_override": "x.ptx", 'a": 1, "b': 1, "enable_fp_fusion": False, "num_warps": "4"}
    (case,) = write_cases(text, tmp_path, options)
    loaded = runpy.run_path(str(case))
    assert (loaded["IR"], loaded["OPTIONS"]) == (text, {"enable_fp_fusion": False})
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [
        (b"RuntimeError: Triton Error [ZE]: 0x78000011\n", NothingToImport, "xnb explain"),
        (b"import triton\ntriton.compile('a.ttir')\n", NothingToImport, "xnb capture"),
        (b"error: 'tt.func' op is bad\ntt.func public @f() {\n^\n", NothingToImport, "TTIR"),
        (b"ML\xefR\x0d", OtherFormat, "bytecode"),
        (TTIR[:400].encode(), xnb.XnbError, "cut off"),
        (b"\x03\x02\x23\x07" + bytes(17), xnb.XnbError, "damaged"),
        (b"PK\x03\x04 and no more", xnb.XnbError, "damaged archive"),
    ],
)
def test_other_input_is_told_apart_from_damaged_input(content, error, words, tmp_path):
    (tmp_path / "attached.txt").write_bytes(content)
    with pytest.raises(xnb.XnbError, match=words) as raised:
        import_cases(tmp_path / "attached.txt", tmp_path / "out")
    assert raised.type is error
    assert not (tmp_path / "out").exists()


def test_a_case_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_only, "MAX_BYTES", 500)
    with pytest.raises(xnb.XnbError, match="TTIR of row_peak is too large"):
        write_cases(TTIR, tmp_path)


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_a_cache_gives_a_few_cases_for_a_kernel_and_keeps_its_options(tmp_path, capsys):
    files = {"../../outside/row_peak.ttir": TTIR.replace("64", "8")}  # no .json: it failed
    for tile in xnb.pow2(4, 12):
        for warps, stages in ((4, 2), (64, 3)):
            options = {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}
            options |= {"shared": 16, "grf_mode": "256", "backend_name": "intel"}
            files[f"cache\\{tile}-{warps}\\row_peak.ttir"] = TTIR.replace("64", str(tile))
            files[f"cache\\{tile}-{warps}\\row_peak.json"] = json.dumps(options)
    out = tmp_path / "a" / "b" / "out"
    failed, largest, _ = cases = import_cases(zipped(tmp_path / "cache.zip", files), out)
    assert "tensor<8xf32>" in constant(failed, "IR")
    assert "tensor<4096xf32>" in constant(largest, "IR")
    assert constant(largest, "OPTIONS") == {"enable_fp_fusion": False}
    assert constant(largest, "SPACE") == {
        "num_warps": [1, 2, 4, 8, 16, 32, 64],
        "num_stages": [2, 3],
        "grf_mode": ["default", "large"],
    }
    assert vendor_of(largest) == "xpu"
    assert "Left out 7 of 10" in capsys.readouterr().err
    assert {f for f in tmp_path.rglob("*") if f.is_file()} == {tmp_path / "cache.zip", *cases}


def test_an_inductor_cache_gives_each_kernel_once_and_runs_nothing(tmp_path):
    sample, folder = ROOT / "data" / "inductor_sample.txt", tmp_path / "cache"
    alone = [case.name for case in import_cases(sample, tmp_path / "alone")]
    folder.mkdir()
    for name in ("a.py", "b.py"):
        (folder / name).write_text(f"{sample.read_text()}\nopen({str(tmp_path / name)!r}, 'w')\n")
    lone = sample.read_text().split("'''")[1]
    (folder / "lone.py").write_text(lone)
    (folder / "k.ttir").write_text(TTIR.replace("row_peak", alone[0].removesuffix(".py")))
    (folder / "k.json").write_text('{"num_warps": 4}')
    (folder / "link.ttir").symlink_to(SAMPLES / "row_peak.ttir")
    cases = import_cases(folder, tmp_path / "out")
    assert [case.name for case in cases] == alone
    assert kind_of(cases[0]) == "kernel"
    assert set((tmp_path / "out").iterdir()) == set(cases)
    assert not list(tmp_path.glob("*.py"))
    (folder / "namesake.py").write_text(lone.rstrip() + "\n    tl.debug_barrier()\n")
    assert len(import_cases(folder, tmp_path / "out")) == len(cases) + 1


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_FILE_BYTES", "MAX_READ_BYTES"])
def test_the_limits_of_a_zip(limit, tmp_path, monkeypatch):
    files = {f"{i}/k.ttir": TTIR.replace("row_peak", f"k{i}") for i in range(60)}
    archive = zipped(tmp_path / "cache.zip", files)
    assert len(import_cases(archive, tmp_path / "out")) == compile_only.MAX_CASES
    monkeypatch.setattr(cache, limit, 10)
    with pytest.raises(xnb.XnbError, match="the limit"):
        import_cases(archive, tmp_path / "out")


def test_a_crash_is_reproduced_diagnosed_and_exported_with_nothing_run(tmp_path):
    (case,) = import_cases(SAMPLES / "intel_crash.txt", tmp_path)
    result = sweep(case, "intel-cpu", num_warps=[2, 4]).diagnose(progress=False)
    assert [record.status for record in result.records] == ["compile_error", "built"]
    (finding,) = result.findings()
    assert (finding.blame, finding.compiler_pass) == ("compiler", "TritonGPUOptimizeThreadLocality")
    comment = (result.export(tmp_path / "issue").folder / "comment.md").read_text()
    assert "nothing was run" in comment and "it reproduced the failure" in comment
    for false in ("run on the CPU", "with a reference", "size of the input", "runs in Triton's"):
        assert false not in comment


def test_a_reproducer_of_one_pass_goes_through_that_pass(tmp_path):
    (case,) = import_cases(SAMPLES / "intel_one_pass.mlir", tmp_path)
    result = sweep(case, "intel-cpu", num_warps=[2, 4], grf_mode="default")
    assert [record.status for record in result.records] == ["compile_error", "invalid"]
    assert "num_warps=2 only" in result.records[1].message
    assert result.diagnose(progress=False).findings()[0].blame == "unknown"


def test_ir_from_the_front_end_is_inlined_first(tmp_path):
    (case,) = write_cases(CALLS, tmp_path, {"grf_mode": "large"})
    result = sweep(case, "cuda-sm90", num_warps=4)
    (record,) = result.records
    assert record.status == "built" and "grf_mode" not in record.config
    assert b"tt.call" not in result.run.ir(record)["caller.ttgir"]


def test_ir_for_another_compiler_is_no_fault(tmp_path):
    (case,) = write_cases(TTGIR.replace("ttg.", "triton_gpu."), tmp_path)
    (record,) = sweep(case, "cuda-sm90").records
    assert (record.status, record.cause) == ("invalid", "triton_version")
    assert "--triton" in record.message and "triton_gpu" in record.message
    with pytest.raises(xnb.XnbError, match="only NVIDIA's back end.*--target cuda-sm90"):
        sweep(case, "intel-cpu")
    with pytest.raises(xnb.XnbError, match="interpreter runs only Python"):
        sweep(case, "interpreter")


def test_spirv_is_built_in_each_grf_mode(tmp_path):
    binary = (SAMPLES / "spills.spv").read_bytes()
    private = spirv.map_strings(binary, lambda text: f"/home/zelda/{text}")
    (tmp_path / "kernel.spv.txt").write_bytes(private)
    (case,) = import_cases(tmp_path / "kernel.spv.txt", tmp_path)
    assert (kind_of(case), target_for(case)) == ("spirv", "intel-bmg")
    held = zlib.decompress(base64.b32decode(constant(case, "SPIRV").replace("\n", "")))
    assert b"zelda" not in held
    small, large = sweep(case, "intel-bmg", grf_mode=["small", "large"]).records
    assert (small.metrics["grf_count"], large.metrics["grf_count"]) == (128, 256)
    assert small.metrics["spill_bytes"] > large.metrics["spill_bytes"]


def test_a_case_is_built_for_each_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr("xnb.api.sweeping.INTEL_GPUS", ["pvc", "bmg"])
    (case,) = import_cases(SAMPLES / "spills.spv", tmp_path)
    for _ in range(2):  # the second resumes
        xnb.build_everywhere(case, axes={"grf_mode": "large"}, out=tmp_path / "out.jsonl")
    assert list(xnb.load(tmp_path / "out.jsonl").df.target) == ["intel-pvc", "intel-bmg"]


def test_a_function_that_the_gpu_compiler_lacks_is_an_error(tmp_path):
    binary = (SAMPLES / "dot.spv").read_bytes()
    (tmp_path / "new.spv").write_bytes(binary.replace(b"f16_matrix_mad_k16", b"f16_matrix_mad_k99"))
    (case,) = import_cases(tmp_path / "new.spv", tmp_path)
    (finding,) = sweep(case, "intel-bmg", grf_mode="small").diagnose(progress=False).findings()
    assert (finding.cause, finding.blame) == ("unresolved_function", "unknown")
    assert "matrix_mad_k99" in finding.text


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ('SPACE = {"A": [1], "B": list(range(3)), **MORE}', {"A": [1]}),
        ('SPACE = {"A": [1]}\nSPACE = {"B": [2]}', {"B": [2]}),
        ("SPACE = dict(A=[1])", {}),
        ("SPACE = [1]", {}),
    ],
)
def test_a_setting_is_read_as_far_as_it_is_spelt_out(lines, found):
    case = xnb.Case.from_text(f"raise SystemExit\nmake_inputs = launch = None\n{lines}")
    assert setting(case, "SPACE", {}) == found
