"""Windows, on made-up process tables and folders. None of this has run there."""

import shlex
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from xnb.engine.pool import reaper
from xnb.engine.pool.process import describe_exit
from xnb.export import shell
from xnb.export.folder import write_folder
from xnb.targets.python import find_python

# Each id's parent, and when it started. A dead parent's id is kept, and is then used again.
TABLE = {
    10: (1, 100),  # the worker
    11: (10, 120),  # its compiler
    12: (11, 120),
    20: (10, 50),  # an editor, whose parent was an earlier 10
    21: (20, 130),
    30: (11, 110),  # younger than the worker, but its parent was an earlier 11
    40: (10, None),  # a service that may not be asked
}


@pytest.fixture
def windows(monkeypatch):
    seen = {"killed": [], "snapshots": 0}

    def snapshot():
        seen["snapshots"] += 1
        return {pid: parent for pid, (parent, _) in TABLE.items() if pid not in seen["killed"]}

    class Process:
        def __init__(self, pid):
            self.pid = pid

        def ppid(self):
            return snapshot()[self.pid]

        def create_time(self):
            if TABLE[self.pid][1] is None:
                raise psutil.AccessDenied(self.pid)
            return TABLE[self.pid][1]

        def environ(self):
            return {reaper.TAG: "made-up."} if self.pid == 10 else {}

        def kill(self):
            seen["killed"].append(self.pid)

    class Psutil:  # for the reaper alone, and with no way to a real process
        Error = psutil.Error
        _ppid_map = staticmethod(snapshot)

        def pids():
            return [pid for pid in TABLE if pid not in seen["killed"]]

    Psutil.Process = Process
    monkeypatch.setattr(reaper, "psutil", Psutil)
    return seen


def test_the_reaper_spares_the_children_of_an_earlier_process_with_that_id(windows):
    reaper.kill_tagged("made-up.")
    assert windows["killed"] == [10, 11, 12]


def test_a_scan_takes_one_snapshot(windows):
    tree = reaper.ProcessTree()
    assert [len(tree.below([pid])) for pid in (10, 20)] == [3, 2]
    assert windows["snapshots"] == 1


def test_a_psutil_without_the_snapshot_gives_the_same_tree(windows):
    del reaper.psutil._ppid_map
    assert [process.pid for process in reaper.ProcessTree().below([10])] == [10, 11, 12]


@pytest.mark.parametrize("program", ["Scripts/python.exe", "python.exe"], ids=["venv", "conda"])
def test_an_environment_is_found_by_its_folder(program, tmp_path, monkeypatch):
    python = tmp_path / ".venv" / program
    python.parent.mkdir(parents=True)
    python.touch(mode=0o755)
    monkeypatch.chdir(tmp_path)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: name.lower() and which(name))  # as up to 3.11
    assert find_python(".venv") == find_python(python.with_suffix("")) == str(python)


@pytest.mark.parametrize("name", ["my issue", "Ann's (2) & more", "$HOME 100%"])
def test_the_gh_command_suits_every_shell(name, tmp_path):
    files = {"comment.md": b"text", "results.zip": b""}
    done = write_folder(tmp_path / name, files, "comment", {}, [])
    bare = "".join(done.command.split('"')[::2])
    assert done.command.startswith("gh ") and not set(bare) & set("'&;")
    assert not set(done.command) & set("$%")
    body = Path(shlex.split(done.command)[-1])
    assert (done.folder / body).read_text() == "text"
    assert "from that folder" in repr(done)


def test_quoting(monkeypatch):
    assert shell.join(["ocloc", "-options", "-a -b"]) == 'ocloc -options "-a -b"'
    assert shell.join(["$(x)", "a\\"]) == "'$(x)' 'a\\'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert shell.join([r"C:\My Work\comment.md"]) == r'"C:\My Work\comment.md"'


def test_status_3_is_an_abort_on_windows_alone(monkeypatch):
    assert describe_exit(3)[0] == "exit"
    monkeypatch.setattr(sys, "platform", "win32")
    assert [describe_exit(code)[0] for code in (3, 0xC0000374, 2)] == ["abort", "abort", "exit"]
    assert "0xC000001D" in describe_exit(0xC000001D)[1]
