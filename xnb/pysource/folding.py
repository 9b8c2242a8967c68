"""Simplify one function of a case, given the values of some of its names."""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
from collections import Counter
from typing import Any

from xnb.pysource.constants import Unknown, value_of
from xnb.pysource.reading import bound_names

_PURE_CALLS = {"len", "range", "zip", "float", "int", "getattr", "cdiv"}
_PURE_CALLS |= {"arange", "cpu", "to", "sum", "clamp"}  # of torch


def loads_in(node: ast.AST) -> Counter[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    updated = (each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign))
    loads = Counter(name.id for name in names if isinstance(name.ctx, ast.Load))
    loads.update(each.id for each in updated if isinstance(each, ast.Name))
    shared = (each.names for each in ast.walk(node) if isinstance(each, ast.Global | ast.Nonlocal))
    return loads + Counter(name for names in shared for name in names)


def bindings_in(function: ast.FunctionDef) -> Counter[str]:
    """Count the places that bind each name, at any depth."""
    found: Counter[str] = Counter()
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                found[name] += 1
            case ast.Global(names) | ast.Nonlocal(names):
                found.update(2 * names)
            case ast.alias(name, other):
                found[other or name.partition(".")[0]] += 1
            case _ if node is not function and isinstance(vars(node).get("name"), str):
                found[vars(node)["name"]] += 1
    return found


def is_literal(node: ast.expr) -> bool:
    """Return whether it is a constant that nothing can change."""
    match node:
        case ast.Tuple(items):
            return all(map(is_literal, items))
        case ast.BinOp(left, _, right):
            return is_literal(left) and is_literal(right) and not isinstance(left, ast.Tuple)
        case ast.UnaryOp(_, operand) | ast.Call(ast.Name("float"), [operand]):
            return is_literal(operand)
    return isinstance(node, ast.Constant)


def is_pure(node: ast.expr) -> bool:
    """Return whether leaving it out changes nothing else, such as later random numbers."""
    calls = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
    binds = any(isinstance(each, ast.NamedExpr | ast.Yield) for each in ast.walk(node))
    return not binds and all(vars(f).get("id", vars(f).get("attr")) in _PURE_CALLS for f in calls)


