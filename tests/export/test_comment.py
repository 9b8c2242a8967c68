"""A comment fits a screen, shows only what failed, and has a script that shows the failure."""

import contextlib
import re
import subprocess
import sys
from unittest import mock

import pytest
from helpers import CASES, ROOT, write_case

import xnb
from xnb import probes
from xnb.engine.pool import recipe
from xnb.export.reproducer import Reproducer
from xnb.export.specialise import specialised
from xnb.model.records import Record
from xnb.targets import catalog

HUNTED = sorted((ROOT / "data" / "hunts").glob("*/fault_*/results.zip"))
# For each probe, a call in which it fails.
PROBES = {
    "masked-load": (
        "intel-cpu",
        None,
        {"form": "negative_other,negative_where,head", "dtype": "int8"},
    ),
    "sum-lanes": ("intel-cpu", None, {"form": "running_sum,running_tile,loop"}),
    "tile-size": ("intel-cpu", "lose-int8-matmul", {"TILE": 256, "num_warps": 4, "n": 32}),
    "folded-store": ("interpreter", "misplace-folded-store", {}),
    "while-loop": ("intel-cpu", "break-loops", {"BLOCK": 128}),
    "bit-tricks": ("intel-cpu", "break-bit-tricks", {"BLOCK": 128}),
    "float64": ("interpreter", "downcast-fp64", {}),
    "variance": ("intel-cpu", "break-variance", {"n": 1000}),
    "masks": ("interpreter", "ignore-store-mask", {"BLOCK": 64, "n": 100}),
    "tail-sums": ("interpreter", "ignore-load-mask", {"BLOCK": 64, "n": 100}),
    "descriptors": ("interpreter", "ignore-load-mask", {}),
    "offsets": ("intel-cpu", None, {"form": "quotient,quotient_hidden", "BLOCK": 64}),
    "strided-copy": ("interpreter", "break-strided-copy", {}),
}


def comment_of(sweep, folder, draws=False):
    """Rendering the pictures takes most of an export's time, so only the probes' are rendered."""
    no_png = mock.patch("xnb.views.heatmap.Picture.png", return_value=b"")
    with contextlib.nullcontext() if draws else no_png:
        sweep.export(folder, run_repro=False)
    return (folder / "comment.md").read_text()


def unfolded(text):
    return re.sub(r"(?s)(<details>.*?</summary>).*?</details>", r"\1", text)


def script_in(text):
    return re.search(r"(?s)Script to reproduce it.*?```python\n(.*?)\n```", text)[1]


def check(sweep, folder, draws=False):
    """Each kernel in the comment and in repro.py is one that failed, or a helper that it calls."""
    text = comment_of(sweep, folder, draws)
    shown = unfolded(text)
    assert text.count("\n") <= 150
    if len(sweep.findings()) == 1:
        assert re.sub(r"(?s)```(python|diff)\n.*?```", "", shown).count("\n") <= 40
    failing = [record for record in sweep.records if record.failed]
    failed = {k["name"] for r in failing for k in r.kernels} | {r.kernel for r in failing}
    scripts = [file.read_text() for file in folder.glob("repro*.py")]
    for code in [*re.findall(r"(?s)```python\n(.*?)```", text), *scripts]:
        defined = re.findall(r"@triton\.jit\ndef (\w+)", code)
        helpers = {name for name in defined if len(re.findall(rf"\b{name}\b(?!\[)", code)) > 1}
        kernels = set(defined) - helpers
        assert len(kernels) <= 1
        # A crash in an older file names no kernel, so there the case may have only the one.
        assert kernels <= failed or sweep.run.source.text.count("@triton.jit") == len(defined)
        assert not re.search(
            r"(?m)^(GRIDS|FULL|COVERS|FAULTS|SPACE|[A-Z_]+ = \{.*: [a-z_]+[,}])", code
        )
    assert all(shown.count(f"def {name}(") <= 1 for name in failed if name)
    assert failing or "```python" not in text
    assert not re.search(r"--diagnose|--triton latest|Not covered|\b[KR]\d[a-d]?\b", text)
    return text


@pytest.mark.parametrize("name", PROBES)
def test_the_comment_of_each_probe(name, tmp_path):
    target, inject, axes = PROBES[name]
    sweep = probes.find(name)(target, axes=axes, inject=inject)
    assert sweep.failed and ("SIMULATED" in check(sweep, tmp_path, True)[:20]) == bool(inject)


def test_no_probe_is_left_out():
    assert {*PROBES, "register-spill"} == probes.ALL.keys()  # that one is among the recorded


@pytest.mark.parametrize("name", xnb.recorded())
def test_the_comment_of_each_recorded_sweep(name, tmp_path):
    result = xnb.recorded(name)
    for number, sweep in enumerate(getattr(result, "sweeps", {name: result}).values()):
        check(sweep, tmp_path / str(number))


@pytest.mark.parametrize("file", HUNTED, ids=lambda file: "-".join(file.parts[-3:-1]))
def test_the_comment_of_each_recorded_fault(file, tmp_path):
    text = check(xnb.load(file), tmp_path)
    assert "the likely cause is the compiler.**" in text.partition("\n")[0]


def test_the_demos_comment_says_what_where_why_and_the_way_round(tmp_path):
    text = comment_of(xnb.recorded("intel-bmg-register-spill"), tmp_path)
    first, second, *_ = text.split("\n\n")
    assert first.startswith("**`_bsr_softmax_kernel` does not build for Intel Arc B-series (BMG) ")
    assert "hardware limit.**" in first and second.startswith("**Workaround:** use `TILE <= 16384`")
    assert "nothing was run" in unfolded(text) and not re.search("matmul|attention", text)


