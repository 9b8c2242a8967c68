"""Give a variable of the user's code an axis's value, so that all that is computed from it follows.

The code is compiled with `name = _xnb_value(...)` after each assignment. No file is changed.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import gc
import linecache
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

import torch
import triton.language as tl

from xnb.model.axes import Config, Value
from xnb.model.errors import XnbError
from xnb.model.program import MAIN, Binding
from xnb.pysource import trees
from xnb.pysource.reading import assigned_by, own_statements, parameters, scopes, sized_numbers
from xnb.worker.patching import around

_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def is_plain(value: Any) -> bool:
    """Return whether an axis can stand for the value."""
    inner = value.value if isinstance(value, tl.constexpr) else value
    return isinstance(inner, int | float | str | torch.dtype | tl.dtype)


def like(old: Any, new: Value) -> Any:
    """Return an axis's value in the type that the code has there."""
    if isinstance(old, tl.constexpr):
        return tl.constexpr(like(old.value, new))
    if isinstance(old, torch.dtype | tl.dtype):
        name = str(new).rpartition(".")[2]
        home = torch if isinstance(old, torch.dtype) else tl
        found = getattr(home, _SHORT_DTYPES.get(name, name), None)
        if not isinstance(found, torch.dtype | tl.dtype):
            raise XnbError(f"{new!r} is no dtype. Give one by its name, such as float16.")
        return found
    if isinstance(new, str) and not isinstance(old, str):
        try:
            return ast.literal_eval(new)  # a shape, or None
        except (ValueError, SyntaxError):
            raise XnbError(f"{new!r} cannot take the place of {old!r}. Check the axis.") from None
    return new


def _assignment(axis: str, name: str, at: ast.AST) -> ast.stmt:
    statement = ast.parse(f"{name} = _xnb_value({axis!r}, {name})").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


class Variables:
    """Sets the variables of each run, for all of a worker's life."""

    def __init__(self) -> None:
        self.unused: set[str] = set()  # the axes that no code asked for in the last run
        self._bindings: Mapping[str, Binding] = {}
        self._config: Config = {}
        self._patched: dict[str, object] = {}  # by module: the bindings that its functions have
        self._stack = contextlib.ExitStack()
        vars(builtins)["_xnb_value"] = self._value

        @around(SourceFileLoader, "exec_module")
        def exec_module(plain: Any, loader: SourceFileLoader, module: ModuleType) -> None:
            plain(loader, module)
            self._patch(module.__name__)

    def _value(self, axis: str, old: Any) -> Any:
        self.unused.discard(axis)
        return like(old, self._config[axis]) if axis in self._config else old

    @contextlib.contextmanager
    def set_to(self, bindings: Mapping[str, Binding], config: Config) -> Iterator[None]:
        kinds = ("variable", "number")
        self._bindings = {k: v for k, v in bindings.items() if v["kind"] in kinds}
        self._config = {axis: config[axis] for axis in self._bindings.keys() & config}
        self.unused = set(self._config)
        with self._stack:
            for module in {each.get("module", MAIN) for each in self._bindings.values()}:
                self._patch(module)
            yield

    def _of(self, module: str) -> dict[str, Binding]:
        return {k: v for k, v in self._bindings.items() if v.get("module", MAIN) == module}

    def rewritten(self, text: str, module: str = MAIN) -> ast.Module:
        tree = ast.parse(text)
        for axis, binding in self._of(module).items():
            if binding["kind"] == "number":
                tree = _with_axis_for_number(tree, axis, binding["number"])
                continue
            for function, scope in scopes(tree):
                if function == binding["function"]:
                    _follow_assignments(scope, axis, binding["name"])
        return tree

    def _patch(self, name: str) -> None:
        """Swap the code of an imported module's functions, and set its globals for this run."""
        bindings, module = self._of(name), sys.modules.get(name)
        if name == MAIN or not (bindings and module):
            return
        for axis, binding in bindings.items():
            if not binding["function"]:
                value = self._value(axis, getattr(module, binding["name"]))
                self._stack.enter_context(patch.object(module, binding["name"], value))
        wanted = {each["function"] for each in bindings.values()} - {""}
        if not wanted or self._patched.get(name) == bindings:
            return
        self._patched[name], file = bindings, str(module.__file__)
        tree = self.rewritten("".join(linecache.getlines(file)), name)
        codes = _holding(compile(tree, file, "exec", dont_inherit=True), wanted)
        for each in gc.get_objects():
            if type(each) is FunctionType and each.__globals__ is vars(module):
                old = each.__code__
                each.__code__ = codes.get((old.co_name, old.co_firstlineno), old)


def _holding(code: CodeType, functions: set[str]) -> dict[tuple[str, int], CodeType]:
    """Return those functions, and the ones that they are defined in."""
    found: dict[tuple[str, int], CodeType] = {}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found |= _holding(inner, functions)
    if found or code.co_name in functions:
        found[code.co_name, code.co_firstlineno] = code
    return found


def _follow_assignments(scope: ast.Module | ast.FunctionDef, axis: str, name: str) -> None:
    statements = list(own_statements(scope))
    loops = [(block, each) for block, each in statements if isinstance(each, ast.For | ast.While)]
    outermost = {s: (block, loop) for block, loop in loops[::-1] for _, s in own_statements(loop)}
    for block, statement in statements:
        if name not in assigned_by(statement):
            continue
        if isinstance(statement, ast.For):
            statement.body.insert(0, _assignment(axis, name, statement))
            continue
        if statement in outermost and name in trees.reads(ast.walk(statement)):
            block, statement = outermost[statement]  # a counter must be left to move in its loop
        block.insert(block.index(statement) + 1, _assignment(axis, name, statement))
    if name in parameters(scope):
        scope.body.insert(0, _assignment(axis, name, scope.body[0]))


def _with_axis_for_number(tree: ast.Module, axis: str, number: int) -> ast.Module:
    changes = {}
    for node in sized_numbers(tree, number):
        call = ast.Call(ast.Name("_xnb_value", ast.Load()), [ast.Constant(axis), node], [])
        changes[node] = ast.copy_location(call, node)
    return ast.fix_missing_locations(trees.replaced(tree, changes))
