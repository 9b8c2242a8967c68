"""Reading a case's source: which of it a script needs, and where its kernels are."""

from __future__ import annotations

import ast
import functools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping

from xnb.model.source import first_line, helper_modules, is_jit
from xnb.pysource.text import parsed, strings_in

_IS_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")
_LOOKS_UP_NAMES = {"globals", "vars", "locals", "eval", "exec", "modules"}
_SETTINGS = {"SPACE", "SIZES", "AUTOTUNE_CONFIGS"}  # whatever they call, only a sweep reads them
_BUILDS_A_VALUE = re.compile(r"tl\.|triton\.(?!set_)|dict\b|(list|tuple|range|float)$")

other_modules = functools.lru_cache(8)(helper_modules)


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


def is_main_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in _IS_MAIN


def trimmed(source: str, needed: Iterable[str]) -> str:
    """Return the source less its docstring, its main block and all that `needed` does not use."""
    body = statements(source)
    unused = _unused(source, set(needed))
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
            while (
                first and lines[first - 1].startswith("#") and first not in on_line
            ):  # its comment
                first -= 1
            del lines[first : node.end_lineno]
            _close_gap(lines, first)
    return "\n".join(lines).strip()


def _close_gap(lines: list[str], at: int) -> None:
    """Of the blank lines before and after a statement that is gone, keep the longer run."""
    for before in reversed(lines[max(0, at - 2) : at]):
        if before or lines[at : at + 1] != [""]:
            return
        del lines[at]


def _may_go(node: ast.stmt) -> bool:
    """Whether it does nothing but define names."""
    match node:
        case ast.FunctionDef():
            return not node.decorator_list or is_jit(node)
        case ast.ImportFrom("__future__") | ast.ImportFrom(_, [ast.alias("*")]):
            return False
        case ast.Import() | ast.ImportFrom():
            return not other_modules(ast.unparse(node))
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
            return name in _SETTINGS or all(_BUILDS_A_VALUE.match(ast.unparse(f)) for f in calls)
    return False


def _unused(source: str, needed: set[str]) -> set[ast.stmt]:
    body = statements(source)
    staying = [node for node in body if not (_may_go(node) or is_main_block(node))]
    staying += [each for node in body if is_main_block(node) for each in vars(node)["orelse"]]
    used = used_by(source, needed.union(*map(_names_in, staying)))
    nodes = [each for node in (*staying, *used) for each in ast.walk(node)]
    if any(vars(each).get("id", vars(each).get("attr")) in _LOOKS_UP_NAMES for each in nodes):
        return set()
    return set(filter(_may_go, body)) - set(used)


def launched_in(source: str) -> set[str]:
    """Return what the source gives a grid, as in `name[grid](...)`."""
    calls = (node for node in ast.walk(parsed(source) or ast.Pass()) if isinstance(node, ast.Call))
    return {ast.unparse(each.func.value) for each in calls if isinstance(each.func, ast.Subscript)}


def kernel_source(source: str, name: str) -> str:
    """Return a kernel with the functions and constants that it uses. It may be in a string."""
    for text in (source, *(each for each in strings_in(source) if "def " in each)):
        nodes = ast.walk(parsed(text) or ast.Pass())
        kernels = [n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == name]
        if kernels:
            used = used_by(text, set().union(*map(_names_in, kernels)))
            shown = {n for n in used if is_jit(n) or _is_constexpr(n)} | set(kernels)
            ordered = sorted(shown, key=lambda node: node.lineno)
            return "\n\n\n".join(textwrap.dedent(text_of(text, node)) for node in ordered)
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
