"""Advice is given only where the records show that it is true."""

import dataclasses

import pytest
from helpers import made_up

import xnb
from xnb.findings.recommend import safe_settings
from xnb.model.axes import key_of

AXES = {"BLOCK": [64, 128, 256, 512], "n": [1024, 4096]}


def advice(sweep):
    return safe_settings(sweep.run, sweep.findings()[0])


def safe_tiles(sweep):
    return [row["largest_safe"] for row in sweep.recommend().safe]


def large_tiles_fail(BLOCK, n):
    return "wrong" if BLOCK >= 256 else "pass"


def test_a_true_cap_is_given_with_its_evidence():
    assert advice(made_up(AXES, large_tiles_fail)) == "Use `BLOCK <= 128`."
    text = advice(xnb.recorded("intel-bmg-register-spill"))
    assert text.startswith("Use `TILE <= 16384` at `num_warps=4`, or `TILE <= 32768` at")
    assert text.endswith("or `num_warps=32`, every tested `TILE` compiled.")


def test_the_cap_is_on_the_tile_that_the_rule_is_about():
    axes = {"BLOCK_M": [16, 32, 64, 128], "BLOCK_K": [16, 32, 64], "n": [256]}
    sweep = made_up(axes, lambda BLOCK_K, **_: "wrong" if BLOCK_K > 32 else "pass")
    assert advice(sweep) == "Use `BLOCK_K <= 32`."


def test_no_cap_for_a_missing_mask():
    axes = {"BLOCK": [64, 128, 256, 512], "n": [1024, 1152, 1280]}
    sweep = made_up(axes, lambda BLOCK, n: "wrong" if n % BLOCK else "pass")
    assert (advice(sweep), safe_tiles(sweep)) == ("", [None])
    assert "other sizes may fail with any tile" in str(sweep.recommend())


def test_no_cap_when_only_the_partial_tile_is_wrong():
    sweep = made_up(AXES | {"n": [1000]}, large_tiles_fail)
    in_the_tail = dataclasses.replace(sweep.findings()[0], patterns=["tail_tile"])
    assert advice(sweep) and safe_settings(sweep.run, in_the_tail) == ""


@pytest.mark.parametrize(
    "controls",
    [
        {"interpreter": {"status": "wrong", "facts": {"out_of_bounds": True}}},
        {"interpreter": {"status": "pass"}, "repeats": {"status": "pass"}},
    ],
)
def test_no_cap_for_the_kernels_fault_or_for_chance(controls):
    sweep = made_up(AXES, large_tiles_fail)
    sweep.run.controls[key_of({"BLOCK": 256, "n": 1024})] = controls
    assert (advice(sweep), safe_tiles(sweep)) == ("", [None])


@pytest.mark.parametrize("size", ["n", "rows"])
def test_no_cap_on_the_size_of_the_problem(size):
    sweep = made_up({size: [10, 20, 30]}, lambda **c: "wrong" if c[size] > 10 else "pass")
    sweep.run.header["case"]["input_axes"] = [size]
    assert (advice(sweep), sweep.recommend().tile) == ("", None)


@pytest.mark.parametrize("instead", [None, "invalid", "built"])
def test_a_tile_is_safe_only_if_it_ran_at_the_failing_size(instead):
    def outcome(BLOCK, n):
        if n == 1024 or BLOCK == 64:
            return "pass"
        return instead if BLOCK == 128 else "wrong"

    sweep = made_up(AXES, outcome)
    assert safe_tiles(sweep) == [64] and "BLOCK <= 64" in advice(sweep)


def test_a_stall_does_not_take_the_cap_away():
    def outcome(BLOCK, n):
        return "timeout" if (BLOCK, n) == (512, 1024) else large_tiles_fail(BLOCK, n)

    sweep = made_up(AXES, outcome)
    passes = {"status": "pass"}
    sweep.run.controls[key_of({"BLOCK": 512, "n": 1024})] = {
        "interpreter": passes,
        "repeats": passes,
    }
    assert "BLOCK <= 128" in advice(sweep)


@pytest.mark.parametrize(("n", "warns"), [(1152, True), (1024, False)])
def test_a_probes_safe_range_warns_of_a_tail(n, warns):
    sweep = made_up(AXES | {"n": [n]}, large_tiles_fail)
    sweep.run.header["probe"] = {"faults": [{"id": "x", "title": "x"}]}
    (check,) = sweep.faults()
    assert check.safe_range == "`BLOCK <= 128`" and ("is partial" in check.note) == warns


def test_a_percent_sign_in_a_value_is_no_remainder():
    def outcome(BLOCK, n, op):
        return large_tiles_fail(BLOCK, n) if op == "a % b" else "pass"

    sweep = made_up(AXES | {"op": ["a % b", "a + b"]}, outcome)
    assert "a % b" in sweep.findings()[0].rule and safe_tiles(sweep) == [128, 512]


@pytest.mark.parametrize(
    ("rule", "is_capped"), [("n < BLOCK", False), ("n <= BLOCK", False), ("n > BLOCK", True)]
)
def test_no_cap_when_the_tile_is_too_large_for_n(rule, is_capped):
    axes = {"BLOCK": xnb.pow2(6, 11), "n": [128, 256, 1024]}
    sweep = made_up(axes, lambda **config: "wrong" if eval(rule, config) else "pass")
    assert (sweep.recommend().objection is None) == is_capped


def test_the_recommendation_has_plain_headings_and_stable_keys():
    recommendation = made_up(AXES, large_tiles_fail).recommend()
    headings = ["largest BLOCK that passed", "smallest BLOCK that failed"]
    assert recommendation.rows() == [headings, ["128", "256"]]
    assert {"largest_safe", "first_failing", "margin", "evidence"} <= set(recommendation.df)
