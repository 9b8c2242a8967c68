"""What users see of an isolation: the sentences, the comment, the zip and the stored line."""

import json
import zipfile

import pytest
from helpers import made_up, write_results

import xnb
from xnb.findings.isolated import isolated_findings, isolation_of
from xnb.model.axes import key_of
from xnb.store.join import split
from xnb.store.lines import lines_of
from xnb.views.explorer.widget import Explorer


def isolated_json(run):
    return [each.to_json() for each in isolated_findings(run)]


ORIGINAL = """import triton
@triton.jit
def kernel(src, dst, BLOCK):
    unused = 1
    tl.store(dst, tl.load(src))
"""
SMALL = """import triton
@triton.jit
def kernel(dst, BLOCK):
    tl.store(dst, 0)  # line 5
"""
CRASH = {
    "kernel": "kernel",
    "status": "compile_error",
    "phase": "compile",
    "stage": "ttgir",
    "message": "boom",
}
CONTROLS = {
    name: {"status": status, "message": "", "max_abs_error": 0, "seconds": 0}
    for name, status in (("interpreter", "pass"), ("repeats", "compile_error"))
}
PASS = {"name": "coalesce", "kind": "pass", "status": "built", "before": "a\nb", "after": "a\nc"}
SWITCH = {"name": "NO_OPT=1", "kind": "switch", "status": "built"}


def crashing(source, blocks=(1, 2, 4), outcome=None, **target):
    outcome = outcome or (lambda BLOCK: CRASH if BLOCK > 1 else "built")
    sweep = made_up({"BLOCK": list(blocks)}, outcome, source=source, **target)
    sweep.run.controls = {key: CONTROLS for key, r in sweep.run.cells.items() if r.failed}
    return sweep


def isolate(sweep, small=None, cures=(), start=4, shrinking=None, **more):
    record = sweep.cell(BLOCK=start)
    sweep.run.isolations[key_of(record.config)] = {
        "config": record.config,
        "status": record.status,
        "cause": record.cause,
        "blame": "compiler",
        "small": list(lines_of((small or crashing(SMALL)).run)),
        "failing": {"BLOCK": 2},
        "passing": {"BLOCK": 1},
        "shrinking": {
            "original": ORIGINAL,
            "kept_lines": [5],
            "offending_line": None,
            "statements_before": 2,
            "statements_after": 1,
            "candidates": 3,
            "seconds": 1.0,
            "note": "",
        }
        | (shrinking or {}),
        "passes": {
            "cures": list(cures),
            "tried": ["cse", *(cure["name"] for cure in cures)],
            "undecided": [],
            "complete": True,
            "note": "",
        },
    } | more
    return sweep


def text_of(sweep):
    (isolated,) = isolated_json(sweep.run)
    return isolated["text"]


