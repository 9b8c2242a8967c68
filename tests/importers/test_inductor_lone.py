"""Inductor's kernels without their output_code.py: alone, bare, launched by hand, or in a log."""

from __future__ import annotations

import ast
import os
import re
import subprocess
import sys
import textwrap

import pytest
import torch
from test_inductor import ROTARY, cases, load, pick, sample, sweep  # noqa: F401

from xnb.importers.inductor import NoInductorKernel
from xnb.model.errors import XnbError

# ruff: noqa: F811
LOG = sample("failed_config_log.txt")
PLAIN_LOG = re.sub(r"(?m)^E0101.*?\] ", "", LOG)
FAILED = {"XBLOCK": 2, "R0_BLOCK": 1024, "num_warps": 32}


def literal(file, name):
    found = re.search(rf"(?m)^{name} = (.*)", file.read_text())
    return found and ast.literal_eval(found[1])


def bare(dump):
    return "\n".join(re.findall(r"(?m)^def triton_.*\n(?:(?:    .*)?\n)+", dump))


def pointwise(parameters, body, numel=""):
    return (
        f"def triton_poi_fused_0({parameters}, xnumel, XBLOCK : tl.constexpr):\n"
        + (f"    xnumel = {numel}\n" if numel else "")
        + "    xoffset = tl.program_id(0) * XBLOCK\n"
        "    xindex = xoffset + tl.arange(0, XBLOCK)[:]\n"
        "    xmask = xindex < xnumel\n" + textwrap.indent(textwrap.dedent(body), "    ") + "\n"
    )


COPY = "tl.store(out_ptr0 + xindex, tl.load(in_ptr0 + xindex, xmask), xmask)"


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        LOG + LOG,
        PLAIN_LOG.replace(", r0_numel, X", "\n, r0_numel, X").replace("_warps'", "\n_warps'"),
        # As torch 2.4 prints it.
        PLAIN_LOG.replace("def triton_red_fused_sum_0", "def triton_")
        .replace("'XBLOCK': 2, 'R0_BLOCK': 1024", "4: 2, 5: 1024")
        .replace("{'in_ptr0': '*fp32', 'out_ptr0': '*fp32'", "{0: '*fp32', 1: '*fp32'"),
        # The error quotes the kernel up to the line at fault.
        PLAIN_LOG + "at 3:4:\n" + bare(PLAIN_LOG).partition("    xoffset")[0] + "    ^\n",
        PLAIN_LOG + "This is the one:\n\n@triton.jit\n" + bare(PLAIN_LOG),
    ],
)
def test_the_failing_configuration_is_in_the_grid(cases, log):
    (file,) = cases(log)
    assert (file.stem, literal(file, "FAILING")) == ("triton_red_fused_sum_0", FAILED)
    assert all(value in literal(file, "SPACE")[axis] for axis, value in FAILED.items())
    assert "dtypes" not in file.read_text()


def test_every_failure_of_a_kernel_is_in_the_grid(cases):
    other = LOG.replace("1024", "4096").replace("'num_stages': 1", "'num_stages': 3")
    (file,) = cases(LOG + other)
    space = literal(file, "SPACE")
    assert literal(file, "FAILING") == FAILED
    assert {1024, 4096} <= set(space["R0_BLOCK"]) and space["num_stages"] == [1, 3]


@pytest.mark.parametrize(
    "log",
    [
        "Failed during launch {} with config: XBLOCK: 8, YBLOCK: 2, num_warps: 16 "
        "(num_warps=16, num_stages=1, kwargs={{'XBLOCK': 8, 'YBLOCK': 2}})",
        "Triton compilation failed: {}\n...\n"
        "metadata: {{'constants': {{'XBLOCK': 8, 'YBLOCK': 2}}, 'num_warps': 16}}",
    ],
)
def test_a_log_without_the_code_marks_the_kernel_of_that_name(cases, log):
    files = cases(ROTARY + "\n" + log.format(cases(ROTARY)[1].stem))
    failing = [literal(file, "FAILING") for file in files]
    assert failing == [None, {"XBLOCK": 8, "YBLOCK": 2, "num_warps": 16}, None]


def test_another_kernels_metadata_is_not_taken(cases):
    mine = "Triton compilation failed: mine\ndef mine(x):\n    pass\nmetadata: {'num_warps': 1}"
    (file,) = cases(pointwise("in_ptr0, out_ptr0", COPY, 100) + mine)
    assert literal(file, "FAILING") is None


