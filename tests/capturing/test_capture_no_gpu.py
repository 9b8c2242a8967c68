"""The GPU that captured code sees where there is none."""

import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
import triton
import triton.language as tl
import triton.testing
from torch._inductor.async_compile import AsyncCompile

import xnb
from xnb.capturing.capture import capture
from xnb.cases.programs import vendor_for
from xnb.model.errors import XnbError
from xnb.worker.hook import recorder
from xnb.worker.no_gpu.device import ShownDevice

pytestmark = pytest.mark.skipif(recorder.has_device(), reason="there is a real GPU")

INDUCTORS = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
triton_helpers.set_driver_to_gpu()

@triton_heuristics.pointwise(
    size_hints={'x': 1024},
    filename=__file__,
    triton_meta={'signature': {'in_out_ptr0': '*fp32', 'xnumel': 'i32', 'XBLOCK': 'constexpr'}, 'device': DeviceProperties(type='xpu', index=0, multi_processor_count=20, cc={}), 'constants': {}, 'configs': [{}]},
    inductor_meta={'grid_type': 'Grid1D', 'kernel_name': 'triton_poi_neg_0', 'mutated_arg_names': ['in_out_ptr0']},
)
@triton.jit
def triton_poi_neg_0(in_out_ptr0, xnumel, XBLOCK: tl.constexpr):
    x = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(in_out_ptr0 + x, -tl.load(in_out_ptr0 + x, x < xnumel), x < xnumel)
