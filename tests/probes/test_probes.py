"""Each probe is quiet on correct code, and fires on its own fault with its workaround passing."""

import pytest
from helpers import CASES, write_case

import xnb
from xnb import probes
from xnb.model.abilities import INJECTIONS
from xnb.model.faults import REAL_FAULTS

K12 = {"BLOCK": [1024, 16384], "num_warps": 16, "n": 23552}
K3 = {"BLOCK": [1024, 8192, 32768], "num_warps": 32, "n": 65536}
# injection: probe, axes at the reported sizes, the faults present, and their safe ranges
MATRIX = {
    "merge-masked-loads": ("masked-load", K12, {"K1": "`BLOCK <= 1024`"}),
    "coarse-tail-mask": ("masked-load", K12, {"K2": "`BLOCK <= 1024`"}),
    "drop-sum-lanes": ("sum-lanes", K3, {"K3": "`BLOCK <= 8192`"}),
    "misplace-folded-store": ("folded-store", {"BLOCK": 64, "num_warps": 4}, {"K4": "none"}),
    "downcast-fp64": ("float64", {"BLOCK": 128}, {"K7": "none"}),
    "break-strided-copy": ("strided-copy", {}, {"K9a": "none", "K9b": "none"}),
    "break-loops": (
        "while-loop",
        {"BLOCK": [128, 256]},
        {"K5a": "none", "K5b": "`BLOCK <= 128`", "K5c": "none"},
    ),
    "break-bit-tricks": (
        "bit-tricks",
        {"BLOCK": 128},
        dict.fromkeys(("K6a", "K6b", "K6c", "K6d"), "none"),
    ),
    "break-variance": ("variance", {"n": 40999}, dict.fromkeys(("K8a", "K8b", "K8c"), "none")),
    "lose-int8-matmul": ("tile-size", {"TILE": 256, "num_warps": 4, "n": 40}, {"C": "none"}),
}
MISCOMPILES = list(MATRIX)[:5]
MASKED_SUM = """
    import torch, triton, triton.language as tl
    SIZES = [100, 128]
    @triton.jit
    def total(src, dst, n):
        at = tl.arange(0, 128)
        tl.store(dst, tl.sum(tl.load(src + at, mask=at < n, other=0.0), 0))
    def make_inputs(n, device):
        return torch.ones(n, device=device)
    def launch(src):
        total[(1,)](src, dst := src.new_empty(1), len(src))
        return dst
    def reference(src):
        return src.sum(0, keepdim=True)
"""


def test_the_matrix_has_every_injection():
    assert {*MATRIX, "ignore-load-mask", "ignore-store-mask"} == set(INJECTIONS)


@pytest.mark.parametrize("target", ["intel-cpu", "interpreter"])
def test_an_ignored_load_mask_shows_in_the_probe_and_in_a_plain_masked_sum(target, tmp_path):
    axes = {"form": "masked_tail,where_tail", "BLOCK": 1024, "num_warps": 4, "n": 1500}
    checks = probes.masked_load(target, axes=axes, inject="ignore-load-mask").faults()
    assert [(c.fault, c.workaround) for c in checks if c.state == "present"] == [
        ("K10", "apply the mask again, with tl.where")
    ]
    case = write_case(tmp_path, MASKED_SUM)
    sweep = xnb.sweep(case, target=target, inject="ignore-load-mask")
    assert list(sweep.df.status) == ["wrong", "pass"]


def test_a_workaround_that_did_not_run_is_not_advised():
    axes = {"form": "masked_tail", "BLOCK": 1024, "num_warps": 4, "n": 1500}
    checks = probes.masked_load("interpreter", axes=axes, inject="ignore-load-mask").faults()
    assert {c.workaround for c in checks} == {"", "none passed here"}


@pytest.mark.parametrize("name", ["masks", "tail-sums", "descriptors", "offsets"])
def test_each_form_is_quiet_and_fires_on_an_ignored_mask(name):
    probe, axes = probes.find(name), {"BLOCK": 64, "num_warps": 1, "n": 13 + 64 * ("-" in name)}
    axes |= {"full": True, "n": 77} if name == "offsets" else {}
    quiet = probe("interpreter", **axes)
    assert set(quiet.df.status) == {"pass"}
    fired = set()
    for inject in ["ignore-load-mask", *(["ignore-store-mask"] if name == "masks" else [])]:
        sweep = probe("interpreter", inject=inject, **axes)
        fired |= {record.config["form"] for record in sweep.records if record.failed}
    # These have no dead lane. They show real faults, or are the workarounds.
    real = ("quotient", "remainder", "falling", "windows")
    assert fired == {form for form in quiet.axes["form"] if not form.startswith(real)}


