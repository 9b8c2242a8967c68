"""A kernel that leaves its tensors' memory never passes, and one that stays inside is not accused."""

import subprocess
import sys

import pytest
import torch
from helpers import CASES, write_case
from matplotlib.text import Text

import xnb
from xnb.worker import guards

STRAYS = CASES / "strays.py"
TARGETS = ["interpreter", "intel-cpu"]


def line_with(case, words):
    return 1 + next(i for i, line in enumerate(case.read_text().split("\n")) if words in line)


@pytest.mark.parametrize("target", TARGETS)
def test_a_stray_store_fails_with_its_tensor_its_reach_and_its_line(target, tmp_path):
    case = CASES / "stray_store.py"
    sweep = xnb.sweep(case, target=target, out=tmp_path / "r.jsonl").diagnose()
    (finding,) = xnb.load(tmp_path / "r.jsonl").findings()
    assert (finding.status, finding.cause) == ("wrong", "out_of_bounds")
    assert (finding.rule, finding.blame, finding.kernel) == ("n % BLOCK != 0", "kernel", "scale")
    assert (finding.file, finding.line) == (case.name, line_with(case, "tl.store"))
    assert (
        "writes 24 values past the end of dst, as far as offset 1,023"
        in sweep.cell(BLOCK=64).message
    )
    picture = sweep.plot_lanes()
    picture.png()
    assert {"stray writes", "the memory of dst"} <= {
        each.get_text() for each in picture.findobj(Text)
    }
    assert "it reproduced the failure" in str(sweep.export(tmp_path))
    assert "other=0.0))  # <- here" in (tmp_path / "comment.md").read_text()
    if target == "interpreter":
        assert subprocess.run([sys.executable, tmp_path / "repro.py"]).returncode == 1


def test_any_stray_read_fails_on_the_interpreter():
    (finding,) = xnb.sweep(CASES / "stray_load.py", target="interpreter").findings()
    assert (finding.cause, finding.rule, finding.blame) == (
        "out_of_bounds",
        "n % BLOCK != 0",
        "kernel",
    )
    assert finding.line == line_with(CASES / "stray_load.py", "tl.load")


@pytest.mark.parametrize("target", ["intel-cpu", "cuda-sm90"])
def test_diagnose_finds_a_stray_read_where_nothing_fails(target, tmp_path, shell):
    sweep = xnb.sweep(CASES / "stray_load.py", target=target, out="r.jsonl")
    assert not sweep.findings() and shell("show", "r.jsonl", "--check")[0] == 0
    (finding,) = sweep.diagnose().findings()
    assert not sweep.failed and sweep.verdict.endswith("But `scale` reads out of bounds.")
    assert (finding.blame, finding.line) == (
        "kernel",
        line_with(CASES / "stray_load.py", "tl.load"),
    )
    assert shell("show", "r.jsonl", "--check")[0] == 1
    said = str(sweep.export(tmp_path / "issue"))
    assert "--target interpreter" in said and "it reproduced" in said
    assert (
        (tmp_path / "issue" / "comment.md").read_text().startswith("**`scale` reads out of bounds")
    )
    assert not xnb.sweep(CASES / "stray_load.py", {"n": 1024}, target=target).diagnose().findings()


def test_with_no_reference_the_oracle_reports_a_stray_read(tmp_path):
    source = (CASES / "stray_load.py").read_text().replace("def reference", "def unused")
    sweep = xnb.sweep(write_case(tmp_path, source), {"BLOCK": 64}, target="intel-cpu")
    assert [(r.status, r.cause) for r in sweep.records] == [
        ("wrong", "out_of_bounds"),
        ("pass", None),
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_each_way_of_writing_outside_is_seen(target):
    ways = ["after", "before", "guard_to_guard", "in_place", "atomic", "backward", "swallowed"]
    ways += ["wrapped_stray", *(["handle"] if target == "intel-cpu" else [])]
    sweep = xnb.sweep(STRAYS, {"how": ways}, target=target)
    assert {r.config["how"]: r.cause for r in sweep.records} == dict.fromkeys(ways, "out_of_bounds")
    assert (
        "3 values before the start of dst, as far as offset -3" in sweep.cell(how="before").message
    )
    dtypes = ["int8", "int64", "float16", "bfloat16", "float64"]
    sweep = xnb.sweep(
        STRAYS, {"how": ["guard_to_guard", "in_place"], "dtype": dtypes}, target=target
    )
    assert {record.cause for record in sweep.records} == {"out_of_bounds"}


def test_a_guard_spoils_what_is_computed_from_it():
    axes = {"how": ["sum", "max", "min"], "dtype": ["float32", "float16", "int32"]}
    sweep = xnb.sweep(STRAYS, axes, target="intel-cpu").diagnose()
    assert {record.cause for record in sweep.records} == {"mismatch"}
    assert [(f.blame, f.line) for f in sweep.findings()] == [
        ("kernel", line_with(STRAYS, "0, 128"))
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_what_stays_inside_its_storage_passes(target):
    ways = ["alias", "beyond_the_view", "wrapped", "table", "rows"]
    sweep = xnb.sweep(STRAYS, {"how": ways}, target=target).diagnose()
    assert {record.status for record in sweep.records} == {"pass"} and not sweep.findings()
    assert [r.config["how"] for r in sweep.records if "unguarded_tensors" in r.metrics] == ["table"]
    assert "may have gone unseen" in " ".join(str(sweep).split())


@pytest.mark.parametrize("target", TARGETS)
def test_the_compiler_is_blamed_if_the_source_stays_inside(target):
    sweep = xnb.sweep(STRAYS, {"how": "rows"}, target=target, inject="misplace-folded-store")
    assert [(f.cause, f.blame) for f in sweep.findings()] == [("out_of_bounds", "unknown")]
    assert sweep.diagnose().findings()[0].blame == "compiler"


def test_a_moved_tensor_keeps_its_alignment_its_strides_and_its_aliases(monkeypatch):
    whole = torch.arange(1000.0)
    given = {"a": whole[3::2], "b": whole.view(10, 100).T, "c": torch.ones(5000)}
    moved = guards.Guards("k", given).arguments
    for name, tensor in given.items():
        assert moved[name].data_ptr() != tensor.data_ptr() and moved[name].equal(tensor)
        assert (moved[name].data_ptr() - tensor.data_ptr()) % 512 == 0
        assert moved[name].stride() == tensor.stride()
    assert moved["a"].data_ptr() - moved["b"].data_ptr() == 12
    monkeypatch.setattr(guards, "MAX_COPIED_BYTES", 10_000)
    limited = guards.Guards("k", given)
    assert limited.unguarded == 1 and limited.arguments["c"] is given["c"]
