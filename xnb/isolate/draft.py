"""A case on its way to being small, and how it is written out."""

from __future__ import annotations

import ast
import functools
import math
from dataclasses import dataclass, field

from xnb.model.axes import Config, describe, is_number, ordered
from xnb.pysource import trees
from xnb.pysource.text import formatted, unparsed
from xnb.pysource.writing import docstring_text

_SETTINGS = ("SPACE", "SIZES")


@dataclass(frozen=True)
class Edit:
    changes: trees.Changes = field(default_factory=dict)
    config: Config | None = None  # in place of the failing one
    passing: Config | None = None  # by default it moves along with that
    resizes: bool = False  # the kernel means what it did, for other sizes

    @property
    def key(self) -> str:
        """Identify the edit, so that it is known again when it is offered for a later draft."""
        parts = [f"{_brief(old)} {_brief(new)}" for old, new in self.changes.items()]
        return f"{parts} {self.config} {self.passing}"


def _brief(nodes: ast.AST | list[ast.AST]) -> str:
    listed = nodes if isinstance(nodes, list) else [nodes]
    return str([(vars(node).get("lineno"), trees.first_line(node)) for node in listed[:1]])


@dataclass(frozen=True)
class Draft:
    tree: ast.Module
    failing: Config
    passing: Config | None
    verbatim: str | None = None  # the text of a case that holds IR, which is not written anew

    @functools.cached_property
    def size(self) -> tuple[float, ...]:
        if self.verbatim:
            return (len(self.verbatim),)
        nodes = sum(1 for kernel in trees.kernels(self.tree) for _ in ast.walk(kernel))
        numbers: list[object] = [*self.failing.values(), *(self.passing or {}).values()]
        numbers += [n.value for n in ast.walk(self.tree) if isinstance(n, ast.Constant)]
        magnitude = sum(math.log2(1 + abs(value)) for value in numbers if is_number(value))
        everything = sum(1 for _ in ast.walk(self.tree)) + len(self.failing)
        return trees.count_statements(self.tree), nodes, everything, magnitude

    @functools.cached_property
    def text(self) -> str:
        if self.verbatim:
            return self.verbatim
        body = [each for each in self.tree.body if not (_is_setting(each) or trees.is_idle(each))]
        imports = next(
            i for i, s in enumerate(body) if not isinstance(s, ast.Import | ast.ImportFrom)
        )
        body[imports:imports] = self._settings()
        module = ast.Module([ast.Expr(ast.Constant(self._about())), *body], [])
        text = formatted(unparsed(module))
        lines = text.split("\n")
        for line, _, came_from in self._origins_in(text):
            if came_from:
                word = "lines" if len(came_from) > 1 else "line"
                lines[line - 1] += f"  # {word} {', '.join(map(str, came_from))}"
        return "\n".join(lines)

    def _about(self) -> str:
        words = f"It fails with {describe(self.failing)}."
        if self.passing:
            changed = {k: v for k, v in self.passing.items() if self.failing[k] != v}
            words += f" It does not fail with {describe(changed)}."
        words += " The comments give the lines of the original."
        return docstring_text(["A small case, made by xnb.", words])

    def _settings(self) -> list[ast.stmt]:
        configs = [self.failing, self.passing or self.failing]
        space = {name: ordered(config[name] for config in configs) for name in self.failing}
        sizes = space.pop("n")
        return ast.parse(f"SPACE = {space!r}\nSIZES = {sizes!r}").body

    def _origins_in(self, text: str) -> list[tuple[int, int, list[int]]]:
        """List each statement of a kernel: its first and last line, and its original lines."""
        written, ours = (
            [each for kernel in trees.kernels(tree) for each in trees.statements(kernel)]
            for tree in (ast.parse(text), self.tree)
        )
        return [
            (one.lineno, last_line(one), trees.origins(other))
            for one, other in zip(written, ours)
            if not trees.is_idle(other)
        ]

    def origins_of(self, line: int) -> list[int]:
        """Return the original's lines for a line of `text`."""
        spans = self._origins_in(self.text)
        return next((found for first, last, found in spans if first <= line <= last), [])


def last_line(statement: ast.stmt) -> int:
    """Return a statement's last line. For a loop or a branch, that is the last of its head."""
    inside = [statement] if not trees.statements(statement) else trees.own_nodes(statement)
    ends = [node.end_lineno for node in inside if isinstance(node, ast.expr)]
    return max(filter(None, ends), default=statement.end_lineno or statement.lineno)


def _is_setting(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) in _SETTINGS
