"""A probe's family is quiet on correct code, fires on a fault in any member, and says what it covered."""

from dataclasses import replace

import pytest
from helpers import CASES, write_case

import xnb
from xnb import probes
from xnb.findings.signature import trial_of
from xnb.model.faults import KNOWN_FAULTS
from xnb.views.layout import lay_out

SMALL = {"BLOCK": 64, "num_warps": 4, "n": 100}


def states_of(sweep):
    return {check.fault: check.state for check in sweep.faults()}


def covered(sweep, state):
    return {item["what"]: item["without"] for item in sweep.coverage() if item["state"] == state}


@pytest.mark.parametrize("probe", [probes.masked_load, probes.sum_lanes], ids=["load", "sum"])
def test_a_whole_family_is_quiet_on_the_interpreter(probe):
    sweep = probe("interpreter", full=True, **SMALL)
    assert set(sweep.df.status) == {"pass"} and "present" not in states_of(sweep).values()
    assert len([what for what in covered(sweep, "not covered") if "probe" not in what]) <= 2
    interpreted = covered(sweep, "only interpreted")
    assert interpreted and not any(interpreted.values())


@pytest.mark.parametrize(
    ("probe", "right", "broken", "axes", "part"),
    [
        (probes.masked_load, "!= 1), other", "!= 2), other", {"form": "holed,head"}, "holed"),
        (probes.sum_lanes, "tl.argmax(tile,", "tl.argmax(-tile,", {"op": "argmax,min"}, "argmax"),
    ],
    ids=["holed", "argmax"],
)
def test_a_fault_in_another_member_is_reported(probe, right, broken, axes, part, tmp_path):
    source = probe.path.read_text().replace(right, broken)
    sweep = probes.find(write_case(tmp_path, source))("interpreter", axes=axes, **SMALL)
    (finding,) = sweep.findings()
    assert part in finding.smallest.values() and "known fault" not in finding.text
    assert "present" not in states_of(sweep).values()
    assert [what for what in covered(sweep, "fails") if part in what]
    assert "pass" in set(sweep.df.status)


def test_a_checkup_names_a_failure_that_is_no_known_fault():
    sweep = probes.masked_load.small("interpreter", [], {"inject": "coarse-tail-mask"})
    assert "no known fault" not in xnb.Checkup([sweep]).verdict
    sweep.cell(form="per_lane_other").status = "crash"
    assert "A failure in `masked_load` is no known fault." in xnb.Checkup([sweep]).verdict


@pytest.mark.parametrize("inject", ["coarse-tail-mask", "misplace-folded-store"])
def test_an_injected_fault_is_not_taken_for_a_real_one(inject):
    forms = "negative_other,negative_where,per_lane_other,per_lane_where,store_rectangle"
    axes = {"BLOCK": 2048, "num_warps": 4, "n": 2100}
    sweep = probes.masked_load("interpreter", form=forms, dtype="int8,int32", inject=inject, **axes)
    assert sweep.failed and "present" not in states_of(sweep).values()


def test_the_reported_kernels_axes_give_its_grid_alone():
    sweep = probes.sum_lanes("interpreter", dtype="float32", **SMALL)
    assert [record.config for record in sweep.records] == [SMALL | {"dtype": "float32"}]
    assert list(states_of(sweep)) == ["K3"]
    assert "Not covered: wide 1D sums; 2D tiles" in str(sweep) and "`--full`" in str(sweep)


def test_a_narrowed_family_says_what_it_left_out(tmp_path, shell):
    axes = ["--axis", "form=tail,holed", "--axis", "dtype=uint16,no_such", "--axis", "n=100"]
    shell("probe", "masked-load", "--target", "interpreter", *axes, "--out", "out.jsonl")
    sweep = xnb.load(tmp_path / "out.jsonl")
    assert set(sweep.df[sweep.df.status == "pass"].form) == {"tail", "holed"}
    passes = covered(sweep, "only interpreted")
    assert passes["head, tail, holed and 2D masks"] == ["form=head", "form=rectangle"]
    assert len(passes["each dtype"]) == 14 and "masked stores" in covered(sweep, "not covered")
    assert sweep.to_json()["coverage"] == sweep.coverage()
    assert "(but not `form=head, form=rectangle`)" in " ".join(str(sweep).split())


def test_a_family_is_drawn_whole_and_with_no_gaps():
    sweep = probes.sum_lanes("interpreter", form="reshape,2d,join")
    shown = lay_out(sweep.run).records
    assert len(shown) == len(sweep) and None not in shown
    assert len(lay_out(sweep.run, where={"form": "join"}).records) == 6
    assert sweep.plot().png()


@pytest.mark.filterwarnings("error::UserWarning")
def test_sections_share_one_colour_bar():
    sweep = probes.sum_lanes("interpreter", form="reshape,2d,scan_then_broadcast")
    picture = sweep.plot(metric="cell_s")
    assert picture.png() and len(lay_out(sweep.run).sections) > 1
    (bar,) = [axes for axes in picture.axes if axes.get_ylabel().startswith("cell_s")]
    others = [axes.get_position().x1 for axes in picture.axes if axes is not bar]
    assert bar.get_position().x0 > max(others)


