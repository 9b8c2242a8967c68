"""Which passes a failure needs. No Kunlunxin card has run this: that test is on the fake."""

import json
import math
import tempfile
import types
from pathlib import Path

import pytest
from helpers import CASES, ROOT
from kunlunxin import NEW

from xnb.engine.evaluate import Evaluation, Evaluator
from xnb.engine.options import Options
from xnb.engine.pool.warm import KEEPER
from xnb.isolate.clock import Clock
from xnb.isolate.pass_log import PassLog
from xnb.isolate.passes import find_passes
from xnb.isolate.subject import Subject
from xnb.model.jobs import Setup, Steering
from xnb.model.records import Record
from xnb.model.source import Source
from xnb.targets import catalog
from xnb.worker.backends import off_switches
from xnb.worker.backends.steering import MAX_IR_CHARACTERS, _shown

TOTALS = {"n": 2048, "BLOCK": 64, "num_warps": 1}
NO_HURRY = Clock(math.inf, 1)


def source_of(name):
    path = CASES / f"{name}.py"
    return Source(name, path.read_text(), str(path))


def failure(evaluator, name, config):
    source = source_of(name)
    return Subject(source, evaluator.evaluate(source, config).record, None)


def evaluator_for(target, **how):
    return Evaluator(catalog.resolve(target, **how), Options())


def cures_in(found):
    return {cure["name"]: cure for cure in found["cures"]}


def test_it_names_the_pass_behind_a_wrong_result_and_imports_nothing_again():
    with evaluator_for("intel-cpu") as evaluator:
        small, original = (
            failure(evaluator, "running_total_miscompile", TOTALS | {"GRAND_TOTAL": True, "n": n})
            for n in (2048, 4096)
        )
        launchers = set(KEEPER._launchers)
        *earlier, found = find_passes(evaluator, small, original, NO_HURRY)
        assert set(KEEPER._launchers) <= launchers
        assert evaluator.evaluate(small.source, small.config).record.status == "wrong"
    assert found["complete"] and not any(each["complete"] for each in earlier)
    assert list(cures_in(found)) == ["remove_layout_conversions", "optimize_thread_locality"]
    cure = cures_in(found)["optimize_thread_locality"]
    assert (cure["status"], cure["original"], cure["stage"]) == ("pass", "pass", "ttgir")
    assert "tt.reshape" in cure["after"] and "tt.reshape" not in cure["before"]
    assert "loc(" not in cure["before"] and "cut off" not in cure["before"]
    assert "to_llvmir" in found["undecided"] and "accelerate_matmul" in found["idle"]
    assert "DISABLE_LLVM_OPT=1" in found["tried"]
    assert not [name for name in found["tried"] if "PTXAS" in name or "IGC" in name]


def test_a_pass_that_kills_the_process_is_named_with_the_ir_that_it_got():
    with evaluator_for("cuda-sm90", triton="3.0.0") as evaluator:
        small = failure(evaluator, "running_total_miscompile", TOTALS | {"GRAND_TOTAL": False})
        *_, found = find_passes(evaluator, small, small, NO_HURRY)
    assert small.record.status == "crash"
    cure = cures_in(found)["optimize_thread_locality"]
    assert cure["status"] == "built" and "tt.reduce" in cure["before"] and "after" not in cure
    assert "accelerate_matmul" not in found["tried"] + found["idle"]  # it never ran
    assert "DISABLE_PTXAS_OPT=1" in found["idle"]


def test_an_option_of_kunlunxin_cures_and_each_trial_compiles_once(card):
    folder = card(NEW)
    (folder / "vectorizer adds 2").touch()
    with evaluator_for("kunlunxin") as evaluator:
        small = failure(evaluator, "increment", {"n": 64})
        *_, found = find_passes(evaluator, small, small, NO_HURRY)
    name = "isCloseVectorization=True"
    assert found["cures"] == [
        {"name": name, "kind": "option", "status": "pass", "original": "pass"}
    ]
    assert {"isCloseInterleave=True", "DISABLE_LLVM_OPT=1"} <= set(found["idle"])
    assert "isCloseMemoryAsync=True" not in found["tried"] + found["idle"]
    assert "TRITONXPU_OTHER_SIM=1 TRITONXPU_STORE_MASK_SIM=1" in found["tried"] + found["idle"]
    log = (folder / "log").read_text()
    assert log.count("compile") == log.count("launch")


