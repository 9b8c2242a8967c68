"""Syntax trees that are never changed in place, and whose nodes know where they came from.

A node's `lineno` is the first line of the original statement that it was part of.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from xnb.pysource.reading import BLOCKS, is_jit, name_bound_by

Node = TypeVar("Node", bound=ast.AST)
Changes = Mapping[Any, Any]  # from a node to another, or to a list of them, which may be empty


def parse(text: str, lines: Mapping[int, int] = {}) -> ast.Module:
    """Parse the text. If it is a copy, `lines` gives the original's number for each line."""
    tree = ast.parse(text)
    for statement in statements(tree):
        line = lines.get(statement.lineno, statement.lineno)
        for node in (statement, *own_nodes(statement)):
            vars(node)["lineno"] = line
    return tree


def expression(text: str) -> ast.expr:
    """Parse new code, which comes from no line."""
    node = ast.parse(text, mode="eval").body
    for each in ast.walk(node):
        vars(each).pop("lineno", None)
    return node


def assignment(name: str, value: ast.expr, line: int) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=line)


def replaced(node: Node, changes: Changes) -> Node:
    """Return the node with the changes made. The two share all that did not change."""
    if node in changes:
        return changes[node]
    fields: dict[str, Any] = {}
    for name, old in ast.iter_fields(node):
        new = old
        if isinstance(old, ast.AST):
            new = replaced(old, changes)
        elif isinstance(old, list):
            parts = (replaced(each, changes) if isinstance(each, ast.AST) else each for each in old)
            new = [one for part in parts for one in (part if isinstance(part, list) else [part])]
            if name == "body" and not new:
                new = [ast.Pass()]
        if new != old:
            fields[name] = new
    if fields:
        node = copy.copy(node)
        vars(node).update(fields)
    return node


def without(nodes: Iterable[ast.AST | None]) -> dict[Any, Any]:
    return {node: [] for node in nodes if node}


def statements(node: ast.AST) -> list[ast.stmt]:
    """Return all statements inside the node, in the order of the text."""
    found = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            found.append(child)
        if not isinstance(child, ast.expr):
            found += statements(child)
    return found


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for each in (node, *statements(node)):
        yield from (block for name in ("body", "orelse") if (block := getattr(each, name, None)))


def own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """Yield a statement's nodes, without the statements inside a loop or a branch."""
    yield statement
    for name, value in ast.iter_fields(statement):
        for child in value if isinstance(value, list) else [value]:
            if name not in BLOCKS and isinstance(child, ast.AST):
                yield from ast.walk(child)


def origins(statement: ast.stmt) -> list[int]:
    placed = (node for node in own_nodes(statement) if isinstance(node, ast.expr | ast.stmt))
    return sorted({vars(node).get("lineno", 0) for node in placed} - {0})


def first_line(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0]


def reads(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


def writes(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes if (name := name_bound_by(node))}


def uses_of(name: str, nodes: Iterable[ast.AST]) -> list[ast.Name]:
    return [node for node in nodes if isinstance(node, ast.Name) and reads([node]) == {name}]


def called(node: ast.AST) -> str:
    """Return the last name of what is called: `store` for tl.store(), and `k` for k[grid]()."""
    if not isinstance(node, ast.Call):
        return ""
    function = node.func.value if isinstance(node.func, ast.Subscript) else node.func
    return getattr(function, "attr", None) or getattr(function, "id", "")


def is_launch(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)


def kernels(tree: ast.Module) -> list[ast.FunctionDef]:
    """Return the kernels and their helpers."""
    return [each for each in statements(tree) if isinstance(each, ast.FunctionDef) and is_jit(each)]


def functions(tree: ast.Module) -> dict[str, ast.FunctionDef]:
    return {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}


def parameters(function: ast.FunctionDef) -> dict[str, ast.expr | None]:
    """Return a function's parameters, each with its default."""
    names = [each.arg for each in function.args.args]
    missing: list[ast.expr | None] = [None] * (len(names) - len(function.args.defaults))
    return dict(zip(names, missing + list(function.args.defaults)))


def is_idle(statement: ast.stmt) -> bool:
    """Return whether a statement does nothing, as `pass` and a docstring do."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and not any(map(called, ast.walk(statement)))
    )


def count_statements(tree: ast.Module) -> int:
    return sum(not is_idle(each) for kernel in kernels(tree) for each in statements(kernel))
