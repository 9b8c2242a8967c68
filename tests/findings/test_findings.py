"""Rules, searches, advice and diffs: functions of the records alone."""

import itertools
import random

import pytest
from helpers import assert_as_expected, made_up, write_results
from hypothesis import assume, given
from hypothesis import strategies as st

import xnb
from xnb.engine import planning
from xnb.findings.rules import find_rule
from xnb.model.axes import grid, key_of
from xnb.model.records import Record

AXES = {
    "BLOCK": xnb.pow2(5, 15),
    "num_warps": [1, 2, 4, 8],
    "n": [1000, 4096, 12288, 65536],
    "mode": ["a", "b", "c"],
}


def sweep_failing(rule, axes=AXES):
    return made_up(axes, lambda **config: "wrong" if eval(rule, config) else "pass")


@pytest.mark.parametrize(
    ("rule", "irrelevant"),
    [
        ("BLOCK >= 32768", ["num_warps", "n", "mode"]),
        ("BLOCK <= 64", ["num_warps", "n", "mode"]),
        ("BLOCK == 512", ["num_warps", "n", "mode"]),
        ("BLOCK / num_warps > 32", ["n", "mode"]),
        ("BLOCK * num_warps > 4096", ["n", "mode"]),
        ("n % BLOCK != 0", ["num_warps", "mode"]),
        ("mode == 'b'", ["BLOCK", "num_warps", "n"]),
        ("mode == 'b' and BLOCK / num_warps > 256", ["n"]),
        ("BLOCK >= 8192 or num_warps <= 1", ["n", "mode"]),
        ("n > BLOCK", ["num_warps", "mode"]),
        ("num_warps in (1, 4)", ["BLOCK", "n", "mode"]),
        ("BLOCK >= 256 and BLOCK <= 4096", ["num_warps", "n", "mode"]),
        ("mode == 'b' and n % BLOCK != 0 and BLOCK / num_warps > 256", []),
        ("(BLOCK >= 1024 and num_warps <= 2) or mode == 'a'", ["n"]),
    ],
)
def test_the_simplest_rule_is_found(rule, irrelevant):
    (finding,) = sweep_failing(rule).findings()
    assert (finding.rule, finding.irrelevant, finding.exceptions) == (rule, irrelevant, [])


def test_a_traced_edge_does_not_clear_the_large_tiles_that_it_skipped():
    ratios = {1: 8192, 2: 8192, 4: 8192, 8: 8192, 16: None, 32: None}  # as fault A has them

    def along_the_edge(TILE, num_warps):
        if TILE // num_warps in (4096, 8192):
            return "out_of_resources" if TILE // num_warps == ratios[num_warps] else "built"

    sweep = made_up({"TILE": xnb.pow2(8, 17), "num_warps": list(ratios)}, along_the_edge)
    assert eval(sweep.findings()[0].rule, {"TILE": 2**17, "num_warps": 1})


@st.composite
def grids_and_rules(draw):
    axes = {
        name: draw(st.lists(st.sampled_from(values), min_size=3, unique=True))
        for name, values in AXES.items()
    }

    def test():
        cell = {name: draw(st.sampled_from(values)) for name, values in axes.items()}
        quantity = draw(st.sampled_from(["BLOCK", "n", "BLOCK / num_warps"]))
        limit = f"{quantity} {draw(st.sampled_from(['>', '<=']))} {eval(quantity, dict(cell))}"
        others = ["n % BLOCK != 0", "n > BLOCK", f"mode == {cell['mode']!r}"]
        return draw(st.sampled_from([limit, limit, *others]))

    form = draw(st.sampled_from(["{0}", "{0} and {1}", "{0} or {1}", "{0} and {1} and {2}"]))
    return axes, form.format(test(), test(), test())


@given(grids_and_rules())
def test_a_found_rule_classifies_every_cell(grid_and_rule):
    axes, truth = grid_and_rule
    configs = list(grid(axes))
    failing = [eval(truth, dict(config)) for config in configs]
    assume(3 <= sum(failing) <= len(failing) - 3)  # fewer are listed more briefly than described
    rule = find_rule(configs, failing)
    assert [eval(rule.text, dict(config)) for config in configs] == failing


@pytest.mark.parametrize("seed", range(30))
def test_noise_gives_no_rule(seed):
    chance = random.Random(seed)
    axes = {name: values[: chance.randint(3, 8)] for name, values in AXES.items()}
    share = chance.uniform(0.15, 0.85)
    (finding,) = made_up(
        axes, lambda **_: "wrong" if chance.random() < share else "pass"
    ).findings()
    assert finding.rule is None and "No simple condition" in finding.text


def test_exceptions_are_listed():
    odd = [
        {"BLOCK": 64, "num_warps": 2, "n": 4096, "mode": "a"},
        {"BLOCK": 16384, "num_warps": 1, "n": 1000, "mode": "c"},
    ]
    sweep = made_up(AXES, lambda **c: "wrong" if (c["BLOCK"] >= 4096) != (c in odd) else "pass")
    assert (sweep.findings()[0].rule, sweep.findings()[0].exceptions) == ("BLOCK >= 4096", odd)


def test_each_cause_has_its_own_rule_and_invalid_cells_do_not_count():
    def outcome(BLOCK, num_warps, **_):
        return (
            "invalid"
            if num_warps == 8
            else "crash"
            if BLOCK > 8192
            else "wrong"
            if BLOCK < 64
            else "built"
        )

    rules = {finding.status: finding.rule for finding in made_up(AXES, outcome).findings()}
    assert rules == {"crash": "BLOCK >= 16384", "wrong": "BLOCK <= 32"}


