"""What xnb writes for fixed inputs stays as it is in snapshots/.

After a change that is meant, run this file with XNB_NEW_SNAPSHOTS=1 and read the diff.
"""

import hashlib
import json
import os
import re

import pytest
from helpers import ROOT

import xnb

TESTS = ROOT / "tests"
HUNTS = ROOT / "data" / "hunts"
RESULTS = {name: ROOT / "data" / "sweeps" / f"{name}.jsonl" for name in xnb.recorded()}
RESULTS |= {
    f"hunt-{file.parts[-3]}-{file.parts[-2]}": file for file in HUNTS.glob("*/*/results.zip")
}
RESULTS["format-1"] = TESTS / "results" / "format-1.jsonl"
# Drawing takes seconds, so one sweep of each kind is exported.
EXPORTED = [
    "cuda-checkup",
    "cuda-illegal_access",
    "cuda-masked-load",
    "cuda-sm90-triton-versions",
    "cuda-unmasked_tail",
    "cuda-zero_step_hang",
    "intel-bmg-register-spill",
    "intel-cpu-running_total_miscompile",
    "hunt-intel-cpu-fault_2",
    "hunt-intel-cpu-fault_7",
]


@pytest.fixture
def same(tmp_path):
    def check(name, *parts):
        text = "\n\n".join(parts).replace(str(tmp_path), "TMP").replace(str(ROOT), "ROOT") + "\n"
        file = TESTS / "snapshots" / f"{name}.txt"
        if os.environ.get("XNB_NEW_SNAPSHOTS"):
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)
        assert text == file.read_text()

    return check


def as_json(value):
    """Each configuration's record is in the results file already, so its hash is enough."""
    if isinstance(value, list):
        return "\n".join(map(as_json, value))
    lines = []
    for key, held in value.items():
        text = json.dumps(held, sort_keys=True)
        lines.append(
            f"{key}: {hashlib.sha256(text.encode()).hexdigest() if key == 'cells' else text}"
        )
    return "\n".join(lines)


def files_in(folder, *patterns):
    found = sorted(file for pattern in patterns for file in folder.rglob(pattern))
    assert found
    return [f"=== {file.relative_to(folder)}\n{file.read_text()}" for file in found]


@pytest.mark.parametrize("name", sorted(RESULTS))
def test_results(name, same):
    loaded = xnb.load(RESULTS[name])
    same(f"results/{name}", repr(loaded), as_json(loaded.to_json()))


@pytest.mark.parametrize("name", EXPORTED)
def test_comments(name, same, tmp_path):
    xnb.load(RESULTS[name]).export(tmp_path, run_repro=False)
    same(f"comments/{name}", *files_in(tmp_path, "comment.md", "repro.py"))


def test_a_diff(same, tmp_path):
    diff = xnb.diff(RESULTS["cuda-sm90-old-triton"], RESULTS["cuda-sm90-new-triton"])
    diff.export(tmp_path)
    same("comments/diff", repr(diff), as_json(diff.to_json()), *files_in(tmp_path, "comment.md"))


@pytest.mark.parametrize("target", ["cuda", "intel-cpu"])
def test_hunts(target, same, monkeypatch):
    monkeypatch.chdir(HUNTS)
    hunt = xnb.Hunt(target)
    same(f"results/hunt-{target}", repr(hunt), as_json(hunt.to_json()))


def test_logs(same):
    logs = sorted((TESTS / "reports").iterdir()) + sorted((TESTS / "threads").iterdir())
    logs.remove(TESTS / "reports" / "README.md")
    explained = {log.name: xnb.explain(log.read_text(errors="replace")) for log in logs}
    same("logs", *(f"=== {name}\n{each!r}" for name, each in explained.items()))


@pytest.mark.parametrize("name", ["matmul_drops_tail", "row_variance", "transpose_unmasked"])
def test_captured_cases(name, same, shell, tmp_path):
    script = (TESTS / "own_code" / f"{name}.py").read_text()
    (tmp_path / "script.py").write_text(f"import torch; torch.manual_seed(0)\n{script}")
    shell("capture", "script.py", "--out", "cases")
    cases = files_in(tmp_path / "cases", "*.py")
    same(f"cases/{name}", *(re.sub(r"(?m)^\S{100,}\n", "", case) for case in cases))  # no data


@pytest.mark.parametrize(
    "name",
    ["inductor/reductions_2.11.txt", "inductor/inductor_style_row_max.txt", "ir/row_peak.ttir"],
)
def test_imported_cases(name, same, tmp_path):
    xnb.import_cases(TESTS / name, tmp_path)
    same(f"cases/{name.partition('/')[2]}", *files_in(tmp_path, "*.py"))
