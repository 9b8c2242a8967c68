"""A case as text, which is how it is stored and how it reaches a worker."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xnb.model.axes import is_tile_name
from xnb.model.program import FOUND_BY_RUNNING, Program

_TOOLCHAIN = {"torch", "triton", "numpy", "xnb", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Source:
    """A case at one moment. `path` lets it import the modules beside it."""

    name: str
    text: str
    path: str | None = None
    program: Program | None = field(default=None, hash=False)  # if the text is no case

    def folder(self) -> Path:
        """Where it finds its helpers: beside its file, or for a notebook's where that runs."""
        return Path(self.path).parent if self.path else Path.cwd()

    def as_written(self) -> Source:
        """Return it without what a first run of the program found."""
        if self.program is None:
            return self
        kept: Any = {k: v for k, v in self.program.items() if k not in FOUND_BY_RUNNING}
        return replace(self, program=kept)

    @property
    def facts(self) -> Program:
        """The program, or for a case one of which nothing is known."""
        return self.program or {"kind": "script", "file": f"{self.name}.py"}

    @property
    def whole_text(self) -> str:
        """With the definitions that a cell or a function takes from elsewhere."""
        earlier = self.facts.get("earlier", [])
        return "\n".join([*(piece["source"] for piece in earlier), self.text])


def helper_modules(text: str) -> set[str]:
    """The top-level modules that the text imports, other than the toolchain's own."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return set()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names} - _TOOLCHAIN


def is_jit(node: ast.AST) -> bool:
    """Whether it defines a kernel, or a kernel's helper."""
    decorators = getattr(node, "decorator_list", [])
    return any(re.search(r"\bjit\b", ast.unparse(each)) for each in decorators)


def first_line(node: ast.stmt | ast.expr) -> int:
    """A definition starts at its decorators."""
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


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
    for name in ("body", "orelse", "finalbody", "handlers"):
        block = getattr(node, name, [])
        for child in list(block):
            if isinstance(child, ast.stmt):
                yield block, child
            if not isinstance(child, ast.FunctionDef | ast.ClassDef):
                yield from own_statements(child)


def assigned_by(statement: ast.stmt) -> set[str]:
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return set()
    nodes = (node for target in filter(None, targets) for node in ast.walk(target))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def parameters(scope: ast.AST) -> set[str]:
    given = getattr(scope, "args", None)
    return {a.arg for a in (*given.posonlyargs, *given.args, *given.kwonlyargs)} if given else set()
