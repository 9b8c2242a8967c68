"""Inductor's output becomes cases that compute what the model did."""

from __future__ import annotations

import ast
import contextlib
import re
import runpy
import textwrap
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import xnb
from xnb.importers.inductor import LIMIT, import_inductor
from xnb.model.errors import XnbError

SAMPLES = Path(__file__).parents[1] / "inductor"
ROTARY = (Path(__file__).parents[2] / "data" / "inductor_sample.txt").read_text()


def sample(name):
    return (SAMPLES / name).read_text()


@pytest.fixture
def cases(tmp_path_factory):
    """Import a paste into a new folder."""

    def run(paste):
        folder = tmp_path_factory.mktemp("import")
        (folder / "paste").write_bytes(paste if isinstance(paste, bytes) else paste.encode())
        return import_inductor(folder / "paste", folder / "cases")

    return run


def texts(files):
    return {file.name: file.read_text() for file in files}


def pick(files, word):
    (file,) = (file for file in files if word in file.name)
    return file


def load(file):
    case = runpy.run_path(str(file))
    torch.manual_seed(0)
    return case, case["make_inputs"](case["SIZES"][0], "cpu")


def without_wrapper(dump):
    return dump.partition("async_compile.wait")[0]


def sweep(file, target, answer=None, **axes):
    """One cell, unless `axes` says otherwise. `answer` is eager torch over the inputs `i`."""
    space = runpy.run_path(str(file))["SPACE"]
    if answer:
        file.write_text(f"{file.read_text()}\n\ndef reference(i):\n    return {answer}\n")
    axes = {name: values[-1:] for name, values in space.items()} | axes
    return xnb.sweep(file, axes=axes, target=target, jobs=1).df


def test_rotary_embedding_has_the_layouts_of_its_launches(cases, capsys):
    cast, query, _key = cases(ROTARY)
    assert capsys.readouterr().err == ""
    assert list(load(cast)[0]["SPACE"]) == ["XBLOCK", "num_warps"]
    case, inputs = load(query)
    assert list(case["SPACE"]) == ["XBLOCK", "YBLOCK", "num_warps"]
    tensor = inputs["in_ptr0"]
    assert (tensor.shape, tensor.stride()) == ((2, 4, 24, 128), (12288, 128, 512, 1))
    assert tensor.dtype == torch.bfloat16
    assert inputs["in_ptr1"].shape == (2, 64, 24)  # what the extern bmm wrote
    assert "alice" in ROTARY
    assert not re.search("alice|import xnb", query.read_text())


def test_rotary_embedding_is_right_at_every_tile_on_intels_compiler(cases):
    answer = """{"out_ptr0": (
        (q := i["in_ptr0"].float()) * (f := i["in_ptr1"].mT.repeat(1, 1, 2)[:, None]).cos()
        + torch.cat([-q[..., 64:], q[..., :64]], -1) * f.sin()
    ).bfloat16()}"""
    cells = sweep(cases(ROTARY)[1], "intel-cpu", answer, XBLOCK=[16, 64], YBLOCK=[4])
    assert list(cells.status) == ["pass", "pass"]


def test_helpers_and_libdevice_agree_between_intel_and_the_interpreter(cases):
    softmax = pick(cases(sample("reductions_2.11.txt")), "softmax")
    assert "triton_helpers." in softmax.read_text() and "libdevice." in softmax.read_text()
    assert list(sweep(softmax, "intel-cpu", XBLOCK=[4]).status) == ["pass"]


def test_dynamic_reduction_matches_eager(cases):
    assert "R0_BLOCK" in load(pick(cases(sample("dynamic_2.13.txt")), "gelu"))[0]["SPACE"]
    file = pick(cases(sample("dynamic_2.6.txt")), "gelu")
    answer = '{"out_ptr0": torch.nn.functional.gelu(i["in_ptr0"]).sum(1)}'
    cells = sweep(file, "interpreter", answer, XBLOCK=[2, 16], RBLOCK=[64, 512])
    assert list(cells.status) == ["pass"] * 4


def test_matmul_template_matches_eager_at_other_tiles_in_bfloat16(cases):
    dump = sample("matmul_2.11.txt").replace("fp16", "bf16").replace(".float16", ".bfloat16")
    (file,) = cases(dump)
    product = 'i["arg_A"].float() @ i["arg_B"].float()'
    answer = f'{{"out_ptr1": ({product} + i["in_ptr2"]).relu().bfloat16()}}'
    cells = sweep(file, "interpreter", answer, BLOCK_M=[32, 128], BLOCK_N=[32])
    assert list(cells.status) == ["pass", "pass"]


def test_a_template_that_names_xblock_fails_at_every_tile(cases):
    (file,) = cases(sample("bucketize_xblock_derived.txt"))
    cells = sweep(file, "cuda-sm90", BLOCK_M=[16, 32], BLOCK_N=[16, 32])
    assert list(cells.status) == ["compile_error"] * 4
    assert all("XBLOCK is not defined" in message for message in cells.message)


