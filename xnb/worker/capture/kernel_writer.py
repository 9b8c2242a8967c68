"""A captured kernel and its arguments, as source."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from xnb.model.errors import XnbError
from xnb.model.source_writer import SourceWriter, global_names, scope_of
from xnb.worker.capture.recorder import layers, source_of, unpack

COPIED_LIBRARIES = ("flag_gems",)  # it imports neither without a GPU nor under the interpreter


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    folders = Path(getattr(sys.modules.get(module), "__file__", None) or "").parts
    installed = {"site-packages", "dist-packages"} & set(folders) and top not in COPIED_LIBRARIES
    return top != "__main__" and bool(
        installed or top in ("torch", "triton", *sys.stdlib_module_names)
    )


class KernelWriter(SourceWriter):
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
