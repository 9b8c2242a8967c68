"""What all targets share: hooks on each kernel launch, each compiler stage and Triton's cache."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.cache import FileCacheManager
from triton.runtime.jit import JITFunction, KernelInterface

from xnb.model.abilities import Injection, abilities_of
from xnb.model.controls import ZEROS_SWITCH
from xnb.model.jobs import Device, Setup
from xnb.model.statuses import Phase, Status
from xnb.worker.backends import intel, kernel_errors
from xnb.worker.backends.intel import Keywords
from xnb.worker.backends.steering import Steerer, checksum, on_stages
from xnb.worker.backends.watch import KEPT_STAGES, Announce, Watch
from xnb.worker.guards import Guards
from xnb.worker.locks import locked
from xnb.worker.overrides import spare_own_work
from xnb.worker.patching import around
from xnb.worker.poison import PoisonMode
from xnb.worker.refusal import Refusal

Start = Callable[[Sequence[Any]], Any]  # starts a kernel with these arguments
NOT_IMPLEMENTED = "not_implemented"
_NO_SUCH_DTYPE = re.compile("not supported (in this architecture|on CUDA arch)")


def _verify_cache_entries() -> None:
    """Keep a checksum beside each file in Triton's cache, and take a damaged one for missing."""

    @around(FileCacheManager, "put")
    def put(plain: Any, *args: Any, **options: Any) -> str:
        path = plain(*args, **options)
        if path.startswith(os.environ.get("TRITON_CACHE_DIR", os.devnull)):  # and is no dump
            Path(f"{path}.crc32").write_bytes(_crc32(path))
        return path

    @around(FileCacheManager, "has_file")
    def has_file(plain: Any, cache: Any, filename: str) -> bool:
        return plain(cache, filename) and _is_whole(os.path.join(cache.cache_dir, filename))

    @around(FileCacheManager, "get_group")
    def get_group(plain: Any, cache: Any, filename: str) -> dict[str, str] | None:
        if (group := plain(cache, filename)) is None:
            return None
        # Older Tritons leave a missing member out of the group, and fail on that later.
        listed = json.loads(Path(cache.cache_dir, f"__grp__{filename}").read_bytes())["child_paths"]
        return group if len(group) == len(listed) and all(map(_is_whole, group.values())) else None


def _crc32(path: str) -> bytes:
    return b"%d" % zlib.crc32(Path(path).read_bytes())


def _is_whole(path: str) -> bool:
    try:
        return Path(f"{path}.crc32").read_bytes() == _crc32(path)
    except FileNotFoundError:  # something other than xnb wrote it
        return True


def _define_masked_lanes() -> None:
    """Give each masked load that has no `other` a 0 for it."""

    @around(tl, "load")
    def load(plain: Any, *args: Any, **named: Any) -> Any:
        given = inspect.signature(plain).bind(*args, **named).arguments
        unwrapped = {k: v.value if isinstance(v, tl.constexpr) else v for k, v in given.items()}
        has = {name for name, value in unwrapped.items() if value is not None}
        if "mask" in has and "other" not in has:
            given["other"] = 0.0
        if "boundary_check" in has and not unwrapped.get("padding_option"):
            given["padding_option"] = "zero"
        return plain(**given)

    tl.core.load = tl.load


class _GridFunction(functools.partial[Any]):
    """A grid whose text has no address in it, since Kunlunxin puts that text into its cache key.

    It stays a function, since that compiler treats the same grid differently as a tuple.
    """

    def __repr__(self) -> str:
        return "<grid function>"


