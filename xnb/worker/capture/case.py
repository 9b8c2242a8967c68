"""The text of the case file for one captured launch."""

from __future__ import annotations

import re
import sys
import textwrap
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from xnb.model.errors import XnbError
from xnb.model.source_writer import SourceWriter, global_names, scope_of, tuple_text
from xnb.worker.capture.data import Data
from xnb.worker.capture.flow import Flow
from xnb.worker.capture.formula import Function
from xnb.worker.capture.recorder import Launch, layers, source_of, unpack
from xnb.worker.capture.space import Space

COPIED_LIBRARIES = ("flag_gems",)  # it imports neither without a GPU nor under the interpreter
TEMPLATE = """SPACE = {axes}
SIZES = [{n}]
CAPTURED = {{
{captured}
}}
# Outside these bounds the launch would be wrong through no fault of the compiler.
LIMITS = {limits}


def make_inputs(n, device):
    if n != {n}:
        raise ValueError("the shapes are those of the captured launch, so n must be {n}")
{statements}
    return {{
{views}
    }}


def launch(inputs, **config):
    meta = {{**CAPTURED, **config}}
    for name, (low, high) in LIMITS.items():
        if not low <= meta[name] <= high:
            raise NotImplementedError(f"{{name}} must be from {{low}} to {{high}}: see the case's notes")
{derived}    grid = {grid}
    {kernel}[grid](
{arguments}
        **meta,
    )
    return {{name: inputs[name] for name in {outputs}}}"""


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    folders = Path(getattr(sys.modules.get(module), "__file__", None) or "").parts
    installed = {"site-packages", "dist-packages"} & set(folders) and top not in COPIED_LIBRARIES
    return top != "__main__" and bool(
        installed or top in ("torch", "triton", *sys.stdlib_module_names)
    )


class _KernelWriter(SourceWriter):
    """Imports a library's kernels and copies the rest, without their autotuning."""

    def __init__(self) -> None:
        super().__init__([{}])
        self.imports |= {"import torch", "import triton", "import triton.language as tl"}
        self.bound |= dict.fromkeys(("launch", "make_inputs", "reference", "unpack", "DATA"))
        self.tensors: dict[str, Any] = {}

    def literal(self, name: str, value: Any) -> str:
        if torch.is_tensor(value):
            key = name if name not in self.tensors else f"{name}_{len(self.tensors)}"
            self.tensors[key] = value
            return f"inputs[{key!r}]"
        if wrapper := unpack(value):
            self.imports.add(f"import {wrapper[0].rpartition('.')[0]}")
            return f"{wrapper[0]}({', '.join(self.literal(name, p) for p in wrapper[1])})"
        return super().literal(name, tuple(value) if isinstance(value, torch.Size) else value)

    def _definition(self, name: str, value: Any) -> str:
        wrapped = layers(value)
        if not wrapped:
            if _is_library(getattr(value, "__module__", "")) and hasattr(value, "__name__"):
                return self._import(name, value, value)
            if isinstance(value, FunctionType):
                self.namespaces.append(value.__globals__)
                return super()._definition(name, value)
            raise XnbError(f"{name} is a {type(value).__name__}, which cannot be written as source")
        kernel, function = wrapped[-1], wrapped[-1].fn
        if self.bound.get(name) is not value:  # an argument, and not a global
            name = function.__name__
            if self.bound.get(name, value) is not value:
                name += "_"
            self.bind(name, value)
            return name
        exported = layers(function.__globals__.get(function.__name__))
        if _is_library(function.__module__) and exported[-1:] == [kernel]:
            alias = "" if name == function.__name__ else f" as {name}"
            self.imports.add(f"from {function.__module__} import {function.__name__}{alias}")
            if len(exported) > 1:
                self.blocks.append(f"{name} = {name}{'.fn' * (len(exported) - 1)}  # not autotuned")
            return name
        source = re.sub(r"(?m)^def \w+", f"def {name}", source_of(kernel), count=1)
        scope = scope_of(function)
        for alias, module in list(scope.items()):
            if isinstance(module, ModuleType) and not _is_library(module.__name__):
                source = re.sub(rf"(?<![\w.]){re.escape(alias)}\.(?=\w)", f"{alias}_", source)
                scope |= {f"{alias}_{key}": each for key, each in vars(module).items()}
        for used in global_names(source):
            if used in scope and used != name:
                self.bind(used, scope[used])
        self.blocks.append(source.strip())
        return name


def case_text(launch: Launch, grid: Function | None) -> tuple[str, list[str]]:
    """The file, and its notes for the user."""
    writer, source = _KernelWriter(), source_of(launch.kernel)
    kernel = writer.literal("", launch.kernel)
    flow = Flow(source, _helpers(launch))
    space = Space(launch, flow, grid)
    arguments = {name: writer.literal(name, value) for name, value in launch.arguments.items()}
    constants = {
        k: writer.literal(k, v) for k, v in space.captured.items() if k not in space.derived
    }
    data = Data(writer.tensors, flow.only_written())
    written = flow.written()
    outputs = [key for key in writer.tensors if key in written or key not in arguments]
    notes = list(dict.fromkeys(space.notes + data.notes))
    if re.search(r"\.to\(tl\.pointer_type", source):
        notes.append("The kernel makes pointers of numbers. Captured addresses do not carry over.")
    if data.notes:
        data.statements.insert(0, "seed = torch.Generator().manual_seed(0)")
    if data.packed:
        writer.imports |= {"import base64", "import zlib"}
    while space.grid[1:] and space.grid[-1] == "1":
        space.grid.pop()
    body = TEMPLATE.format(
        axes=space.axes,
        n=max((tensor.numel() for tensor in writer.tensors.values()), default=0),
        captured="\n".join(f"    {name!r}: {text}," for name, text in constants.items()),
        limits=space.limits,
        statements="\n".join(f"    {line}" for line in data.statements),
        views="\n".join(f"        {key!r}: {data.views[key]}," for key in writer.tensors),
        derived="".join(f"    meta.setdefault({k!r}, {v})\n" for k, v in space.derived.items()),
        grid=tuple_text(space.grid),
        kernel=kernel,
        arguments="\n".join(f"        {name}={text}," for name, text in arguments.items()),
        outputs=outputs or list(writer.tensors),
    )
    title = f"A launch of {launch.kernel.__name__}, captured by xnb."
    general = (
        "Any name in CAPTURED can be an axis. With no reference, the interpreter is the oracle."
    )
    docstring = "\n\n".join(textwrap.fill(each, 96) for each in (title, general, *notes))
    imports = "\n".join(sorted(writer.imports, key=lambda line: (line[0] == "f", line)))
    blocks = [f'"""{docstring}\n"""\n\n{imports}', *writer.blocks, body, *data.appendix()]
    text, home = "\n\n\n".join(blocks) + "\n", Path.home()
    return (text.replace(f"{home}/", "~/") if home.name else text), notes  # as in a comment


def _helpers(launch: Launch) -> set[str]:
    """Names under which the kernel may call functions that are not Triton's own."""
    scope = scope_of(launch.kernel.fn)
    for module in [each for each in scope.values() if isinstance(each, ModuleType)]:
        scope = vars(module) | scope
    return {*launch.kernel.arg_names} | {
        name
        for name, value in scope.items()
        if layers(value) and not layers(value)[-1].fn.__module__.startswith("triton.")
    }
