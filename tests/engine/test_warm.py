"""What is kept between the calls of one process, and what must not be."""

import dataclasses
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest
from helpers import (
    CASES,
    assert_no_workers,
    case_that,
    our_workers,
    take_ctrl_c,
    wait_for,
    write_case,
)

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.pool import warm
from xnb.model.source import Source
from xnb.targets import catalog, python

pytestmark = pytest.mark.usefixtures("own_workers")

ONE = {"axes": {"n": 1}, "target": "interpreter"}


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Counts the imports of torch, and the surveys, in all of this test's processes."""
    (tmp_path / "site").mkdir()
    log = tmp_path / "events"
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, args):\n"
        "    if event == 'import' and args[0] == 'torch':\n"
        f"        print('torch', file=open({str(log)!r}, 'a'))\n"
        "sys.addaudithook(note)\n"
        "if 'survey' in sys.orig_argv:\n"
        f"    print('survey', file=open({str(log)!r}, 'a'))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or that folder would change
    return lambda: log.read_text().split()


def test_an_edit_a_diagnosis_and_a_rerun_import_and_survey_nothing(events, tmp_path, monkeypatch):
    def investigate(source):
        axes = {"BLOCK": [512, 1024], "num_warps": 4, "n": 8704}
        sweep = xnb.sweep(write_case(tmp_path, source), axes, target="intel-cpu").diagnose()
        sweep.rerun(BLOCK=512)
        return list(sweep.df.status), [finding.blame for finding in sweep.findings()]

    source = (CASES / "unmasked_tail.py").read_text()
    assert investigate(source) == (["pass", "wrong"], ["kernel"])
    first = events()
    assert first.count("torch") == 2  # Intel's Triton, and the interpreter
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "kernels"))
    assert investigate(source.replace("tl.sum(", "2 * tl.sum("))[0] == ["wrong", "wrong"]
    assert events() == first
    assert list((tmp_path / "kernels").rglob("*.ttir"))


@pytest.mark.parametrize("forks", [True, False])
def test_nothing_of_an_earlier_case_reaches_a_later_one(forks, tmp_path, monkeypatch):
    if not forks:
        monkeypatch.setenv("XNB_NO_FORK", "1")
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "beside.py").write_text(f"NAME = {name!r}")
    does = """
        import beside, builtins, sys, tempfile, triton.language as tl
        print(beside.NAME, pathlib.Path.cwd().name, torch.get_default_dtype(), tl.sum is None,
              hasattr(builtins, "left"), "LEFT" in os.environ, "left" in sys.path,
              pathlib.Path(tempfile.gettempdir(), "left").exists())
        torch.set_default_dtype(torch.float64)
        tl.sum = builtins.left = None
        os.environ["LEFT"] = "1"
        sys.path.append("left")
        pathlib.Path(tempfile.gettempdir(), "left").touch()
    """
    for name in ("first", "second"):
        monkeypatch.chdir(tmp_path / name)
        record = xnb.sweep(case_that(tmp_path / name, does), **ONE).cell()
        assert record.log == f"{name} {name} torch.float32" + " False" * 5


def test_a_helper_edited_within_the_second_is_noticed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    case = case_that(tmp_path, "import beside; print(beside.VALUE)")
    xnb.sweep(case_that(tmp_path, "pass", "other.py"), **ONE)
    second = int(time.time())
    for value in (1, 2):
        (tmp_path / "beside.py").write_text(f"VALUE = {value}")
        os.utime(tmp_path / "beside.py", (second, second + value / 10))
        assert xnb.sweep(case, out=tmp_path / "out.jsonl", **ONE).cell().log == str(value)


def has_loaded(process, library):
    return any(library in each.path for each in process.memory_maps())


