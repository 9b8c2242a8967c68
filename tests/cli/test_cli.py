import csv
import json
import os
import pty
import struct
import subprocess
import sys

import pytest
from helpers import CASES, ROOT, made_up, write_case, write_results

import xnb

TAIL = CASES / "unmasked_tail.py"
ON = ("--target", "interpreter")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("sweep", "missing.py"), "There is no file at"),
        (("sweep", "syntax.py"), "line 1 has a syntax error"),
        (("sweep", "partial.py"), "has no function launch"),
        (("sweep", "broken.py", *ON), "No module named 'nowhere' (broken.py, line 1)"),
        (("sweep", TAIL, "--target", "intel-bgm"), "Did you mean 'intel-bmg'?"),
        (("sweep", TAIL, "--axis", "BLOCK="), "The axis BLOCK is empty"),
        (("sweep", TAIL, "--axis", "BLOCK"), "NAME=V1,V2"),
        (
            ("sweep", TAIL, *ON, "--axis", "BLOKC=64"),
            "takes no axis 'BLOKC' on interpreter. Did you mean 'BLOCK'?",
        ),
        (("sweep", TAIL, "--jobs", "0"), "jobs must be a whole number above 0"),
        (("sweep", TAIL, "--python", "nowhere"), "no Python at nowhere"),
        (("sweep", TAIL, "--inject", "drop-lanes"), "Did you mean 'drop-sum-lanes'?"),
        (("sweep", TAIL, *ON, "--refine", "m"), "no axis 'm'"),
        (("sweep", TAIL, *(f"--axis={name}=1..2**60" for name in "abc")), "226,981 configurations"),
        (("probe", "sum-lane"), "Did you mean 'sum-lanes'?"),
        (("sweep", TAIL, *ON, "--out", "/"), "/ is not a file"),
        (("sweep", TAIL, *ON, "--out", "~nouser/x"), "unknown user"),
        (("sweep", "~nouser/x.py"), "unknown user"),
        (("show", "~nouser/x"), "unknown user"),
        (("init", "~nouser/x"), "unknown user"),
        (("show", "syntax.py"), "not an xnb results file"),
    ],
)
def test_bad_usage_gets_one_line_and_starts_no_sweep(words, message, shell, tmp_path):
    write_case(tmp_path, "def launch(:", "syntax.py")
    write_case(tmp_path, "def make_inputs(n, device): pass", "partial.py")
    write_case(tmp_path, "import nowhere\n" + TAIL.read_text(), "broken.py")
    code, out, error = shell(*words)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not list(tmp_path.glob("*.jsonl"))


def test_sweep_show_and_check(shell):
    words = ("sweep", TAIL, *ON, "--axis", "BLOCK=512,1024", "--axis", "n=8704")
    code, out, _ = shell(*words)
    assert code == 0 and "2 of 4 configurations fail" in out and "✓     ✗" in out
    assert shell(*words, "--check")[0] == 1
    shown = json.loads(shell("show", "unmasked_tail.jsonl", "--json")[1])
    assert shown["cells"][0]["config"] == {"BLOCK": 512, "num_warps": 1, "n": 8704}
    assert [cell["status"] for cell in shown["cells"]] == ["pass", "pass", "wrong", "wrong"]
    assert shown["findings"][0]["rule"] == "BLOCK >= 1024"
    assert "1,536" in shell("show", "unmasked_tail.jsonl", "--metric", "max_abs_error")[1]


def test_a_case_that_cannot_be_swept_stops_no_other(shell, tmp_path):
    words = ("sweep", "missing.py", TAIL, *ON, "--axis", "BLOCK=512", "--axis", "n=512", "--json")
    code, out, error = shell(*words)
    assert code == 2 and "xnb: missing.py: There is no file" in error
    assert [each["case"] for each in json.loads(out)] == ["unmasked_tail"]
    assert shell("sweep", "missing.py", "gone.py", "--json")[:2] == (2, "[]\n")