def test_a_template_in_a_log_and_in_a_later_comment_is_one_case(cases):
    dump = re.sub(r"triton_tem_fused\w+", "triton_", sample("bucketize_xblock_derived.txt"))
    signature = re.search(r"'signature': \{.*?\}", dump)[0]
    log = "Triton compilation failed: Placeholder.DESCRIPTIVE_NAME\n" + bare(dump)
    log += f"metadata: {{{signature}, 'constants': {{}}, 'num_warps': 2, 'num_stages': 1}}\n"
    alone = dump[dump.index("@triton_heur") : dump.index("''', device_str")] + textwrap.dedent("""
        def get_args():
            arg_0 = rand_strided((64, 32), (32, 1), device='cuda:0', dtype=torch.float32)
            arg_1 = rand_strided((32, 64), (64, 1), device='cuda:0', dtype=torch.float32)
            arg_2 = rand_strided((1000,), (1,), device='cuda:0', dtype=torch.float32)
            arg_3 = rand_strided((64, 64), (64, 1), device='cuda:0', dtype=torch.int64)
            return arg_0, arg_1, arg_2, arg_3,

        def call(args):
            triton_.run(*args, grid=(4, 1, 1), stream=stream0)
    """)
    (file,) = cases(log + "\nThis is the kernel:\n\n" + alone)
    case, inputs = load(file)
    assert case["FAILING"] == {"BLOCK_M": 32, "BLOCK_N": 32, "num_warps": 2, "num_stages": 1}
    assert inputs["arg_A"].shape == (64, 32) and len(case["SPACE"]["BLOCK_M"]) > 1


def test_kernels_that_stand_alone_have_the_shapes_of_their_own_arguments(cases, capsys):
    dump = sample("descriptors_2.13.txt")
    for paste in (dump, re.sub(r"triton_\w{3}_fused\w+", "triton_", dump)):
        shapes = [load(file)[1]["in_ptr0"].shape for file in cases(paste)]
        assert shapes == [(40, 100), (5, 3000), (20,)]
    assert capsys.readouterr().err == ""


def test_a_descriptor_takes_any_tile_of_16_bytes_or_more(cases):
    (file,) = cases(sample("standalone_inductor_descriptor.txt"))
    assert load(file)[1]["in_out_ptr0"].shape == (768,)
    cells = sweep(file, "interpreter", '{"in_out_ptr0": -i["in_out_ptr0"]}', XBLOCK=[2, 4, 512])
    assert dict(zip(cells.XBLOCK, cells.status)) == {2: "invalid", 4: "pass", 512: "pass"}


def test_descriptors_tell_the_sizes_of_a_bare_kernel(cases):
    inputs = load(pick(cases(bare(sample("descriptors_2.13.txt"))), "softmax"))[1]
    assert (inputs["out_ptr3"].numel(), inputs["out_ptr3"].dtype) == (15000, torch.float16)


def test_a_launch_by_hand_gives_tensors_sizes_and_tiles(cases, capsys):
    script = sample("inductor_style_row_max.txt")
    halves = script.replace('32, device="xpu")', '32, device="xpu").half()')
    case, inputs = load(*cases(halves.replace("=tile)", "=tile, num_warps=16)")))
    assert (inputs["in_ptr0"].shape, inputs["in_ptr0"].dtype) == ((2048, 32), torch.float16)
    assert {8, 32} <= set(case["SPACE"]["XBLOCK"]) and 16 in case["SPACE"]["num_warps"]
    renamed = sample("inductor_style_fixed_tile.txt").replace("triton_per_fused_amin_0", "mine")
    assert load(*cases(renamed))[1]["xnumel"] == 64
    assert capsys.readouterr().err == ""
    assert load(*cases(script.replace("rand(2048", "rand(8")))[1]["in_ptr0"].numel() == 65536
    assert "no safe size" in capsys.readouterr().err
    run = "x = torch.arange(2, 9)\ntriton_poi_fused_0.run(x, torch.empty(3), 7)"
    inputs = load(*cases(pointwise("in_ptr0, out_ptr0", COPY) + run))[1]
    assert (inputs["in_ptr0"].shape, inputs["out_ptr0"].shape) == ((7,), (7,))


@pytest.mark.parametrize("name", ["indexing_2.11", "reductions_2.6", "block_pointers_2.11"])
def test_a_bare_kernels_inputs_get_their_true_dtypes(cases, name):
    dump = sample(f"{name}.txt")
    for real, lone in zip(cases(dump), cases(bare(dump)), strict=True):
        assert "gives no dtypes" in lone.read_text()
        guessed = load(lone)[1]
        for parameter, tensor in load(real)[1].items():
            assert not parameter.startswith("in_") or guessed[parameter].dtype == tensor.dtype