@pytest.mark.parametrize("forks", [True, False])
@pytest.mark.long
def test_an_edited_toolchain_is_imported_anew(forks, tmp_path, monkeypatch):
    if not forks:
        monkeypatch.setenv("XNB_NO_FORK", "1")
    ours = tmp_path / "site" / "triton"
    ours.mkdir(parents=True)
    for entry in os.scandir(catalog.resolve("interpreter").survey.triton_folder):
        if entry.name not in ("__init__.py", "__pycache__"):
            (ours / entry.name).symlink_to(entry.path)
        elif entry.name == "__init__.py":
            with open(entry.path) as file:
                start = file.read()
    monkeypatch.setenv("PYTHONPATH", str(ours.parent))
    case = case_that(tmp_path, "import triton; print(triton.MARK)")

    def seen():
        sweep = xnb.sweep(case, **ONE)
        return sweep.cell().log, sweep.run.header["environment"]["triton"]

    def edit(text):
        if not forks:  # the spare must have imported the old one
            (spare,) = our_workers()
            wait_for(lambda: has_loaded(spare, "libtriton"))
        (ours / "__init__.py").write_text(text)

    (ours / "__init__.py").write_text(f"{start}\nMARK = 'old'")
    mark, version = seen()
    assert mark == "old"
    edit(f"{start}\nMARK = 'edited'")
    assert seen() == ("edited", version)
    edit(f"{start}\nMARK = 'new'".replace(version, "9.9.9"))
    assert seen() == ("new", "9.9.9")