def test_switches_that_intels_library_reads_are_tried_either_way(monkeypatch):
    monkeypatch.setattr(off_switches, "_variables", lambda backend: [])
    monkeypatch.setattr(off_switches, "_is_read_natively", lambda name: name.endswith("_LOAD"))
    found = off_switches.settings_of(Setup("intel-cpu", "intel-cpu"), types.SimpleNamespace())
    assert [(each["name"], each["value"]) for each in found] == [
        ("TRITON_INTEL_PREDICATED_LOAD", value) for value in "01"
    ]


def test_the_switch_for_igc_reaches_ocloc(tmp_path):
    def build(name, **how):
        steering = Steering(str(tmp_path / name), **how)
        source, config = source_of("unmasked_tail"), {"n": 8192, "BLOCK": 4096, "num_warps": 1}
        record = evaluator.evaluate(source, config, steering=steering).record
        return record, PassLog.read(tmp_path / name)

    with evaluator_for("intel-bmg") as evaluator:
        plain, journal = build("plain", stepwise=True)
        (igc,) = [each for each in journal.settings if "IGC" in each["name"]]
        slow, other = build("slow", variables={igc["name"]: igc["value"]})
    assert other.binaries != journal.binaries
    assert slow.metrics["spill_bytes"] > plain.metrics["spill_bytes"]


def test_the_ir_has_no_folder_of_the_users_and_is_capped():
    path = ROOT / "my (old kernels" / "k.py"
    ir = f'module {{\n  tt.assert %0, "no", "{path}", "k", 3 loc("{path}":3:1)\n}}\n'
    assert _shown(ir) == 'module {\n  tt.assert %0, "no", "k.py", "k", 3\n}\n'
    long = _shown(ir * 50_000)
    assert len(long) < MAX_IR_CHARACTERS + 50 and long.endswith("cut off.\n")


class Scripted:
    """A compiler with the one pass `tidy`, for the endings that no real one gives on demand."""

    def __init__(self, without, *, stage="ttgir", turns=("b",), binary="other", again="wrong"):
        self.without, self.stage, self.turns = list(without), stage, turns
        self.binary, self.again = binary, again

    def temporary_folder(self):
        return tempfile.TemporaryDirectory()

    def evaluate(self, source, config, *, repeats, steering):
        notes = [["kernel", []], ["added", "tidy", self.stage]]
        for turn, after in enumerate(self.turns if steering.stepwise else ()):
            notes += [["pass", "tidy", turn, self.stage, "a"], ["passed", after, True]]
        notes += [["binary", self.binary if steering.left_out else "first"]]
        Path(steering.journal).write_text("".join(f"{json.dumps(note)}\n" for note in notes))
        status = self.without.pop(0) if steering.left_out else self.again
        return Evaluation(Record(config, status, metrics={"launches": 1}), {})

    def search(self):
        subject = Subject(Source("case", ""), Record({}, "wrong"), None)
        *_, found = find_passes(self, subject, subject, NO_HURRY)
        return found


@pytest.mark.parametrize(
    ("compiler", "undecided"),
    [
        (Scripted(["pass", "pass"], binary="first"), []),  # the same code passed by chance
        (Scripted(["pass", "wrong"]), ["tidy"]),
        (Scripted(["invalid"]), ["tidy"]),
        (Scripted(["crash"]), ["tidy"]),
        (Scripted(["built", "built"], stage="llir"), ["tidy"]),
        (Scripted(["built", "built"], turns=["module attributes {shared = 8}"]), ["tidy"]),
    ],
)
def test_what_only_looks_like_a_cure_is_none(compiler, undecided):
    found = compiler.search()
    assert (found["cures"], found["tried"], found["undecided"]) == ([], ["tidy"], undecided)


def test_a_failure_that_does_not_come_again_has_no_cures():
    found = Scripted(["pass", "pass"], again="pass").search()
    assert (found["cures"], found["complete"]) == ([], False) and "again" in found["note"]


def test_of_several_turns_it_shows_the_one_whose_absence_cures():
    (cure,) = Scripted(["pass", "pass", "wrong", "pass"], turns="bc").search()["cures"]
    assert cure["after"] == "c"
