"""The types of a kernel's parameters, and guesses for a kernel pasted without them."""

from __future__ import annotations

import ast
import re

from xnb.importers.inductor.ranges import flattened, operands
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
