"""From a thread to an answer. The threads are model-written, in the form of public ones."""

import ast
import gzip
import io
import json
import os
import pty
import re
import subprocess
import sys
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, made_up

import xnb
from xnb.cli import main
from xnb.targets import catalog
from xnb.targets.target import Target
from xnb.triaging.attempt import Attempt
from xnb.triaging.material import find_scripts
from xnb.triaging.search import nearest_stack

SCRIPT = """import pathlib, torch, triton, triton.language as tl
pathlib.Path("it_ran").touch()
print('''a quote: \"\"\"''')

@triton.jit
def halve(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, at < n) / 2, at < n)

for n in (96, 128):
    x, block = torch.randn(n, device="xpu"), 64
    out = torch.empty_like(x)
    halve[(n // block,)](x, out, n, block)
    print(torch.allclose(out, x / 2))
"""
MISMATCH = "AssertionError: Tensor-likes are not close!\n\nMismatched elements: 32 / 96 (33.3%)"
THREADS = ROOT / "tests" / "threads"
SAMPLE = [ROOT / "data" / "report_sample.txt", ROOT / "data" / "inductor_sample.txt"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def thread(folder, script=SCRIPT, error=MISMATCH):
    text = f"Wrong halves on my B580\n\n  1. ada commented\n\n{textwrap.indent(script, '    ')}\n"
    (folder / "thread.txt").write_text(f"{text}    Output\n\n{error}\n\n  2. bo commented\n")
    return "thread.txt"


@pytest.mark.parametrize(
    "text",
    [
        "Repro:\n\n{}\nError:\n\nTraceback (most recent call last):",
        "```python\n{}```\n\nand then\n\n```\nimport error in torch\n```",
        "{}\nVersions\n\nOS: Windows\n",
        "<pre><code>{}</code></pre>",
        "{}tensor([1., 2.], device='xpu:0')\n",
        "{}\n[someone]\n\nthanks()",
    ],
)
def test_a_script_is_found_without_the_prose_around_it(text):
    assert find_scripts(text.format(SCRIPT)) == [SCRIPT]


KERNEL, _, LAUNCH = SCRIPT.partition("\nfor n")


@pytest.mark.parametrize(
    "text",
    [
        f"```\n{KERNEL}```\nLaunched with:\n```python\nimport torch\nx.shape\nfor n{LAUNCH}```",
        f"{KERNEL}\nE    = (1\n  > 0)\n%env A=1\nfor n{LAUNCH}",
        textwrap.indent(SCRIPT, "> "),
        re.sub(r"(?m)^( |$)", r"... \1", re.sub(r"(?m)^(?=\S)", ">>> ", SCRIPT)),
        SCRIPT[SCRIPT.index("@triton") :],
    ],
    ids=["two blocks", "like a log", "quoted", "console", "no imports"],
)
def test_a_script_is_whole_however_it_was_pasted_or_packed(tmp_path, text):
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("thread.md", text)
        archive.writestr("logs/run.log", MISMATCH)
    result = xnb.triage("all.zip", out="o")
    script = result.scripts[-1].read_text()
    assert result.explanation.matches and ast.parse(script)
    assert all(part in script for part in ("triton.language as tl", "def halve", "allclose"))


def test_attachments_of_one_name_are_all_read():
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("bad/run.log", MISMATCH)
        archive.writestr("good/run.log", "All tests passed.")
        archive.writestr("bad/repro.py", SCRIPT)
        archive.writestr("good/repro.py", SCRIPT.replace("(96, 128)", "(128,)"))
    result = xnb.triage("all.zip", out="o")
    assert result.explanation.matches and len(result.scripts) == 2


def test_a_test_that_cannot_tell_does_not_deny_the_failure(tmp_path):
    file = thread(tmp_path, SCRIPT.replace("(96, 128)", "(128,)"), "Triton Error [ZE]: 0x70000004")
    axes = {"num_warps": 4, "BLOCK": 64}
    result = xnb.triage(file, out="o", trust=True, target="interpreter", axes=axes, repeats=2)
    assert result.reproduced is None and "does not reach" in result.headline
    assert result.sweep.run.header["options"]["repeats"] == 2
    result.explanation = xnb.explain(f"Triton compilation failed: triton_poi_7\n{MISMATCH}")
    result.attempt.explanation = result.explanation
    assert result.reproduced is None and "is not in its code" in result.headline


def test_trust_in_a_file_runs_none_of_its_scripts(tmp_path):
    file = thread(tmp_path)
    assert xnb.triage(file, out="o", trust=[file], kernel=1.0).untrusted
    assert not (tmp_path / "it_ran").exists()


def test_nothing_runs_without_trust(tmp_path, capfd):
    assert main(["triage", thread(tmp_path), *map(str, SAMPLE[1:]), "--out", "o", "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert not (tmp_path / "it_ran").exists() and answer["sweeps"] == []
    assert len(answer["cases"]) == 3 and "--trust" in answer["warnings"][-1]
    assert (tmp_path / answer["scripts"][0]).read_text() == SCRIPT


@pytest.mark.parametrize(("reply", "runs"), [(b"\n", False), (b"yes\n", True)])
def test_a_terminal_is_asked(tmp_path, reply, runs):
    script = "import pathlib, triton\npathlib.Path('it_ran').touch()\n"
    ours, theirs = pty.openpty()
    os.write(ours, reply)
    command = [sys.executable, "-m", "xnb", "triage", thread(tmp_path, script), "--out", "o"]
    assert subprocess.call(command, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL) == 0
    assert b"[y/N]" in os.read(ours, 4000) and (tmp_path / "it_ran").exists() == runs


def test_the_launch_that_fails_is_found_and_swept(tmp_path, capfd):
    options = ["--trust", "--json", "--target", "interpreter", "--axis", "num_warps=4"]
    assert main(["triage", thread(tmp_path), "--out", "o", *options]) == 0
    answer = json.loads(capfd.readouterr().out)  # what the script prints is not in it
    assert answer["reproduced"] and answer["reported"]["target"] == "intel-bmg"
    sweep = xnb.load(*answer["sweeps"])
    assert sweep.cell(BLOCK=64).status == "wrong" and sweep.cell(BLOCK=32).status == "pass"
    assert (
        (tmp_path / "o" / "comment.md").read_text().startswith("**The reported failure reproduces.")
    )


@pytest.mark.long
@pytest.mark.parametrize(
    ("version", "reproduced", "words"), [("3.3.0", False, "BLOCK=64"), ("", None, "no version")]
)
def test_a_failure_of_another_configuration_is_not_the_reported_one(
    tmp_path, version, reproduced, words
):
    error = f"{MISMATCH}\n\nI use Triton {version}"
    file = thread(tmp_path, SCRIPT.replace("(96, 128)", "(192,)"), error)
    result = xnb.triage(file, out="o", trust=True, axes={"BLOCK": [64, 128], "num_warps": 4})
    assert result.sweep.failed and result.reproduced is reproduced
    assert words in result.headline and "Other configurations fail" in result.headline


def test_a_pass_with_another_triton_denies_nothing(tmp_path):
    third = xnb.triage(SAMPLE, out="o").cases[2].stem
    first = "triton_poi_fused__to_copy_unsqueeze_0"
    log = SAMPLE[0].read_text().replace(first, third).replace("triton 3.3.0", "triton 3.99.0")
    (tmp_path / "log").write_text(log)
    axes = {"XBLOCK": 16, "YBLOCK": 4, "num_warps": 4}
    result = xnb.triage("log", SAMPLE[1], out="o", trust=True, axes=axes)
    assert (result.kernel, result.sweep.run.name) == (third, third)
    assert result.sweep.run.header["target"]["name"] == "intel-pvc"
    comment = (tmp_path / "o" / "comment.md").read_text()
    assert comment.startswith("**The reported failure could not be tested. It does not fail with")
    assert "| Triton | 3.99.0 | 3.3.0b1 |" in comment and "3.99.0 could not be had" in comment
    assert "the driver" in comment and "alice" not in comment


@pytest.mark.parametrize(("file", "same"), [("Coalesce.cpp", True), ("Pipeline.cpp", False)])
def test_an_assertion_elsewhere_is_another_failure(file, same):
    line = "python: /triton/lib/{}:12: void run(): Assertion `ok' failed."
    failure = {"status": "compile_error", "cause": "compiler_assertion"}
    sweep = made_up({"n": [1]}, lambda n: failure | {"message": line.format("Coalesce.cpp")})
    assert Attempt("case.py", sweep, {}, xnb.explain(line.format(file))).reproduces == same


@pytest.mark.parametrize(
    ("report", "used"),
    [
        ("It works with Triton 3.4 but fails with 3.5.", ["3.5", "3.4"]),
        ("It works with Triton 3.4 but fails with 3.99.", []),
        ("It works with Triton 3.4.", []),
    ],
)
def test_only_the_versions_that_are_swept_are_installed(report, used, monkeypatch):
    installed = []

    def prepare(name, python, inject, survey, triton=None):
        if triton == "3.99":
            raise xnb.XnbError("Cannot get it.")
        installed.append(triton or "the default")
        return Target(name, "intel-gpu", python, survey, triton=triton)

    monkeypatch.setattr(catalog, "_prepare", prepare)
    explanation = xnb.explain(report)
    assert explanation.reported.works_on == ["3.4"]
    assert nearest_stack("intel-bmg", explanation, None).tritons == installed == used


def test_a_log_alone_ends_on_its_meaning_and_what_to_ask_for(tmp_path):
    log = "I attached dump.zip.\n\nIn /home/zelda/:\nRuntimeError: /data/zelda/a.py: Triton Error [ZE]: 0x78000011\n"
    (tmp_path / "log").write_text(log)
    result = xnb.triage("log", out="o", trust=True)
    comment = (tmp_path / "o" / "comment.md").read_text()
    assert result.sweep is None and "INVALID_KERNEL_NAME" in comment and "`dump.zip`" in comment
    assert "zelda" not in comment


def test_mistakes_are_named():
    for arguments, words in (
        ({"kernel": 9}, "no kernel number 9.*3 is triton_poi"),
        ({"kernel": "nope", "trust": True}, "nope"),
        ({"out": ""}, "name of a folder"),
    ):
        with pytest.raises(xnb.XnbError, match=words):
            xnb.triage(SAMPLE, **{"out": "o"} | arguments)
    with pytest.raises(xnb.XnbError, match="Cannot read the report"):
        xnb.triage("absent.txt", out="o")
    Path("empty.txt").touch()
    with pytest.raises(xnb.XnbError, match="nothing to read"):
        xnb.triage("empty.txt", out="o")


@pytest.mark.parametrize(
    ("name", "reproduced", "words"),
    [
        ("told_in_prose", True, "So does Triton's interpreter"),
        pytest.param("boolean_scan", True, "the kernel is not to blame", marks=pytest.mark.long),
        pytest.param("device_fixture", True, "It still fails on Triton", marks=pytest.mark.long),
    ],
)
def test_the_reporters_own_code_answers(name, reproduced, words):
    result = xnb.triage(THREADS / f"{name}.md", out="o", trust=True, axes=None)
    assert result.reproduced is reproduced and words in result.headline
    assert "configurations pass" not in Path("o/comment.md").read_text()


def test_an_old_interpreter_that_shares_the_fault_accuses_no_kernel():
    """Triton 3.3 adds booleans in one bit, so there the store goes out of bounds."""
    text = (THREADS / "boolean_scan.md").read_text()
    text = text.replace(
        "dst + i, tl.cumsum(keep, 0).to(tl.int32)", "dst + (tl.cumsum(keep, 0) - 1), i"
    )
    Path("thread.md").write_text(text.replace("I get", "it is wrong. I get"))
    result = xnb.triage("thread.md", out="o", trust=True, axes={"num_warps": 4})
    assert result.reproduced and "the kernel is not to blame" in result.headline
    (finding,) = xnb.load("o/results.jsonl").findings
    assert (finding.cause, finding.blame) == ("out_of_bounds", "unknown")


@pytest.mark.parametrize(
    ("prose", "reproduced"),
    [("", None), ("I use Triton 3.3.0.", False), ("It works with 3.4 but fails with 3.5.", None)],
)
def test_a_pass_with_an_old_triton_denies_only_a_report_about_it(prose, reproduced):
    error = "error: 'tt.load' op failed to verify that other matches ptr type"
    explanation = xnb.explain(f"On my B580. {prose}\n\n{error}\n")
    Path("script.py").write_text(SCRIPT.replace("(96, 128)", "(128,)"))
    result = xnb.Triage(explanation, [])
    swept = xnb.sweep("script.py", {"num_warps": 4}, target="intel-cpu", progress=False)
    result.attempt = Attempt("script.py", swept, {}, explanation)
    assert result.reproduced is reproduced


def test_no_step_is_said_to_fail_if_the_report_shows_no_error():
    built = made_up({"n": [1]}, lambda n: "built", name="cuda-sm90", kind="cuda-sm")
    obstacle = Attempt("case.py", built, {}, xnb.explain("Please look at this IR.")).obstacle
    assert "the report shows no known error" in obstacle


def test_the_interpreter_is_not_said_to_build():
    ran = made_up({"n": [1]}, lambda n: "pass", name="interpreter", kind="interpreter")
    obstacle = Attempt("case.py", ran, {}, xnb.explain("Please look at this.")).obstacle
    assert "`interpreter` compiles nothing" in obstacle


def test_code_that_was_skipped_could_not_be_tested():
    """The records are made up, since the CPU runtime refuses this kernel only in most runs."""
    explanation = xnb.explain((THREADS / "never_ran.md").read_text())
    skipped = {"status": "invalid", "message": "The CPU runtime cannot take it."}
    result = xnb.Triage(explanation, [])
    result.attempt = Attempt("script.py", made_up({"n": [1]}, lambda n: skipped), {}, explanation)
    assert result.reproduced is None
    assert "could not be tested" in result.headline and skipped["message"] in result.headline


@pytest.mark.long
def test_the_newest_triton_is_tried_once_it_reproduces():
    text = (THREADS / "bare_version.md").read_text().replace("3.8.0", "3.6.0")
    Path("thread.md").write_text(text)
    result = xnb.triage("thread.md", out="o", trust=True, axes={"num_warps": 4})
    assert result.sweep.run.environment["triton"] == "3.6.0"
    assert result.headline.startswith("The reported failure reproduces. It is fixed in Triton")


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("bare_version", {"versions": {"triton": "3.8.0"}, "target": "cuda-sm90"}),
        ("cuda_with_no_gpu_name", {"vendor": "cuda"}),
        ("environment_variable", {"switches": {"TRITON_F32_DEFAULT": "ieee"}}),
        ("facts_in_prose", {"config": {"num_warps": 4}, "working_config": {"num_warps": 8}}),
        ("told_in_prose", {"got": ["0.78"], "expected": ["1."], "says_wrong": True}),
    ],
)
def test_the_whole_thread_is_read(name, facts):
    reported = xnb.explain((THREADS / f"{name}.md").read_text()).reported.to_json()
    assert {key: reported[key] for key in facts} == facts


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        (
            "facts_in_prose",
            ["`TritonGPUPipeline`", "`num_warps=8` works"],
            ["Whether it", "lowered"],
        ),
        ("uni_sram", ["with standard error"], ["the driver"]),
        ("no_float64", ["triton_poi_fused_add_mul_3", "Avoid float64"], ["would help"]),
        ("model_accuracy", ["`2.11`", "`2.12.0+xpu`", "To find the kernel"], ["A whole script"]),
        ("pytest_allclose", ["**The result differs"], ["no error"]),
        ("private_details", ["run.py"], ["192.0", "gpu-node", "acme", "AcmeLLM", "zorba"]),
    ],
)
def test_a_log_alone_leads_with_its_cause_and_asks_for_little(name, said, unsaid):
    xnb.triage(THREADS / f"{name}.md", out="o")
    comment = Path("o/comment.md").read_text()
    assert [each for each in (*said, *unsaid) if each in comment] == said