@pytest.mark.parametrize(
    ("case", "axes", "without"),
    [
        ("negative_other_miscompile", {"dtype": "int8", "OTHER": -2, "num_warps": 1}, ""),
        ("negative_other_miscompile", {"dtype": "int8", "OTHER": -2, "num_warps": 1}, "reference"),
        (
            "negative_other_miscompile",
            {"dtype": "int8", "OTHER": -2, "num_warps": 1, "BLOCK": 512},
            "reference",
        ),
        ("stray_store", {}, ""),
    ],
)
def test_the_comments_script_fails_where_the_sweep_did(case, axes, without, tmp_path):
    source = (CASES / f"{case}.py").read_text()
    source = source.replace(f"def {without}(", "def unused(")
    sweep = xnb.sweep(write_case(tmp_path, source), axes, target="intel-cpu")
    script, target = script_in(comment_of(sweep, tmp_path / "issue")), catalog.resolve("intel-cpu")
    assert "xnb" not in script and "argparse" not in script

    def run(text):
        command = [*recipe.script_command(target), write_case(tmp_path, text, "script.py")]
        return subprocess.run(
            command, env=recipe.environment(target, {}), capture_output=True, text=True
        )

    assert re.search("AssertionError: .*not (equal|close)|past the end", run(script).stderr)
    fixed = script.replace("other=0.0))", "other=0.0), mask=at < n)").replace(
        "num_warps=1", "num_warps=32"
    )
    assert run(fixed).returncode == 0


def test_on_the_interpreter_the_script_needs_no_xnb(tmp_path):
    sweep = xnb.sweep(CASES / "stray_store.py", target="interpreter")
    said = str(sweep.export(tmp_path / "tried"))
    assert "python repro.py" in said and "it reproduced" in said
    file = write_case(tmp_path, script_in(comment_of(sweep, tmp_path / "issue")), "script.py")
    assert (
        b"writes out of bounds"
        in subprocess.run([sys.executable, file], capture_output=True).stderr
    )


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in probes.ALL if name != "register-spill"])
def test_each_form_alone_still_computes_what_its_reference_does(name, tmp_path):
    whole = probes.find(name)(
        "interpreter", **({"n": 32, "full": False} if name == "tile-size" else {})
    )
    by_form = {
        r.config.get("form", r.config.get("kernel")): r for r in reversed(whole.records) if r.good
    }
    for form, record in by_form.items():
        code = Reproducer(whole.run, Record(record.config, "wrong"), None).failing_code
        case = write_case(tmp_path, code.source + f"\nTOL = {whole.run.header['case']['tol']}\n")
        axes = {axis: record.config[axis] for axis in ("n", *code.input_axes, *code.launch_axes)}
        alone = xnb.sweep(case, axes, target="interpreter").cell()
        assert (alone.status, alone.kernels) == ("pass", record.kernels), form
        assert "form" not in axes or "FORM" in code.source


@pytest.mark.parametrize(
    "body",
    [
        "inputs['how'] = 'b'",
        "change(inputs)",
        "inputs.update(how='b')",
        "inputs = {'how': 'b'}",
        "for inputs in [{'how': 'b'}]: pass",
        "TABLE['a'] = 2",
        "TABLE.update(a=2)",
    ],
)
def test_what_the_code_may_change_is_not_folded(body):
    source = (
        "TABLE = {'a': 1, 'b': 2}\n"
        "def change(given): given['how'] = 'b'\n"
        "def make_inputs(n, device, how): return {'how': how}\n"
        f"def launch(inputs):\n    {body}\n    return TABLE[inputs['how']]\n"
    )
    cut = specialised(source, {"make_inputs": {"n": 1, "how": "a"}, "launch": {}}, False)
    names = {}
    exec(cut.source, names)
    assert (
        cut.built_in["make_inputs"] == {"how"}
        and names["launch"](names["make_inputs"](1, "cpu")) == 2
    )


def test_a_helper_that_the_module_calls_too_keeps_its_parameters():
    source = (
        "def scaled(x, how): return x * 2 if how == 'twice' else x\n"
        "START = scaled(1, 'twice')\n"
        "def launch(inputs): return scaled(inputs, 'twice') + START\n"
    )
    exec(specialised(source, {"launch": {}}, False).source, names := {})
    assert names["launch"](3) == 8


def test_a_diff_shows_the_fix_in_an_imported_module(tmp_path, shell):
    kernel, case = (CASES / "stray_store.py").read_text().split("def make_inputs")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "__init__.py").write_text("PRIVATE = 'unchanged'\n")
    write_case(tmp_path, f"from lib.ops import *\ndef make_inputs{case}")
    for name, text in (
        ("a", kernel),
        ("b", kernel.replace("other=0.0))", "other=0.0), mask=at < n)")),
    ):
        (tmp_path / "lib" / "ops.py").write_text(text)
        shell("sweep", "case.py", "--target", "interpreter", "--out", f"{name}.jsonl")
    assert shell("export", "a.jsonl", "b.jsonl", "--names", "main,patch", "--out", "issue")[0] == 0
    text = unfolded((tmp_path / "issue" / "comment.md").read_text())
    assert text.startswith("**The change from `main` to `patch` fixes all 2 failures.")
    assert "+++ b/lib/ops.py" in text and re.search(r"(?m)^\+ .*mask=at < n\)$", text)
    assert "target ==" not in text and text.count("\n") < 50
    stored = xnb.load("issue/results.zip")
    assert not stored.run.modules and "unchanged" not in str(stored.run.header)
    assert "+++ b/lib/ops.py" in comment_of(xnb.load("a.jsonl", "b.jsonl"), tmp_path / "plain")
    assert shell("diff", "a.jsonl", "b.jsonl", "--names", "one")[0] == 2
