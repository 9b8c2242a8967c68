"""With default settings, nothing is stale, leaked, lost or left running."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import CASES, ROOT, made_up, wait_for

import xnb
from xnb.export.scrub import Scrubber


@pytest.mark.parametrize("source", ["variable", "newest", "exists"])
def test_a_change_to_what_a_case_looks_at_is_measured_anew(source, tmp_path, monkeypatch):
    case, out = shutil.copy(CASES / "stale_inputs.py", tmp_path), tmp_path / "r.jsonl"

    def status():
        return xnb.sweep(case, {"source": source}, target="interpreter", out=out).records[0].status

    assert status() == "pass"
    before = out.read_bytes()
    assert status() == "pass" and out.read_bytes() == before
    if source == "variable":
        monkeypatch.setenv("MY_FACTOR", "3")
    else:
        (tmp_path / ("dump_2.txt" if source == "newest" else "override.txt")).write_text("3")
    assert status() == "wrong"


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("from 10.2.0.17, to 2001:db8::7334 and 8.8.8.8:53", "from IP, to IP and IP:53"),
        (
            "tcp://node7:29500 is down, so restart node7",
            "tcp://HOST:29500 is down, so restart HOST",
        ),
        ("on gpu17.lab.acme.com.", "on HOST."),
        ('File "/scratch/ada/big/run.py" in /scratch/ada', 'File "/PATH/run.py" in /PATH'),
        ("/ada/x/lib/Dialect/Gather.cpp:12", "/PATH/lib/Dialect/Gather.cpp:12"),
        (r"D:\ada\big\run.py", r"/PATH\run.py"),
        *(
            (same, same)
            for same in (
                "nvidia-cublas-cu12==12.4.5.8, driver 32.0.101.66, at 127.0.0.1",
                "https://github.com/triton-lang/triton/pull/1 and /usr/lib/libze.so",
                "x[n1:1000] / BLOCK / 2, </details>, fp32.io",
            )
        ),
    ],
)
def test_addresses_hosts_and_folders_are_removed(text, public):
    assert Scrubber(text).text(text) == public


def test_a_full_disk_leaves_the_earlier_export_whole(tmp_path, monkeypatch):
    made_up({"n": [1, 2]}, lambda n: "pass").export(tmp_path)
    before, write = {file: file.read_bytes() for file in tmp_path.iterdir()}, Path.write_bytes

    def until_full(file, content):
        if file.suffix == ".zip":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, content)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(xnb.XnbError, match=f"{tmp_path}: No space"):
        made_up({"n": [1, 2, 3]}, lambda n: "pass").export(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_script_ends_with_the_capture_that_runs_it(tmp_path):
    script = "import os, time\nopen('pid', 'w').write(f'{os.getpid()} ')\ntime.sleep(600)"
    (tmp_path / "train.py").write_text(script)
    command = [sys.executable, "-m", "xnb", "capture", "train.py", "--out", "cases"]
    with subprocess.Popen(command, cwd=tmp_path) as capturing:
        wait_for(lambda: (tmp_path / "pid").exists() and " " in (tmp_path / "pid").read_text())
        running = psutil.Process(int((tmp_path / "pid").read_text()))
        capturing.kill()
    wait_for(lambda: not running.is_running() or running.status() == "zombie", 20)


def test_an_extra_probe_stands_beside_its_namesake_and_is_exported(tmp_path, monkeypatch):
    built_in = (ROOT / "xnb" / "probes" / "cases" / "strided_copy.py").read_text()
    wrong = built_in + "\nright = reference\nreference = lambda inputs: right(inputs) + 1\n"
    extra = [tmp_path / "strided_copy.py", tmp_path / "my-probe.py"]
    for file in extra:
        file.write_text(wrong)
    monkeypatch.setattr(xnb.probes, "ALL", {"strided-copy": xnb.probes.strided_copy})
    monkeypatch.setattr(xnb.probes, "can_show", lambda *_: True)
    xnb.probes.checkup("interpreter", extra=extra, out=tmp_path / "r.jsonl")
    checkup = xnb.load(tmp_path / "r.jsonl")
    assert [bool(sweep.failed) for sweep in checkup.sweeps.values()] == [False, True, True]
    checkup.export(tmp_path / "out", run_repro=False)
    assert len(list(tmp_path.glob("out/*/comment.md"))) == 2


@pytest.mark.parametrize("expression", ["1" + "+1" * 100_000, "-" * 100_000 + "1"], ids="+-")
def test_a_very_long_expression_is_refused_in_words(expression, shell, tmp_path):
    (tmp_path / "long.py").write_text(f"import triton\nx = {expression}\nprint(x)")
    code, _, error = shell("sweep", "long.py", "--target", "interpreter")
    assert code == 2 and "too long" in error
    assert shell("triage", "long.py", "--out", "o")[0] == 0
