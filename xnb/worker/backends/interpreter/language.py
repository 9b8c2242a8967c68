"""Rewrite a kernel so that its operators, loops and calls mean what they do when compiled.

Triton's own rewriting covers only assignments.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.runtime import interpreter

from xnb.worker.backends.interpreter import libdevice
from xnb.worker.backends.interpreter.ops import tensor_of

NAME = "_xnb_"  # of this module, among a kernel's globals
_FLOAT32 = np.finfo(np.float32)


class DivergenceError(ValueError):
    """A branch was taken on values that differ. A combiner then runs again for each side."""

    def __init__(self, taken: np.ndarray) -> None:
        super().__init__("Boolean value of Tensor with more than one value is ambiguous")
        self.taken = taken


def on_branch() -> None:
    """Tell an experiment, which replaces this, that a value of run time decides where to go."""


def on_turn(count: int, variables: dict[str, Any] | None) -> None:
    """Tell an experiment that a loop starts a turn. One that may never end gives its variables."""


def unwrap(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def scalar(value: float, dtype: Any) -> Any:
    data = np.array([value]).astype(interpreter._get_np_dtype(dtype))
    return tensor_of(data, dtype, is_block=False)


def as_tensor(value: Any) -> Any:
    """Make a number a tensor, as an assignment does. It then has C's arithmetic."""
    value = unwrap(value)
    if isinstance(value, bool):
        return scalar(value, tl.int1)
    if isinstance(value, int):
        return scalar(value, tl.uint32 if 2**31 <= value < 2**32 else integer_type(value))
    if isinstance(value, float):
        size = abs(value)
        fits = not 0 < size < np.inf or float(_FLOAT32.tiny) <= size <= float(_FLOAT32.max)
        return scalar(value, tl.float32 if fits else tl.float64)
    return value


def integer_type(value: int) -> Any:
    if -(2**31) <= value < 2**31:
        return tl.int32
    return tl.int64 if value < 2**63 else tl.uint64


def unpacked(values: Any, *constant: bool) -> list[Any]:
    stays = itertools.chain(constant, itertools.repeat(False))
    return [value if next(stays) else as_tensor(value) for value in values]


def attribute(owner: Any, name: str) -> Any:
    """Get an attribute as if each constant were a constexpr, as it is in the compiler."""
    try:
        return getattr(owner, name)
    except AttributeError:
        if name == "value":
            return owner
        if not isinstance(owner, tl.constexpr | int | float):
            raise
    return getattr(as_tensor(owner), name)


def _as_mask(value: Any) -> Any:
    return value if value.dtype.is_bool() else value.to(tl.int1)


def _logical(deciding: bool, *operands: Callable[[], Any]) -> Any:
    """Compute `and` or `or`, element by element. Only a constant ends it early."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(_as_mask(value))
        elif bool(value) == deciding:
            # Up to Triton 3.3 a tensor on the left keeps its shape, and `.to` or a sum needs it.
            return _combine(deciding, [*tensors, as_tensor(deciding)]) if tensors else value
    return _combine(deciding, tensors) if tensors else value


def _combine(either: bool, masks: list[Any]) -> Any:
    return functools.reduce(lambda a, b: a | b if either else a & b, masks)


all_of = functools.partial(_logical, False)
any_of = functools.partial(_logical, True)


def negate(value: Any) -> Any:
    return _as_mask(value) ^ True if isinstance(value, tl.tensor) else not value


def truth(condition: Any) -> bool:
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    on_branch()
    taken = _as_mask(condition).handle.data
    if taken.any() != taken.all():
        raise DivergenceError(taken)
    return bool(taken.all())


def choose(condition: Any, one: Callable[[], Any], other: Callable[[], Any]) -> Any:
    value = one() if truth(condition) else other()
    return as_tensor(value) if isinstance(condition, tl.tensor) else value


@functools.cache
def _returns_tensors() -> bool:
    """Tell whether helpers return only tensors. Newer Tritons let them return a constant."""
    return "to_tensor" in inspect.getsource(CodeGenerator.visit_Return)


def returned(value: Any) -> Any:
    if not _returns_tensors():
        return value
    return tuple(map(returned, value)) if type(value) is tuple else as_tensor(value)


def number(value: Any) -> int:
    if not isinstance(value, tl.tensor):
        return int(unwrap(value))
    data = value.handle.data
    if data.size > 1 and (data != data.flat[0]).any():
        raise DivergenceError(data == data.flat[0])
    return int(data.flat[0])


def turns(condition: Callable[[], Any]) -> Iterator[None]:
    count = itertools.count()
    while truth(condition()):
        on_turn(next(count), sys._getframe(1).f_locals)
        yield


def run_time_range(arg1: Any, arg2: Any = None, step: Any = None, **_: Any) -> Iterator[Any]:
    """Yield each index of a loop as a tensor. It counts down only if the step is a constant."""
    bounds = [0, arg1] if unwrap(arg2) is None else [arg1, arg2]
    bounds.append(1 if unwrap(step) is None else step)
    dtypes = [as_tensor(bound).dtype for bound in bounds]
    dtype = max(dtypes, key=lambda each: (each.int_bitwidth, each.is_int_unsigned()))
    index, end, stride = map(number, bounds)
    down = stride < 0 and not isinstance(step, tl.tensor)
    count = 0
    while index > end if down else index < end:
        on_turn(count, None if stride > 0 or down else {"index": index})
        yield scalar(index, dtype)
        index, count = index + stride, count + 1


def _extreme(of_constants: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        if not any(isinstance(value, tl.tensor) for value in values):
            return of_constants(*map(unwrap, values))
        return functools.reduce(functools.partial(getattr(tl, name), **options), values)

    return extreme


def _of_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(unwrap, values))


_BUILT_IN = {
    id(range): run_time_range,
    id(min): _extreme(min, "minimum"),
    id(max): _extreme(max, "maximum"),
    **{id(each): _of_constants(each) for each in (float, int, isinstance, getattr, hasattr)},
}


def callee(function: Any) -> Any:
    function = unwrap(function)
    if not inspect.isfunction(function):
        return _BUILT_IN.get(id(function), function)
    if str(function.__module__).endswith(".libdevice") and function.__module__.startswith("triton"):
        return libdevice.on_host(function.__name__)
    return _with_builder(function) if tl.core.is_builtin(function) else function


@functools.cache
def _with_builder(builtin: Any) -> Any:
    """Give the builder to a builtin outside `tl`, which the interpreter has not patched."""
    given = {
        "_builder": interpreter.interpreter_builder,
        "_semantic": getattr(interpreter, "interpreter_semantic", None),
    }
    wanted = inspect.signature(builtin).parameters
    return functools.partial(builtin, **{k: v for k, v in given.items() if k in wanted})


@functools.cache
def rewritten(function: Any) -> Any:
    """Return a kernel or a helper that calls the functions above in place of Python's own."""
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
    names[NAME] = sys.modules[__name__]
    result = types.FunctionType(code, names, function.__name__, function.__defaults__)
    result.__kwdefaults__ = function.__kwdefaults__
    result.__annotations__ = function.__annotations__
    return result


def _call(name: str, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(NAME, ast.Load()), name, ast.Load())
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
        turn = ast.Name(f"{NAME}turn", ast.Store())
        return ast.For(turn, _call("turns", _later(node.test)), node.body, node.orelse)
