"""Copies of a kernel and of all that it uses, as source that imports no library of the user's."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import sys
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

import torch

from xnb.model.errors import XnbError
from xnb.model.program import Piece
from xnb.pysource.edits import Edits
from xnb.pysource.live import SourceWriter, global_names, scope_of
from xnb.worker.hook.recorder import layers, source_of, unpack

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


def _bare(value: Any) -> Any:
    return (layers(value) or [value])[-1]


def _is_tritons(value: Any) -> bool:
    inner = _bare(value).fn if layers(value) else value
    home = inner.__name__ if isinstance(inner, ModuleType) else getattr(inner, "__module__", "")
    return str(home).partition(".")[0] == "triton"


def _is_helper_module(value: Any) -> bool:
    if not isinstance(value, ModuleType) or _is_tritons(value):
        return False
    return value.__name__ not in ("torch", "numpy", *sys.stdlib_module_names)


class Copies(KernelWriter):
    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[str, tuple[str, int]] = {}  # by block: its file, and its first line

    def pieces(self) -> list[Piece]:
        places = (self._origins.get(block, ("", 1)) for block in self.blocks)
        return [Piece(file=f, line=at, source=b) for b, (f, at) in zip(self.blocks, places)]

    def name_for(self, name: str, value: Any, taken: frozenset[str] = frozenset()) -> str:
        """Return what the source calls the value from now on: `name`, if that is free."""
        value, known = _bare(value), vars(builtins) | self.bound
        while name in taken or not _is_same(_bare(known.get(name, value)), value):
            name += "_"
        if name in known:
            return name
        if layers(value) and not _is_tritons(value):
            self.bound[name] = value
            self._copy(name, value)
            return name
        try:
            self.bind(name, value)
        except XnbError:
            del self.bound[name]
            raise
        return name

    def _definition(self, name: str, value: Any) -> str:
        if not layers(value):
            return super()._definition(name, value)
        if _is_tritons(value):
            return self._import(name, value, _bare(value).fn)
        return self.name_for(_bare(value).fn.__name__, value)

    def _copy(self, name: str, kernel: Any) -> None:
        source = Edits(re.sub(r"(?m)^def \w+", f"def {name}", source_of(kernel), count=1))
        self._follow(source, source.tree.body[0], kernel)
        block = source.text().strip()
        lines, first = inspect.getsourcelines(kernel.fn)
        first += next(at for at, line in enumerate(lines) if re.match(r"\s*def ", line))
        self._origins[block] = PurePath(kernel.fn.__code__.co_filename).name, max(1, first - 1)
        self.blocks.append(block)

    def _follow(self, source: Edits, function: Any, kernel: Any) -> None:
        """Bind what the function reads from outside. `helpers.maximum` becomes `maximum`."""
        scope = scope_of(kernel.fn)
        outside = set(global_names(ast.unparse(function))) & scope.keys()
        nodes = [node for part in (function.args, *function.body) for node in ast.walk(part)]
        nodes += ast.walk(function.returns) if function.returns else []
        taken = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        taken |= set(kernel.fn.__code__.co_varnames)
        parents = {n.value: n for n in nodes if isinstance(n, ast.Attribute)}
        for root in nodes:
            if not (isinstance(root, ast.Name) and root.id in outside):
                continue
            node: ast.expr = root
            name, value = root.id, scope[root.id]
            while _is_helper_module(value) and node in parents:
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
                name = self.name_for(name, value, frozenset(taken))
            except XnbError:  # it cannot be written, so its library is still needed
                self.imports.add(f"from {kernel.fn.__module__} import {root.id}")
                continue
            if name != ast.unparse(node):
                source.replace(node, name)


def _is_same(one: Any, other: Any) -> bool:
    """The interpreter and the compiler wrap one function in different objects."""
    return one is other or bool(layers(one) and layers(other) and one.fn is other.fn)
