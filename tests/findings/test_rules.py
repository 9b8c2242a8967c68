"""A rule states no coincidence, says what its grid leaves open, and is tested on new cells."""

import json
import random
import time

import pytest
from helpers import made_up, write_case, write_results

import xnb
from xnb.findings.signature import trial_of
from xnb.findings.trials import next_trials
from xnb.model.axes import key_of
from xnb.model.records import Record

pow2 = xnb.pow2


def outcome_of(truth):
    return lambda **config: "wrong" if eval(truth, config) else "pass"


def finding(truth, **axes):
    return made_up(axes, outcome_of(truth)).findings()[0]


def with_trials(sweep, outcome):
    """As diagnose would leave it."""
    while configs := next_trials(sweep.run):
        sweep.run.trials += [trial_of(Record(config, outcome(**config))) for config in configs]
    return xnb.Sweep(sweep.run)


def diagnosed(truth, **axes):
    return with_trials(made_up(axes, outcome_of(truth)), outcome_of(truth))


DTYPES = ["int8", "int16", "float16", "int32"]


@pytest.mark.parametrize(
    ("rule", "axes"),
    [
        (
            "dtype in ('int8', 'int16') and OTHER < 0 and BLOCK / num_warps > 32",
            {"BLOCK": pow2(5, 9), "num_warps": [1, 4], "dtype": DTYPES, "OTHER": [-2, 3]},
        ),
        ("n > BLOCK", {"BLOCK": pow2(8, 11), "n": [1000, 2000]}),
        ("BLOCK_M > BLOCK_N", {"BLOCK_M": pow2(4, 7), "BLOCK_N": pow2(4, 7)}),
        ("src != dst", {"src": DTYPES, "dst": DTYPES}),
        ("n % BLOCK != 0", {"BLOCK": pow2(6, 9), "n": [1000, 1024]}),
        ("n % BLOCK != 0", {"BLOCK": [128], "n": [1000, 1024]}),
        ("n % 16 != 0", {"n": [1000, 1024]}),
        ("BLOCK > 8192 and n > 8192", {"BLOCK": pow2(12, 15), "n": [1000, 100_000]}),
        ("BLOCK * BLOCK / num_warps > 32", {"BLOCK": pow2(3, 6), "num_warps": pow2(0, 3)}),
    ],
)
def test_a_small_grid_gives_the_rule_that_means_something(rule, axes):
    assert finding(rule, **axes).rule == rule


@pytest.mark.parametrize(
    "controls", [None, {"repeats": {"status": "pass"}}, {"repeats": {"status": "flaky"}}]
)
def test_results_that_vary_get_no_rule(controls):
    status = "wrong" if controls else "flaky"
    sweep = made_up({"BLOCK": [128, 256]}, lambda BLOCK: status if BLOCK > 128 else "pass")
    if controls:
        sweep.run.controls[key_of({"BLOCK": 256})] = {"interpreter": {"status": "pass"}} | controls
    (found,) = sweep.findings()
    assert (found.rule, found.varies, next_trials(sweep.run)) == (None, True, [])
    assert sweep.verdict == "1 of 2 configurations fail."


def test_noise_on_a_small_grid_seldom_gives_a_rule():
    chance = random.Random(0)
    axes = {"BLOCK": pow2(6, 9), "num_warps": pow2(0, 3), "n": [1000, 1024]}
    sweeps = (made_up(axes, lambda **_: chance.choice(["wrong", "pass"])) for _ in range(50))
    assert sum(sweep.findings()[0].rule is not None for sweep in sweeps) == 0


def test_three_clauses_in_ten_thousand_cells_take_no_long_search():
    axes = {"BLOCK": pow2(4, 13), "num_warps": pow2(0, 4), "dtype": DTYPES}
    axes |= {"num_stages": [1, 2, 3, 4, 5], "n": list(range(1000, 11_000, 1000))}
    rule = "dtype in ('int8', 'int32') and num_stages >= 3 and BLOCK / num_warps > 64"
    sweep, began = made_up(axes, outcome_of(rule)), time.process_time()
    assert sweep.findings()[0].rule == rule and time.process_time() - began < 5


def test_rules_that_the_grid_cannot_tell_apart_are_named():
    found = finding("BLOCK / num_warps > 32", BLOCK=[32, 4096], num_warps=[1, 4], n=[65536])
    assert (found.rule, found.rivals) == ("BLOCK >= 4096", ["BLOCK / num_warps > 32"])
    assert "also fit the condition `BLOCK / num_warps > 32`" in found.text
    assert found.irrelevant == [] and "do not show whether `num_warps` matters" in found.text
    assert "used only `n=65536`, so it does not show whether `n` matters" in found.text


def test_an_axis_that_never_ran_where_it_fails_is_not_cleared():
    def outcome(BLOCK, dtype):
        return "pass" if BLOCK < 256 else "invalid" if dtype == "int8" else "wrong"

    (found,) = made_up({"BLOCK": pow2(5, 9), "dtype": DTYPES}, outcome).findings()
    assert found.irrelevant == [] and "do not show whether `dtype` matters" in found.text


