"""The search for a workaround, from a failing sweep to a patch that applies."""

import importlib
import json
import shutil
import subprocess

import pytest
from helpers import CASES, ROOT, assert_no_workers, write_case
from IPython import InteractiveShell
from kunlunxin import OLD

import xnb
from xnb.pysource.edits import Edits
from xnb.workaround import search
from xnb.workaround.rewrites import Rewrite

OWN = ROOT / "tests" / "own_code"
NEGATIVE_OTHER = {"BLOCK": [32, 256], "num_warps": 1, "dtype": "int8", "OTHER": -2}
SUMS = """
import torch, triton, triton.language as tl

@triton.jit
def total(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + at, mask=at < n, other=0)
    tl.store(dst + tl.program_id(0), tl.sum(x))

n, block = 2100, 2048
src = torch.ones(n, dtype=torch.int32, device="cuda")
dst = torch.empty(triton.cdiv(n, block), dtype=torch.int32, device="cuda")
total[(len(dst),)](src, dst, n, BLOCK=block)
assert dst.sum() == n
"""


def with_function(name):
    kernel, _, launch = SUMS.partition("n, block")
    return f"{kernel}def {name}():\n    n, block" + launch.replace("\n", "\n    ")


def apply(patch, folder):
    subprocess.run(["git", "apply", patch], cwd=folder, check=True)


@pytest.fixture
def sums(tmp_path, monkeypatch):
    """A script whose sum is wrong where the tile is over 1,024, with no compiler."""
    monkeypatch.chdir(tmp_path)

    def sweep(axes, text=SUMS):
        script = write_case(tmp_path, text, "sums.py")
        return xnb.sweep(script, axes, target="interpreter", inject="coarse-tail-mask")

    return sweep


def only_rows(monkeypatch, *rows):
    monkeypatch.setattr(search, "SPECIFIC", list(rows))
    monkeypatch.setattr(search, "GENERAL", [])
    monkeypatch.setattr(search.known, "_KNOWN", {})


