"""Sweeps on a real Dask scheduler and its workers, all on the loopback address."""

import functools
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import zipfile

import psutil
import pytest
from distributed import Client
from helpers import CASES, ROOT, case_that, made_up, wait_for, write_case

import xnb
from xnb.cluster import machines
from xnb.engine.pool import reaper
from xnb.model.errors import XnbError

MANUAL = (ROOT / "docs" / "run-on-a-cluster.md").read_text()
LOOPBACK = {
    role: re.findall(r"--host \S+|--no-dashboard|--dashboard-address \S+", line)
    for role, line in re.findall(r"lab\$ +dask (\w+)(.*)", MANUAL)
}
NAME = "XNB_TEST_DASK_WORKER"
TAIL = CASES / "unmasked_tail.py"


class Lab:
    """The commands of docs/run-on-a-cluster.md. Its workers have a working folder of their own."""

    def __init__(self, folder):
        self.folder, self.workers = folder, {}
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().strip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)

    def _start(self, *words, **env):
        env = os.environ | {"PYTHONPATH": str(ROOT)} | env
        command = [
            sys.executable,
            "-m",
            "dask",
            *map(str, words),
            *" ".join(LOOPBACK[words[0]]).split(),
        ]
        return subprocess.Popen(command, cwd=self.folder, env=env, stderr=subprocess.DEVNULL)

    def names(self):
        return {about["name"] for about in self.client.scheduler_info(-1)["workers"].values()}

    def add(self, *names, nanny=False, **env):
        for name in set(names) - self.workers.keys():
            words = ["worker", self.address, "--name", name, "--nanny" if nanny else "--no-nanny"]
            self.workers[name] = self._start(*words, **env, **{NAME: name})
        wait_for(lambda: set(names) <= self.names())

    def kill(self, name):
        """The Dask worker alone: what xnb started there must end by itself."""
        process = self.workers.pop(name)
        spawned = [
            c for c in psutil.Process(process.pid).children() if "spawn_main" in str(c.cmdline())
        ]
        process.kill()
        reaper.kill(spawned)
        process.wait()
        wait_for(lambda: name not in self.names())

    def processes_of_xnb(self, name):
        def is_ours(process):
            try:
                return process.environ().get(NAME) == name and process.cwd() == str(self.folder)
            except psutil.Error:
                return False

        return list(filter(is_ours, reaper.tagged()))

    def close(self):
        for name in list(self.workers):
            self.kill(name)
        self.client.close()
        self.scheduler.kill()
        self.scheduler.wait()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    yield lab
    lab.close()


@pytest.fixture
def sweep(lab, monkeypatch):
    """On the worker `ada`, and on any that a test adds. Nothing may run on the client."""
    lab.add("ada", nanny=True)
    monkeypatch.setattr("xnb.targets.catalog.survey_of", None)
    monkeypatch.setattr("xnb.engine.evaluate.Pool", None)
    yield functools.partial(xnb.sweep, target="interpreter", scheduler=lab.address, jobs=1)
    for name in lab.workers.keys() - {"ada"}:
        lab.kill(name)


def cells_in(file):
    lines = map(json.loads, file.read_text().splitlines()) if file.exists() else []
    return [line for line in lines if line["kind"] == "cell"]


