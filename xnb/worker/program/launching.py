"""Runs the user's code once in a configuration, with each of its launches made on the target."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy
import torch
import triton
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from xnb.capturing.run import grid_function
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.program import AS_WRITTEN, MAIN, Piece
from xnb.model.source import Source
from xnb.model.vendors import is_compiler_option
from xnb.stamps import fingerprint
from xnb.worker.backends.base import Backend
from xnb.worker.freezing.frozen import padded, piece_file, run_piece
from xnb.worker.hook import block_pointers, recorder
from xnb.worker.hook.recorder import Launch
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.program import tiles
from xnb.worker.program.checks import Checks, OnThisGpu, forgiving
from xnb.worker.program.testing import Tests
from xnb.worker.program.variables import Variables
from xnb.worker.refusal import Refusal


class ProgramLauncher:
    """One for a worker's life. Libraries are imported once, and a script starts anew in each run."""

    def __init__(self, backend: Backend, source: Source) -> None:
        assert source.program
        self.backend, self.source, self.program = backend, source, source.program
        self.variables, self.checks = Variables(), Checks()
        self.launch_error: Exception | None = None  # the first, which the code may have caught
        self.given_to_kernels: set[int] = set()  # storages
        self.sees: Callable[[Launch], bool] | None = None  # and says whether to make the launch
        self.config: Config = {}
        self.needed: list[str] = []  # the parameters of a function that is swept
        self._stack = contextlib.ExitStack()
        is_live = backend.abilities.on_device
        self.stand_in = None if is_live else ShownDevice(self.program.get("vendor"), behind=backend)
        self.tests = Tests(str(source.path), self.program, self._device)
        if not backend.abilities.compiles:
            _interpret_compiled_kernels()
        torch.autograd.set_multithreading_enabled(False)  # another thread would have no modes
        self._stack.enter_context(
            recorder.recording(self._launch, is_live, self.stand_in, self._forced)
        )
        if is_live:
            self._stack.enter_context(OnThisGpu(backend.device))
        self._stack.enter_context(self.checks)

    def _device(self) -> str:
        return self.stand_in.card.kind if self.stand_in else self.backend.device

    @property
    def main_piece(self) -> Piece:
        return Piece(file=self.program["file"], line=1, source=self.source.text)

    @property
    def script_file(self) -> str | None:
        return piece_file(self.main_piece) if self.program["kind"] == "script" else None

    def run(self, config: Config) -> None:
        """Raise what the code raises."""
        self.config, self.launch_error = config, None
        self.checks.failures, self.checks.last, self.checks.unheeded = 0, None, None
        self.given_to_kernels.clear()
        self.backend.seed_torch()
        random.seed(0)
        numpy.random.seed(0)
        bindings = self.program.get("bindings", {})
        with self.variables.set_to(bindings, config), self._restored(), self.backend.faulty_torch():
            if self.program["kind"] == "test":
                self.tests.run(str(self.source.path), self.program["test"], config)
            else:
                self._run_script(config)
        self.backend.synchronize()

    @contextlib.contextmanager
    def _restored(self) -> Iterator[None]:
        folder, dtype = Path.cwd(), torch.get_default_dtype()
        # A helper's global is not in Triton's key for a kernel.
        constants = {
            k: v for k, v in self.config.items() if f"{k} = tl.constexpr" in self.source.text
        }
        salt = fingerprint(self.backend.loaded_reads, constants)
        try:
            with patch.dict(os.environ), patch.object(self.backend, "loaded_reads", salt):
                yield
        finally:
            os.chdir(folder)
            torch.set_default_dtype(dtype)

    def _run_script(self, config: Config) -> None:
        main = sys.modules[MAIN] = types.ModuleType(MAIN)
        main.__file__ = self.source.path or self.program["file"]
        sys.argv = [main.__file__, *self.program.get("args", [])]
        try:
            for piece in (*self.program.get("earlier", []), self.main_piece):
                run_piece(piece, vars(main), forgiving(self.variables.rewritten(padded(piece))))
            if name := self.program.get("call"):
                self.needed = _without_default(vars(main)[name])
                if missing := [each for each in self.needed if each not in config]:
                    raise XnbError(f"{name} needs {missing[0]}. Give it as an axis.")
                vars(main)[name](**{each: config[each] for each in self.needed})
        except SystemExit as ending:
            if ending.code:
                raise

    def _set_for(self, kernel: str, *kinds: str) -> Config:
        return {
            axis: self.config[axis]
            for axis, binding in self.program.get("bindings", {}).items()
            if binding["kind"] in kinds and binding.get("kernel", kernel) == kernel
            if self.config.get(axis, AS_WRITTEN) != AS_WRITTEN
        }

    def _forced(self, kernel: str) -> Config:
        return self._set_for(kernel, "option", "constexpr")

    def _launch(self, launch: Launch, _: Callable[[], Any]) -> Any:
        if self.sees and not self.sees(launch):
            return None
        name, grid = launch.kernel.__name__, self.program.get("grid")
        new = self._set_for(name, "constexpr")
        # A variable of a constexpr's name may not be what reaches it.
        bindings = self.program.get("bindings", {})
        new |= {k: v for k, v in self._set_for(name, "variable").items() if "kernel" in bindings[k]}
        launch = tiles.with_constants(launch, new, grid_function(grid) if grid else None)
        given = recorder.tensors_in([*launch.arguments.values()])
        self.given_to_kernels |= {each.untyped_storage().data_ptr() for each in given}
        self.checks.last = None
        try:
            with self._on_target():
                return self._start(launch)
        except Exception as error:
            self.launch_error = self.launch_error or error
            raise

    @contextlib.contextmanager
    def _on_target(self) -> Iterator[None]:
        if self.stand_in is None:
            yield
            return
        triton.runtime.driver.set_active(self.backend)
        try:
            yield
        finally:
            triton.runtime.driver.set_active(self.stand_in)

    def is_foreign(self, option: str) -> bool:
        """Whether it is another vendor's launch option, which this Triton would refuse."""
        return is_compiler_option(option) and option not in self.options

    @functools.cached_property
    def options(self) -> set[str]:
        return self.backend.option_names()

    def _start(self, launch: Launch) -> Any:
        kernel, named = launch.kernel, launch.arguments | launch.constants
        in_order = [named.pop(name) for name in kernel.arg_names]  # one may be called self
        named = {name: value for name, value in named.items() if not self.is_foreign(name)}
        if not self.backend.abilities.compiles:
            if not launch.is_warmup:
                InterpretedFunction(kernel.fn)[launch.grid](*in_order, **named)
            return None
        if isinstance(kernel, InterpretedFunction):
            raise Refusal(
                "ruled_out", "The code sets TRITON_INTERPRET, so nothing can be compiled."
            )
        return kernel.run(*in_order, grid=launch.grid, warmup=launch.is_warmup, **named)


def _without_default(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]


def _interpret_compiled_kernels() -> None:
    """Libraries such as FlagGems import only if triton.jit gives what it gives on a GPU."""
    os.environ["TRITON_INTERPRET"] = "0"
    JITFunction.__call__ = lambda f, /, *args, **named: InterpretedFunction(f.fn)(*args, **named)
    JITFunction.cache_key = property(lambda f: fingerprint(f.src))  # Triton's refuses a patched tl
    if block_pointers.are_removed():
        block_pointers.put_back()
