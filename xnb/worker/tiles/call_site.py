"""Read from its source what the code around a launch computed from a tile.

In `grid = (n // BLOCK,)` the launch sees only a number. The source tells how it follows BLOCK.
"""

from __future__ import annotations

import ast
import contextlib
import copy
import itertools
import linecache
from collections import defaultdict
from types import FrameType
from typing import Any

from xnb.pysource import trees
from xnb.pysource.reading import all_nodes, names_in
from xnb.worker.hook.recorder import Launch
from xnb.worker.tiles.flow import KernelFlow
from xnb.worker.tiles.formula import Function

_META = "xnb_meta"
_SCOPES = (ast.Module, ast.FunctionDef, ast.Lambda)
# Only these are called again, since others may have effects.
_PURE = {"cdiv", "ceil", "floor", "min", "max", "int", "len", "tuple", "next_power_of_2"}
_PURE |= {"numel", "size", "stride"}


def _last_word(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


class _InTiles(ast.NodeTransformer):
    """Writes an expression in terms of the launch's tiles."""

    def __init__(self, tiles: dict[str, str], assigned: dict[str, list[ast.expr]]) -> None:
        self.tiles, self.assigned = tiles, assigned  # tiles: from an argument's text to its name

    def of(self, node: ast.AST) -> ast.expr | None:
        """Return the new expression, or None if it uses no tile."""
        expression = self.visit(copy.deepcopy(node))
        return expression if _META in names_in(expression) else None

    def _tile(self, node: ast.expr) -> ast.expr:
        name = self.tiles.get(ast.unparse(node))
        return trees.expression(f"{_META}[{name!r}]") if name else node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        values = self.assigned.get(node.id, [])
        if node.id in self.tiles or len(values) != 1:
            return self._tile(node)
        return _InTiles(self.tiles, self.assigned | {node.id: []}).of(values[0]) or node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _last_word(node) == "cdiv" and len(node.args) == 2:
            node.args[1] = self._tile(node.args[1])  # a number counts only as a divisor
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.FloorDiv) and not isinstance(node.left, ast.BinOp):
            node.right = self._tile(node.right)
        return self.generic_visit(node)


def _around(frame: FrameType, kinds: Any) -> list[Any]:
    """Return the nodes of these kinds that hold the frame's line, the outermost first."""
    nodes: list[Any] = all_nodes("".join(linecache.getlines(frame.f_code.co_filename)))
    chosen, line = (node for node in nodes if isinstance(node, kinds)), frame.f_lineno
    return [n for n in chosen if isinstance(n, ast.Module) or n.lineno <= line <= n.end_lineno]


def written_call(launch: Launch, frame: FrameType | None) -> tuple[Any, dict[str, ast.expr]]:
    """Return the source of the grid and of the arguments, if the frame's line has one launch."""
    calls = list(filter(trees.is_launch, _around(frame, ast.Call))) if frame else []
    if len(calls) != 1:
        return None, {}
    in_order = itertools.takewhile(lambda each: not isinstance(each, ast.Starred), calls[0].args)
    named = {each.arg: each.value for each in calls[0].keywords if each.arg}
    return calls[0].func.slice, dict(zip(launch.kernel.arg_names, in_order)) | named


def following_tiles(launch: Launch, flow: KernelFlow, frame: FrameType | None) -> Launch:
    """Return the launch with its grid, and each number made from a tile, as functions of tiles."""
    (grid, written), given = written_call(launch, frame), launch.given
    if not (frame and written):
        return launch
    texts = {k: ast.unparse(v) for k, v in written.items() if flow.is_tile(k, launch.constants)}
    # An expression that two tiles share tells nothing.
    tiles = {text: name for name, text in texts.items() if [*texts.values()].count(text) == 1}
    in_tiles = _InTiles(tiles, _assignments(_around(frame, _SCOPES)[-1], frame.f_lineno))
    variables = frame.f_globals | dict(frame.f_locals)

    def function_of(node: ast.expr, value: Any) -> Function | None:
        expression = in_tiles.of(node)
        calls = (each for each in ast.walk(expression or node) if isinstance(each, ast.Call))
        if expression and set(map(_last_word, calls)) <= _PURE:
            with contextlib.suppress(Exception):  # a variable may have changed since
                function = eval(f"lambda {_META}: {ast.unparse(expression)}", variables)
                return function if function(given) == value else None
        return None

    launch, rules = copy.copy(launch), {}
    if not callable(launch.grid):
        launch.grid = function_of(grid, launch.grid) or launch.grid
    for name in (name for name in written if name in given and name not in tiles.values()):
        if not isinstance(given[name], int):
            launch.has_buffer_from_tile |= bool(in_tiles.of(written[name]))
        elif name in launch.kernel.arg_names and (rule := function_of(written[name], given[name])):
            rules[name] = rule
    launch.heuristics = launch.heuristics | rules
    launch.constants = launch.constants | {name: given[name] for name in rules}
    launch.arguments = {k: v for k, v in launch.arguments.items() if k not in rules}
    return launch


def _assignments(scope: ast.AST, line: int) -> dict[str, list[ast.expr]]:
    """Return the values that the scope gives each variable, up to that line."""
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