"""


@triton.jit
def double(self, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, 2 * tl.load(self + at, at < n), at < n)


@triton.jit
def corner(src, dst):
    start = tl.make_block_ptr(src, (3, 3), (3, 1), (0, 0), (4, 2), (1, 0))
    tile = tl.load(tl.advance(start, (0, 2)), boundary_check=(0, 1), padding_option="zero")
    end = tl.make_block_ptr(dst, (3, 2), (2, 1), (0, 0), (4, 2), (1, 0))
    tl.store(end, tile.to(end.type.element_ty), boundary_check=(0,))


def doubled(x):
    out = torch.empty_like(x)
    double[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)
    return out


def standing_in(vendor=None):
    return recorder.recording(print, False, ShownDevice(vendor, is_lenient=False))


@pytest.mark.parametrize("kind, other", [("xpu", "cuda"), ("cuda", "xpu")])
def test_the_device_is_of_one_kind_throughout(kind, other):
    with standing_in(kind):
        gpu, driver = getattr(torch, kind), triton.runtime.driver.active
        assert gpu.is_available() and not getattr(torch, other).is_available()
        assert torch.accelerator.current_accelerator().type == kind
        assert driver.get_current_target().backend == kind
        device = driver.get_active_torch_device()
        assert driver.utils.get_device_properties(device.index)["sub_group_sizes"][-1] == 32
        assert gpu.get_device_properties(device).name == gpu.get_device_name()
        layer = torch.nn.Linear(2, 2).to(device)
        y = layer(torch.ones(2, device=kind))
        y.sum().backward()
        assert y.device == y[1:].device == layer.weight.device == layer.bias.grad.device == device
        assert getattr(y, f"is_{kind}") and not getattr(y, f"is_{other}")
        assert y.cpu().device.type == torch.ones(1).device.type == "cpu"
        with torch.device(kind):
            assert torch.ones(1).device == device
    assert not gpu.is_available() and y.device.type == "cpu"


def test_a_move_is_a_copy_and_staying_is_not():
    with standing_in():
        host = torch.zeros(4)
        there = host.cuda()
        there += 1
        there.cpu().add_(1)
        assert there.to("cuda") is there and there.cuda() is there and host.cpu() is host
        assert host.to(there).is_cuda and there.to("cpu", torch.int8).dtype == torch.int8
        assert (host.tolist(), there.tolist()) == ([0] * 4, [1] * 4)


def test_block_pointers_run_on_any_triton(tmp_path):
    out = torch.ones(4, 2)
    capture(lambda: corner[(1,)](torch.arange(9).view(3, 3), out), out=tmp_path)
    assert out.tolist() == [[2, 0], [5, 0], [8, 0], [1, 1]]


def test_block_pointers_run_in_a_sweep_on_the_interpreter():
    def check():
        out = torch.ones(4, 2)
        corner[(1,)](torch.arange(9).view(3, 3), out)
        assert out.tolist() == [[2, 0], [5, 0], [8, 0], [1, 1]]

    (record,) = xnb.sweep(check, {"num_warps": 4}, target="interpreter").records
    assert record.status == "pass", record.message


def test_a_backward_pass_may_name_the_device(tmp_path):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: doubled(grad * torch.ones(4, device="xpu")))

    x = torch.ones(4, requires_grad=True)
    capture(lambda: Double.apply(x.xpu()).sum().backward(), out=tmp_path)
    assert x.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    "code, given, expected",
    [
        ("x.cuda()  # 'xpu'", None, "cuda"),
        ("f(device=f'xpu:{rank}')", "cuda", "xpu"),
        ("d = 'cuda' if torch.cuda.is_available() else 'xpu'", None, "xpu"),
        ("d = 'cuda' if torch.cuda.is_available() else 'xpu'", "cuda", "cuda"),
        ("import triton.language.extra.xpu\nd = 'cuda'", "kunlunxin", "kunlunxin"),
        ("d = infer_device()", None, None),
    ],
)
def test_the_script_says_whose_gpu_it_wants(code, given, expected):
    assert vendor_for(code, given=given) == expected


def test_benchmarks_are_cut_short_and_said_to_measure_nothing(tmp_path, capsys):
    sizes = []

    @triton.testing.perf_report(triton.testing.Benchmark(["n"], [8, 9], "by", [1], ["a"], "p", {}))
    def benchmark(n, by):
        sizes.append(n)
        x = torch.ones(n, device="xpu")
        ms, _, _ = triton.testing.do_bench(lambda: doubled(x), quantiles=[0.5, 0.2, 0.8])
        return ms

    def code():
        start, end = torch.xpu.Event(enable_timing=True), torch.xpu.Event(enable_timing=True)
        start.record()
        with torch.xpu.stream(torch.xpu.Stream()):
            benchmark.run(print_data=True, save_path=tmp_path / "plots")
            benchmark.run()
        sizes.append(start.elapsed_time(end) > 0)

    assert len(capture(code, out=tmp_path)) == 1 and sizes == [8, True]
    assert capsys.readouterr().err.count("is a measurement") == 1
    assert not (tmp_path / "plots").exists()


def test_the_result_of_warmup_can_be_launched(tmp_path):
    x, out = torch.arange(100.0), torch.zeros(100)

    def code():
        kernel = double.warmup(torch.float32, out, 100, BLOCK=64, num_warps=8, grid=(1,))
        kernel._init_handles()
        assert kernel.metadata.num_warps == 8 and kernel.n_regs and not out.any()
        kernel[(2, 1, 1)](x, out, 100, 64)

    (case,) = capture(code, out=tmp_path)
    assert torch.equal(out, 2 * x) and "'num_warps': 8" in case.source


def test_an_operator_registered_for_the_gpu_is_called_as_in_use_gems(tmp_path):
    results = []

    def code():
        x = torch.arange(70.0, device="cuda")
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("sin", doubled, "CUDA")
            results.extend([x.sin(), x.cpu().sin()])
        results.append(x.sin())
        results.append(torch.equal(results[0], x + x))  # other operators are left alone

    (case,) = capture(code, out=tmp_path)
    x = torch.arange(70.0)
    torch.testing.assert_close(results, [2 * x, x.sin(), x.sin(), True], rtol=0, atol=0)
    assert "def double" in case.source


def test_flag_gems_gets_the_libdevice_that_every_compiler_takes():
    gems = ModuleType("flag_gems.runtime.backend")
    with standing_in():
        exec(
            "import importlib as i; it = i.import_module('triton.language.extra.cuda.libdevice')",
            vars(gems),
        )
    assert gems.it is sys.modules["triton.language.extra.libdevice"]


def test_inductors_output_runs_as_a_script(tmp_path):
    x = torch.arange(700.0)

    def code():
        kernel = AsyncCompile().triton("triton_poi_neg_0", INDUCTORS, device_str="xpu")
        with torch.xpu._DeviceGuard(0):
            kernel.run(x, 700, stream=torch._C._xpu_getCurrentRawStream(0))

    (case,) = capture(code, out=tmp_path)
    assert torch.equal(x, -torch.arange(700.0)) and "meta['XBLOCK']" in case.source
    assert "def triton_poi_neg_0" in case.source  # no other process has Inductor's module


def test_max_autotune_gives_the_matmul_template(tmp_path):
    def code():
        x = torch.ones(32, 32, device="xpu")

        def model(x):
            return x @ x if torch.xpu.is_available() else x

        torch.compile(model, mode="max-autotune", fullgraph=True)(x)

    assert "tl.dot" in capture(code, out=tmp_path)[0].source


def test_ir_given_to_compile_is_a_case(tmp_path):
    ir = tmp_path / "empty.ttir"
    ir.write_text("module {\n  tt.func public @empty(%x: !tt.ptr<f32>) {\n    tt.return\n  }\n}\n")
    (case,) = capture(lambda: triton.compile(str(ir), options={"num_warps": 64}), out=tmp_path)
    assert "tt.func public @empty" in case.source and "64" in case.source


@pytest.mark.parametrize(
    "code, words",
    [
        (lambda: torch.xpu.get_device_properties().uuid, "stand-in"),
        (lambda: triton.runtime.driver.active.utils.fill_tma_descriptor(), "stand-in"),
        (lambda: torch.cuda.CUDAGraph(), "stand-in"),
        (lambda: torch.ones(2, device="xpu") + torch.ones(3, device="xpu"), "Fix that first"),
        (lambda: triton.testing.do_bench(Path("/absent").read_text), "Fix that first"),
        (lambda: tl._experimental_make_tensor_descriptor, "another Triton.*triton="),
    ],
)
def test_the_one_that_failed_is_named(tmp_path, code, words):
    with pytest.raises(XnbError, match=words) as raised:
        capture(code, out=tmp_path)
    assert ("Fix that first" in str(raised.value)) == (words == "Fix that first")