def test_a_scheduler_that_cannot_help_gets_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(machines, "CONNECT_S", 0.5)
    sweep = functools.partial(xnb.sweep, TAIL, target="interpreter", out=tmp_path / "out.jsonl")
    with socket.socket() as closed, pytest.raises(XnbError, match="No Dask scheduler answers"):
        closed.bind(("127.0.0.1", 0))
        sweep(scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    for bad in ("", 8786):
        with pytest.raises(XnbError, match="a Dask Client, or an address"):
            sweep(scheduler=bad)
    empty = Lab(tmp_path)
    try:
        with pytest.raises(XnbError, match="has no workers"):
            sweep(scheduler=empty.client)
        assert empty.client.status == "running"
    finally:
        empty.close()
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(XnbError, match="extra `dask`"):
        sweep(scheduler=empty.address)
    assert not (tmp_path / "out.jsonl").exists()


def test_importing_xnb_does_not_import_dask():
    code = "import sys, xnb.cli, xnb.cluster.machines; xnb.sweep; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_killed_worker_loses_and_doubles_no_record(lab, sweep, tmp_path):
    lab.add("bob", nanny=True)
    for started in (lab.scheduler, *lab.workers.values()):
        for process in reaper.ProcessTree().below([started.pid]):
            assert {each.laddr.ip for each in process.net_connections()} <= {"127.0.0.1"}
    # bob finishes some batches and then hangs in the next, and ada waits for that.
    case = case_that(
        tmp_path,
        f"""
        if os.environ[{NAME!r}] == "ada":
            while not (HERE / "hung").is_dir():
                time.sleep(0.05)
        elif n > 18:
            (HERE / "hung").mkdir()
            time.sleep(600)
        """,
    )
    out, sizes = tmp_path / "out.jsonl", list(range(1, 41))
    killer = threading.Thread(
        target=lambda: (wait_for((tmp_path / "hung").exists), lab.kill("bob"))
    )
    killer.start()
    result = sweep(case, {"n": sizes}, out=out)
    killer.join()
    assert sorted(cell["config"]["n"] for cell in cells_in(out)) == sizes
    assert set(result.df.status) == {"pass"} and set(result.df.host) == {socket.gethostname()}
    assert set(result.df.worker) == {"ada", "bob"} and result.cell(n=19).worker == "ada"
    wait_for(lambda: not lab.processes_of_xnb("bob"), 10)
    assert lab.processes_of_xnb("ada")  # which are kept warm

    sweep(case, {"n": [*sizes, 41]}, out=out, scheduler=lab.client)
    assert len(cells_in(out)) == 41
    assert lab.address.removeprefix("tcp://") not in out.read_text()


@pytest.mark.long
def test_a_hunt_outlives_a_worker(lab, sweep, tmp_path, monkeypatch, capsys):
    lab.add("bob")
    hunt = functools.partial(xnb.hunt, "interpreter", out=tmp_path, scheduler=lab.address, jobs=1)
    hunt(kernels=16)  # a batch for each
    hand_out = machines.Cluster._hand_out

    def kill_bob_at_work(opened, work):
        member, task = hand_out(opened, work)
        if member.name == "bob":
            lab.kill("bob")
        return member, task

    monkeypatch.setattr(machines.Cluster, "_hand_out", kill_bob_at_work)
    found = hunt(kernels=32)
    assert "bob is left out. It has gone" in capsys.readouterr().err
    _, *lines = map(json.loads, (tmp_path / "hunt.jsonl").read_text().splitlines())
    assert sorted(line["kernel"] for line in lines) == list(range(32))
    assert not found.findings and "the Dask workers `ada`, `bob`" in found._repr_markdown_()


def test_unlike_machines_are_never_mixed(lab, sweep, tmp_path, capsys):
    case = case_that(tmp_path, "pass")
    earlier = sweep(case)
    with machines.Cluster(lab.address, "interpreter") as opened:
        lab.add("odd", TRITON_DEFAULT_FP_FUSION="0")
        said = []
        wait_for(lambda: said.append(capsys.readouterr().err) or "odd is left out" in "".join(said))
        assert "switches is TRITON_DEFAULT_FP_FUSION=0, not none" in "".join(said)
        assert opened.size == 1 and opened.call(lambda target: target.name) == (
            "interpreter",
            "ada",
        )
    with pytest.raises(XnbError, match=r"(?s)not alike.*TRITON_DEFAULT_FP_FUSION=0"):
        sweep(case)
    assert earlier.rerun(n=1).worker == "ada"
    assert "odd is left out" in capsys.readouterr().err


def test_a_worker_with_other_code_is_refused(sweep, monkeypatch):
    monkeypatch.setattr(machines.on_worker, "xnb_build", lambda: "9.9")
    with pytest.raises(XnbError, match=r"ada: Its xnb is .*, not 9\.9"):
        sweep(TAIL)


def test_diagnose_refine_and_isolate_run_there_and_never_here(lab, sweep, shell, tmp_path):
    words = ["--target", "interpreter", "--jobs", 1, "--scheduler", lab.address, "--json"]
    axes = ["--axis", "BLOCK=64..1024", "--axis", "num_warps=4", "--axis", "n=1280"]
    code, out, _ = shell("sweep", TAIL, *words, *axes, "--search", "boundary", "--diagnose")
    assert code == 0 and [each["blame"] for each in json.loads(out)["findings"]] == ["kernel"]

    file = tmp_path / "unmasked_tail.jsonl"
    for method in ("rerun", "tensors", "isolate"):
        with pytest.raises(XnbError, match="A cluster measured unmasked_tail"):
            getattr(xnb.load(file), method)()
    loaded = xnb.load(file, scheduler=lab.address)
    assert loaded.refine("BLOCK").cell(BLOCK=256).status == "pass"
    assert loaded.rerun().config["BLOCK"] == 512
    loaded.isolate(seconds=2)
    (isolation,) = xnb.load(file).run.isolations.values()
    assert isolation["small"][0]["case"]["path"] == str(TAIL)
    assert "not tried: the test ran on another machine" in str(loaded.export(tmp_path / "issue"))


def test_the_files_beside_a_case_go_with_it(lab, sweep, tmp_path, monkeypatch):
    folder = tmp_path / "work"
    (folder / "parts").mkdir(parents=True)
    write_case(folder, "from parts.one import ONE", "helper.py")
    write_case(folder / "parts", "ONE = 1", "one.py")
    (folder / "bad.txt").write_text("2")
    does = """
    import helper
    assert not pathlib.Path(helper.__file__).is_relative_to(HERE)
    n += helper.ONE * (n == int(pathlib.Path(__file__).with_name("bad.txt").read_text()))
    """
    case, out = case_that(folder, does), tmp_path / "out.jsonl"
    assert list(sweep(case, out=out).df.status) == ["pass", "wrong", "pass"]
    (folder / "bad.txt").write_text("3")
    assert list(sweep(case, out=out).df.status) == ["pass", "pass", "wrong"]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "far.txt").write_text("1")
    for path in ("'far.txt'", "pathlib.Path(__file__).parents[1] / 'far.txt'"):
        with pytest.raises(XnbError, match="far.txt, and the Dask worker ada lacks it"):
            sweep(case_that(folder, f"open({path})"), out="far.jsonl")
    assert cells_in(tmp_path / "far.jsonl") == []