def as_tar(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


COMMENTED = f"# 求和\n{SCRIPT}"
WHOLE = f"```python\n{COMMENTED}```\n{MISMATCH}"
CELL = {"cell_type": "code", "source": COMMENTED.splitlines(True), "outputs": [{"text": MISMATCH}]}
MANY = {f"{number:03}.txt": "nothing" for number in range(60)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ipynb", json.dumps({"cells": [CELL]}).encode()),
        ("a.json", json.dumps({"title": "x", "body": "", "comments": [{"body": WHOLE}]}).encode()),
        ("a.md.gz", gzip.compress(WHOLE.encode())),
        ("a.tar", as_tar({"r.py": COMMENTED, "job.err": MISMATCH}, "w")),
        ("a.tar.gz", as_tar(MANY | {"r.py": COMMENTED, "z/FAIL.LOG": MISMATCH})),
        ("gbk.md", WHOLE.encode("gbk")),
        ("utf-16.md", WHOLE.encode("utf-16")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_attachment_gives_the_same(name, content):
    Path(name).write_bytes(content)
    result = xnb.triage(name, out="o")
    assert [script.read_text("utf-8") for script in result.scripts] == [COMMENTED]
    assert [match.cause for match in result.explanation.matches] == ["mismatch"]


def test_nothing_is_dropped_in_silence():
    for name in ("one.log", "two.log"):
        Path(name).write_text("a line\n" * ((9 << 20) // 7))
    with pytest.raises(xnb.XnbError, match=r"With two\.log, .* over 16 MiB"):
        xnb.triage("one.log", "two.log", out="o")
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("run.log", MISMATCH)
        archive.writestr("more.tar.gz", as_tar(MANY))
    assert "more.tar.gz" in xnb.triage("all.zip", out="o").warnings[0]
    Path("cut.tar.gz").write_bytes(as_tar(MANY)[:200])
    with pytest.raises(xnb.XnbError, match="damaged"):
        xnb.triage("cut.tar.gz", out="o")