def test_every_intel_gpu_is_one_target(shell, monkeypatch):
    monkeypatch.setattr("xnb.api.sweeping.INTEL_GPUS", ["pvc", "bmg"])
    axes = ("--axis", "BLOCK=64", "--axis", "num_warps=4", "--axis", "n=512")
    assert shell("sweep", TAIL, "--target", "intel-gpus", "--diagnose", *axes)[0] == 0
    assert list(xnb.load("unmasked_tail.jsonl").df.target) == ["intel-pvc", "intel-bmg"]


def test_a_terminal_gets_a_progress_bar(tmp_path):
    import fcntl
    import termios

    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-m", "xnb", "probe", "float64", *ON, "--jobs", "1"]
    subprocess.run(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert "0/2" in os.read(ours, 9999).decode()


def test_csv_holds_no_formula(shell, tmp_path):
    sweep = made_up(
        {"x": ["=1+1", "@SUM(A1)", -3]}, lambda x: {"status": "crash", "message": '+cmd,\n"x'}
    )
    out = shell("show", write_results(sweep, tmp_path / "out.jsonl"), "--csv")[1]
    rows = list(csv.DictReader(out.splitlines(True)))
    assert [row["x"] for row in rows] == ["-3", "'=1+1", "'@SUM(A1)"]
    assert rows[0]["message"] == "'+cmd,\n\"x"


def test_an_exported_zip_opens_and_is_never_written_to(shell, tmp_path):
    file = write_results(made_up({"n": [1, 2]}, lambda n: "pass"), tmp_path / "out.jsonl")
    shell("export", file, "--out", "issue")
    assert shell("show", "issue/results.zip") == shell("show", file)
    assert xnb.load("issue/results.zip").path is None
    (tmp_path / "cut.zip").write_bytes((tmp_path / "issue" / "results.zip").read_bytes()[:99])
    code, _, error = shell("show", "cut.zip")
    assert code == 2 and "no readable results.jsonl" in error


def test_a_file_with_only_a_header_is_not_exported(shell, tmp_path):
    file = write_results(made_up({"n": [1]}, lambda n: "pass"), tmp_path / "out.jsonl")
    file.write_text(file.read_text().splitlines()[0])
    code, _, error = shell("export", file, "--out", "issue")
    assert (code, error.count("\n")) == (2, 1) and "no measured configuration" in error
    assert "No configuration could be tested" in shell("show", file)[1]


def test_init_keeps_edited_notebooks(shell, tmp_path):
    shell("init", "work")
    (tmp_path / "work" / "tour.ipynb").write_text("mine")
    assert "kept" in shell("init", "work")[1]
    assert (tmp_path / "work" / "tour.ipynb").read_text() == "mine"
    assert len(list((tmp_path / "work").iterdir())) == len(list(ROOT.glob("notebooks/*.ipynb")))


def test_explain(shell):
    out = shell("explain", ROOT / "tests" / "reports" / "scratch_overflow.txt", "--json")[1]
    assert [match["cause"] for match in json.loads(out)["matches"]] == ["scratch_overflow"]


def test_check_does_not_pass_when_no_cell_was_judged(shell, tmp_path):
    typo = {"status": "invalid", "message": "NameError: name 'troch' is not defined"}
    sweep = made_up({"n": [1, 2]}, lambda n: typo)
    file = write_results(sweep, tmp_path / "out.jsonl")
    code, _, error = shell("show", file, "--check")
    assert code == 2 and "no configuration could be tested" in error and "troch" in error
    assert shell("show", file)[0] == 0
    sweep.run.header["probe"] = {"skipped": []}
    for result in (sweep, xnb.Checkup([sweep]), made_up({"n": [1]}, lambda n: "wrong")):
        with pytest.raises(xnb.XnbError, match="The check failed"):
            result.check()
    partly = made_up({"n": [1, 2]}, lambda n: typo if n == 1 else "built")
    assert shell("show", write_results(partly, file), "--check")[0] == 0
