"""Work out what a generated `call`, or a launch by hand, passes to a kernel. Nothing is run."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from xnb.model.axes import is_pow2
from xnb.pysource.constants import ARITHMETIC, ORDERINGS
from xnb.pysource.reading import names_in
from xnb.pysource.trees import called

GUESSED_SIZE = 32
_OPERATORS = ARITHMETIC | ORDERINGS
_OPERATORS |= {ast.Div: operator.truediv, ast.Pow: lambda base, power: base ** min(power, 64)}
_FACTORIES = ("rand", "randn", "empty", "zeros", "ones", "full", "randint", "arange", "randperm")
_CASTS = ("half", "bfloat16", "float", "double", "long", "int", "bool")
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
    dtype: str = ""  # torch's name for it, where the paste gives one
    by_hand: bool = False  # so it may be too small for the kernel

    def __post_init__(self) -> None:
        numbers = (*self.size, *self.stride, self.offset)
        if len(self.size) != len(self.stride) or any(type(n) is not int or n < 0 for n in numbers):
            raise ValueError(numbers)

    @property
    def end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.size, self.stride))
        return self.offset + (last + 1 if all(self.size) else 0)


@dataclass(frozen=True)
class PastedLaunch:
    args: list[Any]  # None for a value that the paste does not give
    grid: tuple[str, list[Any]] | None  # torch 2.6 passes a grid function's result
    guessed_sizes: bool
    is_graphs: bool  # and not a benchmark's or a person's, whose tensors may be too small
    keywords: dict[str, Any] = field(default_factory=dict)


class Choices(list[Any]):
    """The values of a loop's variable."""


def find_calls(statements: list[ast.stmt]) -> dict[str, PastedLaunch]:
    """Return the first launch of each kernel, by its name."""
    names: dict[str, Any] = {}
    # Values flow up the file: from the example inputs to `call`, and on to its partitions.
    for _ in range(3):
        _follow(statements, names, False)
    unknown = {
        name for name in names_in(*statements) - names.keys() if re.fullmatch(r"[su]\d+", name)
    }
    return _follow(statements, names | dict.fromkeys(unknown, GUESSED_SIZE), bool(unknown))


def _follow(
    statements: list[ast.stmt], names: dict[str, Any], guessed: bool
) -> dict[str, PastedLaunch]:
    calls: dict[str, PastedLaunch] = {}
    for statement in statements:
        match statement:
            case ast.Assign(value=ast.Call(ast.Subscript(ast.Name(name), grid)) as call) | ast.Expr(
                ast.Call(ast.Subscript(ast.Name(name), grid)) as call
            ):
                by_hand = _call(call, grid, names, guessed, is_graphs=False)
                first = calls.setdefault(name, by_hand)
                for key, value in by_hand.keywords.items():
                    if type(value) is int and (key.endswith("BLOCK") or key == "num_warps"):
                        first.keywords[key] = Choices([*choices(first.keywords.get(key)), value])
            case ast.Assign([ast.Name(name)], node):
                value = evaluate(node, names)
                if value is not None:
                    names[name] = value
            case ast.Assign([ast.Tuple(targets)], ast.Tuple() as node):
                for target, value in zip(targets, evaluate(node, names) or ()):
                    names[getattr(target, "id", "")] = value
            case ast.For(ast.Name(name), ast.Tuple() | ast.List() as node):
                names[name] = Choices(evaluate(node, names) or ())
            case ast.Return(ast.Tuple() as node):
                names["*args"] = evaluate(node, names)  # get_args, of a kernel that stands alone
            case ast.Expr(ast.Call(ast.Name()) as call):
                for name, check in _size_checks(call):
                    if (value := evaluate(check, names)) is not None:
                        names.setdefault(name, value)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "run"), args) as call):
                is_graphs = not any(isinstance(arg, ast.Starred) for arg in args)
                if name not in calls or is_graphs > calls[name].is_graphs:
                    given = next((k.value for k in call.keywords if k.arg == "grid"), None)
                    calls[name] = _call(call, given, names, guessed, is_graphs)
    return calls


