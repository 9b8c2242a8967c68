"""Read a kernel's body without running it: its ranges, its types, and what its accesses demand."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xnb.importers.inductor.wrapper import evaluate
from xnb.pysource.constants import ARITHMETIC, ORDERINGS
from xnb.pysource.reading import names_in
from xnb.pysource.trees import called

DTYPES = {
    **{f"*i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"*u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"*fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"*u1": "bool", "*i1": "bool", "*bf16": "bfloat16"},
    **{"*fp8e4nv": "float8_e4m3fn", "*fp8e5": "float8_e5m2"},
}
# By torch's names and by Triton's.
POINTER_TO = {name: kind for kind, name in DTYPES.items()} | {
    **{"half": "*fp16", "float": "*fp32", "double": "*fp64", "long": "*i64", "int": "*i32"},
    **{"int1": "*i1", "float8e4nv": "*fp8e4nv", "float8e5": "*fp8e5"},
}
_INTEGER_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift, ast.FloorDiv)
_KEEPS_TYPE = {"broadcast_to", "reshape", "trans", "abs", "sum", "max2", "min2", "advance"}
_KEEPS_TYPE |= {"make_block_ptr", "make_tensor_descriptor"}
UNBOUNDED = 1 << 62
# Masks hold each of these variables below a size.
_BELOW = {
    **{f"{p}index": f"{p}numel" for p in ("x", "y", "z", "r", "r0_", "r1_")},
    **{f"{p}offset": f"{p}numel" for p in "xyz"},
    **{"rm": "M", "rn": "N"},
    **dict.fromkeys(("rk", "offs_k", "a_k_idx_vals", "b_k_idx_vals"), "K"),
}
_MONOTONE: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DESCRIPTOR_BYTES = 16  # the least that Triton allows in a block's last dimension
_FAR, _NEAR = 1 << 15, 4  # how many elements are tried along one dimension, and along the rest
_ON_ARRAYS = ARITHMETIC | ORDERINGS
_ON_ARRAYS |= {"div_floor_integer": operator.floordiv, "maximum": np.maximum, "minimum": np.minimum}


@dataclass(frozen=True)
class Span:
    low: int = -UNBOUNDED
    high: int = UNBOUNDED
    sources: frozenset[str] = frozenset()  # the integer inputs that it was computed from
    pointer: str | None = None  # the parameter that it is an offset from


def _hull(values: Iterable[int], *parts: Span) -> Span:
    ends = [max(-UNBOUNDED, min(value, UNBOUNDED)) for value in values]
    sources = frozenset().union(*(part.sources for part in parts))
    return Span(min(ends), max(ends), sources, next((p.pointer for p in parts if p.pointer), None))


def _unbounded(*parts: Span) -> Span:
    return _hull([-UNBOUNDED, UNBOUNDED], *parts)


def operands(call: ast.Call) -> list[ast.expr]:
    """Return a call's arguments, with the address first however it is given."""
    match call.func:
        case ast.Attribute(owner, "load" | "store") if getattr(owner, "id", "") != "tl":
            return [owner, *call.args[1:]]  # a descriptor, which keeps offsets within its shape
    return [k.value for k in call.keywords if k.arg in ("base", "pointer")] + call.args


def flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements in order, with those inside a loop or a branch in its place."""
    for statement in body:
        if isinstance(statement, ast.For | ast.While | ast.If):
            yield from flattened(statement.body + statement.orelse)
        else:
            yield statement


def items(call: ast.Call, keyword: str, position: int) -> list[ast.expr]:
    """Return the items of an argument that is a list, and none for any other."""
    given = [k.value for k in call.keywords if k.arg == keyword] + call.args[position:]
    return getattr(given[0], "elts", []) if given else []


class Ranges:
    """The range of each value in a kernel. `contents` has that of each integer input's elements."""

    def __init__(
        self,
        function: ast.FunctionDef,
        arguments: dict[str, Span],
        contents: dict[str, Span],
        covered: dict[str, int] | None = None,
    ) -> None:
        self.covered = covered or {}  # sizes of which only this much is launched
        self.arguments = arguments
        self.names = dict(arguments)
        self.contents = contents
        self.reach: dict[str, Span] = {}  # the offsets at which each pointer is used
        self.stored: set[str] = set()
        self.bounds: dict[str, int] = {}  # what the kernel asserts of its index inputs
        self.unsafe: set[str] = set()  # index inputs that no assertion is known to admit
        self.scatters = False
        for statement in flattened(function.body):
            self._statement(statement)

    def constant(self, name: str) -> int | None:
        span = self.names.get(name, Span())
        return span.low if span.low == span.high and not span.pointer else None

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                span = self._span(value)
                for name in (n.id for n in ast.walk(target) if isinstance(n, ast.Name)):
                    limit = _BELOW.get(name, "")
                    size = self.covered.get(limit) or self.constant(limit)
                    self.names[name] = Span(0, size - 1) if size else span
            case ast.Expr(ast.Call(args=[test, *_]) as call) if called(call) == "device_assert":
                self._assertion(test)
            case ast.AugAssign(ast.Name(name), _, value) if "xnumel" in self.names:
                self.names[name] = _unbounded(self.names.get(name, Span()), self._span(value))
            case ast.Expr(value) | ast.AugAssign(value=value):
                self._span(value)

    def _assertion(self, test: ast.expr) -> None:
        for node in ast.walk(test):
            match node:
                case ast.Compare(ast.Name(name) | ast.Call(args=[ast.Name(name), *_]), [ast.Lt()]):
                    index, size = self.names.get(name, Span()), self._span(node.comparators[0]).low
                    for source in index.sources:
                        self.bounds[source] = min(size, self.bounds.get(source, size))
                    if index.high >= size:
                        self.unsafe |= index.sources
                    self.names[name] = Span(0, max(size - 1, 0), frozenset({"checked"}))

    def _span(self, node: ast.expr) -> Span:
        match node:
            case ast.Constant(int(value)):
                return _hull([value])
            case ast.Name(name):
                return self.names.get(name, Span())
            case ast.Subscript(value) | ast.Call(ast.Attribute(value, "to")):
                return self._span(value)
            case ast.Call(ast.Attribute(ast.Call() as value, "broadcast_to")):
                return self._span(value)
            case ast.UnaryOp(ast.USub(), value):
                return self._binary(Span(0, 0), ast.Sub, self._span(value))
            case ast.BinOp(left, op, right):
                return self._binary(self._span(left), type(op), self._span(right))
            case ast.Compare(left, [op], [right]):
                a, b = self._span(left), self._span(right)
                return _hull([0] if isinstance(op, ast.Lt) and a.low >= b.high else [0, 1], a, b)
            case ast.Call():
                return self._call(node)
        parts = [self._span(n) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
        return _unbounded(*parts)

    def _binary(self, a: Span, op: type, b: Span) -> Span:
        if op is ast.Mod and b.low > 0:
            return _hull([0, min(a.high, b.high - 1)] if a.low >= 0 else [-b.high, b.high], a, b)
        function = operator.floordiv if op is ast.FloorDiv and b.low > 0 else _MONOTONE.get(op)
        if function is None or UNBOUNDED in (a.high, b.high):
            return _unbounded(a, b)
        return _hull([function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)], a, b)

    def _call(self, call: ast.Call) -> Span:
        args = [self._span(arg) for arg in operands(call)]
        match called(call), args:
            case "program_id", _:
                return Span(0, 0)  # only a template's batch comes here, and one batch is guessed
            case ("broadcast_to", [value, *_]) | ("full", [_, value, *_]):
                return value
            case "where", [test, _, otherwise] if test.high == 0:
                return otherwise
            case "where" | "minimum" | "maximum", [*_, a, b]:
                return _hull([a.low, a.high, b.low, b.high], a, b)
            case "abs", [a]:
                return _hull([0, abs(a.low), abs(a.high)], a)
            case "div_floor_integer", [a, b]:
                return self._binary(a, ast.FloorDiv, b)
            case name, [start, *_] if name.endswith(("make_block_ptr", "make_tensor_descriptor")):
                shape, strides = items(call, "shape", 1), items(call, "strides", 2)
                if not shape or len(shape) != len(strides):
                    return _unbounded(start)
                for size, stride in zip(shape, strides):
                    last = Span(0, self._span(size).high - 1)
                    step = self._binary(last, ast.Mult, self._span(stride))
                    start = self._binary(start, ast.Add, step)
                return start
            case "advance", [start, *_]:
                return start
            case "bucketize_binary_search", [_, boundaries, _, count, *_]:
                self._access("load", self._binary(boundaries, ast.Add, Span(0, count.high - 1)))
            case name, [address, *_] if name in ("load", "store") or name.startswith("atomic_"):
                return self._access(name, address)
        return replace(_unbounded(*args), pointer=None)

    def _access(self, how: str, address: Span) -> Span:
        self.unsafe |= address.sources
        self.scatters |= how == "store" and bool(address.sources)
        if pointer := address.pointer:
            seen = self.reach.get(pointer, Span(0, 0))
            self.reach[pointer] = _hull([seen.low, seen.high, address.low, address.high])
            if how != "load":
                self.stored.add(pointer)
        return self.contents.get(pointer or "", Span())


