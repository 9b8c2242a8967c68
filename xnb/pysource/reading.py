"""Parse Python source, and find the names that it binds and uses."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import symtable
import sys
import warnings
from collections.abc import Iterable, Iterator

from xnb.model.axes import is_tile_name

BLOCKS = ("body", "orelse", "finalbody", "handlers")  # the fields that hold statements
_TOOLCHAIN = {"torch", "triton", "numpy", "xnb", *sys.stdlib_module_names}
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def parse_quietly(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree, or None if this is not Python."""
    with warnings.catch_warnings(), contextlib.suppress(*_PARSE_ERRORS):
        warnings.simplefilter("ignore")  # of escapes such as "\d"
        return ast.parse(source)
    return None


parsed = functools.lru_cache(8)(parse_quietly)  # the tree is shared, so it must not be changed


def top_statements(source: str) -> list[ast.stmt]:
    """Return the statements at the top of a module, or none if it does not parse."""
    tree = parsed(source)
    return tree.body if tree else []


def all_nodes(source: str) -> list[ast.AST]:
    """Return every node of the source, or none if it does not parse."""
    tree = parsed(source)
    return list(ast.walk(tree)) if tree else []


def names_in(*nodes: ast.AST) -> set[str]:
    """Return the variables that appear in the nodes, whether they are read or assigned."""
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def name_bound_by(node: ast.AST) -> str | None:
    """Return the name that this one node assigns, defines or imports."""
    if isinstance(node, _DEFINITIONS):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None


def bound_names(*nodes: ast.AST, with_locals: bool = True) -> set[str]:
    """Return the names that the nodes assign, define or import.

    Without locals, a function or a class binds only its own name and those it declares global.
    """
    names, pending = set(), list(nodes)
    for node in pending:
        if name := name_bound_by(node):
            names.add(name)
        if with_locals or not isinstance(node, _DEFINITIONS):
            pending += ast.iter_child_nodes(node)
        else:
            names.update(*(each.names for each in ast.walk(node) if isinstance(each, ast.Global)))
    return names


def definitions(statements: Iterable[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """Return the statements that bind each name at the level of the module."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in statements:
        for name in bound_names(statement, with_locals=False):
            found.setdefault(name, []).append(statement)
    return found


def reachable(statements: Iterable[ast.stmt], names: Iterable[str]) -> list[ast.stmt]:
    """Return the statements that define these names and all that those use, in the given order."""
    statements = list(statements)
    defining, pending = definitions(statements), list(names)
    found = set()
    for name in pending:
        for statement in defining.pop(name, []):
            found.add(statement)
            pending += names_in(statement)
    return [statement for statement in statements if statement in found]


def global_names(source: str) -> list[str]:
    """Return the names that the source reads from outside its functions."""
    names, tables = set(), [symtable.symtable(source, "case", "exec")]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (symbol.is_global() or table is tables[0]):
                names.add(symbol.get_name())
    return sorted(names)


def helper_modules(text: str) -> set[str]:
    """Return the top-level modules that the text imports, other than the toolchain's own."""
    names = []
    for node in all_nodes(text):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names} - _TOOLCHAIN


def is_jit(node: ast.AST) -> bool:
    """Return whether the node defines a kernel, or a kernel's helper."""
    decorators = getattr(node, "decorator_list", [])
    return any(re.search(r"\bjit\b", ast.unparse(each)) for each in decorators)


def first_line(node: ast.stmt | ast.expr) -> int:
    """Return the number of the node's first line. A definition starts at its decorators."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


def text_of(source: str, node: ast.stmt | ast.expr) -> str:
    """Return the whole lines of the source that hold the node."""
    return "\n".join(source.split("\n")[first_line(node) - 1 : node.end_lineno])


def sized_numbers(tree: ast.Module, number: int) -> list[ast.Constant]:
    """Return the literals of that value in a script, but for those in kernels and those for tiles."""
    left_out: set[ast.AST] = set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef() if is_jit(node):
                left_out.update(ast.walk(node))
            case ast.keyword(str(name), value) | ast.Assign([ast.Name(name)], value):
                left_out.update([value] if is_tile_name(name) else [])
            case ast.Call(function, [_, tile]) if ast.unparse(function).endswith("cdiv"):
                left_out.add(tile)
    literals = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [n for n in literals if repr(n.value) == str(number) and n not in left_out]


def scopes(tree: ast.Module) -> Iterator[tuple[str, ast.Module | ast.FunctionDef]]:
    """Yield the module and each function that is no kernel, with its name."""
    yield "", tree
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and not is_jit(node):
            yield node.name, node


def own_statements(node: ast.AST) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Yield the statements of one scope, each with the block that holds it."""
    for name in BLOCKS:
        block = getattr(node, name, [])
        for child in list(block):
            if isinstance(child, ast.stmt):
                yield block, child
            if not isinstance(child, ast.FunctionDef | ast.ClassDef):
                yield from own_statements(child)


def assigned_by(statement: ast.stmt) -> set[str]:
    """Return the variables that an assignment, or the head of a loop, gives a value."""
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return set()
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    return bound_names(*filter(None, targets))


def parameters(scope: ast.AST) -> set[str]:
    given = getattr(scope, "args", None)
    return {a.arg for a in (*given.posonlyargs, *given.args, *given.kwonlyargs)} if given else set()
