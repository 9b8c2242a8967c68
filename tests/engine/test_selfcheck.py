"""xnb's check of itself passes on the real compilers, and each part fires on its fault."""

import re

import pytest
from helpers import CASES, write_case
from kunlunxin import NEW, OLD

import xnb
from xnb.cli import doctor
from xnb.engine import selfcheck
from xnb.engine.selfcheck import AHEAD, ANEW, INTERPRETER, ONCE, WRONG
from xnb.model.vendors import KUNLUNXIN
from xnb.targets import catalog

INCREMENT = CASES / "increment.py"


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch, tmp_path):
    monkeypatch.setattr(selfcheck, "is_on", lambda: True)  # the variable would cost new workers
    monkeypatch.setattr(selfcheck, "cache_dir", lambda: tmp_path)


def outcomes(target, **how):
    checks = selfcheck.run_checks(catalog.resolve(target, **how))
    return {check["name"]: check["detail"] or check["outcome"] for check in checks}


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("intel-cpu", [ONCE, ANEW, WRONG, INTERPRETER]),
        ("intel-bmg", [ONCE, ANEW, INTERPRETER]),
        ("cuda-sm90", [ONCE, ANEW, INTERPRETER]),
    ],
)
def test_it_passes_and_then_starts_no_worker(target, names, monkeypatch):
    assert outcomes(target) == dict.fromkeys(names, "pass")
    monkeypatch.setattr(selfcheck, "Pool", None)
    assert outcomes(target) == dict.fromkeys(names, "pass")
    monkeypatch.setattr(selfcheck, "__version__", "next")
    with pytest.raises(TypeError):
        outcomes(target)


def test_an_injected_fault_is_left_out(monkeypatch):
    def pool(target, *limits):
        raise LookupError(target.inject)

    monkeypatch.setattr(selfcheck, "Pool", pool)
    with pytest.raises(LookupError, match="None"):
        outcomes("intel-cpu", inject="coarse-tail-mask")


@pytest.mark.parametrize("version", [OLD, NEW])
def test_it_passes_on_kunlunxin(card, version):
    card(version)
    assert outcomes("kunlunxin") == dict.fromkeys([AHEAD, ONCE, ANEW, WRONG, INTERPRETER], "pass")


@pytest.mark.parametrize(
    ("fault", "name", "detail"),
    [
        ("launcher_runs_twice", ONCE, "the result is 6, and should be 3"),
        (
            "cache_with_no_way_round",
            ANEW,
            "isCloseVectorization=True got a kernel compiled without",
        ),
        ("warm_up_tries_the_launcher", AHEAD, "only compiles called the launcher"),
        ("all_tensors_compare_equal", WRONG, "adds 5 passed"),
    ],
)
def test_a_failed_check_stops_the_sweep_each_time(card, fault, name, detail):
    (card(OLD) / "fault").write_text(fault)
    for _ in range(2):
        with pytest.raises(xnb.XnbError, match=f"Failed: {name}.*{detail}"):
            xnb.sweep(INCREMENT, target="kunlunxin")


def test_a_broken_interpreter_judges_and_blames_nothing(card, tmp_path, capsys):
    (card(OLD) / "fault").write_text("interpreter_repeats_one_program")
    source = INCREMENT.read_text()
    assert xnb.sweep(INCREMENT, target="kunlunxin").cell().status == "pass"
    assert "self-check" not in capsys.readouterr().err  # it was not needed
    cell = xnb.sweep(write_case(tmp_path, source + "del reference"), target="kunlunxin").cell()
    assert (cell.status, cell.cause) == ("invalid", "no_oracle") and "self-check" in cell.message
    wrong = write_case(tmp_path, source.replace("return x + 1", "return x + 2"))
    assert [f.blame for f in xnb.sweep(wrong, target="kunlunxin").diagnose().findings()] == [
        "unknown"
    ]
    assert f"Failed: {INTERPRETER}" in capsys.readouterr().err
    with pytest.raises(xnb.XnbError, match=f"Failed: {INTERPRETER}"):
        xnb.sweep(INCREMENT, target="interpreter")


def test_doctor_shows_each_check(card, shell, monkeypatch):
    (card(OLD) / "fault").write_text("launcher_runs_twice")
    monkeypatch.setattr(doctor, "live_vendor", lambda *_, **__: KUNLUNXIN)
    monkeypatch.setattr(catalog, "KINDS", {"kunlunxin": "live"})
    shown = shell("doctor")[1]
    assert re.search(f"kunlunxin +{ONCE} +fail +A kernel that adds 3", shown)
    assert re.search(f"kunlunxin +{INTERPRETER} +pass", shown)