def run_search(start, fails):
    seen = {}
    for batch in start(lambda config: seen[key_of(config)]):
        seen.update({key_of(c): Record(c, fails(**c)) for c in batch})
    return seen


def trace(edges, low_fails):
    axes = {"BLOCK": list(range(12)), "num_warps": list(range(6))}

    def outcome(BLOCK, num_warps):
        return "wrong" if (edges[num_warps] <= BLOCK) != low_fails else "pass"

    seen = run_search(lambda lookup: planning.trace_boundary(axes, lookup), outcome)
    for row, edge in enumerate(edges):
        for column in {edge - 1, edge} & set(range(12)):
            assert key_of({"BLOCK": column, "num_warps": row}) in seen
    return len(seen)


def test_boundary_search_finds_any_straight_edge_from_a_third_of_the_cells():
    for start, slope, low_fails in itertools.product(
        range(-8, 20), (-2, -1, 0, 1, 2), (False, True)
    ):
        edges = [min(12, max(0, start + slope * row)) for row in range(6)]
        assert trace(edges, low_fails) <= 24, edges


@given(st.lists(st.integers(0, 12), min_size=6, max_size=6), st.booleans())
def test_boundary_search_finds_any_ragged_edge(edges, low_fails):
    assert trace(edges, low_fails) < 72


@given(st.integers(1, 10**6), st.sampled_from([1, 1024]))
def test_bisection_ends_on_adjacent_valid_values(edge, step):
    def outcome(n):
        return "invalid" if n % step else "wrong" if n > edge else "pass"

    seen = run_search(lambda lookup: planning.bisect("n", {"n": 0}, {"n": 2**20}, lookup), outcome)
    good = max([0] + [r.config["n"] for r in seen.values() if r.good])
    bad = min([2**20] + [r.config["n"] for r in seen.values() if r.failed])
    assert good <= edge < bad == good + step and len(seen) <= 21


def test_recommend_stops_below_the_first_failure_at_any_size():
    def outcome(BLOCK, num_warps, n):
        if 256 * num_warps == BLOCK and n == 2:
            return "wrong"
        return {"status": "pass", "metrics": {"run_ms": abs(BLOCK - 128) + num_warps}}

    advice = made_up(
        {"BLOCK": xnb.pow2(6, 10), "num_warps": [1, 2, 8], "n": [1, 2]}, outcome
    ).recommend()
    assert list(advice.df.largest_safe) == [128, 256, 1024]
    assert [row["margin"] for row in advice.safe] == ["fails at 2x", "fails at 2x", None]
    assert advice.fastest[0]["config"] == {"BLOCK": 128, "num_warps": 1, "n": 1}


def test_diff(tmp_path, shell):
    before = ["wrong", "pass", "crash", "wrong", "compile_error", "pass"]
    after = ["pass", "timeout", "wrong", "built", "built", "pass"]
    a, b = (made_up({"n": list(range(6))}, lambda n, s=s: s[n]) for s in (before, after))
    b.run.header["environment"]["triton"] = "3.9"
    found = xnb.diff(a, b)
    cells = [
        [cell["config"]["n"] for cell in kind]
        for kind in (found.fixed, found.broken, found.changed)
    ]
    assert cells == [[0, 4], [1], [2, 3]]  # only building a wrong cell does not fix it
    assert found.environment == {"triton": ["3.6", "3.9"]}
    files = [write_results(sweep, tmp_path / f"{i}.jsonl") for i, sweep in enumerate((a, b))]
    assert "fixes 2 of 4 failures and breaks 1 configuration" in shell("diff", *files)[1]
    assert xnb.load(files).axes["target"] == ["cuda", "cuda (2)"]
    with pytest.raises(xnb.XnbError, match="different axes"):
        xnb.diff(a, sweep_failing("False"))


@pytest.mark.parametrize(
    ("name", "rule", "blame"),
    [
        ("dot_tf32", "PRECISION == 'tf32'", "precision"),
        ("illegal_access", "BLOCK >= 2048", "kernel"),
        ("running_total_miscompile", "GRAND_TOTAL == True and BLOCK / num_warps > 32", "compiler"),
        ("shared_memory_stages", "TILE * DEPTH * num_stages > 49152", "resources"),
        ("unmasked_tail", "n % BLOCK != 0", "kernel"),
        ("zero_step_hang", "BLOCK >= 1024", "kernel"),
    ],
)
def test_sweeps_recorded_on_a_gpu(name, rule, blame):
    sweep = xnb.recorded(f"cuda-{name}")
    assert_as_expected(sweep, name)
    assert (sweep.findings()[0].rule, sweep.findings()[0].blame) == (rule, blame)
    assert "NVIDIA H" in sweep.run.header["target"]["summary"]


def test_recorded_fault_a():
    (finding,) = xnb.recorded("intel-bmg-register-spill").findings()
    assert (
        finding.rule == "TILE / num_warps > 4096" and "larger `TILE` can work again" in finding.text
    )
    assert [config["TILE"] for config in finding.exceptions] == [131_072] * 2
    (edge,) = xnb.recorded("intel-bmg-row-length").findings()[0].edges
    assert (edge["passing"]["n"], edge["failing"]["n"]) == (131_072, 131_073)
