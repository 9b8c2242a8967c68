"""A kernel in the user's file, with the edits that rewrites are made of."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator

from xnb.pysource import trees
from xnb.pysource.edits import Edits
from xnb.pysource.reading import names_in, reachable
from xnb.pysource.trees import called

_SIMPLE = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return
_MAKE_LANES = ("arange", "full", "zeros")
_ATOMS = ast.Name | ast.Call | ast.Attribute | ast.Subscript | ast.Constant


class KernelText:
    """One kernel or helper, to be edited once. Its file's formatting stays."""

    def __init__(self, edits: Edits, function: ast.FunctionDef) -> None:
        self.edits, self.function = edits, function
        self.tl = _language_in(edits.tree)
        self.statement_of = {
            node: statement
            for statement in trees.statements(function)
            for node in trees.own_nodes(statement)
        }
        self._taken = set(re.findall(r"\w+", edits.written(function)))
        self._lanes: set[str] = set()
        is_helper = "program_id" not in self._taken and any(
            isinstance(each, ast.Return) and each.value for each in self.statement_of.values()
        )
        if is_helper:
            self._lanes |= {each.arg for each in function.args.args if not each.annotation}
        for statement in trees.statements(function):
            if isinstance(statement, _SIMPLE) and self.has_lanes(statement):
                self._lanes |= trees.writes(ast.walk(statement))

    def expressions(self) -> Iterator[ast.expr]:
        """Yield those that always run with their statement, so that they can be moved before it."""
        for statement in trees.statements(self.function):
            pending = [statement.iter] if isinstance(statement, ast.For) else []
            if isinstance(statement, _SIMPLE) and statement.value:
                pending.append(statement.value)
            for node in pending:
                yield node
                if not isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp):
                    pending += [*getattr(node, "args", []), *_operands(node)]

    def arguments(self, node: ast.AST, functions: str, parameters: str) -> dict[str, ast.expr]:
        """Return the arguments by name, for a call of one of these functions or methods of Triton."""
        if not isinstance(node, ast.Call) or called(node) not in functions.split():
            return {}
        given = list(node.args)
        if isinstance(node.func, ast.Attribute):
            owner = ast.unparse(node.func.value).removesuffix(".math")
            if owner not in (self.tl, "triton.language", "math"):
                given.insert(0, node.func.value)
        named = dict(zip(parameters.split(), given))
        named |= {each.arg: each.value for each in node.keywords if each.arg}
        return {name: value for name, value in named.items() if ast.unparse(value) != "None"}

    def has_lanes(self, node: ast.AST) -> bool:
        """Tell whether a value may be a tile, going by the names that it is made from."""
        nodes = list(ast.walk(node))
        return bool(trees.reads(nodes) & self._lanes) or any(
            called(n) in _MAKE_LANES for n in nodes
        )

    def sources(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes of an expression, and of all the statements that feed it."""
        statements = [each for each in trees.statements(self.function) if isinstance(each, _SIMPLE)]
        feeding = reachable(statements, names_in(node))
        return [each for part in (node, *feeding) for each in ast.walk(part)]

    def is_in_loop(self, node: ast.AST) -> bool:
        loops = (each for each in ast.walk(self.function) if isinstance(each, ast.For | ast.While))
        return any(node in ast.walk(loop) for loop in loops)

    def text(self, node: ast.AST) -> str:
        """Return a node as an operand on one line."""
        written = self.edits.written(node)
        written = ast.unparse(node) if "\n" in written else written
        return written if isinstance(node, _ATOMS) else f"({written})"

    def bare(self, node: ast.AST) -> str:
        """Return a node as an argument on one line."""
        return self.text(node) if isinstance(node, _ATOMS | ast.Tuple) else self.text(node)[1:-1]

    def replace(self, node: ast.AST, text: str) -> None:
        self.edits.replace(node, self._in_its_words(text))

    def add_line(self, node: ast.AST, line: str, *, after: bool = False) -> None:
        self.edits.add_line(self.statement_of[node], self._in_its_words(line), after=after)

    def wrap(self, node: ast.expr, template: str, value: str | None = None) -> None:
        """Use the template in a node's place. Its `$` is the node, or `value`, computed once."""
        if template.count("$") == 1:
            self.replace(node, template.replace("$", self.edits.written(node)))
            return
        match self.statement_of[node]:
            case ast.Assign([ast.Name(name)], whole) if whole is node and not _has(template, name):
                self.edits.replace(node, value or self.edits.written(node))
                self.add_line(node, f"{name} = {template.replace('$', name)}", after=True)
            case _:
                name = self.named(node, value)
                result = template.replace("$", name)
                if not isinstance(node, ast.Name):  # a line of its own is easier to read
                    self.add_line(node, f"{name} = {result}")
                    result = name
                self.replace(node, result)

    def named(self, node: ast.expr, value: str | None = None) -> str:
        """Return a variable that holds the node, or `value`. A new one gets a line of its own."""
        if isinstance(node, ast.Name):
            return node.id
        stem = "loaded" if called(node) == "load" else "value"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        self.add_line(node, f"{name} = {value or self.bare(node)}")
        return name

    def _in_its_words(self, text: str) -> str:
        return re.sub(r"(?<![\w.])tl\.", f"{self.tl}.", text)


def _has(text: str, name: str) -> bool:
    return name in re.findall(r"\w+", text)


def _operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Call(ast.Attribute(owner), _, keywords):
            return [owner, *(each.value for each in keywords)]
        case ast.Call(_, _, keywords):
            return [each.value for each in keywords]
        case ast.Subscript(owner):
            return [owner]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _language_in(module: ast.Module) -> str:
    """Return what a module calls `triton.language`."""
    names = []
    for node in ast.walk(module):
        for each in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if f"{getattr(node, 'module', '')}.{each.name}".strip(".") == "triton.language":
                names.append(each.asname or each.name)
    return "tl" if "tl" in names_in(module) else next(iter(names), "triton.language")