def test_a_real_miscompile_gets_a_patch_that_keeps_a_windows_file_as_it_is(shell, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    project = tmp_path / "kernels"
    project.mkdir()
    text = (
        (CASES / "negative_other_miscompile.py").read_text().replace("def pad(", "def pad(  # 填\n")
    )
    saved = text.rstrip().replace("\n", "\r\n").encode("utf-8-sig")
    (project / "pad.py").write_bytes(saved)
    xnb.sweep("kernels/pad.py", NEGATIVE_OTHER, target="intel-cpu", out="pad.jsonl")

    code, out, _ = shell("workaround", "pad.jsonl", "--out", "fix")
    assert code == 0 and "The patch fixes the failure. 2 configurations pass with it." in out
    assert (project / "pad.py").read_bytes() == saved
    comment = (tmp_path / "fix" / "comment.md").read_text()
    assert comment.index("```diff") < comment.index("](workaround.png)")
    assert "cost in time is not known" in comment and str(tmp_path) not in comment
    assert "likely cause is the compiler" in (tmp_path / "fix" / "fault.md").read_text()
    assert xnb.load("pad.jsonl").findings[0].known == "R1"
    assert "The patch fixes" in repr(xnb.load("fix/results.zip"))

    apply("fix/workaround.patch", tmp_path)
    patched = (project / "pad.py").read_bytes()
    assert patched.count(b"\n") == patched.count(b"\r\n") and b"# Works around a fault" in patched
    assert len(set(saved.split(b"\r\n")) - set(patched.split(b"\r\n"))) == 1
    assert not xnb.sweep("kernels/pad.py", NEGATIVE_OTHER, target="intel-cpu").failed
    assert "has changed" in shell("workaround", "pad.jsonl", "--out", "fix")[2]
    assert_no_workers()


@pytest.mark.long
def test_a_library_is_patched_for_a_test_and_the_suite_names_the_fault(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    folder = shutil.copytree(OWN, tmp_path / "below_the_root")
    monkeypatch.chdir(folder)

    def sweep():
        test, how = "test_reductions.py::test_extremes", {"inject": "merge-masked-loads"}
        return xnb.sweep(test, {"num_warps": 4}, target="interpreter", **how)

    failing = sweep().diagnose()
    assert "like K1" in xnb.Suite([failing]).df.cause[0]
    assert "SIMULATED: The patch fixes" in repr(failing.workaround())
    failing.export("fix", run_repro=False)
    apply("fix/workaround.patch", folder)
    assert "a fault that xnb simulated" in (folder / "reductions.py").read_text()
    assert not sweep().failed


@pytest.mark.long
def test_a_kernel_in_a_test_file_is_patched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_case(tmp_path, with_function("test_sum"), "test_sum.py")
    how = {"target": "interpreter", "inject": "coarse-tail-mask"}
    xnb.sweep(file, {"num_warps": 4}, **how).workaround().export("fix", run_repro=False)
    apply("fix/workaround.patch", tmp_path)
    assert not xnb.sweep(file, {"num_warps": 4}, **how).failed


def test_a_notebook_s_cell_is_shown_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = InteractiveShell()
    xnb.load_ipython_extension(notebook)
    notebook.run_cell_magic("xnb", "n=2100 --target interpreter --inject coarse-tail-mask", SUMS)
    sweep = notebook.user_ns["sweep"]
    shown = sweep.workaround()._repr_markdown_()
    assert "The new cell:" in shown and "x = tl.where(at < n, x," in shown
    assert "workaround.patch" not in [
        file.name for file in sweep.export(tmp_path, run_repro=False).files
    ]


@pytest.mark.long
def test_a_function_from_a_module_is_patched_in_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_case(tmp_path, with_function("check"), "sums_module.py")
    monkeypatch.syspath_prepend(tmp_path)
    how = {"target": "interpreter", "inject": "coarse-tail-mask"}
    sweep = xnb.sweep(importlib.import_module("sums_module").check, {"n": 2100}, **how)
    sweep.workaround().export("fix", run_repro=False)
    apply("fix/workaround.patch", tmp_path)
    assert "x = tl.where(at < n, x," in file.read_text()


@pytest.mark.long
def test_a_kernel_that_imports_each_function_of_the_language_is_patched(sums):
    imports = "\nfrom triton.language import arange, constexpr, load, program_id, store, sum"
    text = SUMS.replace(", triton.language as tl", imports).replace("tl.", "")
    (found,) = sums({"n": 2100}, text).workaround().run.workaround["found"]
    assert "+    x = triton.language.where(at < n, x," in found["diff"]


@pytest.mark.long
def test_a_pasted_script_gets_a_patch_that_also_mends_it(sums, tmp_path):
    sums({"n": 2100}, SUMS.replace("    ", "\xa0" * 4)).workaround().export("fix", run_repro=False)
    apply("fix/workaround.patch", tmp_path)
    assert "\n    x = tl.where(at < n, x," in (tmp_path / "sums.py").read_text()


def test_a_bug_of_the_kernel_gets_its_line_and_no_patch(shell, tmp_path):
    shutil.copy(OWN / "transpose_unmasked.py", tmp_path)
    xnb.sweep("transpose_unmasked.py", {"BLOCK_M": [32, 64]}, target="interpreter", out="r.jsonl")
    code, out, _ = shell("workaround", "r.jsonl", "--out", "fix")
    assert code == 1 and "the kernel itself" in out and "Look at line 8" in " ".join(out.split())
    assert not list((tmp_path / "fix").iterdir())


def test_a_stray_read_that_passes_gets_its_line_too():
    sweep = xnb.sweep(CASES / "stray_load.py", {"BLOCK": 256, "num_warps": 4}, target="intel-cpu")
    assert not sweep.failed and "Look at line" in sweep.workaround().run.workaround["note"]


def test_a_tile_is_capped_where_its_grid_follows(sums, monkeypatch):
    only_rows(monkeypatch)
    (found,) = sums({"n": [2048, 2100]}).workaround().run.workaround["found"]
    assert "+block = min(block, 1024)" in found["diff"] and found["edges"] >= 3


@pytest.mark.long
def test_a_size_that_was_not_swept_is_tried_at_the_edges(sums, monkeypatch):
    only_rows(monkeypatch, replacing("tl.where(n == 1, 7, tl.sum(tl.where(at < n, x, 0)))"))
    monkeypatch.setattr(search, "_MAX_CHANGES", 1)
    stored = sums({"num_warps": 4}).workaround().run.workaround
    assert "n=1`, which is new" in next(iter(stored["tried"].values()))
    assert stored["found"][0]["edges"] >= 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k[g](a, (b))", "k[g](a, (b), w=8)"),
        ("k[g](\n    a,\n    b,  # why\n)", "k[g](\n    a,\n    b,  # why\n    w=8,\n)"),
        ("k[g](a,\n     b)", "k[g](a,\n     b, w=8)"),
    ],
)
def test_an_added_argument_follows_the_layout_of_the_call(before, after):
    edits = Edits(before)
    edits.add_argument(edits.tree.body[0].value, "w=8")
    assert edits.text() == after


