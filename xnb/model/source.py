"""A case as text, which is how it is stored and how it reaches a worker."""

from __future__ import annotations

import ast
import re
import sys
from dataclasses import dataclass
from pathlib import Path

_TOOLCHAIN = {"torch", "triton", "numpy", "xnb", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Source:
    """A case at one moment. `path` lets it import the modules beside it."""

    name: str
    text: str
    path: str | None = None

    def folder(self) -> Path:
        """Where it finds its helpers: beside its file, or for a notebook's where that runs."""
        return Path(self.path).parent if self.path else Path.cwd()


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
