"""Write live functions and values, and all that they use, as the source of one module.

Notebook cells and captured launches both become case files this way.
"""

from __future__ import annotations

import ast
import inspect
import math
import sys
import textwrap
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from xnb.model.errors import XnbError
from xnb.model.program import Piece
from xnb.pysource.reading import global_names, top_statements
from xnb.pysource.writing import tuple_text


class SourceWriter:
    """Collects statements in an order that runs: whatever a definition uses comes before it."""

    def __init__(self, namespaces: list[dict[str, Any]]) -> None:
        self.namespaces = namespaces
        self.imports: set[str] = set()
        self.blocks: list[str] = []
        self.bound: dict[str, Any] = {}
        self.defined: dict[int, str] = {}
        self.places: dict[str, tuple[str, int]] = {}  # by block: its file and its first line

    def pieces(self) -> list[Piece]:
        """Return the blocks, each with its place if a subclass noted one."""
        placed = ((block, *self.places.get(block, ("", 1))) for block in self.blocks)
        return [Piece(file=file, line=line, source=block) for block, file, line in placed]

    def bind(self, name: str, value: Any) -> None:
        if name in self.bound:
            if self.bound[name] is not value:
                raise XnbError(
                    f"The case uses two different things named {name}. Rename one, or run "
                    "its cells again from the top."
                )
            return
        self.bound[name] = value
        if isinstance(value, ModuleType):
            alias = "" if value.__name__ == name else f" as {name}"
            self.imports.add(f"import {value.__name__}{alias}")
            return
        expression = self.literal(name, value)
        if expression != name:
            self.blocks.append(f"{name} = {expression}")

    def literal(self, name: str, value: Any) -> str:
        """Return an expression for the value, and add the statements that it needs."""
        kind = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        if type(value) is float and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, complex, str, bytes, range):
            return repr(value)
        if isinstance(value, dict):
            pairs = (f"{self.literal(name, k)}: {self.literal(name, v)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if type(value) in (list, tuple, set, frozenset):
            items = [self.literal(name, item) for item in value]
            if type(value) is list:
                return f"[{', '.join(items)}]"
            if type(value) is tuple:
                return tuple_text(items)
            return f"{type(value).__name__}([{', '.join(sorted(items))}])"
        if kind.startswith("numpy.") and getattr(value, "shape", None) == ():
            return self.literal(name, value.item())
        if kind in ("torch.dtype", "torch.device"):
            self.imports.add("import torch")
            return str(value) if kind == "torch.dtype" else f"torch.device({str(value)!r})"
        if kind in ("triton.constexpr", "triton.dtype", "triton.Config"):
            self.imports |= {"import triton", "import triton.language"}
            return self._triton_literal(name, value, kind)
        return self._definition(name, value)

    def _triton_literal(self, name: str, value: Any, kind: str) -> str:
        if kind == "triton.constexpr":
            return f"triton.language.constexpr({self.literal(name, value.value)})"
        if kind == "triton.dtype":
            return f"triton.language.dtype({value.name!r})"
        arguments = [self.literal(name, value.kwargs)] + [
            f"{option}={self.literal(name, getattr(value, option))}"
            for option in ("num_warps", "num_stages", "num_ctas", "maxnreg", "pre_hook")
            if getattr(value, option, None) is not None
        ]
        return f"triton.Config({', '.join(arguments)})"

    def _definition(self, name: str, value: Any) -> str:
        inner = _unwrap(value)
        if id(inner) in self.defined:
            return self.defined[id(inner)]
        if isinstance(inner, FunctionType):
            local = any(inner.__globals__ is namespace for namespace in self.namespaces)
        else:
            local = getattr(inner, "__module__", None) == self.namespaces[0].get("__name__")
        if not local or not isinstance(inner, FunctionType | type):
            return self._import(name, value, inner)
        source, defined = self._source(name, value, inner)
        self.defined[id(inner)] = defined
        self.bound.setdefault(defined, value)
        scope = scope_of(inner) if isinstance(inner, FunctionType) else self.namespaces[0]
        for used in global_names(source):
            if used in scope and used != defined and not used.startswith("__"):
                self.bind(used, scope[used])
        self.imports |= {f"import {module}" for module in _submodules(source, scope)}
        self.blocks.append(source.strip())
        return defined

    def _source(self, name: str, value: Any, inner: Any) -> tuple[str, str]:
        """Return the statement that defines a function or a class, and the name that it binds."""
        try:
            source = textwrap.dedent(inspect.getsource(inner))
            node = ast.parse(source).body[0]
        except (OSError, TypeError, SyntaxError):
            node = None
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            if value is inner or node.decorator_list:
                return source, node.name
            if node.name != name:  # kernel = triton.jit(plain_function)
                return self._from_history(name), name
            return f"{source}\n\n{self._from_history(name)}", name
        return self._from_history(name), name

    def _from_history(self, name: str) -> str:
        # inspect finds no source for a notebook's classes, nor a whole one for lambdas.
        for cell in reversed(self.namespaces[0].get("_ih", [])):
            for node in reversed(top_statements(cell)):
                if isinstance(node, ast.ClassDef) and node.name == name:
                    return ast.unparse(node)
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                    return ast.unparse(node)
        raise XnbError(f"Cannot find the source of {name}. Write it with def, in a cell or a file.")

    def _import(self, name: str, value: Any, inner: Any) -> str:
        home = getattr(inner, "__module__", None) or ""
        original = getattr(inner, "__name__", "")
        if home != "__main__" and getattr(sys.modules.get(home), original, None) is value:
            local = name if self.bound.get(name) is value else original
            alias = "" if local == original else f" as {local}"
            self.imports.add(f"from {home} import {original}{alias}")
            return local
        raise XnbError(
            f"The case uses {name}, a {type(value).__name__}, which cannot be sent to a worker "
            "as source. Build it inside make_inputs."
        )


def _unwrap(value: Any) -> Any:
    """Return the plain function under triton.jit, autotune, heuristics and functools.wraps."""
    while type(value).__module__.startswith("triton") and hasattr(value, "fn"):
        value = value.fn
    return inspect.unwrap(value) if callable(value) else value


def scope_of(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return function.__globals__ | {name: cell.cell_contents for name, cell in cells}


def _submodules(source: str, scope: Mapping[str, Any]) -> Iterator[str]:
    """Yield the submodules that the source uses, since `import a.b` binds only `a`."""
    for node in ast.walk(ast.parse(source)):
        dotted = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
        if dotted in sys.modules:
            root = dotted.partition(".")[0]
            if scope.get(root) is sys.modules.get(root):
                yield dotted
