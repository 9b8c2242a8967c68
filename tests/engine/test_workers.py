"""Starting workers, what they share, and what happens when the machine lets them down."""

import subprocess
import sys

import psutil
import pytest
from helpers import CASES, ROOT, assert_no_workers, case_that

import xnb
from xnb.engine.parallel import quick_first
from xnb.engine.pool import machine, recipe
from xnb.targets import catalog


@pytest.mark.usefixtures("own_workers")
def test_torch_is_imported_once_for_all_workers_crashes_and_refining(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, args):\n"
        "    if event == 'import' and args[0] == 'torch':\n"
        f"        print(file=open({str(tmp_path / 'imports')!r}, 'a'))\n"
        "sys.addaudithook(note)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    case = case_that(tmp_path, "if n > 5: os._exit(1)")
    sweep = xnb.sweep(case, {"n": [1, 2, 8, 9]}, target="interpreter", jobs=3, refine="n")
    assert sweep.findings()[0].rule == "n >= 6"
    assert (tmp_path / "imports").read_text() == "\n"


def test_a_kernel_is_built_once_whatever_sizes_use_it(tmp_path, monkeypatch):
    real, calls = catalog.resolve("intel-bmg").settings["program"], tmp_path / "calls"
    (tmp_path / "ocloc").write_text(
        f'#!/bin/sh\n[ "$1" = compile ] && echo >> {calls} && sleep 1\nexec {real} "$@"'
    )
    (tmp_path / "ocloc").chmod(0o755)
    monkeypatch.setenv("XNB_OCLOC", str(tmp_path / "ocloc"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    # Triton makes one kernel for the multiples of 16, and one for the other sizes.
    axes = {"BLOCK": 64, "num_warps": 1, "FACTOR": 2, "n": [16, 17, 18, 19, 32]}
    case = ROOT / "benchmarks" / "cases" / "scale.py"
    sweep = xnb.sweep(case, axes, target="intel-bmg", jobs=3)
    assert list(sweep.df.status) == ["built"] * 5
    assert calls.read_text() == "\n\n"


def test_a_full_disk_in_a_worker_is_no_fault_of_the_cell(tmp_path):
    (tmp_path / "cache").symlink_to("/dev/full")
    case, out = case_that(tmp_path, 'if n == 2: (HERE / "cache").write_text("x")'), tmp_path / "out"
    with pytest.raises(xnb.XnbError, match="A disk is full.*resumes"):
        xnb.sweep(case, target="interpreter", out=out)
    assert list(xnb.load(out).df.n) == [1]
    (tmp_path / "cache").unlink()
    assert list(xnb.sweep(case, target="interpreter", out=out).df.status) == ["pass"] * 3


@pytest.mark.usefixtures("own_workers")
def test_the_sweep_outlives_its_fork_server(tmp_path):
    does = """
        if n == 1:
            server = psutil.Process().parent().parent()
            assert "fork" in server.cmdline()
            server.kill()
        if n == 2:
            os._exit(1)
    """
    sweep = xnb.sweep(case_that(tmp_path, does), target="interpreter")
    assert list(sweep.df.status) == ["pass", "crash", "pass"]
    assert_no_workers()


def test_what_a_dead_worker_forked_ends_with_it(tmp_path):
    does = """
        if n == 1:
            if (pid := os.fork()) == 0:
                time.sleep(600)
            (HERE / "pid").write_text(str(pid))
            os._exit(1)
        stat = pathlib.Path("/proc", (HERE / "pid").read_text(), "stat")
        assert not stat.exists() or stat.read_text().split()[2] == "Z"
    """
    sweep = xnb.sweep(case_that(tmp_path, does), target="interpreter")
    assert list(sweep.df.status) == ["crash", "pass", "pass"]


@pytest.mark.parametrize(
    ("breakage", "message"),
    [
        ("raise OSError('libsycl.so is missing')", "does not import.*libsycl.so is missing"),
        ("import os; os.write(2, b'last words'); os.abort()", "(?s)SIGABRT.*last words"),
    ],
)
@pytest.mark.usefixtures("own_workers")
def test_a_torch_that_does_not_import_says_why(breakage, message, tmp_path, monkeypatch):
    (tmp_path / "broken" / "torch").mkdir(parents=True)
    (tmp_path / "broken" / "torch" / "__init__.py").write_text(breakage)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    with pytest.raises(xnb.XnbError, match=message):
        xnb.sweep(CASES / "unmasked_tail.py", target="interpreter")
    assert_no_workers()


def test_bytecode_is_kept_in_the_cache_only_where_torch_can_have_none(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("XNB_CACHE", str(tmp_path / "cache"))
    env = recipe.environment(catalog.resolve("interpreter"), {})
    subprocess.run([sys.executable, "-c", "import torch"], env=env, check=True)
    assert list((tmp_path / "cache").rglob("torch/*.pyc"))
    assert not list((tmp_path / "torch").rglob("*.pyc"))
    subprocess.run([sys.executable, "-m", "compileall", "-q", tmp_path / "torch"], check=True)
    assert "PYTHONPYCACHEPREFIX" not in recipe.environment(catalog.resolve("interpreter"), {})


def test_a_containers_limits_bound_the_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    plenty = psutil.virtual_memory()._replace(available=1 << 40)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: plenty)
    limits = [("max 100000", "max", 64), ("250000 100000", "max", 3), ("max 100000", 2 << 30, 2)]
    for cpu, memory, jobs in limits:
        (tmp_path / "cpu.max").write_text(f"{cpu}\n")
        (tmp_path / "memory.max").write_text(f"{memory}\n")
        assert machine.default_jobs() == jobs


def test_quick_cells_go_first_and_the_slowest_does_not_go_last():
    def order(jobs):
        configs = [{"BLOCK": block, "n": 1} for block in (32, 2, 16, 1, 8, 4)]
        return [config["BLOCK"] for config, _ in quick_first(configs, dict, jobs, 1, True)]

    assert order(jobs=1) == [1, 2, 4, 8, 16, 32]
    assert order(jobs=2) == [1, 2, 4, 32, 16, 8]


def test_a_long_output_keeps_its_start_and_its_end(tmp_path):
    case = case_that(tmp_path, "print(f'start {n}', 'x' * 300_000 * (n == 1), f'end {n}')")
    long, short = (
        record.log for record in xnb.sweep(case, {"n": [1, 2]}, target="interpreter").records
    )
    assert long.startswith("start 1 xx") and long.endswith("xx end 1") and len(long) < 2000
    assert short == "start 2  end 2"
