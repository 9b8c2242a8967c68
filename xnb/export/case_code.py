"""Read a case's source: which part of it a script needs, and where its kernels are."""

from __future__ import annotations

import ast
import re
import textwrap
from collections import Counter
from collections.abc import Iterable

from xnb.pysource.reading import (
    all_nodes,
    definitions,
    first_line,
    helper_modules,
    is_jit,
    names_in,
    reachable,
    text_of,
    top_statements,
)
from xnb.pysource.text import strings_in

_IS_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")
_LOOKS_UP_NAMES = {"globals", "vars", "locals", "eval", "exec", "modules"}
_SETTINGS = {"SPACE", "SIZES", "AUTOTUNE_CONFIGS"}  # whatever they call, only a sweep reads them
_BUILDS_A_VALUE = re.compile(r"tl\.|triton\.(?!set_)|dict\b|(list|tuple|range|float)$")


def function_named(source: str, name: str) -> ast.FunctionDef | None:
    """Find a function, also through `make_inputs = mine`. An imported or computed one is None."""
    defining = definitions(top_statements(source))
    while name in defining:
        node = defining.pop(name)[-1]
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Name)):
            return node if isinstance(node, ast.FunctionDef) else None
        name = node.value.id
    return None


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _IS_MAIN


def trimmed(source: str, needed: Iterable[str]) -> str:
    """Return the source less its docstring, its main block and all that `needed` does not use."""
    body = top_statements(source)
    unused = _unused(body, set(needed))
    on_line = Counter(line for node in body for line in {node.lineno, node.end_lineno})
    lines = source.split("\n")
    for node in reversed(body):
        if on_line[node.lineno] > 1 or on_line[node.end_lineno] > 1:  # semicolons
            continue
        first = first_line(node) - 1
        is_docstring = node is body[0] and isinstance(vars(node).get("value"), ast.Constant)
        if isinstance(node, ast.If) and is_main_block(node) and node.orelse:
            lines[first : node.end_lineno] = map(ast.unparse, node.orelse)
        elif node in unused or is_main_block(node) or (is_docstring and isinstance(node, ast.Expr)):
            while first and lines[first - 1].startswith("#") and first not in on_line:
                first -= 1  # its comment goes with it
            del lines[first : node.end_lineno]
            _close_gap(lines, first)
    return "\n".join(lines).strip()


def _close_gap(lines: list[str], at: int) -> None:
    """Keep the longer of the runs of blank lines before and after a deleted statement."""
    for before in reversed(lines[max(0, at - 2) : at]):
        if before or lines[at : at + 1] != [""]:
            return
        del lines[at]


def _may_go(node: ast.stmt) -> bool:
    """Return whether a statement does nothing but define names."""
    match node:
        case ast.FunctionDef():
            return not node.decorator_list or is_jit(node)
        case ast.ImportFrom("__future__") | ast.ImportFrom(_, [ast.alias("*")]):
            return False
        case ast.Import() | ast.ImportFrom():
            return not helper_modules(ast.unparse(node))
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
            return name in _SETTINGS or all(_BUILDS_A_VALUE.match(ast.unparse(f)) for f in calls)
    return False


def _unused(body: list[ast.stmt], needed: set[str]) -> set[ast.stmt]:
    staying = [node for node in body if not (_may_go(node) or is_main_block(node))]
    staying += [each for node in body if is_main_block(node) for each in vars(node)["orelse"]]
    used = reachable(body, needed | names_in(*staying))
    nodes = [each for node in (*staying, *used) for each in ast.walk(node)]
    if any(vars(each).get("id", vars(each).get("attr")) in _LOOKS_UP_NAMES for each in nodes):
        return set()
    return set(filter(_may_go, body)) - set(used)


def launched_in(source: str) -> set[str]:
    """Return what the source gives a grid, as in `name[grid](...)`."""
    called = (node.func for node in all_nodes(source) if isinstance(node, ast.Call))
    return {ast.unparse(each.value) for each in called if isinstance(each, ast.Subscript)}


def kernel_source(source: str, name: str) -> str:
    """Return a kernel with the functions and constants that it uses. It may be in a string."""
    for text in (source, *(each for each in strings_in(source) if "def " in each)):
        kernels = [n for n in all_nodes(text) if isinstance(n, ast.FunctionDef) and n.name == name]
        if kernels:
            used = reachable(top_statements(text), names_in(*kernels))
            shown = {n for n in used if is_jit(n) or _is_constexpr(n)} | set(kernels)
            ordered = sorted(shown, key=lambda node: node.lineno)
            return "\n\n\n".join(textwrap.dedent(text_of(text, node)) for node in ordered)
    return ""


def _is_constexpr(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign) and "constexpr" in ast.unparse(node)


def imported_as(source: str, name: str) -> str | None:
    """Return the dotted name, if the source imports it or reads it from an imported module."""
    nodes, full_names = all_nodes(source), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                full_names[alias.asname or alias.name] = prefix + alias.name
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr == name:
            root, _, rest = ast.unparse(node).partition(".")
            if any(each.partition(".")[0] == root for each in full_names):
                return f"{full_names.get(root, root)}.{rest}"
    return next((each for each in full_names.values() if each.endswith(f".{name}")), None)
