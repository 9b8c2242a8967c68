"""The text in Python source, which is its strings and comments. The rest is code."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import io
import re
import subprocess
import sys
import tokenize
from collections.abc import Callable, Iterator, Sequence

from xnb.pysource.edits import Edits
from xnb.pysource.reading import all_nodes, parsed

Change = Callable[[str], str]


def unparsed(node: ast.AST) -> str:
    """Write the code with brackets where a person would. ast.unparse gives `kernel[1,]`."""
    return ast.unparse(ast.fix_missing_locations(_Brackets().visit(copy.deepcopy(node))))


class _Brackets(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        if isinstance(node.func, ast.Subscript):
            node.func.slice = ast.Name(ast.unparse(node.func.slice))
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        self.generic_visit(node)
        if isinstance(node.value, ast.Tuple) and len(node.value.elts) > 1:
            node.value = ast.Name(ast.unparse(node.value)[1:-1])
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        """Add brackets inside bitwise operations, since few people read `x << k + 8` rightly."""
        self.generic_visit(node)
        if isinstance(node.op, ast.LShift | ast.RShift | ast.BitAnd | ast.BitOr | ast.BitXor):
            for side, operand in (("left", node.left), ("right", node.right)):
                if isinstance(operand, ast.BinOp) and type(operand.op) is not type(node.op):
                    setattr(node, side, ast.Name(f"({ast.unparse(operand)})"))
        return node


@functools.lru_cache(8)
def formatted(source: str) -> str:
    options = ["--isolated", "--line-length=100", "--config=format.line-ending='lf'"]
    command = [sys.executable, "-m", "ruff", "format", *options, "-"]
    return subprocess.check_output(command, input=source.encode()).decode()


def _tokens(source: str, kind: int) -> list[tokenize.TokenInfo]:
    """Return the tokens of one kind, up to the first error if there is one."""
    found = []
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == kind:
                found.append(token)
    return found


@functools.lru_cache(8)
def strings_in(source: str) -> Sequence[str]:
    values = [node.value for node in all_nodes(source) if isinstance(node, ast.Constant)]
    return [value for value in values if isinstance(value, str)]


@functools.lru_cache(8)
def identifiers_in(source: str) -> frozenset[str]:
    """Return all identifiers, also those in f-strings and in a program that is kept in a string."""
    names = {token.string for token in _tokens(source, tokenize.NAME)}
    for node in all_nodes(source):
        if isinstance(node, ast.Name | ast.Attribute):
            names.add(node.id if isinstance(node, ast.Name) else node.attr)
    for text in strings_in(source):
        if re.search(r"^def ", text, re.MULTILINE) and parsed(text):
            names |= identifiers_in(text)
    return frozenset(names)


def map_text(source: str, change: Change) -> str:
    """Change each string's value and each comment, and keep the program on the same lines."""
    if parsed(source) is None:  # a newer Python's, perhaps
        return change(source)
    lines = source.split("\n")
    for comment in _tokens(source, tokenize.COMMENT):
        row, column = comment.start
        lines[row - 1] = f"{lines[row - 1][:column]}#{change(comment.string[1:])}"
    source = "\n".join(lines)
    edits = Edits(source, parsed(source) or ast.Module([], []))
    for node in _literals(edits.tree):
        edits.replace(node, _rewritten(node, edits.written(node), change))
    return edits.text()


def _literals(tree: ast.AST) -> Iterator[ast.expr]:
    """Yield the string literals. An f-string counts as one, whatever it holds."""
    pending = [tree]
    for node in pending:
        if isinstance(node, ast.Constant) and not isinstance(node.value, str | bytes):
            continue
        if isinstance(node, ast.JoinedStr | ast.Constant):
            yield node
        else:
            pending += ast.iter_child_nodes(node)


def _rewritten(literal: ast.expr, written: str, change: Change) -> str:
    wanted = copy.deepcopy(literal)
    for node in ast.walk(wanted):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = change(node.value)
        elif isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            node.value = change(node.value.decode("latin-1")).encode("latin-1")
    if ast.dump(wanted) == ast.dump(literal):
        return written
    # The author's quotes and line breaks stay, where that gives the right value.
    in_place = change(written)
    tree = parsed(f"({in_place})")
    if tree and ast.dump(tree) == ast.dump(ast.Module([ast.Expr(wanted)], [])):
        return in_place
    anew = ast.unparse(wanted)
    missing = written.count("\n") - anew.count("\n")  # findings name source lines by number
    return "(" + anew + "\n" * missing + ")" if missing > 0 else anew