def test_a_changed_variable_reaches_what_reads_it_on_import(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import os; SEEN = os.getenv('ANY_NAME')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    case = case_that(tmp_path, "import sys; print(sys.modules['sitecustomize'].SEEN)")
    for value in ("a", "b"):
        monkeypatch.setenv("ANY_NAME", value)
        assert xnb.sweep(case, **ONE).cell().log == value


def test_without_fork_a_spare_takes_the_next_case(tmp_path, monkeypatch):
    monkeypatch.setenv("XNB_NO_FORK", "1")
    case = case_that(tmp_path, "print(os.getpid())")
    first = xnb.sweep(case, **ONE).cell().log
    (spare,) = our_workers()
    assert xnb.sweep(case, **ONE).cell().log == str(spare.pid) != first


def test_a_server_that_died_while_idle_is_replaced(events, tmp_path):
    case = case_that(tmp_path, "os._exit(1)")
    xnb.sweep(case, **ONE)
    assert_no_workers()
    (server,) = our_workers()
    server.kill()
    wait_for(lambda: server.status() == psutil.STATUS_ZOMBIE)
    assert list(xnb.sweep(case, target="interpreter").df.status) == ["crash"] * 3
    assert events().count("torch") == 2


@pytest.mark.parametrize("seconds", [0, 2])
@pytest.mark.long
def test_all_ends_after_the_idle_time(seconds, tmp_path, monkeypatch):
    monkeypatch.setenv("XNB_IDLE_SECONDS", str(seconds))
    case = case_that(tmp_path, "import tempfile; print(tempfile.gettempdir())")
    of_other_tests = set(psutil.Process().children())
    scratch = xnb.sweep(case, **ONE).cell().log
    assert bool(our_workers()) == bool(seconds)
    wait_for(lambda: set(psutil.Process().children()) <= of_other_tests, 20)
    wait_for(lambda: not os.path.exists(os.path.dirname(scratch)), 20)
    assert xnb.sweep(case, **ONE).cell().status == "pass"


def test_an_import_that_opens_a_device_is_not_forked_for_it_nor_kept_long(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import os; DEVICE = open('/dev/full', 'w')\n"
        f"os.register_at_fork(before=lambda: open({str(tmp_path / 'forked')!r}, 'w'))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(warm, "IDLE_ON_DEVICE_S", 2)
    case = case_that(tmp_path, "pass")
    with pytest.raises(xnb.XnbError, match="sees no GPU"):
        xnb.sweep(case, target="cuda")
    assert not (tmp_path / "forked").exists()
    assert xnb.sweep(case, **ONE).cell().status == "pass" and (tmp_path / "forked").exists()
    wait_for(lambda: not our_workers(), 20)


def test_a_bad_idle_time_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XNB_IDLE_SECONDS", "5min")
    with pytest.raises(xnb.XnbError, match="XNB_IDLE_SECONDS is '5min'. Set it to a number"):
        xnb.sweep(case_that(tmp_path, "pass"), **ONE)


def test_few_idle_servers_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "MAX_IDLE_LAUNCHERS", 1)
    xnb.sweep(case_that(tmp_path, "pass"), {"n": 1, "env.X": [1, 2]}, target="interpreter")
    assert_no_workers()
    (server,) = our_workers()
    assert "X" not in server.environ()  # the one that the next call starts with


def test_ctrl_c_does_not_wait_for_an_import(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, time\nif 'HANG' in os.environ: open({str(tmp_path / 'hangs')!r}, 'w'); time.sleep(600)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [sys.executable, "-m", "xnb", "sweep", case_that(tmp_path, "pass")]
    command += ["--target", "interpreter", "--axis", "env.HANG=1"]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=take_ctrl_c) as parent:
        wait_for((tmp_path / "hangs").exists)
        parent.send_signal(signal.SIGINT)
        assert parent.wait(20) == 130
    assert not our_workers()


def test_a_module_edited_during_the_import_is_imported_anew(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(
        "import sys\nMARK = 'old'\n"
        "def edit(event, args):\n"
        "    if event == 'import' and args[0] == 'triton':\n"
        "        with open(__file__, 'w') as file: file.write('MARK = 7')\n"
        "sys.addaudithook(edit)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    case = case_that(tmp_path, "import sitecustomize; print(sitecustomize.MARK)")
    assert [xnb.sweep(case, **ONE).cell().log for _ in range(2)] == ["old", "7"]


@pytest.mark.parametrize(("cpu_only", "questions"), [(True, 1), (False, 2)])
def test_no_gpu_is_remembered_only_of_a_torch_that_can_have_none(cpu_only, questions, monkeypatch):
    survey = dataclasses.replace(python.survey_of(sys.executable), may_have_gpu=True, stamp="new")
    ask = mock.Mock(return_value={"vendor": None, "cpu_only": cpu_only})
    monkeypatch.setattr(python, "ask", ask)
    monkeypatch.setattr(python, "_cpu_only", set())
    assert [python.live_vendor(sys.executable, survey) for _ in range(2)] == [None, None]
    assert ask.call_count == questions


PROGRAM = """
import os, sys, time, xnb
def status():
    return xnb.sweep(sys.argv[1], {"n": 1}, target="interpreter", jobs=1).cell().status
status()
if sys.argv[2] == "fork":
    for child_stays in (False, True):
        pid = os.fork()
        if pid == 0:
            time.sleep(600) if child_stays else print(status(), flush=True)
            sys.exit()
        if not child_stays:
            os.waitpid(pid, 0)
print(status(), flush=True)
input()
"""


@pytest.mark.parametrize(
    ("variant", "end"), [("plain", "exit"), ("plain", "kill"), ("spares", "kill"), ("fork", "kill")]
)
def test_no_idle_process_outlives_its_parent(variant, end, tmp_path, monkeypatch):
    if variant == "spares":
        monkeypatch.setenv("XNB_NO_FORK", "1")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    command = [sys.executable, "-c", PROGRAM, case_that(tmp_path, "pass"), variant]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as parent:
        try:
            for _ in range(2 if variant == "fork" else 1):
                assert parent.stdout.readline() == "pass\n"
            assert our_workers()
            if end == "kill":
                parent.kill()
            else:
                parent.communicate("\n")
                assert not our_workers()
            wait_for(lambda: not our_workers() and not list(tmp_path.glob("tmp/xnb-*")), 20)
        finally:
            if variant == "fork":
                os.killpg(parent.pid, signal.SIGKILL)


def test_threads_sweep_at_once_on_one_import(events, tmp_path):
    cases = [case_that(tmp_path, f"print({number})", f"case{number}.py") for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        logs = threads.map(lambda case: xnb.sweep(case, **ONE).cell().log, cases)
    assert list(logs) == ["0", "1", "2", "3"]
    assert events().count("torch") == 1


def test_one_evaluator_takes_many_sources_and_switches(events):
    def source(factor):
        text = (
            "import os, torch\n"
            "def make_inputs(n, device): return torch.tensor(n)\n"
            f"def launch(x): return {factor} * x + int(os.getenv('ERROR', 0))\n"
            f"def reference(x): return {factor} * x\n"
        )
        return Source("same_name", text)

    with Evaluator(catalog.resolve("interpreter"), Options(jobs=2)) as evaluator:

        def status(factor, switches=None):
            return evaluator.evaluate(source(factor), {"n": 1}, switches).record.status

        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(status, [*range(8), 0])) == ["pass"] * 9
        assert events().count("torch") == 1
        assert [status(2, {"ERROR": "1"}), status(2)] == ["wrong", "pass"]
    assert_no_workers()
