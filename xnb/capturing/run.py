"""Run the user's code, and write a case before each new launch."""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import mmap
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.runtime.interpreter import InterpretedFunction

from xnb.capturing import inductor
from xnb.capturing.draft import CapturedCase, layout_of, settings_of
from xnb.files import numbered, write_new
from xnb.model.jobs import Captured, Setup
from xnb.notes import say
from xnb.worker.backends.interpreter import backend as interpreter
from xnb.worker.fork_server import fork
from xnb.worker.hook.interpreting import allow_compiled_kernels
from xnb.worker.hook.recorder import Launch, has_device, recording
from xnb.worker.no_gpu.card import Uncompiled, fault_of_stand_in
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.tiles.space import dimensions, grid_function

_MAX_CASES = 16  # of one kernel
_MAX_LAUNCHES = 128  # different ones of one kernel, since many can share a case
_INTERPRETER_SECONDS = 20


class _NotInterpreted(Exception):
    """A launch did not run in the interpreter, for the reason given."""


class _TooSlow(_NotInterpreted):
    """The interpreter ran out of time."""


class Collector:
    """Writes cases, and reports each thing at once, since the next launch may kill the process."""

    def __init__(
        self,
        folder: Path,
        grid: Any,
        report: Callable[[Captured], None],
        stand_in: ShownDevice | None = None,
    ) -> None:
        self._folder, self._report, self._stand_in = folder, report, stand_in
        self._grid = grid_function(grid) if isinstance(grid, str) else grid
        self._on_device = has_device()
        self._seen: dict[Any, set[str]] = defaultdict(set)  # by kernel
        self._cases: dict[Any, dict[CapturedCase, Path]] = defaultdict(dict)  # by kernel
        self._given_up: dict[Any, _NotInterpreted] = {}  # by kernel
        self._say = functools.cache(say)  # each note once

    def watch(self, fn: Callable[[], Any]) -> None:
        compile_ = functools.partial(self._compile, triton.compile)
        with (
            recording(self._launch, self._on_device, self._stand_in),
            inductor.recording(functools.cache(self._generated), self._on_device),
            patch.object(triton, "compile", compile_),
            patch.object(triton.compiler, "compile", compile_),
        ):
            try:
                fn()
            except Exception as error:
                self.failed(error)
                raise

    def failed(self, error: BaseException) -> None:
        fault = None if self._on_device else fault_of_stand_in(error)
        slow = [kernel for kernel, why in self._given_up.items() if isinstance(why, _TooSlow)]
        if slow and isinstance(error, AssertionError):
            fault = f"the interpreter did not finish {slow[-1].__name__}, so a check saw no result"
        self._report(
            Captured("stand_in", fault) if fault else Captured("error", repr(error)[:2000])
        )

    def _launch(self, launch: Launch, start: Callable[[], Any]) -> Any:
        name, seen = launch.kernel.__name__, self._seen[launch.kernel]
        # Launches that differ only in their data, or in what autotune chose, are one case.
        settings = {k: v for k, v in settings_of(launch).items() if k not in launch.heuristics}
        key = repr((layout_of(launch), settings, None if callable(launch.grid) else launch.grid))
        if len(seen) >= _MAX_LAUNCHES:
            self._say(f"Only the first {len(seen)} different launches of {name} are looked at.")
        elif key not in seen:
            seen.add(key)
            try:
                self._add(launch, name)
            except Exception as error:  # the user's code goes on, and so may the next capture
                say(f"{name} was not captured: {error}. Write its case by hand.")
        if self._on_device:
            return start()
        try:
            if launch.kernel not in self._given_up:
                _interpret(launch)
        except _NotInterpreted as problem:
            self._given_up[launch.kernel] = problem.with_traceback(None)
            say(
                f"{name} did not run in the interpreter ({problem}). "
                "Its case stands, but later code sees its outputs unwritten."
            )
        return None

    def _add(self, launch: Launch, name: str) -> None:
        cases = self._cases[launch.kernel]
        if case := next((each for each in cases if each.take(launch)), None):
            cases[case].write_text(case.text(), encoding="utf-8")
        elif len(cases) < _MAX_CASES:
            case, stem = CapturedCase(launch, self._grid), name.strip("_") or "kernel"
            if stem in sys.stdlib_module_names or stem in sys.modules:  # the file would shadow it
                stem += "_case"
            cases[case] = write_new(numbered(self._folder, stem), case.text())
            self._report(Captured("case", str(cases[case])))
        else:
            self._say(f"Only the first {_MAX_CASES} cases of {name} are kept.")
            return
        for note in case.notes:
            self._say(f"{cases[case].name}: {note}")

    def _generated(self, code: str) -> None:
        if "@triton.jit" in code:
            self._report(Captured("graph", code))

    def _compile(
        self, plain: Any, src: Any, target: Any = None, options: Any = None, **more: Any
    ) -> Any:
        """Stand in for triton.compile, and report the IR that it is given."""
        given = {k: v for k, v in (options or {}).items() if isinstance(v, int | float | str)}
        file = getattr(src, "path", src)  # an IRSource has one
        is_file = isinstance(file, str | os.PathLike)
        if is_file:
            self._report(Captured("ir", Path(file).read_text("utf-8", "replace"), given))
        if self._on_device or not (is_file or target is None):
            return plain(src, target, options, **more)
        if is_file:
            return Uncompiled(None, given)
        names = src.fn.arg_names
        named = {names[k[0]] if isinstance(k, tuple) else k: v for k, v in src.constants.items()}
        return Uncompiled(src.fn, named | given)


def _interpret(launch: Launch) -> None:
    """Run a launch in the interpreter, so that later launches get real inputs.

    It runs in a fork: a broken kernel may crash or hang, and the interpreter patches Triton.
    """
    if sys.platform == "win32":
        raise _NotInterpreted("Windows cannot fork")
    storages = [tensor.untyped_storage() for tensor in launch.tensors]
    if any(storage.device.type != "cpu" for storage in storages):
        raise _NotInterpreted("one of its tensors was made earlier, on the GPU")
    sizes = {each.data_ptr(): each.nbytes() for each in storages if each.nbytes()}
    shared, problem = {at: mmap.mmap(-1, size) for at, size in sizes.items()}, mmap.mmap(-1, 200)
    pid = fork()
    if pid == 0:
        try:
            faulthandler.disable()
            for number in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, _INTERPRETER_SECONDS)  # fair on a busy machine
            signal.alarm(6 * _INTERPRETER_SECONDS)
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
            interpreter.Interpreter(Setup("interpreter", "interpreter")).stand_in()
            interpreter.interpret()  # with no guards, since the script would go on on a GPU too
            allow_compiled_kernels()
            args, options = launch.in_order()
            grid = dimensions(launch.grid, launch.given)
            InterpretedFunction(launch.kernel.fn)[grid](*args, **options)
            for at, size in sizes.items():
                shared[at].write((ctypes.c_char * size).from_address(at))
            os._exit(0)
        except Exception as error:
            problem.write(str(error).encode()[:200])
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if -code in (signal.SIGPROF, signal.SIGALRM):
        raise _TooSlow(f"over {_INTERPRETER_SECONDS} s")
    if code:
        raise _NotInterpreted(problem[:].rstrip(b"\0").decode(errors="replace") or "it crashed")
    for at, size in sizes.items():
        ctypes.memmove(at, shared[at][:], size)