class Folder(ast.NodeTransformer):
    """Folds constants in a function. It knows only names that are bound once, in any order."""

    def __init__(
        self,
        function: ast.FunctionDef,
        arguments: dict[str, ast.expr],
        tables: dict[str, ast.expr],
        module_names: set[str],
    ) -> None:
        self._function, self._bound = function, bindings_in(function)
        self._module_names = module_names - self._bound.keys()
        self._tables = {k: v for k, v in tables.items() if k in self._module_names}
        pairs = [pair for node in ast.walk(function) for pair in _assignments(node)]
        assigned = dict(pairs)
        local = {k: v for k, v in assigned.items() if self._is_fixed(v)} | arguments
        self._local = {name: value for name, value in local.items() if self._bound[name] == 1}
        self._refusal: str | None = None
        stored_into = (
            vars(node.value).get("id")
            for node in ast.walk(function)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        )
        dicts = {k for k, v in assigned.items() if isinstance(v, ast.Dict) and self._bound[k] == 1}
        self._read = loads_in(function) - Counter(name for name in stored_into if name in dicts)
        for name, value in pairs:  # `x = x + 1` alone does not make x needed
            self._read -= Counter({name: loads_in(value)[name] if is_pure(value) else 0})
        self._unread_dicts = dicts - self._read.keys()

    def body(self, refusal: str | None) -> list[ast.stmt]:
        """Return the new body. Checks that raise `refusal` are dropped, since they did not fire."""
        self._refusal = refusal
        return self._block(self._function.body) or [ast.Pass()]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in statements:
            if kept and isinstance(kept[-1], ast.Return | ast.Raise):
                break
            kept += self._statement(statement)
        pairs = itertools.pairwise([*kept, ast.Pass()])
        return [one for one, after in pairs if not _is_overwritten(one, after)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        for name, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(node, name, self._block(value) or ([ast.Pass()] if name == "body" else []))
            elif isinstance(value, list):
                setattr(node, name, [self.visit(v) if isinstance(v, ast.AST) else v for v in value])
            elif isinstance(value, ast.expr):
                setattr(node, name, self.visit(value))
        match node:
            case ast.If(test, body, otherwise) if (truth := self._truth(test)) is not None:
                taken = body if truth else otherwise
                return [each for each in taken if not isinstance(each, ast.Pass)]
            case ast.If(_, [ast.Raise(ast.AST())] as body, []) if self._only_refuses(body):
                return [] if self._binds_nothing(node) else [node]
            case ast.For(_, items, [ast.Pass()], []) if is_pure(items):
                return [] if self._binds_nothing(node) else [node]
            case ast.Try(body, [ast.ExceptHandler() as handler], [], []):
                return body if self._only_refuses(handler.body) else [node]
            case ast.FunctionDef(name, decorator_list=[]) if name not in self._read:
                return []
            case ast.AugAssign(_, ast.Add() | ast.Sub(), ast.Constant(False)):
                return []
            case ast.Assign([ast.Subscript(ast.Name(name))]) if name in self._unread_dicts:
                return []
            case ast.Assign() if pairs := _assignments(node):
                return _assignment(node, [(k, v) for k, v in pairs if self._is_needed(k, v)], pairs)
        return [node]

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        node.body = self._block(node.body) or [ast.Pass()]
        return node

    def _only_refuses(self, body: list[ast.stmt]) -> bool:
        match body:
            case [ast.Raise(None)]:
                return True
            case [ast.Raise(ast.Call(ast.Name(name)) | ast.Name(name))]:
                return name == self._refusal
        return False

    def _binds_nothing(self, node: ast.stmt) -> bool:
        """Return whether no other statement reads a name that this one binds."""
        return bound_names(node).isdisjoint(self._read - loads_in(node))

    def _is_needed(self, name: str, value: ast.expr) -> bool:
        is_same = isinstance(value, ast.Name) and value.id == name
        return not is_same and (name in self._read or not is_pure(value))

    def _is_fixed(self, node: ast.expr) -> bool:
        """Return whether it means the same everywhere, as a literal or a name of the module does."""
        match node:
            case ast.Name(name):
                return name in self._module_names
            case ast.Attribute(ast.Name("torch" | "tl" as name)):
                return name in self._module_names
            case ast.Tuple(items):
                return all(map(self._is_fixed, items))
        return is_literal(node)

    def _entries(self, node: ast.expr) -> list[tuple[Any, ast.expr]]:
        """Return the keys and values of a dict."""
        match node:
            case ast.Name(name) if table := self._local.get(name) or self._tables.get(name):
                return self._entries(table)
            case ast.Dict(keys, values):
                parts = (
                    [(self._value(k), v)] if k else self._entries(v) for k, v in zip(keys, values)
                )
                return [entry for part in parts for entry in part]
            case ast.Call(ast.Attribute(ast.Name("dict"), "fromkeys"), [keys, value]):
                return [(key, value) for key in self._value(keys)]
            case ast.BinOp(left, ast.BitOr(), right):
                return self._entries(left) + self._entries(right)
        raise Unknown

    def _value(self, node: ast.expr) -> Any:
        names, known = {}, self._tables | self._local
        for name in loads_in(node).keys() & known.keys():
            with contextlib.suppress(Unknown):
                names[name] = value_of(known[name], {})
        return value_of(node, names)

    def _truth(self, node: ast.expr) -> bool | None:
        with contextlib.suppress(Unknown):
            return bool(self._value(node))
        return None

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Put in a known string or alias. A number keeps its name, which says what it is."""
        value = self._local.get(node.id) if isinstance(node.ctx, ast.Load) else None
        is_word = isinstance(value, ast.Constant) and isinstance(value.value, str)
        is_alias = isinstance(value, ast.Name | ast.Attribute)
        return copy.deepcopy(value) if value and (is_word or is_alias) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or not isinstance(node.slice, ast.Constant):
            return node
        key = node.slice.value
        match node.value:
            case ast.Call(ast.Name("globals")) if key in self._module_names:
                return ast.Name(str(key), ast.Load())
            case ast.Tuple(items) if (
                isinstance(key, int) and key < len(items) and self._is_fixed(node.value)
            ):
                return items[key]
        with contextlib.suppress(Unknown, KeyError, TypeError):
            entry = dict(self._entries(node.value))[key]
            is_written_here = isinstance(node.value, ast.Dict) and isinstance(entry, ast.Lambda)
            if self._is_fixed(entry) or is_written_here:
                return copy.deepcopy(entry)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.left, ast.Constant) and isinstance(node.left.value, str)):
            return node
        sign, table = node.ops[0], node.comparators[0]
        is_whole = vars(table).get("id") not in self._local  # of the inputs, only a part is known
        if is_whole and len(node.ops) == 1 and isinstance(sign, ast.In | ast.NotIn):
            with contextlib.suppress(Unknown):
                keys = [key for key, _ in self._entries(table)]
                return ast.Constant((node.left.value in keys) == isinstance(sign, ast.In))
        truth = self._truth(node)
        return node if truth is None else ast.Constant(truth)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        decides = isinstance(node.op, ast.Or)
        kept = []
        for part in node.values:
            truth = bool(part.value) if isinstance(part, ast.Constant) else None
            if truth is None or truth == decides or part is node.values[-1]:
                kept.append(part)
            if truth == decides:
                break
        return kept[0] if len(kept) == 1 else ast.BoolOp(node.op, kept)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        truth = self._truth(node.test)
        return node if truth is None else node.body if truth else node.orelse

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("getattr"), [ast.Name("torch"), ast.Constant(str(name)), *_]):
                if name.isidentifier():
                    return ast.Attribute(node.args[0], name, ast.Load())
            case ast.Call(ast.Attribute(ast.Name() as table, "get"), [ast.Constant(key), default]):
                with contextlib.suppress(Unknown):
                    entry = dict(self._entries(table)).get(key, default)
                    if table.id not in self._local and (entry is default or self._is_fixed(entry)):
                        return copy.deepcopy(entry)
            case ast.Call(ast.Lambda(arguments, body), [], []) if not ast.unparse(arguments):
                return body
            case ast.Call(ast.Attribute(ast.Constant(str()))):
                if (truth := self._truth(node)) is not None:
                    return ast.Constant(truth)
        return node


def _assignments(node: ast.AST) -> list[tuple[str, ast.expr]]:
    """Return the names and values of `a = x`, or of `a, b = x, y`."""
    match node:
        case ast.Assign([ast.Name(name)], value):
            return [(name, value)]
        case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
            is_plain = not any(isinstance(each, ast.Starred) for each in values)
            if is_plain and all(isinstance(name, ast.Name) for name in names):
                return [(vars(name)["id"], value) for name, value in zip(names, values)]
    return []


def _is_overwritten(statement: ast.stmt, after: ast.stmt) -> bool:
    pairs = _assignments(statement)
    again = dict(_assignments(after)).keys() - loads_in(after).keys()
    return bool(pairs) and all(name in again and is_literal(value) for name, value in pairs)


def _assignment(
    node: ast.stmt, kept: list[tuple[str, ast.expr]], pairs: list[tuple[str, ast.expr]]
) -> list[ast.stmt]:
    if len(kept) in (0, len(pairs)):
        return [node] if kept else []
    names: list[ast.expr] = [ast.Name(name, ast.Store()) for name, _ in kept]
    values = [value for _, value in kept]
    if len(kept) == 1:
        return [ast.Assign(names, values[0])]
    return [ast.Assign([ast.Tuple(names, ast.Store())], ast.Tuple(values, ast.Load()))]
