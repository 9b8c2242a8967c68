"""What a kernel's loads and stores demand of its tiles and of guessed sizes."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from xnb.importers.inductor.dtypes import item_size
from xnb.importers.inductor.ranges import flattened, items, operands
from xnb.importers.inductor.wrapper import evaluate
from xnb.pysource.constants import ARITHMETIC, ORDERINGS
from xnb.pysource.reading import names_in
from xnb.pysource.trees import called

_DESCRIPTOR_BYTES = 16  # the least that Triton allows in a block's last dimension
_FAR, _NEAR = 1 << 15, 4  # how many elements are tried along one dimension, and along the rest
_ON_ARRAYS = ARITHMETIC | ORDERINGS
_ON_ARRAYS |= {"div_floor_integer": operator.floordiv, "maximum": np.maximum, "minimum": np.minimum}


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