def item_size(kind: str) -> int:
    bits = re.search(r"\d+", kind)
    return max(int(bits[0]) // 8, 1) if bits else 4


class TypeGuesses:
    """Guesses the types of a kernel's parameters from how it uses them.

    Inductor gives both operands of an operation one type, and spells out that of constants. So
    values fall into groups of one type. A group is named by a variable, or by its type.
    """

    def __init__(self, function: ast.FunctionDef) -> None:
        self._parent: dict[str, str] = {}
        self._weak: list[tuple[str, str]] = []  # holds only if nothing else gives a type
        for statement in flattened(function.body):
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), _, value):
                    self._join(name, self._value(value))
                    if name.startswith("_tmp") and "tl.int32" in ast.unparse(value):
                        self._join(name, "*i32")  # a loop must keep its accumulator's type
                case ast.Assign(value=value) | ast.Expr(value):
                    self._value(value)
        for name, other in self._weak:
            self._join(name, other)

    def of(self, name: str) -> str:
        if not re.search(r"ptr|^arg_", name):  # it is no pointer
            return "i32"
        group = self._group(name)
        return group if group in DTYPES else "*fp32"

    def _group(self, name: str) -> str:
        while name in self._parent:
            name = self._parent[name]
        return name

    def _join(self, *names: str) -> str:
        groups = sorted({self._group(name) for name in names if name}, key=DTYPES.__contains__)
        for group in groups[:-1]:
            if group not in DTYPES:
                self._parent[group] = groups[-1]
        return groups[-1] if groups else ""

    def _value(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return name
            case ast.Constant(float()):
                return "*fp32"
            case ast.Subscript(value) | ast.UnaryOp(_, value):
                return self._value(value)
            case ast.BinOp(left, op, right):
                group = self._join(self._value(left), self._value(right))
                self._weak += [(group, "*i64")] if isinstance(op, _INTEGER_OPERATORS) else []
                return group
            case ast.Compare(left, _, [right]):
                self._join(self._value(left), self._value(right))
                return "*i1"
            case ast.Call():
                return self._call(node)
        return ""

    def _call(self, call: ast.Call) -> str:
        owner = getattr(call.func, "value", None)
        name = called(call)
        match name, operands(call):
            case "to", [ast.Attribute(attr=dtype), *_] if owner:
                value, kind = self._value(owner), POINTER_TO.get(dtype, "")
                while isinstance(owner, ast.Subscript):
                    owner = owner.value
                if isinstance(owner, ast.Call) and called(owner) == "load":
                    # Only halves and booleans are converted as they are loaded.
                    self._join(value, "*fp16" if kind == "*fp32" else kind)
                elif kind and any(keyword.arg == "bitcast" for keyword in call.keywords):
                    other = "*fp" if kind[1] in "iu" else "*i"
                    self._weak.insert(0, (value, f"{other}{8 * item_size(kind)}"))
                return "" if kind == "*i32" else kind  # as below
            case "full", [_, _, ast.Attribute(attr="int32")]:
                return ""  # Inductor also sets these beside int64 indices and beside floats
            case "full" | "zeros", [*_, ast.Attribute(attr=dtype)]:
                return POINTER_TO.get(dtype, "")
            case "arange" | "program_id", _:
                return "*i32"
            case "load", [address, *_]:
                return self._pointer(address)
            case _, [address, value, *_] if name == "store" or name.startswith("atomic_"):
                # A store converts, so its value says little of an input that it overwrites.
                self._weak.append((self._pointer(address), self._value(value)))
            case "where" | "minimum" | "maximum", [*_, a, b]:
                return self._join(self._value(a), self._value(b))
            case "rand" | "randn" | "randint64", [seed, *_]:
                self._join(self._value(seed), "*i64")
            case _, [first, *_] if name in _KEEPS_TYPE:
                return self._pointer(first) if name.startswith("make_") else self._value(first)
        return ""

    def _pointer(self, address: ast.expr) -> str:
        while isinstance(address, ast.BinOp):
            names = (node for node in ast.walk(address.right) if isinstance(node, ast.Name))
            self._weak += [(node.id, "*i64") for node in names if node.id.startswith("tmp")]
            address = address.left
        return self._value(address)


def _statements(body: list[ast.stmt]) -> Iterator[tuple[list[str], ast.expr]]:
    """Yield each expression in order, with the names that it is assigned to."""
    for statement in flattened(body):
        match statement:
            case (
                ast.Assign([target], value)
                | ast.AugAssign(target, _, value)
                | ast.AnnAssign(target, _, ast.expr() as value)
            ):
                yield _names(target), value
            case ast.Expr(value):
                yield [], value


def _names(node: ast.AST) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _calls(node: ast.AST, *names: str) -> Iterator[ast.Call]:
    return (n for n in ast.walk(node) if isinstance(n, ast.Call) and called(n).startswith(names))


def may_overrun(function: ast.FunctionDef, prefix: str) -> bool:
    """Return whether a block must divide the size. Inductor drops a mask if all its own blocks do."""
    index, mask = f"{prefix}index", f"{prefix}index < {prefix}numel"
    marks = {index: {"index"}}  # what each value is made from

    def marks_of(*nodes: ast.AST) -> set[str]:
        found = set().union(*(marks.get(name, ()) for name in names_in(*nodes)))
        tests = (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Compare))
        return found | {"mask" for test in tests if ast.unparse(test) == mask}

    for targets, value in _statements(function.body):
        for call in _calls(value, "load", "store", "atomic_"):
            address, *rest = operands(call) or [call]
            masks = rest[called(call) != "load" :][:1]
            masks += [k.value for k in call.keywords if k.arg == "mask"]
            if "index" in marks_of(address) and "mask" not in marks_of(*masks):
                return True
        marks |= dict.fromkeys(set(targets) - {index}, marks_of(value))
    code = ast.unparse(function)
    if mask in code:
        return "make_block_ptr" in code and "boundary_check" not in code
    # A descriptor checks its bounds, but a reduction would take in its padding.
    return "make_tensor_descriptor" not in code or "make_block_ptr" in code or prefix[0] == "r"


