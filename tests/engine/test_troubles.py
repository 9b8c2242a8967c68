"""The machine's troubles are no findings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CASES, case_that, made_up

import xnb

ONE_CELL = {"BLOCK": 64, "num_warps": 1, "n": 64}


@pytest.mark.parametrize(
    ("target", "status", "binaries"),
    [
        ("intel-cpu", "pass", ["*.spv", "*.bin"]),
        ("intel-bmg", "built", ["*.spv"]),
        ("cuda-sm90", "built", ["*.cubin"]),
    ],
)
def test_a_damaged_cache_entry_is_built_again(target, status, binaries, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def outcome():
        record = xnb.sweep(CASES / "unmasked_tail.py", ONE_CELL, target=target).cell()
        return record.status, record.metrics.get("registers"), record.kernels

    whole = outcome()
    assert whole[0] == status
    for pattern in ("*.json", *binaries, "*.ttgir"):
        damaged = list(tmp_path.rglob(pattern))
        for file in damaged:
            os.truncate(file, file.stat().st_size // 2)
        assert damaged and outcome() == whole, pattern
    for file in list(tmp_path.rglob(binaries[0])):
        file.unlink()
    assert outcome() == whole


def test_a_cache_that_cannot_be_written_stops_the_sweep_with_no_record(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # root could write to a folder that is only read-only
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "kernels"))
    options = {"target": "intel-cpu", "out": tmp_path / "out.jsonl"}
    with pytest.raises(xnb.XnbError, match="Cannot use the kernel cache.*TRITON_CACHE_DIR"):
        xnb.sweep(CASES / "unmasked_tail.py", ONE_CELL, **options)
    assert len(xnb.load(options["out"])) == 0
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    assert xnb.sweep(CASES / "unmasked_tail.py", ONE_CELL, **options).cell().status == "pass"


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's schedstat")
@pytest.mark.long
def test_waiting_for_a_core_does_not_count(tmp_path):
    core = min(os.sched_getaffinity(0))
    does = f"""
        os.sched_setaffinity(0, [{core}])
        began, wall = time.thread_time(), time.monotonic()
        while time.thread_time() < began + 1.5 or n == 2:
            pass
        print(time.monotonic() - wall)
    """
    spin = f"import os; os.sched_setaffinity(0, [{core}])\nwhile True: pass"
    others = [
        subprocess.Popen([sys.executable, "-c", spin], start_new_session=True) for _ in range(2)
    ]
    try:
        sweep = xnb.sweep(case_that(tmp_path, does), {"n": [1, 2]}, target="interpreter", timeout=3)
    finally:
        for other in others:
            other.kill()
            other.wait()
    assert list(sweep.df.status) == ["pass", "timeout"]
    assert float(sweep.cell(n=1).log) > 3


def test_a_timeout_is_no_evidence_for_another_causes_rule():
    def outcome(TILE, num_warps):
        if (TILE, num_warps) == (131072, 4):
            return "timeout"
        return "out_of_resources" if TILE >= 32768 else "built"

    axes = {"TILE": [4096, 16384, 32768, 131072], "num_warps": [4]}
    rules = {finding.status: finding.rule for finding in made_up(axes, outcome).findings()}
    assert rules["out_of_resources"] == "TILE >= 32768"


def test_a_timeout_does_not_show_that_an_axis_makes_no_difference():
    sweep = made_up({"TILE": [1, 2], "n": [1, 2]}, lambda TILE, n: ("wrong", "timeout")[TILE > 1])
    (wrong,) = (finding for finding in sweep.findings() if finding.status == "wrong")
    assert wrong.irrelevant == ["n"] and "The others fail in another way" in wrong.headline


def test_again_measures_what_the_file_holds(tmp_path, shell):
    case = case_that(tmp_path, 'n += os.access(HERE / "stall", 0)')  # xnb does not see that
    words = ("sweep", case, "--target", "interpreter", "--check")
    (tmp_path / "stall").touch()
    assert shell(*words)[0] == 1
    (tmp_path / "stall").unlink()
    assert shell(*words)[0] == 1
    assert shell(*words, "--again")[0] == 0
    assert list(xnb.load("case.jsonl").df.status) == ["pass"] * 3


def test_again_measures_each_cell_of_a_search_once(tmp_path):
    case, out = case_that(tmp_path, "n += n > 40"), tmp_path / "out.jsonl"
    options = {"target": "interpreter", "out": out, "search": "boundary", "refine": "n"}
    first = xnb.sweep(case, {"n": xnb.pow2(0, 8)}, **options)
    assert len(xnb.sweep(case, {"n": xnb.pow2(0, 8)}, again=True, **options)) == len(first)
    assert out.read_text().count('"kind":"cell"') == 2 * len(first)


READERS = {
    "data": ('n += int((HERE / "value.txt").read_text())', "value.txt", "{}"),
    "sys.path": (
        "import sys; sys.path.append(str(HERE / 'lib')); import far; n += far.VALUE",
        "lib/far.py",
        "VALUE = {}",
    ),
    "a package's import": ("import package; n += package.VALUE", "inner.py", "VALUE = {}"),
}


@pytest.mark.parametrize("kind", READERS)
def test_an_edit_to_a_file_that_the_case_reads_starts_a_new_sweep(kind, tmp_path):
    does, name, text = READERS[kind]
    for folder in ("lib", "package"):
        (tmp_path / folder).mkdir()
    (tmp_path / "package" / "__init__.py").write_text("from inner import VALUE")
    case, out = case_that(tmp_path, does), tmp_path / "out.jsonl"

    def sweep(value):
        (tmp_path / name).write_text(text.format(value))
        os.utime(tmp_path / name, (value, value))  # old enough for its bytecode to be used
        return xnb.sweep(case, target="interpreter", out=out)

    right = sweep(0)
    assert not right.failed and sweep(1).failed
    with pytest.raises(xnb.XnbError, match=f"{name} has changed"):
        right.refine()
    assert not sweep(0).failed and sweep(1).failed
    assert out.read_text().count('"kind":"cell"') == 6  # each state was measured once
    assert xnb.load(out).diagnose().findings()[0].status == "wrong"


def test_a_rerun_after_an_edit_works_and_the_mixed_sweep_is_not_resumed(tmp_path):
    case = case_that(tmp_path, READERS["data"][0])
    options = {"target": "interpreter", "out": tmp_path / "out.jsonl"}
    (tmp_path / "value.txt").write_text("0")
    sweep = xnb.sweep(case, **options)
    (tmp_path / "value.txt").write_text("1")
    assert sweep.rerun(n=1).status == "wrong"
    with pytest.raises(xnb.XnbError, match="value.txt has changed"):
        sweep.diagnose()
    (tmp_path / "value.txt").write_text("0")
    assert not xnb.sweep(case, **options).failed


def test_a_file_that_the_case_also_writes_is_no_input(tmp_path):
    case = case_that(tmp_path, '(HERE / "calls").write_text((HERE / "calls").read_text() + "x")')
    (tmp_path / "calls").touch()
    for _ in range(2):
        xnb.sweep(case, target="interpreter", out=tmp_path / "out.jsonl")
    assert (tmp_path / "calls").read_text() == "xxx"


def test_a_file_counts_even_if_the_cell_then_dies(tmp_path):
    case = case_that(tmp_path, 'if (HERE / "how").read_text() == "die": os._exit(1)')
    for how, status in (("die", "crash"), ("live", "pass")):
        (tmp_path / "how").write_text(how)
        sweep = xnb.sweep(case, {"n": 1}, target="interpreter", out=tmp_path / "out.jsonl")
        assert sweep.cell().status == status


def test_default_axes_that_come_from_a_file_follow_it(tmp_path):
    case = case_that(tmp_path, "pass")
    case.write_text(case.read_text() + 'SIZES = [int((HERE / "size").read_text())]')
    for size in (5, 6):
        (tmp_path / "size").write_text(str(size))
        sweep = xnb.sweep(case, target="interpreter", out=tmp_path / "out.jsonl")
        assert sweep.axes == {"n": [size]}


def test_only_the_users_own_inputs_count_and_none_is_published(tmp_path):
    does = """
        (HERE / "log").write_text(str(time.time()))
        (HERE / "private-name.txt").read_text()
        import sympy
    """
    (tmp_path / "private-name.txt").touch()
    sweep = xnb.sweep(case_that(tmp_path, does), target="interpreter")
    assert [name for name in sweep.run.reads if "?variable" not in name] == ["private-name.txt"]
    sweep.save(tmp_path / "public.jsonl")
    assert xnb.load(tmp_path / "public.jsonl").run.reads == {}
    assert xnb.sweep(CASES / "unmasked_tail.py", ONE_CELL, target="intel-cpu").run.reads == {}