def exported(sweep, folder):
    sweep.export(folder, run_repro=False)
    with zipfile.ZipFile(folder / "results.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    return (folder / "comment.md").read_text(), files


def test_an_isolation_belongs_to_its_finding_while_its_start_fails_as_it_did():
    outcomes = {1: "timeout", 2: CRASH, 4: CRASH}
    sweep = isolate(crashing(ORIGINAL, outcome=lambda BLOCK: outcomes[BLOCK]))
    assert [bool(isolation_of(sweep.run, each)) for each in sweep.findings()] == [True, False]
    for status in ("timeout", "built"):
        sweep.cell(BLOCK=4).status = status
        assert isolated_json(sweep.run) == []


@pytest.mark.parametrize(
    ("original", "said", "is_workaround"),
    [
        ({"original": "built"}, "also builds", True),
        ({"original": "compile_error"}, "still fails", False),
        ({}, "was not tested", False),
    ],
)
def test_a_switch_is_a_workaround_only_if_it_helped_the_original(original, said, is_workaround):
    text = text_of(isolate(crashing(ORIGINAL), cures=[PASS, SWITCH | original]))
    assert "needs the pass `coalesce`: without it, the small kernel builds" in text
    assert "may only expose" in text and f"The original kernel {said} with it." in text
    assert ("Set the environment variable `NO_OPT=1`" in text) == is_workaround
    assert "kernel passes" not in text and "versions of Triton were not tested" in text


def test_the_compiler_is_accused_only_by_the_findings_blame():
    sweep = crashing(ORIGINAL)
    sweep.run.controls = {}
    text = text_of(isolate(sweep, cures=[PASS], stopped="time"))
    assert "The cause is not known. That cause is the original kernel's." in text
    assert "does not show a fault of the compiler" in text and "time ran out" in text
    assert "Likely cause: the compiler" not in text


def test_an_injected_fault_stays_simulated(tmp_path):
    small, sweep = (crashing(source, inject="drop-sum-lanes") for source in (SMALL, ORIGINAL))
    assert exported(isolate(sweep, small), tmp_path)[0].startswith("**SIMULATED: ")


def test_the_display_marks_the_original_and_shows_the_pass():
    sweep = isolate(crashing(ORIGINAL), cures=[PASS], shrinking={"offending_line": 4})
    for shown in (repr(sweep), Explorer(sweep).isolated.value):
        assert "# line 5" in shown and "! 4      unused = 1" in shown and "+ 5      tl.st" in shown
    assert sweep.pass_diff().endswith("-b\n+c")
    with pytest.raises(xnb.XnbError, match="Did you mean 'coalesce'"):
        sweep.pass_diff("coalesc")
    with pytest.raises(xnb.XnbError, match="isolate"):
        crashing(ORIGINAL).pass_diff()


def test_the_comment_leads_with_the_small_kernel_and_all_is_scrubbed(tmp_path):
    private = "/home/zelda/work"
    small = crashing(f"{SMALL}# by zelda\n", python=f"{private}/python")
    never_returned = {"name": "../up", "kind": "pass", "status": "built", "before": "input"}
    cures = [PASS | {"before": f'loc("{private}")\n```\n@all'}, never_returned]
    shrinking = {"original": f"{ORIGINAL}# zelda's\n", "note": "Ask zelda. <b>@all</b>"}
    sweep = isolate(crashing(ORIGINAL), small, cures, shrinking=shrinking)
    comment, files = exported(sweep, tmp_path / "out")
    assert comment.startswith("**`kernel` does not compile on `cuda` when `BLOCK >= 2`")
    assert comment.index("# line 5") < comment.index("`coalesce`") < comment.index("<details>")
    assert "unused" not in files["repro_small.py"] and "import xnb" not in files["repro_small.py"]
    assert files["small/passes/1_coalesce.after.mlir"] == "a\nc"
    assert files["small/passes/2__._up.before.mlir"] == "input"
    assert files["small/case.py"].startswith(SMALL)
    sweep.save(tmp_path / "saved.jsonl")
    assert "zelda" not in "".join(
        [comment, *files.values(), (tmp_path / "saved.jsonl").read_text()]
    )
    assert "coalesce" in text_of(xnb.load(tmp_path / "out" / "results.zip"))


def test_the_comment_names_the_pass_also_if_a_scripts_kernel_did_not_shrink(tmp_path):
    sweep = isolate(crashing(ORIGINAL), cures=[PASS], shrinking={"statements_after": 2})
    sweep.run.header["case"]["program"] = {"kind": "script", "file": "mine.py"}
    assert "It goes away without the pass `coalesce`." in exported(sweep, tmp_path)[0]


def test_many_large_isolations_fit_in_a_comment(tmp_path):
    sweep = crashing(ORIGINAL, range(12), lambda BLOCK: CRASH | {"cause": f"cause_{BLOCK}"})
    small = crashing(SMALL + f"    a = {'9' * 80}\n" * 200)
    for start in range(12):
        isolate(sweep, small, [PASS], start)
    comment, files = exported(sweep, tmp_path)
    assert len(comment) <= 65_536 and "# line 5" in comment and comment.count("\n") <= 150
    assert "repro_small_12.py" in files and "small_12/case.py" in files


def test_joined_sweeps_keep_each_isolation_with_its_own_part(tmp_path):
    fixed = crashing(ORIGINAL + "# fixed\n", outcome=lambda BLOCK: "built")
    both = xnb.diff(fixed, isolate(crashing(ORIGINAL))).both
    assert [list(part.isolations) for part in split(both.run).values()] == [[], [(("BLOCK", 4),)]]
    assert "`repro_small.py` in results.zip" in exported(both, tmp_path)[0]
    (isolated,) = isolated_json(xnb.load(tmp_path / "results.zip").run)
    assert (isolated["config"], isolated["small_config"]) == (
        {"target": "after", "BLOCK": 4},
        {"BLOCK": 2},
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda isolation: isolation.update(small=[]),
        lambda isolation: isolation.update(failing={}),
        lambda isolation: isolation.update(passing={"BLOCK": 99}),
        lambda isolation: isolation["small"].append({}),
        lambda isolation: isolation["small"][-1].pop("config"),
        lambda isolation: isolation["shrinking"].update(kept_lines=[99]),
        lambda isolation: isolation["shrinking"].update(offending_line=0),
        lambda isolation: isolation["passes"]["cures"].append({"name": "cse"}),
    ],
)
def test_a_damaged_isolation_is_refused_on_loading(damage, tmp_path):
    file = write_results(isolate(crashing(ORIGINAL)), tmp_path / "results.jsonl")
    *lines, last = map(json.loads, file.read_text().splitlines())
    damage(last["isolation"])
    file.write_text("".join(json.dumps(line) + "\n" for line in [*lines, last]))
    with pytest.raises(xnb.XnbError, match=f"Line {len(lines) + 1} .* is damaged"):
        xnb.load(file)