@pytest.mark.parametrize(
    ("truth", "axes"),
    [
        ("n % BLOCK != 0", {"BLOCK": pow2(6, 12), "n": [1024]}),
        ("n > BLOCK", {"BLOCK": pow2(7, 12), "n": [1000]}),
        ("BLOCK >= 16384", {"BLOCK": [1024, 8192, 32768], "n": [65536]}),
    ],
)
def test_new_cells_correct_a_coincidence(truth, axes):
    first = finding(truth, **axes).rule
    (found,) = diagnosed(truth, **axes).findings()
    assert first != found.rule == truth and f"The sweep alone suggested `{first}`" in found.text


def test_new_cells_rule_out_a_rival_and_so_allow_the_cap():
    axes = {"BLOCK": pow2(6, 12), "n": [1024]}
    assert made_up(axes, outcome_of("BLOCK >= 2048")).recommend().safe[0]["largest_safe"] is None
    sweep = diagnosed("BLOCK >= 2048", **axes)
    assert sweep.findings()[0].rivals == [] and "also held for" in sweep.findings()[0].text
    assert sweep.recommend().safe[0]["largest_safe"] == 1024


def test_a_rule_that_new_cells_break_says_so():
    axes = {"BLOCK": pow2(5, 8), "num_warps": [1, 2], "n": [4096]}
    truth = outcome_of("BLOCK / num_warps > 32")
    sweep = with_trials(
        made_up(axes, truth), lambda **c: "pass" if truth(**c) == "wrong" else "wrong"
    )
    assert "in this sweep only" in sweep.findings()[0].headline
    assert "does not hold outside this sweep" in sweep.findings()[0].text


def test_new_cells_keep_to_what_the_case_may_rely_on():
    sweep = diagnosed("BLOCK >= 256 and n >= 1024", BLOCK=pow2(6, 9), n=[512, 1024, 1536])
    configs = [trial["config"] for trial in sweep.run.trials]
    assert configs and all(config["n"] % config["BLOCK"] == 0 for config in configs)


def test_refused_slow_and_hanging_cells_bound_the_test():
    axes = {"BLOCK": pow2(5, 9), "num_warps": pow2(0, 3), "n": [4096]}
    truth = outcome_of("BLOCK / num_warps > 32")
    refused = with_trials(made_up(axes, truth), lambda **_: "invalid")
    assert len(refused.run.trials) == 8 and "also held" not in refused.findings()[0].text
    assert len(with_trials(made_up(axes, truth), lambda **_: "timeout").run.trials) == 3
    slow = made_up(axes, lambda **c: {"status": truth(**c), "metrics": {"cell_s": 30}})
    assert next_trials(slow.run) == next_trials(xnb.recorded("cuda-zero_step_hang").run) == []


def test_an_export_keeps_the_trials_and_a_damaged_one_is_refused(tmp_path):
    sweep = diagnosed("n > BLOCK", BLOCK=pow2(7, 12), n=[1000])
    sweep.save(tmp_path / "public.jsonl")
    assert xnb.load(tmp_path / "public.jsonl").findings()[0].rule == "n > BLOCK"
    del sweep.run.trials[0]["config"]["n"]
    with pytest.raises(xnb.XnbError, match="its axes are not the header's"):
        xnb.load(write_results(sweep, tmp_path / "damaged.jsonl"))


def test_a_diagnosed_sweep_from_elsewhere_still_needs_no_toolchain(tmp_path, capsys):
    file = write_results(xnb.recorded("cuda-running_total_miscompile"), tmp_path / "theirs.jsonl")
    assert xnb.load(file).diagnose().findings()[0].blame == "compiler"
    assert "not tested on new configurations" in capsys.readouterr().err


CASE = """
import pathlib, torch
SPACE, SIZES = {"BLOCK": [512, 1024]}, [8704]
def make_inputs(n, device):
    return torch.tensor(n)
def launch(n, BLOCK):
    with open(pathlib.Path(HERE, ".error")) as file:  # hidden, so that xnb does not watch it
        error = int(file.read())
    if error < 0:
        raise RuntimeError("another failure")
    return n + error * (n % BLOCK != 0)
def reference(n):
    return n
"""


def test_diagnose_stores_trials_aside_and_a_rerun_keeps_the_diagnosis(tmp_path):
    hidden = tmp_path / ".hidden"
    hidden.mkdir()
    (hidden / ".error").write_text("1")
    case, out = write_case(tmp_path, f"HERE = {str(hidden)!r}{CASE}"), tmp_path / "out.jsonl"
    sweep = xnb.sweep(case, target="interpreter", out=out)
    assert sweep.findings()[0].rule == "BLOCK >= 1024"
    diagnosis = sweep.diagnose().findings()
    assert diagnosis[0].rule == "n % BLOCK != 0" and "No checks" not in diagnosis[0].text
    assert (len(sweep), sweep.axes) == (2, {"BLOCK": [512, 1024], "n": [8704]})
    written = out.read_text()
    assert xnb.sweep(case, target="interpreter", out=out).diagnose().findings() == diagnosis
    assert out.read_text() == written
    kinds = {json.loads(line)["kind"] for line in written.splitlines()}
    assert kinds == {"header", "plan", "cell", "controls", "trials"}

    sweep.rerun(BLOCK=1024)
    assert sweep.findings() == xnb.load(out).findings() == diagnosis
    (hidden / ".error").write_text("-1")
    status = sweep.rerun(BLOCK=1024).status
    (controls,) = xnb.load(out).run.controls.values()
    assert controls["repeats"]["status"] == status != "wrong"

    anew = xnb.sweep(case, target="interpreter", out=out, again=True).run
    assert (anew.controls, anew.trials) == ({}, [])
