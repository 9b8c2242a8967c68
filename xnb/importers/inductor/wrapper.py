"""Work out what the generated `call` function passes to each kernel, without running it."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

GUESSED_SIZE = 32
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base ** min(power, 64),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (min, max, abs, math.floor, math.ceil, math.trunc)},
    "float": float,
}


@dataclass(frozen=True)
class View:
    """A tensor. Views of one allocation have the same `storage`."""

    storage: object
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        numbers = (*self.size, *self.stride, self.offset)
        if len(self.size) != len(self.stride) or any(type(n) is not int or n < 0 for n in numbers):
            raise ValueError(numbers)

    @property
    def end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.size, self.stride))
        return self.offset + (last + 1 if all(self.size) else 0)


@dataclass(frozen=True)
class Call:
    args: list[Any]  # None for a value that the paste does not give
    grid: tuple[str, list[Any]] | None  # torch 2.6 passes a grid function's result
    guessed_sizes: bool


def find_calls(statements: list[ast.stmt]) -> dict[str, Call]:
    """The first launch of each kernel, by its name."""
    names: dict[str, Any] = {}
    # Values flow up the file: from the example inputs to `call`, and on to its partitions.
    for _ in range(3):
        _follow(statements, names, False)
    used = {node.id for s in statements for node in ast.walk(s) if isinstance(node, ast.Name)}
    unknown = {name for name in used - names.keys() if re.fullmatch(r"[su]\d+", name)}
    return _follow(statements, names | dict.fromkeys(unknown, GUESSED_SIZE), bool(unknown))


def _follow(statements: list[ast.stmt], names: dict[str, Any], guessed: bool) -> dict[str, Call]:
    calls: dict[str, Call] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], node):
                value = evaluate(node, names)
                if value is not None:
                    names[name] = value
            case ast.Expr(ast.Call(ast.Name(), [ast.Name(name), _, _, *_]) as check):
                # assert_size_stride, the only witness of what an extern kernel returns
                value = evaluate(check, names)
                if value is not None:
                    names.setdefault(name, value)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "run"), args, keywords)):
                if not any(isinstance(arg, ast.Starred) for arg in args):
                    grids = [k.value for k in keywords if k.arg == "grid"]
                    grid = None
                    if grids and isinstance(grids[0], ast.Call):
                        grid = callee(grids[0]), [evaluate(arg, names) for arg in grids[0].args]
                    calls.setdefault(name, Call([evaluate(a, names) for a in args], grid, guessed))
    return calls


def callee(call: ast.Call) -> str:
    """The last part of the called name."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    """The value of a literal, of arithmetic on sizes, or of a tensor's layout. Otherwise None."""
    try:
        value = _value(node, names)
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        return None
    return None if isinstance(value, int | float) and not abs(value) < 2**63 else value


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    def number(node: ast.expr) -> float:
        value = evaluate(node, names)
        if not isinstance(value, int | float):
            raise TypeError(value)
        return value

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name)
        case ast.Tuple(items) | ast.List(items):
            return tuple(evaluate(item, names) for item in items)
        case ast.Dict(keys, values):
            pairs = zip(keys, values)
            return {k.value: evaluate(v, names) for k, v in pairs if isinstance(k, ast.Constant)}
        case ast.UnaryOp(ast.USub(), operand):
            return -number(operand)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](number(left), number(right))
        case ast.Subscript(items, index):
            return evaluate(items, names)[number(index)]
        case ast.Call(ast.Attribute(ast.Name(name), "size" | "stride" as what), []):
            return getattr(names[name], what, None)
        case ast.Call(args=args) if callee(node) in _FUNCTIONS:
            return _FUNCTIONS[callee(node)](*map(number, args))
        case ast.Call(args=args):
            return _view(node, [evaluate(arg, names) for arg in args])
    return None


def _view(call: ast.Call, args: list[Any]) -> View | None:
    function, base = callee(call), args[0]
    if function.startswith(("empty_strided", "rand_strided")):
        return View(call, *args[:2])
    if function in ("assert_size_stride", "reinterpret_tensor"):
        shift = args[3] if function == "reinterpret_tensor" else 0
        storage, start = (base.storage, base.offset) if isinstance(base, View) else (call, 0)
        return View(storage, args[1], args[2], start + shift)
    if function == "alloc_from_pool":
        return View(call, *args[3:5])
    return base if function == "dtype" and isinstance(base, View) else None  # aten.view.dtype
