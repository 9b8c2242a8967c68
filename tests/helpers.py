import contextlib
import os
import runpy
import signal
import sys
import textwrap
import time
from pathlib import Path

from xnb.api.results import Sweep
from xnb.engine.pool import reaper
from xnb.engine.pool.warm import KEEPER
from xnb.model.axes import grid, key_of
from xnb.model.records import Record, Run
from xnb.store import journal
from xnb.store.lines import FORMAT, lines_of
from xnb.targets import releases

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
OWNER = "XNB_TEST_OWNER"  # tells this test's workers from those of tests that run beside it


def upstream_triton(version):
    """The folder that holds that release for this Python, installed if need be."""
    python = "{}.{}".format(*sys.version_info)
    return releases.install(version, releases.UPSTREAM, python).folder


def write_case(folder, source, name="case.py"):
    (folder / name).write_text(textwrap.dedent(source), encoding="utf-8")
    return folder / name


def case_that(folder, does, name="case.py"):
    """A correct case, whose launch does this first. It knows `n`, and the folder as `HERE`."""
    source = f"""
import os, pathlib, time, psutil, torch
HERE = pathlib.Path({str(folder)!r})
SIZES = [1, 2, 3]
def make_inputs(n, device):
    return n
def launch(n):
{textwrap.indent(textwrap.dedent(does), "    ")}
    return torch.tensor(n)
def reference(n):
    return torch.tensor(n)
"""
    return write_case(folder, source, name)


def statuses(sweep, axis):
    found = {}
    for record in sweep.records:
        found.setdefault(record.config[axis], set()).add(record.status)
    return found


def assert_as_expected(sweep, name):
    expected = runpy.run_path(str(CASES / f"{name}.py"))["expected"]
    assert len(sweep) > 0
    assert [r.status for r in sweep.records] == [expected(**r.config) for r in sweep.records]


def our_workers():
    def ours(process):
        try:
            return process.environ().get(OWNER) == os.environ[OWNER]
        except reaper.psutil.Error:
            return False

    return list(filter(ours, reaper.tagged()))


def misbehaving_hangs():
    """Whether that case's "hang" has got as far as starting its stand-in for a compiler."""
    with contextlib.suppress(reaper.psutil.Error):
        return any("sleep(600)" in " ".join(process.cmdline()) for process in our_workers())


def take_ctrl_c():
    """For preexec_fn: a test run in the background would hand its children an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def assert_no_workers():
    """All that may be left are the fork servers and spares that are kept for the next call."""
    kept = set()
    for launcher in KEEPER._launchers:
        kept |= {process.pid for process in (launcher._server, *launcher._spares) if process}
    wait_for(lambda: {process.pid for process in our_workers()} <= kept, 5)


def made_up(axes, outcome, *, source="", **target):
    """A sweep that never ran. `outcome` gives a cell's status, or a dict of its fields."""
    header = {
        "kind": "header",
        "format": FORMAT,
        "id": "made-up",
        "axes": list(axes),
        "case": {"name": "made_up", "source": source, "has_reference": True},
        "target": {"name": "cuda", "kind": "live", "summary": "made up", "inject": None} | target,
        "environment": {"torch": "2.11", "triton": "3.6"},
    }
    run = Run(header, [axes])
    for config in grid(axes):
        fields = outcome(**config)
        if fields is not None:
            fields = {"status": fields} if isinstance(fields, str) else fields
            run.cells[key_of(config)] = Record(config, **fields)
    return Sweep(run)


def write_results(sweep, path):
    path.write_text(journal.dump(*lines_of(sweep.run)))
    return path