def test_one_fault_does_not_disprove_the_rule_of_another():
    axes = {"form": "negative_other,per_lane_other", "dtype": "int8,int32", "num_warps": 1}
    sweep = probes.masked_load("intel-cpu", BLOCK="32,128", **axes)
    rules = [finding.rule for finding in sweep.findings()]
    for form, dtype in (("negative_other", "int8"), ("per_lane_other", "int32")):
        failing = sweep.cell(form=form, dtype=dtype, BLOCK=128)
        sweep.run.trials.append(trial_of(replace(failing, config=failing.config | {"BLOCK": 512})))
    findings = xnb.Sweep(sweep.run).findings()
    assert len(rules) == 2 and [finding.rule for finding in findings] == rules
    for finding in findings:
        assert "held for 1 new configuration" in finding.text


def test_your_own_case_stands_in_for_the_reported_kernel():
    case, axes = CASES / "unmasked_tail.py", {"BLOCK": 64, "num_warps": 4, "n": 128}
    sweep = probes.sum_lanes("interpreter", case=case, **axes)
    assert states_of(sweep) == {"K3": "not testable"}
    assert not sweep.coverage()
    with pytest.raises(xnb.XnbError, match="give the axes"):
        probes.sum_lanes("interpreter", case=case, full=True)


def test_the_real_faults_have_one_title_each():
    known = {f["id"]: f["title"] for probe in probes.ALL.values() for f in probe.faults}
    real = {name: title for name, title in known.items() if name[0] == "R"}
    assert real == {name: title for name, title in KNOWN_FAULTS.items() if name[0] == "R"}


def test_every_shape_and_transpose_is_right():
    sweep = probes.tile_size("interpreter", full=True, TILE=512, num_warps=4, n=35, repeats=1)
    # Triton 3.9 has no block pointers, and descriptors need aligned rows.
    ran = sweep.df[~sweep.df.kernel.isin(["matmul_int8", "matmul_descriptors"])]
    assert not sweep.failed and set(ran.status) == {"pass"}
    assert set(ran["shape"]) == {"square", "1xN", "Mx1", "8xN", "16xN", "Mx16"}
    assert set(ran.transposed) == {"neither", "a", "b", "both"}
    assert set(ran.num_stages) == {1, 2, 3, 4}


def test_the_matmul_with_descriptors_is_right_and_shows_fault_c():
    axes = {"kernel": "matmul_descriptors", "TILE": 256, "n": 48, "repeats": 1}
    assert probes.tile_size("interpreter", **axes).cell().status == "pass"
    assert (
        probes.tile_size("cuda-sm90", inject="lose-int8-matmul", **axes).faults()[0].state
        == "present"
    )


def test_a_wrong_transpose_is_no_known_fault(tmp_path):
    source = probes.tile_size.path.read_text().replace("tile = tl.trans(tile)", "tile = -tile.T")
    axes = {"kernel": "matmul", "shape": "square,8xN", "transposed": "neither,a", "TILE": 512}
    sweep = probes.find(write_case(tmp_path, source))("interpreter", axes=axes, num_warps=4, n=35)
    assert list(sweep.df[sweep.df.status == "wrong"].transposed) == ["a"]
    assert "transposed operands" in covered(sweep, "fails")
    assert "thin tiles" in covered(sweep, "only interpreted")


def test_one_word_does_not_push_out_another():
    axes = {"kernel": "matmul", "shape": "square,8xN", "transposed": "a", "TILE": 512}
    sweep = probes.tile_size("interpreter", axes=axes, num_warps=4, n=35, repeats=1)
    assert set(sweep.df["shape"]) == {"square", "8xN"} and set(sweep.df.transposed) == {"a"}


def test_the_matmul_and_attention_are_right_unless_broken(tmp_path):
    axes = {"kernel": "matmul,attention", "TILE": 1024, "num_warps": 4, "n": 2500}
    sweep = probes.register_spill("interpreter", axes=axes)
    assert list(sweep.df.status) == ["pass"] * 2 and sweep.run.name == "register_spill"
    source = probes.register_spill.path.read_text().replace("total * fade", "total")
    source = source.replace("tl.dot(left, right, total)", "tl.dot(left, right)")
    broken = probes.find(write_case(tmp_path, source))("interpreter", axes=axes)
    assert list(broken.df.status) == ["wrong"] * 2


def test_a_matmul_spills_on_intel_as_its_tile_grows():
    sweep = probes.register_spill("intel-bmg", kernel="matmul", TILE=[1024, 4096], num_warps=4)
    small, large = sweep.df.sort_values("TILE").spill_bytes
    assert small == 0 < large and list(covered(sweep, "only compiled")) == ["a matmul"]


def test_a_target_may_have_its_own_grids(tmp_path):
    source = (CASES / "unmasked_tail.py").read_text() + (
        "\nGRIDS = {'BLOCK': [64, 128], 'num_warps': 4, 'n': 128}"
        "\nGRIDS_ON = {'%s': {'BLOCK': 32, 'num_warps': 4, 'n': 128}}"
    )
    for name, blocks in (("interpreter", {32}), ("intel-cpu", {64, 128})):
        probe = probes.find(write_case(tmp_path, source.replace("%s", name)))
        assert set(probe("interpreter").df.BLOCK) == blocks