def test_an_interrupt_ends_the_work_there(lab, sweep, tmp_path, monkeypatch):
    case = case_that(tmp_path, "(HERE / f'pid{os.getpid()}').mkdir(); time.sleep(600)")
    size = machines.Cluster.size

    def interrupt_once_it_runs(opened):
        if threading.current_thread() is threading.main_thread() and any(tmp_path.glob("pid*")):
            raise KeyboardInterrupt
        return size.fget(opened)

    monkeypatch.setattr(machines.Cluster, "size", property(interrupt_once_it_runs))
    with pytest.raises(KeyboardInterrupt):
        sweep(case, out=tmp_path / "out.jsonl")
    (mark,) = tmp_path.glob("pid*")
    wait_for(lambda: not psutil.pid_exists(int(mark.name.removeprefix("pid"))), 10)
    mark.rmdir()
    assert cells_in(tmp_path / "out.jsonl") == []
    assert set(sweep(case_that(tmp_path, "pass")).df.status) == {"pass"}


def test_leaving_a_cluster_lets_waiting_calls_raise(lab, sweep):
    def fail(target):
        raise XnbError("No such thing.")

    def call():
        try:
            opened.call(lambda target: time.sleep(1))
        except XnbError as error:
            errors.append(str(error))

    errors, threads = [], [threading.Thread(target=call) for _ in range(3)]
    with machines.Cluster(lab.client, "interpreter") as opened:
        with pytest.raises(XnbError, match="ada: No such thing"):
            opened.call(fail)
        for thread in threads:
            thread.start()
        wait_for(lambda: any(lab.client.processing().values()))
    for thread in threads:
        thread.join(10)
    assert errors == ["The work on the cluster was stopped."] * 3


def test_an_export_names_no_machine(tmp_path):
    def outcome(n):
        where = {"worker": f"tcp://10.1.2.{n}:4000", "host": f"zircon{n}.lab.example"}
        return {"status": "crash", "message": f"zircon{n} has lost its GPU", **where}

    folder = made_up({"n": [1, 2]}, outcome).export(tmp_path, run_repro=False).folder
    with zipfile.ZipFile(folder / "results.zip") as zipped:
        text = (folder / "comment.md").read_bytes() + b"".join(map(zipped.read, zipped.namelist()))
    assert b"has lost its GPU" in text and b"zircon" not in text and b"10.1.2" not in text
    assert list(xnb.load(folder / "results.zip").df.worker) == ["worker 1", "worker 2"]


def test_several_cases_in_one_command(shell, tmp_path):
    good, wrong = case_that(tmp_path, "pass", "good.py"), case_that(tmp_path, "n += 1", "wrong.py")
    words = ["--target", "interpreter", "--check"]
    code, out, _ = shell("sweep", wrong, good, *words, "--json")
    assert code == 1 and [each["case"] for each in json.loads(out)] == ["wrong", "good"]
    assert [xnb.load(f"{name}.jsonl").failed for name in ("wrong", "good")] == [True, False]
    code, _, error = shell("sweep", good, "absent.py", wrong, *words, "--out", "all.jsonl")
    assert code == 2 and "absent.py" in error
    assert [xnb.load("all.jsonl", run=i).run.name for i in (0, 1)] == ["good", "wrong"]


def test_the_manuals_commands_listen_on_the_loopback_address_alone(lab):
    lab.add("ada", nanny=True)
    for process in map(psutil.Process, (lab.scheduler.pid, lab.workers["ada"].pid)):
        listening = [each for each in process.net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


@pytest.mark.long
def test_scripts_and_tests_run_on_the_cluster_as_they_are(sweep):
    own = ROOT / "tests" / "own_code"
    script = sweep(own / "row_variance.py", {"N": [100, 128]}).diagnose()
    assert [record.status for record in script.records] == ["wrong", "pass"]
    assert (script.findings()[0].file, script.findings()[0].line) == ("row_variance.py", 18)
    suite = sweep(own, {"num_warps": 4, "n": 130}, args=["-k", "reductions"])
    assert suite.verdict == "All 2 tests pass, in 2 test functions.", suite
