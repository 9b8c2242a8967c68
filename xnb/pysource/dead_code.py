"""Find statements that nothing needs. This goes by names, and a run then shows if it was right."""

from __future__ import annotations

import ast
from collections.abc import Callable

from xnb.pysource import trees
from xnb.pysource.trees import called, own_nodes, reads, writes

_ENTRIES = {"make_inputs", "launch", "reference", "TOL"}


def _live(
    candidates: list[ast.stmt],
    nodes_of: Callable[[ast.stmt], list[ast.AST]],
    is_needed: Callable[[ast.stmt, set[str]], bool],
    names: set[str],
) -> set[ast.stmt]:
    live: set[ast.stmt] = set()
    while found := [each for each in candidates if each not in live and is_needed(each, names)]:
        live.update(found)
        names |= {name for each in found for name in reads(nodes_of(each))}
    return live


def _dead_in(
    function: ast.FunctionDef, acts: Callable[[ast.stmt, set[str]], bool]
) -> list[ast.stmt]:
    def is_needed(statement: ast.stmt, names: set[str]) -> bool:
        if trees.is_idle(statement):
            return False
        inner = trees.statements(statement)
        # A loop is not needed for its own variable, whose name another loop may use too.
        defines = not isinstance(statement, ast.For) and writes(own_nodes(statement)) & names
        return bool(defines) or acts(statement, names) or any(is_needed(s, names) for s in inner)

    every = trees.statements(function)
    live = _live(every, lambda each: list(own_nodes(each)), is_needed, set())
    return [each for each in every if each not in live]


def dead_in_kernels(tree: ast.Module) -> list[ast.stmt]:
    helpers = trees.kernels(tree)
    acting = {"store", "scatter", "inline_asm_elementwise"}

    def calls_for_effect(nodes: list[ast.AST]) -> bool:
        return any(name in acting or name.startswith("atomic_") for name in map(called, nodes))

    for _ in helpers:  # as deep as calls can nest
        acting |= {each.name for each in helpers if calls_for_effect(list(ast.walk(each)))}

    def acts(statement: ast.stmt, _: set[str]) -> bool:
        is_plain = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
        is_plain = is_plain or bool(trees.statements(statement))
        return not is_plain or calls_for_effect(list(own_nodes(statement)))

    return [each for kernel in helpers for each in _dead_in(kernel, acts)]


def dead_on_host(function: ast.FunctionDef) -> list[ast.stmt]:
    local = writes(ast.walk(function))

    def acts(statement: ast.stmt, names: set[str]) -> bool:
        if trees.statements(statement):
            return False
        changed: ast.expr | None = None  # as in x.fill_(0) or x[0] = 1
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            changed = statement.value.func
            if not isinstance(changed, ast.Attribute):
                return True
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            if any(map(trees.is_launch, ast.walk(statement))):
                return True
            changed = (
                statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            )
        else:
            return not isinstance(statement, ast.Import | ast.ImportFrom)
        subjects = reads(ast.walk(changed))
        return bool(subjects & names or (subjects and not subjects & local))

    return _dead_in(function, acts)


def unused_globals(tree: ast.Module) -> list[ast.AST]:
    def is_needed(statement: ast.stmt, names: set[str]) -> bool:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            return statement.name in names
        defined = writes(own_nodes(statement))
        if trees.statements(statement) or not defined or "*" in defined:
            return not trees.is_idle(statement)
        return bool(defined & names)

    names = set(_ENTRIES)
    live = _live(tree.body, lambda each: list(ast.walk(each)), is_needed, names)
    imports = [each for each in live if isinstance(each, ast.Import | ast.ImportFrom)]
    aliases = [a for each in imports for a in each.names if not writes([a]) & (names | {"*"})]
    return [*(each for each in tree.body if each not in live), *aliases]
