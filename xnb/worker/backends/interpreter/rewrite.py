"""A kernel's Python, rewritten so that it means what Triton's code generator makes of it.

Triton's own rewriting covers only assignments. `language.py` has what the new code calls.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
import types
from typing import Any

from xnb.worker.backends.interpreter import language


@functools.cache
def rewritten(function: Any) -> Any:
    try:
        lines, first_line = inspect.getsourcelines(function)
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):
        return function
    ast.increment_lineno(tree, first_line - 1)
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    module = compile(tree, function.__code__.co_filename, "exec", dont_inherit=True)
    code = [each for each in module.co_consts if isinstance(each, types.CodeType)][-1]
    names = function.__globals__
    if function.__closure__:
        names = names | dict(inspect.getclosurevars(function).nonlocals)
    names[language.NAME] = language
    result = types.FunctionType(code, names, function.__name__, function.__defaults__)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__annotations__ = function.__annotations__
    return result


def _call(name: str, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(language.NAME, ast.Load()), name, ast.Load())
    return ast.Call(function, list(args), [])


def _later(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._constants: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        return ast.copy_location(super().visit(node), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list = []
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        name = "all_of" if isinstance(node.op, ast.And) else "any_of"
        return _call(name, *(_later(self.visit(value)) for value in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operands = [self.visit(operand) for operand in (node.left, *node.comparators)]
        pairs: list[ast.expr] = []
        for left, operator, right in zip(operands, node.ops, operands[1:]):
            if isinstance(operator, ast.Is | ast.IsNot):
                left, right = _call("unwrap", left), _call("unwrap", right)
            pairs.append(ast.Compare(left, [operator], [right]))
        return pairs[0] if len(pairs) == 1 else _call("all_of", *map(_later, pairs))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return _call("attribute", node.value, ast.Constant(node.attr))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("callee", node.func)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target = node.targets[0]
        if isinstance(target, ast.Tuple):
            constant = [ast.Constant(ast.unparse(each) in self._constants) for each in target.elts]
            node.value = _call("unpacked", node.value, *constant)
        elif not (isinstance(target, ast.Name) and target.id in self._constants):
            node.value = _call("as_tensor", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, self.visit(node.value))
        return ast.Assign([node.target], _call("as_tensor", value))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        is_constant = ast.unparse(node.annotation).endswith("constexpr")
        if node.value is None and is_constant:  # for a later assignment
            self._constants.add(ast.unparse(node.target))
        elif node.value is not None:
            node.value = _call("unwrap" if is_constant else "as_tensor", self.visit(node.value))
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("truth", node.test)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        return _call("choose", node.test, _later(node.body), _later(node.orelse))

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and _call("returned", self.visit(node.value))
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        turn = ast.Name(f"{language.NAME}turn", ast.Store())
        return ast.For(turn, _call("turns", _later(node.test)), node.body, node.orelse)