@pytest.mark.parametrize(
    "use, dtype",
    [
        (".to(tl.float32)", torch.float16),
        (".to(tl.int1)", torch.bool),
        (" << 1", torch.int64),
        (" == tl.full([1], 3, tl.uint8)", torch.uint8),
        ("\ntmp1 = (tmp0 << 16).to(tl.float32, bitcast=True)", torch.int32),
        ("\ntmp1 = tl.rand(tmp0, xindex)", torch.int64),
    ],
)
def test_a_dtype_follows_from_its_use(cases, use, dtype):
    body = f"tmp0 = tl.load(in_ptr0 + xindex, xmask){use}\ntl.store(out_ptr0 + xindex, tmp0, xmask)"
    assert load(*cases(pointwise("in_ptr0, out_ptr0", body, 9)))[1]["in_ptr0"].dtype == dtype


def test_guessed_sizes_never_make_stores_collide(cases):
    body = "tl.store(out_ptr0 + (xindex % ks0 + (xindex // ks0) * (ks1 // 2)), xindex, xmask)"
    hinted = "@triton_heuristics.pointwise(size_hints={'x': 4096})\n@triton.jit\n"
    inputs = load(*cases(hinted + pointwise("out_ptr0, ks0, ks1", body)))[1]
    x = torch.arange(inputs["xnumel"])
    addresses = x % inputs["ks0"] + x // inputs["ks0"] * (inputs["ks1"] // 2)
    assert len(addresses.unique()) == len(x) and addresses.max() < inputs["out_ptr0"].numel()


def test_stores_through_repeated_indices_agree_in_any_order(cases):
    body = """
        tmp0 = tl.load(in_ptr0 + xindex, xmask)
        tl.device_assert((0 <= tmp0) & (tmp0 < 6) | ~xmask)
        tl.store(out_ptr0 + tmp0, tl.load(in_ptr1 + xindex, xmask), xmask)"""
    for count, distinct in ((20, False), (6, True)):
        inputs = load(*cases(pointwise("in_ptr0, in_ptr1, out_ptr0", body, count)))[1]
        assert (len(inputs["in_ptr1"].unique()) > 1) == distinct


def test_one_load_without_its_mask_restricts_the_tiles(cases):
    body = COPY.replace("xindex, xmask)", "xindex)")
    (file,) = cases(pointwise("in_ptr0, out_ptr0", body, 96))
    assert max(literal(file, "SPACE")["XBLOCK"]) == 32


def test_a_large_kernel_is_launched_in_part(cases, capsys):
    (file,) = cases(pointwise("in_ptr0, out_ptr0", COPY, 10**9))
    case, inputs = load(file)
    assert case["SIZES"] == [inputs["in_ptr0"].numel()] == [32768] and case["FULL_SIZE"] == 10**9
    assert "--axis n=1000000000" in capsys.readouterr().err
    assert "xnumel = 1000000000" in file.read_text()
    cells = sweep(file, "interpreter", '{"out_ptr0": i["in_ptr0"]}', XBLOCK=[4096, 1 << 17])
    assert dict(zip(cells.XBLOCK, cells.status)) == {4096: "pass", 1 << 17: "invalid"}
    case, inputs = load(*cases(pointwise("in_ptr0, out_ptr0", COPY, 10**6)))
    assert (inputs["xnumel"], case["make_inputs"](10**6, "cpu")["xnumel"]) == (32768, 10**6)


def test_as_a_script_a_case_runs_libdevice_on_tritons_own_interpreter(cases):
    body = "tl.store(out_ptr0 + xindex, libdevice.tanh(tl.load(in_ptr0 + xindex, xmask)), xmask)"
    (file,) = cases(pointwise("in_ptr0, out_ptr0", body, 9))
    check = "i = make_inputs(9, 'cpu')\n"
    check += "torch.testing.assert_close(launch(i, XBLOCK=16)['out_ptr0'], i['in_ptr0'].tanh())"
    file.write_text(file.read_text() + check)
    subprocess.run([sys.executable, file], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_a_hand_written_kernel_is_refused_with_what_to_ask_for(cases):
    kernel = "@triton.jit\ndef triton_add(x_ptr, B: tl.constexpr):\n    tl.store(x_ptr, 1)\n"
    with pytest.raises(NoInductorKernel, match=r"triton_add is .* Ask for a script"):
        cases(kernel)
    with pytest.raises(NoInductorKernel, match=r"It launches .* `xnb capture`"):
        cases(kernel + "triton_add[(1,)](x, 4)")


@pytest.mark.parametrize(
    "paste, reason",
    [
        (pointwise("in_ptr0, out_ptr0, out_ptr1", COPY, 9), "never uses out_ptr1"),
        (pointwise("in_ptr0, out_ptr0", COPY + "\n    ^", 9), "cut off"),
        (bare(sample("unusual_2.11.txt")).replace("triton_poi", "#"), "not a pointwise"),
    ],
)
def test_a_kernel_that_cannot_be_imported_is_not_called_absent(cases, paste, reason):
    with pytest.raises(XnbError, match=reason) as raised:
        cases(paste)
    assert not isinstance(raised.value, NoInductorKernel)
