"""Reading a case's source: which of it a script needs, and where its kernels are."""

from __future__ import annotations

import ast
import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xnb.export.python_text import identifiers_in, parsed, strings_in
from xnb.model.source import first_line, helper_modules, is_jit

_SWEEP_ONLY = ("FAILING", "SPACE", "SIZES", "FAULTS", "CHECKUP", "METRIC", "AUTOTUNE_CONFIGS")
_IS_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")
_LOOKS_UP_NAMES = {"globals", "vars", "locals", "eval", "exec", "modules"}
_DATA_CHARACTERS = 1000

other_modules = functools.lru_cache(8)(helper_modules)


@dataclass(frozen=True)
class Trimmed:
    future: list[str]  # the imports that must come first
    code: str
    data: str  # a long literal that ended the case


def statements(source: str) -> list[ast.stmt]:
    tree = parsed(source)
    return tree.body if tree else []


@functools.lru_cache(8)
def _lines(source: str) -> list[str]:
    return source.split("\n")


def text_of(source: str, node: ast.stmt) -> str:
    return "\n".join(_lines(source)[first_line(node) - 1 : node.end_lineno])


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def names_bound_by(node: ast.AST) -> set[str]:
    """At the level of the module."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        declared = (each.names for each in ast.walk(node) if isinstance(each, ast.Global))
        return {node.name}.union(*declared)
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    return set().union(*map(names_bound_by, ast.iter_child_nodes(node)))


def definitions(source: str) -> Mapping[str, list[ast.stmt]]:
    """The statements that bind each name."""
    return _definitions(parsed(source))


@functools.lru_cache(8)  # by the tree and not by the text, which may be parsed again
def _definitions(tree: ast.Module | None) -> Mapping[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for node in tree.body if tree else []:
        for name in names_bound_by(node):
            found.setdefault(name, []).append(node)
    return found


def used_by(source: str, names: Iterable[str]) -> list[ast.stmt]:
    """The statements that define these names and all that they use, in the source's order."""
    defining = dict(definitions(source))
    found, pending = [], list(names)
    for name in pending:
        for node in defining.pop(name, []):
            found.append(node)
            pending += _names_in(node)
    return sorted(set(found), key=lambda node: node.lineno)


def function_named(source: str, name: str) -> ast.FunctionDef | None:
    """Also through `make_inputs = my_inputs`. None if it is imported or computed."""
    defining = dict(definitions(source))
    while name in defining:
        node = defining.pop(name)[-1]
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Name)):
            return node if isinstance(node, ast.FunctionDef) else None
        name = node.value.id
    return None


@functools.lru_cache(8)
def trimmed(source: str, needed: frozenset[str], imported: frozenset[str]) -> Trimmed:
    """Less its docstring, its default axes, its main block and the functions that nothing calls.

    `imported` are the modules that the script imports anyway.
    """
    unused = set() if identifiers_in(source) & _LOOKS_UP_NAMES else _unused(source, needed)
    body = statements(source)
    on_line = Counter(line for node in body for line in {node.lineno, node.end_lineno})
    lines, future, data = source.split("\n"), [], ""
    for node in reversed(body):
        text = text_of(source, node)
        if on_line[node.lineno] > 1 or on_line[node.end_lineno] > 1:  # semicolons
            continue
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            future.append(text)
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _IS_MAIN:
            if node.orelse:
                lines[node.lineno - 1 : node.end_lineno] = map(ast.unparse, node.orelse)
                continue
        elif node is body[-1] and _is_data(node) and len(text) > _DATA_CHARACTERS:
            data = text
        elif not (
            node in unused
            or (node is body[0] and isinstance(node, ast.Expr) and _is_data(node))
            or (isinstance(node, ast.Import) and text.removeprefix("import ") in imported)
        ):
            continue
        del lines[first_line(node) - 1 : node.end_lineno]
        _close_gap(lines, first_line(node) - 1)
    return Trimmed(future, "\n".join(lines).strip(), data)


def _close_gap(lines: list[str], at: int) -> None:
    """Of the blank lines before and after a statement that is gone, keep the longer run."""
    for before in reversed(lines[max(0, at - 2) : at]):
        if before or lines[at : at + 1] != [""]:
            return
        del lines[at]


def _is_data(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Assign | ast.Expr):
        return False
    plain = (ast.Constant, ast.Dict, ast.List, ast.Tuple, ast.Load)
    return all(isinstance(each, plain) for each in ast.walk(node.value))


def _unused(source: str, needed: frozenset[str]) -> set[ast.stmt]:
    def may_go(node: ast.stmt) -> bool:
        if isinstance(node, ast.Assign):
            return all(ast.unparse(name) in (*_SWEEP_ONLY, "TOL") for name in node.targets)
        return isinstance(node, ast.FunctionDef) and not node.decorator_list

    body = statements(source)
    is_main = [n for n in body if isinstance(n, ast.If) and ast.unparse(n.test) in _IS_MAIN]
    staying = [node for node in body if not may_go(node) and node not in is_main]
    staying += [each for node in is_main for each in node.orelse]
    used = used_by(source, needed.union(*map(_names_in, staying)))
    return set(filter(may_go, body)) - set(used)


@functools.lru_cache(8)
def kernel_source(source: str, launched: tuple[str, ...]) -> str:
    """The kernels that were launched, with the functions and constants that they use.

    Where their names are not known, or none is defined here, it is every jit function.
    """
    for text in (source, *(each for each in strings_in(source) if "def " in each)):
        functions = [
            n for n in ast.walk(parsed(text) or ast.Pass()) if isinstance(n, ast.FunctionDef)
        ]
        kernels = [node for node in functions if node.name in launched]
        kernels = kernels or [node for node in functions if is_jit(node)]
        if kernels:
            used = used_by(text, set().union(*map(_names_in, kernels)))
            nodes = {n for n in used if not isinstance(n, ast.Import | ast.ImportFrom)}
            nodes = {n for n in nodes if is_jit(n) or _is_constexpr(n)} | set(kernels)
            ordered = sorted(nodes, key=lambda node: node.lineno)
            return "\n\n\n".join(text_of(text, node) for node in ordered)
    return ""


def _is_constexpr(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign) and "constexpr" in ast.unparse(node)


@functools.lru_cache(32)
def imported_as(source: str, name: str) -> str | None:
    """The full dotted name, if the source imports it or reads it from an imported module."""
    nodes = list(ast.walk(parsed(source) or ast.Pass()))
    full_names = {}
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
