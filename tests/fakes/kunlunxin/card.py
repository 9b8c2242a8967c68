"""The back end, the driver and the launch paths."""

import dataclasses
import os
import sys
import types
from pathlib import Path

import sound_card
import torch
import triton
import ttir
from triton._C.libtriton import ir, passes
from triton.backends.compiler import GPUTarget
from triton.runtime import autotuner
from triton.runtime.jit import JITFunction

IS_OLD = triton.__version__.startswith("3.0")
FOLDER = Path(os.environ["FAKE_CARD"])
Nvidia = triton.backends.backends["nvidia"].compiler
upstream_run = JITFunction.run
launching = types.SimpleNamespace(grid=None)


def log(line):
    with open(FOLDER / "log", "a") as file:
        print(line, file=file)


@dataclasses.dataclass(frozen=True)
class Options(Nvidia.parse_options.__globals__["CUDAOptions"]):
    buffer_size_limit: int = 512
    isCloseVectorization: bool = False
    isCloseInterleave: bool = False  # it has no effect
    isCloseMemoryAsync: bool = True
    for_grid: object = None  # part of the cache key, as it was given


class Compiler(Nvidia):
    def __init__(self, target):
        self.target, self.binary_ext, self.capability = target, "xpubin", 80

    @staticmethod
    def supports_target(target):
        return True

    def hash(self):
        return "fake"

    def parse_options(self, given):
        given = {"arch": "sm80", "for_grid": launching.grid} | given | {"num_warps": 4}  # ignored
        return Options(**{k: v for k, v in given.items() if k in Options.__dataclass_fields__})

    def add_stages(self, stages, options, *language):
        def inline(module, metadata):
            manager = ir.pass_manager(module.context)
            passes.common.add_inliner(manager)
            passes.common.add_canonicalizer(manager)
            manager.run(module, *([] if IS_OLD else ["ttir"]))
            return module

        def lower(module, metadata):
            grid = "function" if callable(options.for_grid) else options.for_grid[0]
            log(f"compile {options.isCloseVectorization} {grid}")
            metadata["name"], metadata["shared"] = ttir.name_of(str(module)), -1
            metadata["fills_other"] = bool(os.environ.get("TRITONXPU_OTHER_SIM"))  # "0" too
            if (FOLDER / "a pass fails").exists() and "tt.store" in str(module):
                raise triton.OutOfResources(0, 0, "uni_sram PassManager::run failed")
            if (FOLDER / "small stack").exists():  # FlagTree halves it until the kernel fits
                metadata["buffer_size_limit"] = min(options.buffer_size_limit, 512)
            if (FOLDER / "vectorizer adds 2").exists() and not options.isCloseVectorization:
                return str(module).replace("1.000000e+00", "2.000000e+00")
            return str(module)

        def assemble(text, metadata):
            return (
                f"{text}// {metadata['buffer_size_limit']} {options.isCloseVectorization}".encode()
            )

        stages.update(ttir=inline, ttxir=lower, xpubin=assemble)

    def pack_metadata(self, metadata):
        return ()


class Driver:
    def __init__(self):
        self.utils = self

    def get_current_target(self):
        name = "xpu" if IS_OLD else os.environ.get("TRITON_XPU_TARGET_BACKEND", "cuda")
        return GPUTarget(name, 3, 1)

    get_current_target_inside = get_current_target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_device_properties(self, device):
        return {"max_shared_mem": 0}

    def load_binary(self, name, binary, *rest):
        return (binary, binary, 0, 0, *([] if IS_OLD else [1024]))

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, binary, *rest):
            log("launch")
            if (FOLDER / "any kernel").exists():
                return sound_card.run(source, (x, y, z), rest[4:])
            values = [
                v for v, kind in zip(rest[4:], source.signature.values()) if kind != "constexpr"
            ]
            ttir.run(binary.decode(), x, values, metadata.fills_other)

        return launch


def launch_paths_of_3_0():
    def default_run(function, *args, grid, **named):
        launching.grid = grid  # it reaches the compiler, and not the key of `function.cache`
        return upstream_run(function, *args, grid=grid, **named)

    def run(function, *args, grid, **named):
        """Its key has the arguments alone, and a hit launches whatever `warmup` says."""
        given = dict(zip(function.arg_names, args)) | named
        values = [given[name] for name in function.arg_names]
        key = repr([getattr(value, "dtype", value) for value in values])
        known = vars(function).setdefault("known", {})
        if key not in known:
            known[key] = default_run(function, *args, grid=grid, **named)
        else:
            sizes = grid(given) if callable(grid) else grid
            passed = [v for v, each in zip(values, function.params) if not each.is_constexpr]
            known[key][(*sizes, 1, 1)](*passed)
        return known[key]

    JITFunction.default_run, JITFunction.run = default_run, run


def launch_paths_of_3_6():
    upstream_binder = JITFunction.create_binder

    def create_binder(function):
        triton.runtime.driver.active.get_current_target_inside()
        return upstream_binder(function)

    def run(function, *args, grid, **named):
        return upstream_run(function, *args, grid=grid, for_grid=grid, **named)

    def index(function, grid):
        """From its second time, a launch with no keywords goes straight to the launcher."""
        known = vars(function).setdefault("known", {})

        def launch(*args, **named):
            if named or callable(grid):
                return function.run(*args, grid=grid, warmup=False, **named)
            key = repr([grid, *(getattr(value, "dtype", value) for value in args)])
            if known.get(key) is None:
                known[key] = function.run(*args, grid=grid, warmup=False)
            else:
                known[key].run(grid[0], 1, 1, 0, known[key].function, (), None, None, None, *args)
            return known[key]

        return launch

    JITFunction.create_binder, JITFunction.run, JITFunction.__getitem__ = create_binder, run, index


def autotune(configs, key, generate_configs=None):
    def decorate(kernel):
        tuner = autotuner.autotune(configs, key)(kernel)
        tuner.no_configs, tuner.generate_configs = not configs, generate_configs
        tuner.op_affiliation = tuner.row_sign = tuner.col_sign = tuner.n_elem_sign = None
        return tuner

    return decorate


class Device(torch.overrides.TorchFunctionMode):
    """Tensors for the card stay on the host."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        args = ["cpu" if isinstance(each, str) and each == "cuda" else each for each in args]
        kwargs = kwargs or {}
        return func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))


def is_pinned(tensor):
    """This is how host memory gets past xnb's check. The guards cannot pin theirs with no card."""
    for_guards = sys._getframe(1).f_code.co_filename.endswith("guards.py")
    return not (for_guards or (FOLDER / "unpinned").exists())


def install():
    triton.backends.backends.clear()
    triton.backends.backends["xpu"] = triton.backends.Backend(Compiler, Driver)
    launch_paths_of_3_0() if IS_OLD else launch_paths_of_3_6()
    triton.autotune = autotune
    autotuner.block_size_candidates = lambda named, *how: [
        triton.Config({"BLOCK": named["n"] // 4})
    ]
    if (FOLDER / "unplugged").exists():
        return
    triton.runtime.driver.set_active(Driver())
    Device().__enter__()
    torch.Tensor.is_pinned = is_pinned
    torch.cuda.is_available = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.synchronize = lambda device=None: None
    torch.cuda.current_device = lambda: 0
    # The capability is made up. Below 7, torch would not define its own Triton kernels.
    properties = types.SimpleNamespace(name="Fake kunlunxin", major=8)
    torch.cuda.get_device_properties = lambda index: properties
    torch.manual_seed = torch.cuda.manual_seed_all = torch.default_generator.manual_seed
