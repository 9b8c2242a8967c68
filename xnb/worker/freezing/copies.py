"""Write a kernel, all that it uses, and the arguments of its launch as source."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import sys
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import torch
import triton.language as tl

from xnb.model.errors import XnbError
from xnb.pysource.edits import Edits
from xnb.pysource.live import SourceWriter, scope_of
from xnb.pysource.reading import bound_names, global_names
from xnb.worker.hook.recorder import is_tritons, layers, source_of, wrapper_arguments

_ALWAYS_THERE = {"torch", "triton", *sys.stdlib_module_names}
# FlagGems imports neither without a GPU nor in the interpreter. Inductor makes modules as it runs.
_NOT_IMPORTABLE = ("__main__.", "flag_gems.", "torch._inductor.runtime.compile_tasks.")


def _is_library(module: str) -> bool:
    folders = PurePath(getattr(sys.modules.get(module), "__file__", None) or "").parts
    is_installed = "site-packages" in folders or "dist-packages" in folders
    is_there = is_installed or module.partition(".")[0] in _ALWAYS_THERE
    return is_there and not f"{module}.".startswith(_NOT_IMPORTABLE)


def _bare(value: Any) -> Any:
    return (layers(value) or [value])[-1]


def _is_same(one: Any, other: Any) -> bool:
    """Compare two values. The interpreter and the compiler wrap a function in different objects."""
    return one is other or bool(layers(one) and layers(other) and one.fn is other.fn)


class KernelWriter(SourceWriter):
    """Copies kernels without their autotuning. A tensor is written as `inputs["name"]`.

    With `imports_libraries`, the kernels of an installed library are imported and not copied.
    """

    def __init__(self, imports_libraries: bool = False) -> None:
        super().__init__([{}])
        self.imports |= {"import torch", "import triton", "import triton.language as tl"}
        self.bound |= dict.fromkeys(("launch", "make_inputs", "reference", "unpack", "DATA"))
        self.tensors: dict[str, Any] = {}
        self._imports_libraries = imports_libraries

    def literal(self, name: str, value: Any) -> str:
        if torch.is_tensor(value):
            key = name if name not in self.tensors else f"{name}_{len(self.tensors)}"
            self.tensors[key] = value.detach()
            return f"inputs[{key!r}]"
        if arguments := [self.literal(name, each) for each in wrapper_arguments(value)]:
            self.imports.add(f"import {type(value).__module__}")
            return f"{type(value).__module__}.{type(value).__name__}({', '.join(arguments)})"
        return super().literal(name, tuple(value) if isinstance(value, torch.Size) else value)

    def _definition(self, name: str, value: Any) -> str:
        if layers(value):
            return self._name_for(_bare(value).fn.__name__, value, set())
        if getattr(tl, name, None) is value:  # the interpreter's stand-in has no home of its own
            self.imports.add(f"from triton.language import {name}")
            return name
        if _is_library(getattr(value, "__module__", "")) and hasattr(value, "__name__"):
            return self._import(name, value, value)
        if not isinstance(value, FunctionType):
            raise XnbError(f"{name} is a {type(value).__name__}, which cannot be written as source")
        self.namespaces.append(value.__globals__)
        return super()._definition(name, value)

    def _name_for(self, name: str, value: Any, taken: set[str]) -> str:
        """Define the value, and return what the source calls it: `name`, if that is free."""
        value, known = _bare(value), vars(builtins) | self.bound
        while name in taken or not _is_same(_bare(known.get(name, value)), value):
            name += "_"
        if name in known:
            return name
        try:
            if layers(value):
                self.bound[name] = value
                self._define_kernel(name, value)
            else:
                self.bind(name, value)
        except XnbError:
            del self.bound[name]
            raise
        return name

    def _define_kernel(self, name: str, kernel: Any) -> None:
        own_name, module = kernel.fn.__name__, kernel.fn.__module__
        exported = layers(kernel.fn.__globals__.get(own_name))
        may_import = is_tritons(kernel) or (self._imports_libraries and _is_library(module))
        if may_import and exported and _is_same(exported[-1], kernel):
            alias = "" if name == own_name else f" as {name}"
            self.imports.add(f"from {module} import {own_name}{alias}")
            if len(exported) > 1:
                self.blocks.append(f"{name} = {name}{'.fn' * (len(exported) - 1)}  # not autotuned")
            return
        source = Edits(re.sub(r"(?m)^def \w+", f"def {name}", source_of(kernel), count=1))
        self._define_globals(source, source.tree.body[0], kernel.fn)
        self.blocks.append(source.text().strip())
        if not self._imports_libraries:  # a captured case has lines of its own
            lines, first = inspect.getsourcelines(kernel.fn)
            first += next(at for at, line in enumerate(lines) if re.match(r"\s*def ", line))
            file = PurePath(kernel.fn.__code__.co_filename).name
            self.places[self.blocks[-1]] = file, max(1, first - 1)

    def _is_copied_from(self, value: Any) -> bool:
        """Return whether it is a module whose members are copied, and which is not imported."""
        name = value.__name__ if isinstance(value, ModuleType) else "torch"
        is_toolchain = name in (*_ALWAYS_THERE, "numpy") or name.startswith("triton.")
        return not (is_toolchain or (self._imports_libraries and _is_library(name)))

    def _define_globals(self, source: Edits, definition: Any, function: FunctionType) -> None:
        """Define what the function reads from outside. `helpers.maximum` becomes `maximum`."""
        scope = scope_of(function)
        outside = set(global_names(ast.unparse(definition))) & scope.keys()
        parts = [definition.args, *definition.body, *filter(None, [definition.returns])]
        nodes = [node for part in parts for node in ast.walk(part)]
        taken = bound_names(*parts) | set(function.__code__.co_varnames)
        parents = {n.value: n for n in nodes if isinstance(n, ast.Attribute)}
        for root in (each for each in nodes if isinstance(each, ast.Name) and each.id in outside):
            node: ast.expr = root
            name, value = root.id, scope[root.id]
            while self._is_copied_from(value) and node in parents:
                if not hasattr(value, parents[node].attr):  # in a branch for another vendor
                    break
                node = parents[node]
                name, value = node.attr, getattr(value, node.attr)
            if node is not root and type(value) in (bool, int, float, str):
                # Triton reads a plain value from a module, but not from a global.
                text = self.literal(name, value)
                source.replace(node, f"({text})" if text.startswith("-") else text)
                continue
            try:
                if (name := self._name_for(name, value, taken)) != ast.unparse(node):
                    source.replace(node, name)
            except XnbError:
                if self._imports_libraries:  # a captured case must stand alone
                    raise
                self.imports.add(f"from {function.__module__} import {root.id}")
