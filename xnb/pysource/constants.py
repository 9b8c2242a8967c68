"""Work out simple Python expressions without running them, since a file may be a stranger's."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

Operators = dict[object, Callable[..., Any]]  # by the type of the node
ARITHMETIC: Operators = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
ORDERINGS: Operators = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_BINARY = ARITHMETIC | {ast.Div: operator.truediv, ast.BitAnd: operator.and_}
_SIGNS: Operators = {ast.Not: operator.not_, ast.USub: operator.neg}
_COMPARISONS = ORDERINGS | {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, among: item in among,
    ast.NotIn: lambda item, among: item not in among,
}


class Unknown(Exception):
    """The expression needs more than the given names and plain arithmetic."""


def value_of(node: ast.expr, names: Mapping[str, Any]) -> Any:
    try:
        return _value_of(node, names)
    except (KeyError, TypeError, ArithmeticError, RecursionError):
        raise Unknown from None


def holds(condition: str, names: Mapping[str, Any]) -> bool:
    """Return whether a condition is known to be true."""
    try:
        return bool(value_of(ast.parse(condition, mode="eval").body, names))
    except (Unknown, SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _value_of(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return tuple(_value_of(item, names) for item in items)
        case ast.UnaryOp(sign, operand):
            return _SIGNS[type(sign)](_value_of(operand, names))
        case ast.BinOp(left, sign, right):
            operands = _value_of(left, names), _value_of(right, names)
            if all(isinstance(each, int | float) and abs(each) < 2**64 for each in operands):
                return _BINARY[type(sign)](*operands)
        case ast.BoolOp(joint, parts):
            for part in parts:
                value = _value_of(part, names)
                if bool(value) == isinstance(joint, ast.Or):
                    break
            return value
        case ast.Compare(left, signs, others):
            values = [_value_of(each, names) for each in (left, *others)]
            pairs = zip(signs, values, values[1:])
            return all(_COMPARISONS[type(sign)](one, other) for sign, one, other in pairs)
        case ast.Call(ast.Attribute(owner, "startswith" | "endswith" as method), [argument], []):
            return getattr(str, method)(_value_of(owner, names), _value_of(argument, names))
    raise Unknown