def test_a_block_that_would_overrun_a_maskless_kernel_is_ruled_out(cases):
    files = cases(sample("inplace_2.11.txt"))
    file = pick(files, "add_copy")
    answer = '{"out_ptr1": i["in_ptr0"] * 2 + i["in_ptr1"]}'
    cells = sweep(file, "interpreter", answer, XBLOCK=[4096, 16384])
    assert dict(zip(cells.XBLOCK, cells.status)) == {4096: "pass", 16384: "invalid"}
    assert "must divide" not in pick(files, "tanh").read_text()
    three_blocks = sample("inplace_2.11.txt").replace("8192", "1536")
    assert max(load(pick(cases(three_blocks), "add_copy"))[0]["SPACE"]["XBLOCK"]) == 512


def test_aliases_and_offsets_survive(cases):
    files = cases(sample("inplace_2.11.txt"))
    inputs = load(pick(files, "add_copy"))[1]
    assert inputs["in_ptr0"].data_ptr() == inputs["out_ptr1"].data_ptr()
    assert inputs["in_ptr0"].data_ptr() != inputs["in_ptr1"].data_ptr()
    tail = load(pick(files, "cat_expand"))[1]["out_ptr0"]
    assert (tail.shape, tail.stride(), tail.storage_offset()) == ((16, 8), (48, 1), 40)


@pytest.mark.parametrize(
    "word, rows", [("embedding", 50), ("gather", 5), ("index_add_4", 11), ("nll_loss", 10)]
)
def test_indices_vary_and_stay_in_range(cases, word, rows):
    indices = load(pick(cases(sample("indexing_2.11.txt")), word))[1]["in_ptr0"]
    assert indices.min() >= 0 and indices.max() < rows
    assert len(indices.unique()) == min(rows, indices.numel())


@pytest.mark.parametrize(
    "old, new",
    [
        ("tl.device_assert(", "print("),
        ("    tmp2 = tmp0 +", "    tmp0 = tmp0 * 7\n    tmp2 = tmp0 +"),
    ],
)
def test_indices_whose_range_is_unknown_are_zero(cases, capsys, old, new):
    file = pick(cases(sample("indexing_2.11.txt").replace(old, new)), "embedding")
    assert not load(file)[1]["in_ptr0"].any()
    assert "all zero: in_ptr0" in capsys.readouterr().err


@pytest.mark.parametrize("version", ["2.6", "2.11", "2.13"])
def test_dynamic_sizes_come_from_the_example_inputs(cases, version):
    inputs = load(pick(cases(sample(f"dynamic_{version}.txt")), "embedding"))[1]
    assert (inputs["in_ptr1"].shape, inputs["out_ptr0"].shape) == ((21, 17), (9, 17))
    assert 9 <= inputs["in_ptr0"].max() < 21


def test_dynamic_sizes_with_no_value_are_guessed_aloud(cases, capsys):
    file = pick(cases(sample("dynamic_2.11.txt").partition("def get_args")[0]), "gelu")
    assert load(file)[1]["in_ptr0"].shape == (32, 32)
    assert "taken as 32" in capsys.readouterr().err and "taken as 32" in file.read_text()


@pytest.mark.parametrize(
    "name",
    ["reductions_2.6", "indexing_2.11", "block_pointers_2.11", "matmul_2.11", "bucketize_2.11"],
)
def test_a_kernel_with_no_launch_gets_buffers_of_the_true_size(cases, name):
    dump = sample(f"{name}.txt")
    for real, lone in zip(cases(dump), cases(without_wrapper(dump)), strict=True):
        assert "no launch" in lone.read_text()
        guessed = load(lone)[1]
        for parameter, tensor in load(real)[1].items():
            if torch.is_tensor(tensor):
                # The slice of a 64 by 96 matrix ends 46 columns early.
                unread = 46 if "slice" in real.name and parameter == "in_ptr0" else 0
                assert guessed[parameter].numel() == tensor.numel() - unread


def test_the_grid_functions_of_torch_2_6_give_the_same_template(cases):
    dump = sample("bucketize_2.11.txt")
    old = dump.replace("4, 1, 1,", "grid=torch._inductor.kernel.mm_common.mm_grid(64, 64, meta0),")
    assert old != dump and texts(cases(old)) == texts(cases(dump))