@pytest.mark.parametrize(
    ("target", "inject"),
    [("intel-cpu", name) for name in MATRIX] + [("interpreter", name) for name in MISCOMPILES],
)
def test_a_probe_fires_on_its_fault(target, inject):
    name, axes, present = MATRIX[inject]
    sweep = probes.find(name)(target, axes=axes, inject=inject)
    checks = {check.fault: check for check in sweep.faults()}
    if name == "masked-load":  # it shares its kernel with K2
        assert checks.pop("K10").state != "present"
    other = "absent" if target == "intel-cpu" else "not testable"
    assert {k: c.safe_range for k, c in checks.items() if c.state != other} == present
    assert {checks[fault].state for fault in present} == {"present"}
    for fault in probes.find(name).faults:
        if fault["id"] in present and "control" in fault:
            assert "The workaround passes." in checks[fault["id"]].note
    assert {record.inject for record in sweep.records} == {inject}
    assert "SIMULATED" in str(sweep)
    if inject == "coarse-tail-mask":
        assert sweep.cell(form="masked_tail").metrics["counted_twice"] == 9216
    if inject == "drop-sum-lanes":
        assert list(sweep.df.lost_lanes) == [0, 0, 65536 * 3 // 4]
        assert sweep.cell().lanes[1]["runs"] == [[8192, 32767]]
        assert sweep.findings()[0].rule == "BLOCK >= 32768"
    if inject in MISCOMPILES and target == "intel-cpu":
        assert [finding.blame for finding in sweep.diagnose().findings()] == ["compiler"]


@pytest.mark.parametrize("target", ["intel-cpu", "interpreter"])
def test_the_checkup_finds_the_real_faults_and_no_other(target, tmp_path, shell):
    own = (CASES / "unmasked_tail.py").read_text() + (
        "\nCHECKUP = {'BLOCK': [64, 1024], 'num_warps': [1], 'n': [8704]}"
        "\nFAULTS = [{'id': 'mine', 'title': 'no mask', 'signs': ['constant_excess']}]"
    )
    out = tmp_path / "checkup.jsonl"
    checkup = probes.checkup(target, extra=[write_case(tmp_path, own)], out=out)
    states = dict(zip(checkup.df.fault, checkup.df.state))
    needs_hardware = {"A", "C", "K8b", "K8c", "K9a", "K9b", "R6"}
    needs_hardware |= set(states) - {"mine"} if target == "interpreter" else set()
    assert {k for k, state in states.items() if state == "not testable"} == needs_hardware
    real = set(REAL_FAULTS) if target == "intel-cpu" else set()
    assert {k for k, state in states.items() if state == "present"} == {"mine", *real}
    assert all("workaround passes" in c.note for c in checkup.faults() if c.fault in real)
    failed = [name for name, sweep in checkup.sweeps.items() if sweep.failed]
    assert failed == ["masked_load", "sum_lanes", "offsets"] * bool(real) + ["case"]
    assert len(checkup.findings()) == len(real) + 1 and "no known fault" not in checkup.verdict
    assert "Not covered: each dtype;" in checkup._repr_markdown_()
    assert xnb.load(out).faults() == checkup.faults()
    assert "BLOCK <= 64" in shell("show", out)[1]
    if target == "interpreter":  # each failing probe is drawn, and here only one fails
        shell("export", out, "--out", "issue", "--no-run")
        assert "| mine: no mask | present |" in (tmp_path / "issue" / "comment.md").read_text()
        assert (tmp_path / "issue" / "case" / "repro.py").exists()


def test_tile_size_is_quiet_and_timed():
    sweep = probes.tile_size("intel-cpu", TILE=[256, 512], num_warps=4, n=40)
    assert list(sweep.df.status) == ["pass"] * 10 and (sweep.df.run_ms > 0).all()
    assert len(sweep.recommend().fastest) == 5


def test_another_fault_is_told_apart():
    doubled = probes.sum_lanes(
        "interpreter", BLOCK=4096, num_warps=4, n=5120, inject="coarse-tail-mask"
    )
    assert doubled.cell().lanes[1]["runs"] == [[0, 1023]]
    assert doubled.cell().lanes[1]["samples"][0] == [0, 3, 0]  # counted three times too often
    assert (doubled.cell().metrics["counted_twice"], doubled.cell().metrics["lost_lanes"]) == (
        3072,
        0,
    )
    lost = probes.masked_load("interpreter", axes=K12, inject="drop-sum-lanes")
    for check in (doubled.faults()[0], lost.faults()[1]):
        assert check.state == "not testable" and check.note.startswith("Another fault")


def test_injection_works_on_any_kernel_and_spares_the_clean_cache():
    options = {"axes": {"BLOCK": 16384, "num_warps": 32, "n": 16384}, "target": "intel-cpu"}
    assert xnb.sweep(CASES / "unmasked_tail.py", inject="drop-sum-lanes", **options).failed
    assert not xnb.sweep(CASES / "unmasked_tail.py", **options).failed


def test_a_malformed_probe_is_refused(tmp_path):
    source = (CASES / "unmasked_tail.py").read_text() + "\nFAULTS = [{'id': 'x', 'titel': 'y'}]"
    with pytest.raises(xnb.XnbError, match="is not a fault"):
        probes.find(write_case(tmp_path, source))("interpreter")
