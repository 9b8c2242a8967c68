"""The worker's loop: load the target and the case, then answer jobs until the parent leaves."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from xnb.targets import backends
from xnb.worker.fork_server import fork_workers
from xnb.worker.wire import Channel


def serve() -> None:
    channel = Channel()
    setup = channel.receive()
    _be_expendable()
    if setup["kind"].endswith("-ahead") and hasattr(os, "nice"):
        os.nice(5)  # the one worker that runs on the device is what all cells wait for
    try:
        bench_class = _import_stack(setup["kind"])
    except Exception as error:
        _refuse(channel, f"torch or Triton does not import in {sys.executable}", error)
    try:
        backend = backends.start(setup, lambda **news: channel.send(**news))
    except Exception as error:
        _refuse(channel, f"The target {setup['name']} does not start", error)
    try:
        bench = bench_class(backend, setup)
    except BaseException as error:
        _refuse(channel, f"The case {setup['case']['name']} does not load", error)
    channel.finish(answer=bench.describe())
    while True:
        channel.finish(answer=bench.do(channel.receive()))


def serve_forks(kind: str) -> None:
    _import_stack(kind)
    backends.warm_up(kind)
    fork_workers()
    serve()


def _import_stack(kind: str) -> Any:
    """Imports torch and Triton, and returns the class that does this kind of target's jobs."""
    gc.disable()  # their objects live for good: collecting only slows the import and each fork
    from xnb.worker.cell import Bench

    gc.freeze()
    gc.enable()
    if kind != "interpreter":
        return Bench
    from xnb.worker.controls import InterpreterBench

    return InterpreterBench


def _refuse(channel: Channel, what: str, error: BaseException) -> None:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    kind = "" if type(error).__name__ == "XnbError" else f"{type(error).__name__}: "
    channel.finish(answer={"refused": f"{what}: {kind}{error}{where}"})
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
    backend = backends.start(json.loads(setup), lambda **news: None)
    sys.argv = list(argv)
    with backend.tensor_mode():
        runpy.run_path(argv[0], run_name="__main__")