@pytest.mark.long
def test_no_limit_is_offered_for_a_value_that_only_the_sweep_gave(sums, monkeypatch):
    only_rows(monkeypatch)
    monkeypatch.setattr(search, "_PAIRED", 0)
    monkeypatch.setattr("xnb.workaround.candidates._HALVINGS", 1)
    monkeypatch.setattr("xnb.workaround.candidates.Candidates.options", lambda *_: [])
    sweep = sums({"block": [1024, 2048]}, SUMS.replace("2100, 2048", "2100, 512")).workaround()
    assert not sweep.run.workaround["found"]
    assert "does not fail with its own value" in " ".join(repr(sweep).split())


def replacing(new):
    def apply(kernel, node):
        if fits := kernel.bare(node) == "tl.sum(x)":
            kernel.replace(node, new)
        return fits

    return Rewrite(f"write {new}", "", apply)


def test_a_change_counts_only_with_the_same_meaning_and_at_the_edges(sums, monkeypatch):
    rows = {
        "tl.where(tl.program_id(0) == 0, n, 0)": "does not give the original's results",
        "tl.where(n == 1, 7, tl.sum(tl.where(at < n, x, 0)))": "fails at `n=1",
    }
    only_rows(monkeypatch, *map(replacing, rows))
    monkeypatch.setattr(search, "_MAX_CHANGES", 1)
    stored = sums({"n": 2100}).workaround().run.workaround
    reasons = list(stored["tried"].values())
    assert all(wanted in reason for wanted, reason in zip(rows.values(), reasons[:2], strict=True))
    assert "tl.where" not in stored["found"][0]["diff"]


@pytest.mark.long
def test_on_a_device_a_patch_is_timed_beside_what_worked(fake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "_PATIENCE", 0)
    script = write_case(tmp_path, SUMS.replace("cuda", "xpu"), "sums.py")
    sweep = xnb.sweep(script, {"n": [2048, 2100]}, target="xpu", inject="coarse-tail-mask")
    best = sweep.workaround().run.workaround["found"][0]
    assert best["cost"]["run_ms"] > 0 and best["baseline"]["run_ms"] > 0
    assert "none, where it works" in repr(sweep) and "cost in time is not known" not in repr(sweep)


@pytest.mark.long
def test_an_option_of_kunlunxin_is_added_to_the_launch(card, monkeypatch):
    (card(OLD) / "vectorizer adds 2").touch()
    only_rows(monkeypatch)
    monkeypatch.setattr(search, "_PATIENCE", 0)
    sweep = xnb.sweep(CASES / "increment.py", {"n": 64}, target="kunlunxin").workaround()
    assert "isCloseVectorization=True" in sweep.run.workaround["found"][0]["diff"], repr(sweep)


def test_the_time_limit_holds_and_a_stranger_s_results_need_trust(sums, shell, tmp_path):
    sweep = sums({"n": 2100}).diagnose().workaround(seconds=0.01)
    assert "The time ran out" in repr(sweep) and not sweep.run.workaround["found"]
    shutil.copy(ROOT / "data" / "hunts" / "intel-cpu" / "fault_3" / "results.zip", tmp_path)
    code, _, error = shell("workaround", "results.zip", "--out", "fix")
    assert code == 2 and "--trust" in error


@pytest.mark.long
def test_an_interrupt_keeps_the_best_so_far(sums, shell, monkeypatch):
    sums({"n": 2100}).save("sums.jsonl")
    steps = search._Search.steps

    def interrupted(self):
        yield from steps(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(search._Search, "steps", interrupted)
    code, out, _ = shell("workaround", "sums.jsonl", "--out", "fix", "--json")
    assert (
        code == 130 and json.loads(out)["found"] and xnb.load("sums.jsonl").run.workaround["found"]
    )