def _size_checks(call: ast.Call) -> Iterator[tuple[str, ast.Call]]:
    """Yield each assert_size_stride with its tensor. Only these show what an extern kernel gives."""
    match call.args:
        case [ast.Tuple(tensors), ast.Tuple(sizes), ast.Tuple(strides), *_]:
            if called(call) == "assert_size_stride_grouped":
                for each in zip(tensors, sizes, strides):
                    yield from _size_checks(ast.Call(ast.Name("assert_size_stride"), [*each], []))
        case [ast.Name(name), _, _, *_]:
            yield name, call


def _call(
    call: ast.Call, grid: ast.expr | None, names: dict[str, Any], guessed: bool, is_graphs: bool
) -> PastedLaunch:
    args: list[Any] = []
    for arg in call.args:
        if not isinstance(arg, ast.Starred):
            args.append(evaluate(arg, names))
        elif isinstance(values := evaluate(arg.value, names) or names.get("*args"), tuple):
            args += values
        else:
            break
    counts = None
    if isinstance(grid, ast.Call):
        counts = called(grid), [evaluate(arg, names) for arg in grid.args]
    elif grid and isinstance(value := evaluate(grid, names), tuple):
        counts = "", [*value, 1, 1][:3]
    keywords = {k.arg: evaluate(k.value, names) for k in call.keywords if k.arg}
    return PastedLaunch(args, counts, guessed, is_graphs, keywords)


def choices(value: Any) -> list[int]:
    """Return the values that a tile or num_warps can really have."""
    values = value if isinstance(value, Choices) else [value]
    return list(dict.fromkeys(filter(is_pow2, values)))


def evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    """Return the value of a literal, of arithmetic on sizes or of a tensor's layout, or else None."""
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
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](number(left), number(right))
        case ast.Subscript(items, index):
            return evaluate(items, names)[number(index)]
        case ast.Call(ast.Attribute(ast.Name(name), "size" | "stride" as what), []):
            return getattr(names[name], what, None)
        case ast.Call(ast.Attribute(ast.Name("torch"))) if called(node).startswith(_FACTORIES):
            return _made_by_hand(node, names)
        case ast.Call(ast.Attribute(owner, method)) if method in (*_CASTS, "to", "cuda", "xpu"):
            dtype = method if method in _CASTS else _dtype(node)
            view = evaluate(owner, names)
            return replace(view, dtype=dtype or view.dtype) if isinstance(view, View) else None
        case ast.Call(args=args) if called(node) in _FUNCTIONS:
            return _FUNCTIONS[called(node)](*map(number, args))
        case ast.Call(args=args):
            return _view(node, [evaluate(arg, names) for arg in args])
    return None


def _view(call: ast.Call, args: list[Any]) -> View | None:
    function, base = called(call), args[0]
    if function.startswith(("empty_strided", "rand_strided")):
        return View(call, args[0], args[1], dtype=_dtype(call))
    if function in ("assert_size_stride", "reinterpret_tensor"):
        shift = args[3] if function == "reinterpret_tensor" else 0
        storage, start = (base.storage, base.offset) if isinstance(base, View) else (call, 0)
        return View(storage, args[1], args[2], start + shift)
    if function == "alloc_from_pool":
        return View(call, *args[3:5])
    return base if function == "dtype" and isinstance(base, View) else None  # aten.view.dtype


def _made_by_hand(call: ast.Call, names: dict[str, Any]) -> View | None:
    function, args = called(call), [evaluate(arg, names) for arg in call.args]
    if function == "empty_strided":
        return _view(call, args)
    if function.endswith("_like") and isinstance(like := args[0], View):
        return replace(like, storage=call, dtype=_dtype(call) or like.dtype)
    if function == "arange":
        args = [len(range(*args))]
    size = next((arg for arg in args if isinstance(arg, tuple)), tuple(args))
    integers = function in ("randint", "arange", "randperm")
    stride = tuple(math.prod(size[at + 1 :]) for at in range(len(size)))
    # A dtype that is not spelt out stays unknown.
    usual = "" if any(k.arg == "dtype" for k in call.keywords) else "long" if integers else "float"
    return View(call, size, stride, dtype=_dtype(call) or usual, by_hand=True)


def _dtype(call: ast.Call) -> str:
    for node in (*call.args, *(keyword.value for keyword in call.keywords)):
        match node:
            case ast.Attribute(ast.Name("torch"), name):
                return name
    return ""