def least_blocks(
    function: ast.FunctionDef, types: dict[str, str], blocks: list[str]
) -> dict[str, int]:
    """Return the smallest value of each block that the kernel's tensor descriptors allow."""
    least: dict[str, int] = {}
    for call in _calls(function, "make_tensor_descriptor"):
        kinds = [types[name] for a in operands(call)[:1] for name in _names(a) if name in types]
        for last, kind in zip(items(call, "block_shape", 3)[-1:], kinds):
            for block in names_in(last).intersection(blocks):
                for size in (1 << shift for shift in range(13)):
                    count = evaluate(last, dict.fromkeys(blocks, size))
                    if isinstance(count, int) and count * item_size(kind) >= _DESCRIPTOR_BYTES:
                        least[block] = max(size, least.get(block, 1))
                        break
    return least


def stores_collide(function: ast.FunctionDef, scalars: dict[str, Any], prefixes: list[str]) -> bool:
    """Return whether two elements go to one address, as they do if the sizes do not fit together."""
    for far in prefixes:
        counts = [min(scalars[f"{p}numel"], _FAR if p == far else _NEAR) for p in prefixes]
        indices = dict(zip((f"{p}index" for p in prefixes), np.ix_(*map(np.arange, counts))))
        if _repeats_an_address(function, scalars, indices):
            return True
    return False


def _repeats_an_address(
    function: ast.FunctionDef, scalars: dict[str, Any], indices: dict[str, Any]
) -> bool:
    names = dict.fromkeys((parameter.arg for parameter in function.args.args), 0) | scalars
    with np.errstate(all="ignore"):
        for targets, value in _statements(function.body):
            for call in _calls(value, "store"):
                addresses = _computed((operands(call) or [call])[0], names | indices)
                if addresses is not None and np.unique(addresses).size < np.size(addresses):
                    return True
            names |= dict.fromkeys(targets, _computed(value, names | indices))
    return False


def _computed(node: ast.expr, names: dict[str, Any]) -> Any:
    """Compute index arithmetic for every element at once. Return None for anything else."""
    key: Any
    match node:
        case ast.Constant(int(value)) if abs(value) < 2**63:
            return np.int64(value)
        case ast.Name(name):
            return names.get(name)
        case ast.UnaryOp(ast.USub(), operand):
            key, parts = ast.Sub, [ast.Constant(0), operand]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            key, parts = type(op), [left, right]
        case ast.Call(args=[first, _]) if called(node) == "broadcast_to":
            return _computed(first, names)
        case ast.Call(args=[_, _] as parts):
            key = called(node)
        case _:
            return None
    values = [_computed(part, names) for part in parts]
    if key not in _ON_ARRAYS or any(value is None for value in values):
        return None
    return _ON_ARRAYS[key](*(np.asarray(value, np.int64) for value in values))
