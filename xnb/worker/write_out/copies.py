"""Copies of jit functions and of all that they use, under names that are free in the case."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from types import ModuleType
from typing import Any

from xnb.model.errors import XnbError
from xnb.model.source_writer import global_names, scope_of
from xnb.worker.capture.kernel_writer import KernelWriter
from xnb.worker.capture.recorder import layers, source_of
from xnb.worker.write_out.edits import Edits


def is_tritons(value: Any) -> bool:
    inner = layers(value)[-1].fn if layers(value) else value
    home = inner.__name__ if isinstance(inner, ModuleType) else getattr(inner, "__module__", "")
    return str(home).partition(".")[0] == "triton"


def _is_helper_module(value: Any) -> bool:
    if not isinstance(value, ModuleType) or is_tritons(value):
        return False
    return value.__name__ not in ("torch", "numpy", *sys.stdlib_module_names)


def _bare(value: Any) -> Any:
    return (layers(value) or [value])[-1]


class Copies(KernelWriter):
    """`case` is the text, whose own jit functions are changed in place, and `names` its globals."""

    def __init__(self, case: Edits, names: dict[str, Any]) -> None:
        super().__init__()
        self.case, self.names = case, names
        self.copied: set[str] = set()

    def name_for(self, name: str, value: Any, taken: frozenset[str] = frozenset()) -> str:
        """What the text calls the value from now on: `name`, if that is free."""
        value = _bare(value)
        is_jit = bool(layers(value)) and not is_tritons(value)
        if own := is_jit and self.own_definition(value):
            if own.name not in self.bound:
                self.bound[own.name] = value
                self._follow(self.case, own, value)
            return own.name
        known = vars(builtins) | self.names | self.bound
        while name in taken or _bare(known.get(name, value)) is not value:
            name += "_"
        if is_jit and name not in self.bound:
            self.bound[name] = value
            self._copy(name, value)
        elif name not in known:
            self._bind_whole(name, value)
        return name

    def own_definition(self, kernel: Any) -> ast.FunctionDef | None:
        for node in self.case.tree.body if kernel.fn.__globals__ is self.names else []:
            first = [each.lineno for each in getattr(node, "decorator_list", [])][:1]
            if isinstance(node, ast.FunctionDef) and first == [kernel.fn.__code__.co_firstlineno]:
                return node
        return None

    def _definition(self, name: str, value: Any) -> str:
        if not layers(value):
            return super()._definition(name, value)
        if is_tritons(value):
            return self._import(name, value, _bare(value).fn)
        return self.name_for(_bare(value).fn.__name__, value)

    def _bind_whole(self, name: str, value: Any) -> None:
        try:
            self.bind(name, value)
        except XnbError:
            del self.bound[name]
            raise

    def _copy(self, name: str, kernel: Any) -> None:
        source = Edits(re.sub(r"(?m)^def \w+", f"def {name}", source_of(kernel), count=1))
        self._follow(source, source.tree.body[0], kernel)
        self.copied.add(name)
        self.blocks.append(source.text().strip())

    def _follow(self, source: Edits, function: Any, kernel: Any) -> None:
        """Bind what the function reads from outside. `helpers.maximum` becomes `maximum`."""
        scope, is_own = scope_of(kernel.fn), source is self.case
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
                if not is_own and root.id not in self.names:
                    self.imports.add(f"from {kernel.fn.__module__} import {root.id}")
                continue
            if name != ast.unparse(node):
                source.replace(node, name)
