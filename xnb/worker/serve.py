"""A worker's life: import torch and Triton, take one case, and answer jobs on it.

No process ever takes a second case. That is why nothing of one case can leak into the next.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import re
import runpy
import site
import stat
import sys
import tempfile
import time
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

from xnb.model.errors import XnbError
from xnb.model.jobs import (
    END_OF_LOG,
    FOR_PROGRAMS,
    Job,
    Message,
    Refused,
    Select,
    Setup,
    Start,
    decode,
    encode,
)
from xnb.stamps import ImportReport, fingerprint, stamp_files
from xnb.worker import backends
from xnb.worker.fork_server import fork_workers
from xnb.worker.patching import around

_NICENESS = 5
_PROGRAMS = "xnb.worker.program.runner"
_RECENT_S = 3
_NOT_HARDWARE = re.compile(r"/dev/(null|zero|u?random|tty.*|ptmx|pts/.*)")


class Channel:
    """The way to the parent. It takes the standard streams, so no print can break a message."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._answers = os.fdopen(os.dup(1), "wb")
        self._log = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def receive(self) -> Message:
        line = self._requests.readline()
        if not line:
            os._exit(0)  # the parent is gone
        return decode(line)

    def send(self, message: Message) -> None:
        # The leading newline ends a line that Python's start-up may have left unfinished.
        self._answers.write(b"\n" + encode(message) + b"\n")
        self._answers.flush()

    def finish(self, message: Message) -> None:
        """Close the job's log, and send its last message."""
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os.write(self._log, END_OF_LOG)
        self.send(message)


def serve_one(report_file: str) -> None:
    channel = Channel()
    _be_expendable()
    try:
        _import_stack(report_file)
    except Exception as error:
        _refuse(channel, f"torch or Triton does not import in {sys.executable}", error)
    backends.hash_compiler_meanwhile()  # while the device opens
    _serve(channel)


def serve_forks(report_file: str, *flags: str) -> None:
    _import_stack(report_file)
    if "--for-device" in flags and _holds_device():
        return  # a driver that is open does not survive a fork, so the parent starts plain workers
    backends.hash_compiler()
    fork_workers()
    channel = Channel()
    _be_expendable()
    _serve(channel)


def _import_stack(report_file: str) -> None:
    """Import all that depends on no case and opens no device."""
    began = time.time()
    gc.disable()  # these objects live for good: collecting only slows the import and each fork
    importlib.import_module("xnb.worker.runner")
    backends.import_all()
    if os.environ.get(FOR_PROGRAMS):  # the stand-in GPU takes seconds to import
        importlib.import_module(_PROGRAMS)
    _write_report(report_file, began)
    gc.freeze()
    gc.enable()


def _serve(channel: Channel) -> None:
    from xnb.worker.reads import watch_reads
    from xnb.worker.runner import Jobs, Runner

    start = channel.receive()
    assert isinstance(start, Start)
    _join_the_call(start)
    try:
        backend = backends.start(start.setup, channel.send)
    except Exception as error:
        _refuse(channel, f"The target {start.setup.name} does not start", error)
    if start.case.patched:
        from xnb.worker.sites import use_patched_files

        use_patched_files(start.case.patched, for_tests=start.case.facts["kind"] == "test")
    reads = watch_reads(start.case, channel.send)
    is_loaded = False

    def answer_jobs() -> None:
        nonlocal is_loaded
        is_loaded = True
        backend.loaded_reads = fingerprint(reads)
        channel.finish(runner.describe())
        while True:
            message = channel.receive()
            if isinstance(message, Select):
                runner.select(message.source)
            else:
                assert isinstance(message, Job)
                channel.finish(runner.do(message))

    try:
        kind = importlib.import_module(_PROGRAMS).ProgramRunner if start.case.program else Runner
        runner: Jobs = kind(backend, start.case)
        runner.host(answer_jobs)
    except BaseException as error:
        if is_loaded:  # as when a launch calls sys.exit
            raise
        what = "The tests do" if start.case.program else f"The case {start.case.name} does"
        _refuse(channel, f"{what} not load", error)


def _join_the_call(start: Start) -> None:
    """Become what a process started just now would be."""
    import torch

    os.environ.update(start.env)
    os.chdir(start.cwd)
    tempfile.tempdir = None  # so that it reads TMPDIR again
    importlib.invalidate_caches()
    _distrust_recent_bytecode()
    if start.threads:
        torch.set_num_threads(start.threads)
    if start.setup.ahead:  # it gives way to the worker on the device, for which all cells wait
        if hasattr(os, "nice"):
            os.nice(_NICENESS)
        with contextlib.suppress(OSError):  # Linux may share the cores by session, and ours is new
            Path("/proc/self/autogroup").write_text(str(_NICENESS))


def _refuse(channel: Channel, what: str, error: BaseException) -> NoReturn:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    kind = "" if isinstance(error, XnbError) else f"{type(error).__name__}: "
    channel.finish(Refused(f"{what}: {kind}{error}{where}"))
    os._exit(1)


def _be_expendable() -> None:
    faulthandler.enable(all_threads=False)
    with contextlib.suppress(OSError):  # short of memory, Linux should pick a worker
        Path("/proc/self/oom_score_adj").write_text("1000")
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x0003)  # a crash must not wait on a dialog box
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def run_script(setup: str, *argv: str) -> None:
    """Run a plain script, such as repro.py, with a GPU-free target standing in for the GPU."""
    backend = backends.start(Setup(**json.loads(setup)))
    sys.argv = list(argv)
    with backend.tensor_mode():
        runpy.run_path(argv[0], run_name="__main__")


def _write_report(file: str, import_began: float) -> None:
    """List what this process loaded. It may outlive the call, and is replaced once those change."""
    stamps = stamp_files(_loaded_files())
    for path in stamps:
        with contextlib.suppress(OSError):
            if os.stat(path).st_ctime > import_began:
                stamps[path] = "changed while it was read"
    report = ImportReport(files=stamps, holds_device=_holds_device())
    # Of several processes the first writes it, since it has the oldest code.
    with contextlib.suppress(OSError), open(file, "x", encoding="utf-8") as opened:
        json.dump(report, opened)


def _holds_device() -> bool:
    """Tell whether a vendor's torch, or a site's start-up code, has opened a device on Linux."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with contextlib.suppress(OSError):
            is_device = stat.S_ISCHR(descriptor.stat().st_mode)
            if is_device and not _NOT_HARDWARE.fullmatch(os.readlink(descriptor)):
                return True
    return False


def _loaded_files() -> set[str]:
    import triton

    # Through __dict__, since some modules import more when they are asked for a name.
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    paths = {each["__file__"] for each in modules if isinstance(each.get("__file__"), str)}
    paths |= set(map(str, Path(triton.__file__).parent.rglob("*.py")))  # Triton has hashed them
    paths |= {*site.getsitepackages(), site.getusersitepackages()}  # for a new .pth file
    with contextlib.suppress(OSError):
        paths |= set(re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.M))
    return paths


def _distrust_recent_bytecode() -> None:
    """Use no .pyc for a file just saved. Python counts whole seconds, and a sweep may take less."""

    @around(SourceFileLoader, "path_stats")
    def path_stats(plain: Any, loader: SourceFileLoader, path: str) -> Any:
        stats = plain(loader, path)
        if abs(time.time() - stats["mtime"]) < _RECENT_S:
            raise OSError("so the loader neither reads nor writes bytecode")
        return stats