class _Launcher:
    def __init__(self, plain: Any, launch: Callable[[Start, Any], None]) -> None:
        self._plain, self._launch = plain, launch

    def __call__(self, *args: Any, **named: Any) -> None:
        self._launch(lambda given: self._plain(*given, **named), args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


class Backend:
    device = "cpu"
    is_probing = False  # the kernels are xnb's own, so what the vendor lacks is no finding
    times_kernels = True
    recording: Any = None  # a freezing.Recording, while each launch is to be frozen
    emulate_until: float | None = None  # for a target that can do without its stand-in for a GPU

    def __init__(self, setup: Setup, announce: Announce | None = None) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.abilities = abilities_of(setup.name, setup.kind)
        self.runs = self.abilities.runs and not setup.ahead
        self.watch = Watch(announce)
        self._build_locks: contextlib.ExitStack | None = None
        self._is_launching = False
        self.loaded_reads = ""  # a stamp of the files that the case read on loading
        self.fault = None
        if setup.inject:
            from xnb.worker.inject.models import FaultModel  # it needs Triton's interpreter

            self.fault = FaultModel(Injection(setup.inject))
        self.open()

    # What a target may change.

    def open(self) -> None:
        """Get the device or the tools ready."""

    def describe(self) -> Device:
        return Device()

    def seed_torch(self) -> None:
        # torch.manual_seed would also take a stack trace for each kind of GPU that is not in use.
        torch.default_generator.manual_seed(0)

    def tensor_mode(self) -> Any:
        """Return the context in which the case's own code runs."""
        return PoisonMode()

    def faulty_torch(self) -> Any:
        """Return the context that puts an injected fault into torch, for the length of a launch."""
        return self.fault.in_torch() if self.fault else contextlib.nullcontext()

    def adopt(self, case: ModuleType) -> None:
        """Adapt to the case, once it is imported."""

    def option_names(self) -> set[str]:
        target = triton.runtime.driver.active.get_current_target()
        options = triton.compiler.compiler.make_backend(target).parse_options({})
        names = {each.name for each in dataclasses.fields(options)}
        return names | set(intel.WARP_SIZE_NAMES) if self._has_dialects else names

    def check_launch(self, function: Any, arguments: list[Any], options: Keywords) -> Keywords:
        """Return the launch's keywords as this Triton spells them, or raise a Refusal."""
        return self.respell(options, function.arg_names)

    def respell(self, options: Keywords, parameters: list[str] | None = None) -> Keywords:
        return intel.dialect().respell(options, parameters or []) if self._has_dialects else options

    @property
    def _has_dialects(self) -> bool:
        return bool(self.abilities.vendor and self.abilities.vendor.has_grf_modes)

    def load(self, kernel: Any) -> None:
        """Have the driver build the kernel, and note its metrics."""
        kernel._init_handles()

    def timed(self, launch: Callable[[], Any]) -> float:
        start = time.perf_counter()
        launch()
        self.synchronize()
        return 1000 * (time.perf_counter() - start)

    def guard(self, kernel: str, arguments: Keywords) -> Guards:
        return Guards(kernel, arguments)

    def synchronize(self) -> None:
        """Wait for the device."""

    def is_healthy(self) -> bool:
        return True

    def classify(self, error: Exception, phase: Phase | None) -> tuple[Status, str | None]:
        """Return the status and the cause, and print the kernel's line if one is at fault."""
        if told := kernel_errors.from_compiler(error):
            print(told, file=sys.stderr)
        chain: list[BaseException] = [error]
        while chain[-1].__cause__ is not None and len(chain) < 20:
            chain.append(chain[-1].__cause__)
        kinds = {type(each).__name__ for each in chain}
        if "CompileTimeAssertionFailure" in kinds:
            return "invalid", "ruled_out"
        if self.is_probing and _NO_SUCH_DTYPE.search(f"{error} {chain[-1]}"):
            return "invalid", NOT_IMPLEMENTED
        if "OutOfResources" in kinds:
            return "out_of_resources", None
        return ("compile_error" if phase == "compile" else "runtime_error"), None

    # The hooks.

    def install(self) -> None:
        spare_own_work(self.device)
        _verify_cache_entries()
        on_stages(self._watch_stages)
        self._hook_cache()
        self._hook_launches()
        kernel_errors.remember_kernels()
        if os.environ.get(ZEROS_SWITCH):
            _define_masked_lanes()
        if self.setup.steering:
            Steerer(self.setup.steering, self.watch, self.setup).install()

    def _hook_cache(self) -> None:
        @around(triton.compiler.ASTSource, "hash")
        def salted_hash(plain: Any, source: Any) -> str:
            """Add to Triton's own key, which can miss a constant that only a helper reads."""
            return checksum(plain(source), self.setup.salt, self.loaded_reads)

        @around(triton.compiler, "compile")
        def compile_in_turn(plain: Any, source: Any, *args: Any, **how: Any) -> Any:
            """Make all but the first of the workers that need one kernel wait for the cache."""
            if self.setup.scratch and self._build_locks is not None:
                name, start = checksum(source.hash(), how.get("options")), time.perf_counter()
                self._build_locks.enter_context(locked(Path(self.setup.scratch, f"{name}.lock")))
                self.watch.compile_s -= time.perf_counter() - start
            return plain(source, *args, **how)

    def _hook_launches(self) -> None:
        """Watch JITFunction.run, and the ways round it that vendors and libraries add for speed.

        They keep kernels under a key with no launch options, and call the launcher themselves.
        """
        # Kunlunxin's 3.0 has a `run` that launches on every hit of its cache, even for a warm-up.
        plain_run = getattr(JITFunction, "default_run", JITFunction.run)
        steered = self.setup.steering.options if self.setup.steering else {}

        def run(function: Any, /, *args: Any, grid: Any, warmup: bool, **options: Any) -> Any:
            self._start_afresh(function)  # a script's launch is not indexed here
            options = self.check_launch(function, [*args, *options.values()], options) | steered
            grid = _GridFunction(grid) if callable(grid) else grid

            def call(arguments: Sequence[Any], warmup: bool = False) -> Any:
                in_order, named = arguments[: len(args)], dict(zip(options, arguments[len(args) :]))
                return plain_run(function, *in_order, grid=grid, warmup=warmup, **named)

            given, name = [*args, *options.values()], function.__name__
            names = [*function.arg_names[: len(args)], *options]
            with self.frozen(None if warmup else function, grid, dict(zip(names, given))):
                kernel = self.compile(name, function.src, lambda: call(given, warmup=True))
                if not warmup:
                    self.launch(name, call, names, given)
            return kernel

        @around(KernelInterface, "__getitem__")
        def index(plain: Any, kernel: Any, grid: Any) -> Any:
            self._start_afresh(kernel)
            return plain(kernel, grid)

        @around(triton.compiler.CompiledKernel, "_init_handles")
        def init_handles(plain: Any, kernel: Any) -> None:
            plain(kernel)
            held = vars(kernel)
            name = "_run" if "_run" in held else "run"  # it moved in Triton 3.5
            if held.get(name) is not None and not isinstance(held[name], _Launcher):
                held[name] = _Launcher(held[name], functools.partial(self._launch_compiled, kernel))

        JITFunction.run = run
        JITFunction.__getitem__ = KernelInterface.__getitem__  # Kunlunxin's 3.6 skips `run`

    def _start_afresh(self, kernel: Any) -> None:
        """Empty the caches that could hand a cell the kernel of another one, once in each cell."""
        if id(kernel) in self.watch.emptied:
            return
        self.watch.emptied.add(id(kernel))
        while isinstance(kernel, KernelInterface):
            caches = vars(kernel).get("kernel_cache")  # FlagGems' libentry has one for each device
            for cache in caches if isinstance(caches, tuple) else ():
                cache.clear()
            if hasattr(type(kernel), "default_run"):  # it compiles for a grid, which its key lacks
                kernel.cache.clear()
            kernel = getattr(kernel, "fn", None)

    def frozen(self, kernel: Any, grid: Any, given: Keywords) -> Any:
        """Return the context in which a launch is compiled and made."""
        if self.recording and kernel is not None:
            return self.recording.around(kernel, grid, given)
        return contextlib.nullcontext()

    def launch(
        self, kernel: str, start: Start, names: Sequence[str], arguments: Sequence[Any]
    ) -> None:
        """Run a kernel with guards around its tensors. `names` are those of the last arguments."""
        self.watch.launches += 1
        if not self.runs:
            return
        self.watch.work_on(kernel)
        labels = [*(f"argument {at}" for at in range(len(arguments))), *names][len(names) :]
        guards = self.guard(kernel, dict(zip(labels, arguments)))
        self._is_launching = True
        try:
            if self.times_kernels:
                self.watch.ran_for(self.timed(lambda: start([*guards.arguments.values()])))
            else:
                start([*guards.arguments.values()])
                self.synchronize()
        finally:
            self._is_launching = False
        self.watch.unguarded = max(self.watch.unguarded, guards.unguarded)
        if stray := guards.finish():
            self.watch.went_astray(stray)
        self.watch.work_on(None)

    def _launch_compiled(self, kernel: Any, start: Start, arguments: Sequence[Any]) -> None:
        """Watch the launch of a compiled kernel, which may come without JITFunction.run."""
        if self._is_launching:
            start(arguments)
            return
        if self._build_locks is not None:  # a warm-up that launches, which none may
            return
        if self.watch.phase == "compile":  # the case called triton.compile itself
            self.watch.enter("run")
        function = getattr(kernel.src, "fn", None)  # a kernel that was compiled from IR has none
        names = []
        if function is not None:
            self.check_launch(function, list(arguments), {})
            known = getattr(function, "arg_names", None)
            keys = getattr(kernel.src, "signature", ()) if known else ()  # Triton 3.0 numbers them
            names = [known[key] if known and isinstance(key, int) else key for key in keys]
        self.compile(kernel.name, getattr(function, "src", ""), lambda: kernel)
        self.launch(kernel.name, start, names, arguments)

    def compile(
        self, name: str, source: str, compile_only: Callable[[], Any], load: bool = True
    ) -> Any:
        outer = self.watch.phase or "run"
        self.watch.enter("compile", "frontend")
        self.watch.begin_kernel(name, source)
        start = time.perf_counter()
        self._build_locks = locks = contextlib.ExitStack()  # until the driver has built it too
        try:
            kernel = compile_only()
            self.watch.kernel_is(id(kernel))
            seen = self.watch.current
            seen.ir |= {stage: kernel.asm[stage] for stage in KEPT_STAGES if stage in kernel.asm}
            seen.flags = getattr(kernel.metadata, "build_flags", None)
            seen.binary = checksum(kernel.kernel, seen.flags, kernel.metadata.shared)[:16]
            if (vendor := self.abilities.vendor) and vendor.lowers_main_option:
                option = vendor.main_option[0]
                if value := getattr(kernel.metadata, option, None):
                    seen.metrics[f"final_{option}"] = value
            if kernel.metadata.shared >= 0:  # Kunlunxin's is -1
                seen.metrics["shared_bytes"] = kernel.metadata.shared
            if load:
                self.watch.enter("compile", "driver")
                self.load(kernel)
        finally:
            self._build_locks = None
            locks.close()
            self.watch.compile_s += time.perf_counter() - start
        self.watch.enter(outer)
        self.watch.work_on(None)
        return kernel

    def _refuse_gaps(self, ttir: object) -> None:
        line = tuple(map(int, triton.__version__.split(".")[:2]))
        for gap in self.abilities.vendor.gaps if self.abilities.vendor else ():
            if line <= gap.up_to and re.search(gap.in_ttir, str(ttir)):
                said = f"This vendor's Triton {line[0]}.{line[1]} does not implement {gap.what}."
                raise Refusal(NOT_IMPLEMENTED, said)

    def _watch_stages(self, stages: dict[str, Any], _: Any) -> None:
        def run_stage(stage: str, lower: Callable[..., Any], module: Any, metadata: Any) -> Any:
            self.watch.enter("compile", stage)
            module = lower(module, metadata)
            if stage == "ttir" and self.is_probing:
                self._refuse_gaps(module)
            if stage == "ttir" and self.fault:
                module = self.fault.put_into(module)
            if stage in KEPT_STAGES:  # in case a later stage fails
                self.watch.current.ir[stage] = module if stage == "spv" else str(module)
            return module

        for stage, lower in stages.items():
            stages[stage] = functools.partial(run_stage, stage, lower)

    def accepted_names(self, case: ModuleType) -> set[str]:
        """Return the launch options, and the parameters of the kernels that the case can reach."""
        modules = [case, *(v for v in vars(case).values() if isinstance(v, ModuleType))]
        return self.option_names() | {
            name
            for module in modules
            if not module.__name__.startswith("triton")
            for value in list(vars(module).values())
            if issubclass(type(value), KernelInterface)
            for name in value.arg_names
        }
