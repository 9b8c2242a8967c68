"""Interval arithmetic over a kernel's body: its constants, its reach, and its index inputs."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from xnb.pysource.trees import called

UNBOUNDED = 1 << 62
# Masks hold each of these variables below a size.
_BELOW = {
    **{f"{p}index": f"{p}numel" for p in ("x", "y", "z", "r", "r0_", "r1_")},
    **{f"{p}offset": f"{p}numel" for p in "xyz"},
    **{"rm": "M", "rn": "N"},
    **dict.fromkeys(("rk", "offs_k", "a_k_idx_vals", "b_k_idx_vals"), "K"),
}
_MONOTONE: dict[type, Any] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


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
