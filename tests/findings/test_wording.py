"""Findings make sense to a reader who has never seen xnb, and claim only what was measured."""

import re

import pytest
from helpers import made_up

import xnb
from xnb.findings import groups
from xnb.findings.recommend import safe_settings
from xnb.model.axes import key_of

JARGON = re.compile(
    r"\b(cells?|controls?|oracle|digest|edges?|trials?|stand-in|stands in|grid|blame|is good"
    r"|out_of_resources|compile_error|runtime_error|largest_safe|first_failing)\b",
    re.IGNORECASE,
)


@pytest.mark.parametrize("name", [name for name in xnb.recorded() if "checkup" not in name])
def test_recorded_sweeps_are_described_without_jargon(name):
    sweep = xnb.recorded(name)
    run, findings = sweep.run, sweep.findings()
    texts = [sweep.verdict, str(findings), groups.provenance(run), str(sweep.recommend())]
    texts += groups.caveats(run) + [safe_settings(run, finding) for finding in findings]
    assert JARGON.findall("\n".join(texts)) == []


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        (["wrong", "crash", "pass"], "2 of 3 configurations fail."),
        (["pass", "pass", None], "All 2 configurations pass. 1 more was not measured."),
        (["pass", "built"], "All 2 configurations compile. Some were not run."),
        (["built"], "The only configuration compiles. It was not run."),
        (["wrong", "invalid"], "The only configuration fails. 1 more was skipped."),
        (["invalid", "invalid"], "No configuration could be tested. 2 were skipped."),
    ],
)
def test_the_verdict(statuses, verdict):
    assert made_up({"n": list(range(len(statuses)))}, lambda n: statuses[n]).verdict == verdict


@pytest.mark.parametrize(("status", "verb"), [("pass", "passes"), ("built", "compiles")])
def test_what_was_only_compiled_is_not_said_to_pass(status, verb):
    sweep = made_up({"n": [1, 64, 65, 128]}, lambda n: "compile_error" if n > 64 else status)
    (finding,) = sweep.findings()
    assert finding.headline == "Compilation fails in 2 of 4 configurations, where `n >= 65`."
    assert f"64 {verb}, and 65 fails." in finding.text


@pytest.mark.parametrize("repeats", [{}, {"repeats": {"status": "wrong"}}])
def test_each_check_that_ran_is_one_item(repeats):
    sweep = made_up({"n": [1]}, lambda n: "wrong")
    sweep.run.controls[key_of({"n": 1})] = {"interpreter": {"status": "pass"}} | repeats
    checks = [item for item in sweep.findings()[0].evidence if item.startswith("Checked")]
    assert len(checks) == 3 + len(repeats)
    assert "undefined" not in " ".join(checks)  # this trace did not look for it


def test_an_output_of_the_wrong_shape_is_not_called_a_broadcast_error():
    sweep = made_up({"n": [1]}, lambda n: {"status": "wrong", "cause": "shape_mismatch"})
    assert "broadcast" not in sweep.findings()[0].text


def test_skipped_configurations_are_counted_with_their_reason():
    skipped = {"status": "invalid", "cause": "ruled_out", "message": "n is odd"}
    run = made_up({"n": [1, 2, 3]}, lambda n: skipped if n % 2 else "pass").run
    assert groups.caveats(run) == [
        "2 configurations were skipped. The reason for the first is: `n is odd`"
    ]
