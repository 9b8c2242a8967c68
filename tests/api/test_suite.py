"""A folder of tests ends in one table."""

import csv
import json
import shutil

import pytest
from helpers import ROOT

import xnb

TROUBLES = """
import os, time, pytest, torch
from reductions import extremes

def run():
    return extremes(torch.arange(20.0, device="xpu"))

def test_right():
    assert run().tolist() == [0, 19]

def test_wrong():
    assert run().tolist() == [0, 20]

def test_crash():
    if run()[1] == 19:
        os.abort()

def test_hang():
    if run()[1] == 19:
        time.sleep(600)

def test_skipped():
    pytest.skip("not today")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ops").mkdir()
    shutil.copy(ROOT / "tests" / "own_code" / "reductions.py", tmp_path / "ops")
    (tmp_path / "ops" / "test_troubles.py").write_text(TROUBLES)
    (tmp_path / "ops" / "test_broken.py").write_text("import no_such_library")
    return tmp_path / "ops"


def test_a_crash_or_a_hang_costs_one_row_and_the_rest_resumes(folder, shell, tmp_path):
    sweep = ["sweep", folder, "--axis", "num_warps=4", "--target", "interpreter", "--timeout", 8]
    code, out, _ = shell(*sweep, "--out", "r.jsonl", "--check")
    assert code == 1 and "3 of 6 test functions fail. 2 could not be tested." in out
    assert "no_such_library" in out and "not today" in out
    suite = xnb.load(tmp_path / "r.jsonl")
    ends = {name: suite[f"test_{name}"].records[0].status for name in ("right", "crash", "hang")}
    assert ends == {"right": "pass", "crash": "crash", "hang": "timeout"}
    rows = list(csv.DictReader(suite.to_csv().splitlines()))
    assert {"test", "kernel", "verdict", "rule", "cause"} <= {*rows[0]}
    assert rows[-1]["test"].endswith("test_right") and "fails" in rows[0]["verdict"]
    before = (tmp_path / "r.jsonl").read_text()
    assert len(json.loads(shell(*sweep, "--out", "r.jsonl", "--json")[1])) == 6
    assert (tmp_path / "r.jsonl").read_text().count("Fatal") == before.count("Fatal") > 0
    suite.export(tmp_path / "out", run_repro=False)
    assert "test_wrong" in (tmp_path / "out" / "comment.md").read_text().replace("\\", "")


def test_the_table_says_when_xnb_chose_the_axes(folder):
    how = {"target": "interpreter", "args": ["-k", "right or wrong"]}
    chosen = xnb.sweep(folder / "test_troubles.py", **how)
    assert "No axis was given" in str(chosen)
    assert "No axis" not in str(xnb.sweep(folder / "test_troubles.py", {"num_warps": 4}, **how))


def test_check_does_not_pass_a_file_that_could_not_be_collected(folder, shell):
    sweep = ["sweep", "--target", "interpreter", "--axis", "num_warps=4", "--check"]
    chosen = ["--", "-k", "right or skipped"]
    assert shell(*sweep, folder / "test_troubles.py", *chosen)[0] == 0
    code, _, error = shell(*sweep, folder, *chosen)
    assert code == 2 and "The check failed" in error and "no_such_library" in error
