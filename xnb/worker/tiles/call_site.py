"""What the code around a launch computed from a tile, read from its source.

In `grid = (n // BLOCK,)` the launch sees only a number. The source tells how it follows BLOCK.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import itertools
import linecache
from collections import defaultdict
from types import FrameType
from typing import TYPE_CHECKING, Any

from xnb.model.axes import is_int, is_tile_name
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function

if TYPE_CHECKING:
    from xnb.worker.hook.recorder import Launch

_META = "xnb_meta"
_SCOPES = (ast.Module, ast.FunctionDef, ast.Lambda)
# Only these are called again, since others may have effects.
_PURE = {"cdiv", "ceil", "floor", "min", "max", "int", "len", "tuple", "next_power_of_2"}
_PURE |= {"numel", "size", "stride"}


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _holds(node: Any, line: int) -> bool:
    return isinstance(node, ast.Module) or node.lineno <= line <= node.end_lineno


def _last_word(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _uses_tile(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Name) and each.id == _META for each in ast.walk(node))


class _InTiles(ast.NodeTransformer):
    """Writes an expression in terms of the launch's tiles."""

    def __init__(self, tiles: dict[str, str], assigned: dict[str, list[ast.expr]]) -> None:
        self.tiles, self.assigned = tiles, assigned  # tiles: from an argument's text to its name

    def of(self, node: ast.AST) -> ast.expr:
        return self.visit(copy.deepcopy(node))

    def _tile(self, node: ast.expr) -> ast.expr:
        name = self.tiles.get(ast.unparse(node))
        return ast.parse(f"{_META}[{name!r}]", mode="eval").body if name else node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        values = self.assigned.get(node.id, [])
        if node.id in self.tiles or len(values) != 1:
            return self._tile(node)
        others = {name: each for name, each in self.assigned.items() if name != node.id}
        value = _InTiles(self.tiles, others).of(values[0])
        return value if _uses_tile(value) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _last_word(node) == "cdiv" and len(node.args) == 2:
            node.args[1] = self._tile(node.args[1])  # a number counts only as a divisor
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.FloorDiv) and not isinstance(node.left, ast.BinOp):
            node.right = self._tile(node.right)
        return self.generic_visit(node)


def _call_in(frame: FrameType) -> Any:
    """Return the launch that the frame is making, if its line has only one."""
    launches = (n for n in _nodes(frame) if isinstance(n, ast.Call))
    calls = [n for n in launches if isinstance(n.func, ast.Subscript) and _holds(n, frame.f_lineno)]
    return calls[0] if len(calls) == 1 else None


def written_arguments(launch: Launch, frame: FrameType) -> dict[str, ast.expr]:
    """Return the source of the arguments that the launch spells out."""
    call = _call_in(frame)
    if call is None:
        return {}
    in_order = itertools.takewhile(lambda each: not isinstance(each, ast.Starred), call.args)
    named = {each.arg: each.value for each in call.keywords if each.arg}
    return dict(zip(launch.kernel.arg_names, in_order)) | named


def follow_tiles(launch: Launch, flow: KernelFlow, frame: FrameType) -> None:
    """Turn the grid, and each number that came from a tile, into a function of the tiles."""
    line, nodes, written = frame.f_lineno, _nodes(frame), written_arguments(launch, frame)
    if not written:
        return
    tiles = _tiles(launch, flow, written)
    scope = [node for node in nodes if isinstance(node, _SCOPES) and _holds(node, line)][-1]
    in_tiles = _InTiles(tiles, _assignments(scope, line))
    variables = frame.f_globals | dict(frame.f_locals)
    given = launch.arguments | launch.constants

    def function_of(node: ast.expr, value: Any) -> Function | None:
        expression = in_tiles.of(node)
        called = {_last_word(each) for each in ast.walk(expression) if isinstance(each, ast.Call)}
        if not _uses_tile(expression) or not called <= _PURE:
            return None
        with contextlib.suppress(Exception):  # a variable may have changed since
            function = eval(f"lambda {_META}: {ast.unparse(expression)}", variables)
            return function if function(given) == value else None
        return None

    if not callable(launch.grid):
        launch.grid = function_of(_call_in(frame).func.slice, launch.grid) or launch.grid
    for name in (name for name in written if name in given and name not in tiles.values()):
        if not isinstance(given[name], int):
            if _uses_tile(in_tiles.of(written[name])):
                launch.made_from_tile.append(name)
        elif name in launch.kernel.arg_names and (rule := function_of(written[name], given[name])):
            launch.heuristics[name] = rule
            launch.constants[name] = launch.arguments.pop(name, given[name])


def _nodes(frame: FrameType) -> list[ast.AST]:
    try:
        return list(ast.walk(_parse("".join(linecache.getlines(frame.f_code.co_filename)))))
    except (SyntaxError, ValueError):
        return []


def _tiles(launch: Launch, flow: KernelFlow, written: dict[str, ast.expr]) -> dict[str, str]:
    """An expression that two tiles share tells nothing."""
    sharing = defaultdict(list)
    for name, node in written.items():
        if is_int(launch.constants.get(name)) and (is_tile_name(name) or flow.sizes_lanes(name)):
            sharing[ast.unparse(node)].append(name)
    return {text: names[0] for text, names in sharing.items() if len(names) == 1}


def _assignments(scope: ast.AST, line: int) -> dict[str, list[ast.expr]]:
    assigned, nodes = defaultdict(list), list(ast.iter_child_nodes(scope))
    for node in nodes:
        if not isinstance(node, _SCOPES):
            nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.Assign | ast.AugAssign) and node.lineno <= line:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            pairs = [(target, node.value)]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = list(zip(target.elts, node.value.elts))
            for name, value in pairs:
                assigned[ast.unparse(name)].append(value)
    return assigned