def test_a_compile_errors_log_is_enough(cases):
    dump = sample("bucketize_xblock_derived.txt")
    source = dump[dump.index("def triton_tem") : dump.index("''', device_str")]
    signature = re.search(r"'signature': \{.*?\}", dump)[0]
    log = f"Triton compilation failed: k\n{source}\nmetadata: {{{signature}, 'num_warps': 2}}\n"
    prefix = "E0307 09:15:02.118000 42 torch/_inductor/runtime/triton_heuristics.py:533] "
    case, inputs = load(*cases(textwrap.indent(log, prefix)))
    assert case["SPACE"]["num_warps"] == [2, 4, 8] and inputs["arg_A"].numel() == 64 * 32
    (both,) = cases(dump + log)
    assert load(both)[0]["FAILING"] == case["FAILING"] and "guessed" not in both.read_text()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"It fails (on 3.5:\n\n```python\n{text}```\n\n    Thanks!",
        lambda text: textwrap.indent(f"```\n{text}```", "> ", lambda line: True),
        lambda text: "1. Run this:\n\n" + textwrap.indent(text, "    "),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace(".run(", ".run(\n                "),
        lambda text: text + text,
        lambda text: re.sub("'device': .*|'autotune_hints.*", "<cut for brevity>", text),
    ],
)
def test_the_way_it_was_pasted_changes_nothing(cases, wrap):
    assert texts(cases(wrap(ROTARY))) == texts(cases(ROTARY))


def test_an_xpu_dump_gives_the_same_cases(cases):
    assert texts(cases(ROTARY.replace("cuda", "xpu"))) == texts(cases(ROTARY))


def test_torch_logs(cases):
    assert texts(cases(sample("bucketize_2.11.log"))) == texts(cases(sample("bucketize_2.11.txt")))


def test_two_graphs_with_the_same_names_are_kept_apart(cases):
    dump = sample("dynamic_2.11.txt")
    files = cases(dump + dump.replace("300", "700"))
    widths = [load(file)[1]["in_ptr0"].shape[1] for file in files if "gelu" in file.name]
    assert widths == [300, 700]


def test_other_kinds_of_kernel_are_skipped_by_name(cases, capsys):
    assert [file.stem for file in cases(sample("unusual_2.11.txt"))] == ["triton_poi_fused_add_1"]
    skipped = re.findall(r"Skipped (\w+): .*xnb capture", capsys.readouterr().err)
    assert skipped == ["triton_for_fused_0", "scale_0", "triton_spl_fused_cumsum_2"]


def test_a_kernel_that_is_cut_off_is_refused(cases):
    with pytest.raises(XnbError, match="cut off"):
        cases(ROTARY[: ROTARY.index("    tl.store")])


def test_nothing_outside_a_body_runs_or_is_copied(cases, tmp_path):
    mark = tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w')"
    dump = f"x = {code}\n" + (
        ROTARY.replace("filename=__file__", f"filename={code}")
        .replace("XBLOCK : tl.constexpr)", f"XBLOCK : {code} = {code}) -> {code}")
        .replace("@triton.jit", f"@{code}\n@triton.jit")
        .replace("    x0 = xindex\n", f"    x0 = xindex  # {mark}\n")
    )
    assert texts(cases(dump)) == texts(cases(ROTARY))
    assert not mark.exists()


def test_an_edited_case_is_never_overwritten(tmp_path):
    dump = SAMPLES / "matmul_2.11.txt"
    (first,) = import_inductor(dump, tmp_path)
    assert import_inductor(dump, tmp_path) == [first]
    first.write_text("mine")
    (second,) = import_inductor(dump, tmp_path)
    assert first.read_text() == "mine" and second.stem == f"{first.stem}_v2"


def test_refusals_name_the_fix(cases, tmp_path):
    with pytest.raises(XnbError, match="TORCH_LOGS=output_code"):
        cases("def f():\n    return 1\n")
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(LIMIT + 1)
    with pytest.raises(XnbError, match="over 16 MiB"):
        import_inductor(tmp_path / "huge", tmp_path)
    with pytest.raises(XnbError, match="another folder"):
        import_inductor(SAMPLES / "matmul_2.11.txt", tmp_path / "huge")


FUZZED = ["dynamic_2.6.txt", "bucketize_2.11.txt", "block_pointers_2.11.txt", "dynamic_2.11.txt"]
FUZZED += ["descriptors_2.13.txt", "failed_config_log.txt", "inductor_style_row_max.txt"]
PIECES = ["", "0", "-1", "None", "2.5", "()", "[]", "{}", "'''", "\n", "(", "xnumel", "9**9**9"]


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(FUZZED), st.randoms(use_true_random=True))
def test_a_damaged_dump_gives_valid_cases_or_a_refusal(cases, name, random):
    code = re.sub(r"(?m)^(#|from|import).*\n|'backend_hash.*'store_cubin': False", "", sample(name))
    tokens = re.split(r"(\w+|\([^()\n]*\))", code.replace(", ,", ","))
    for _ in range(random.randint(1, 8)):
        tokens[random.randrange(len(tokens))] = random.choice(PIECES + random.sample(tokens, 5))
    with contextlib.suppress(XnbError):
        for file in cases("".join(tokens)):
            top = ast.parse(file.read_text()).body
            assert [node.name for node in top[-2:]] == ["make_inputs", "launch"]
