"""Run the user's code once in a configuration, with each of its launches made on the target."""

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

from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.program import AS_WRITTEN, MAIN, Piece, Program
from xnb.model.source import Source
from xnb.model.vendors import is_compiler_option
from xnb.stamps import fingerprint
from xnb.worker.backends.base import Backend
from xnb.worker.freezing.frozen import padded, run_piece
from xnb.worker.hook.interpreting import allow_compiled_kernels
from xnb.worker.hook.recorder import Launch, recording
from xnb.worker.no_gpu.card import KINDS
from xnb.worker.no_gpu.device import ShownDevice
from xnb.worker.poison import PoisonMode
from xnb.worker.program.checks import Checks, forgiving
from xnb.worker.program.testing import Tests
from xnb.worker.program.variables import Variables, like
from xnb.worker.refusal import Refusal
from xnb.worker.tiles.space import FollowedLaunch


def new_main(file: str, args: list[str]) -> dict[str, Any]:
    """Return the globals of an empty `__main__`, as `python file args` would make it."""
    main = sys.modules[MAIN] = types.ModuleType(MAIN)
    main.__file__, sys.argv = file, [file, *args]
    return vars(main)


class OnThisGpu(PoisonMode):
    """Lets code that names another vendor's GPU run on the one that is here."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        for kind in KINDS:
            getattr(torch, kind).synchronize = getattr(torch, device).synchronize

    def _here(self, value: Any) -> Any:
        kind = str(value).partition(":")[0] if isinstance(value, str | torch.device) else None
        return self._device if kind in KINDS and kind != self._device else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.xpu):
            func = getattr(torch.Tensor, self._device)
        elif func is torch.Tensor.to:
            args = tuple(map(self._here, args))
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": self._here(kwargs["device"])}
        return super().__torch_function__(func, types, args, kwargs)


class ProgramLauncher:
    """Runs programs for a worker's life. Libraries are imported once, and a script starts anew."""

    def __init__(self, backend: Backend, source: Source) -> None:
        self.backend, self.source = backend, source
        self.variables, self.checks = Variables(), Checks()
        self.launch_error: Exception | None = None  # the first, which the code may have caught
        self.given_to_kernels: set[int] = set()  # storages
        self.sees: Callable[[Launch], bool] | None = None  # and says whether to make the launch
        self.config: Config = {}
        self.needed: list[str] = []  # the parameters of a function that is swept
        is_live = backend.abilities.on_device
        self.stand_in = None if is_live else ShownDevice(self.program.get("vendor"), behind=backend)
        self.tests = Tests(str(source.path), self.program, self._device)
        if not backend.abilities.compiles:
            # Libraries such as FlagGems import only if triton.jit gives what it gives on a GPU.
            os.environ["TRITON_INTERPRET"] = "0"
            allow_compiled_kernels()
            JITFunction.cache_key = property(
                lambda f: fingerprint(f.src)
            )  # Triton's refuses our tl
        torch.autograd.set_multithreading_enabled(False)  # another thread would have no modes
        self._stack = contextlib.ExitStack()  # it is never closed
        self._stack.enter_context(recording(self._launch, is_live, self.stand_in, self._forced))
        if is_live:
            self._stack.enter_context(OnThisGpu(backend.device))
        self._stack.enter_context(self.checks)

    def _device(self) -> str:
        return self.stand_in.card.kind if self.stand_in else self.backend.device

    @property
    def main_piece(self) -> Piece:
        return Piece(file=self.program["file"], line=1, source=self.source.text)

    @property
    def program(self) -> Program:
        return self.source.facts

    @property
    def is_test(self) -> bool:
        return self.program["kind"] == "test"

    def run(self, config: Config) -> None:
        """Run the code, and raise what it raises."""
        self.config, self.launch_error = config, None
        self.checks.failures, self.checks.last, self.checks.unheeded = 0, None, None
        self.given_to_kernels.clear()
        self.backend.seed_torch()
        random.seed(0)
        numpy.random.seed(0)
        bindings = self.program.get("bindings", {})
        with self.variables.set_to(bindings, config), self._restored(), self.backend.faulty_torch():
            if self.is_test:
                self.tests.run(str(self.source.path), self.program["test"], config)
            else:
                self._run_script(config)
        self.backend.synchronize()

    @contextlib.contextmanager
    def _restored(self) -> Iterator[None]:
        folder, dtype = Path.cwd(), torch.get_default_dtype()
        # A helper's global is not in Triton's key for a kernel.
        text = self.source.text
        constants = {k: v for k, v in self.config.items() if f"{k} = tl.constexpr" in text}
        salt = fingerprint(self.backend.loaded_reads, constants)
        try:
            with patch.dict(os.environ), patch.object(self.backend, "loaded_reads", salt):
                yield
        finally:
            os.chdir(folder)
            torch.set_default_dtype(dtype)

    def _run_script(self, config: Config) -> None:
        main = new_main(self.source.path or self.program["file"], self.program.get("args", []))
        try:
            for piece in (*self.program.get("earlier", []), self.main_piece):
                run_piece(piece, main, forgiving(self.variables.rewritten(padded(piece))))
            if name := self.program.get("call"):
                parameters = inspect.signature(main[name]).parameters.values()
                named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
                self.needed = [p.name for p in named if p.default is p.empty]
                if missing := [each for each in self.needed if each not in config]:
                    raise XnbError(f"{name} needs {missing[0]}. Give it as an axis.")
                main[name](**{each: config[each] for each in self.needed})
        except SystemExit as ending:
            if ending.code:
                raise

    def _set_for(self, kernel: str, *kinds: str) -> Config:
        """Return the axes of these kinds that this kernel's launches get."""
        return {
            axis: self.config[axis]
            for axis, binding in self.program.get("bindings", {}).items()
            if binding["kind"] in kinds and self.config.get(axis, AS_WRITTEN) != AS_WRITTEN
            if binding.get("kernel", None if binding["kind"] == "variable" else kernel) == kernel
        }

    def _forced(self, kernel: str) -> Config:
        return self._set_for(kernel, "option", "constexpr")

    def _launch(self, launch: Launch, _: Callable[[], Any]) -> Any:
        if self.sees and not self.sees(launch):
            return None
        # A variable of a constexpr's name may not be what reaches it, so both are set.
        axes = self._set_for(launch.kernel.__name__, "constexpr", "variable")
        new = {name: like(launch.constants[name], value) for name, value in axes.items()}
        if any(launch.constants[name] != value for name, value in new.items()):
            launch = FollowedLaunch(launch).with_constants(new, self.program.get("grid"))
        self.given_to_kernels |= {each.untyped_storage().data_ptr() for each in launch.tensors}
        self.checks.last = None
        if self.stand_in:
            triton.runtime.driver.set_active(self.backend)
        try:
            return self._start(launch)
        except Exception as error:
            self.launch_error = self.launch_error or error
            raise
        finally:
            if self.stand_in:
                triton.runtime.driver.set_active(self.stand_in)

    def is_foreign(self, option: str) -> bool:
        """Return whether it is another vendor's launch option, which this Triton would refuse."""
        return is_compiler_option(option) and option not in self.options

    @functools.cached_property
    def options(self) -> set[str]:
        return self.backend.option_names()

    def _start(self, launch: Launch) -> Any:
        kernel, (args, options) = launch.kernel, launch.in_order()
        options = {name: value for name, value in options.items() if not self.is_foreign(name)}
        if not self.backend.abilities.compiles:
            if not launch.is_warmup:
                InterpretedFunction(kernel.fn)[launch.grid](*args, **options)
            return None
        if isinstance(kernel, InterpretedFunction):
            raise Refusal(
                "ruled_out", "The code sets TRITON_INTERPRET, so nothing can be compiled."
            )
        return kernel.run(*args, grid=launch.grid, warmup=launch.is_warmup, **options)
