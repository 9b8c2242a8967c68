"""The rewrites of a kernel. Each row says when it keeps the kernel's meaning.

A row's function gets one expression. If the rewrite fits there, it edits the kernel and returns
True. The rows are in the order of trying: the most specific and the plainest come first.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from xnb.pysource.trees import called
from xnb.workaround.kernel import KernelText

_REDUCTIONS = "sum max min argmax argmin xor_sum reduce"
_SCANS = "cumsum cumprod associative_scan"
_RESHAPES = "reshape view ravel permute trans join interleave"
_HIDDEN = "tl.where(tl.program_id(0) >= 0, $, tl.zeros_like($))"
_GATHERED = "tl.gather($, tl.arange(0, $.shape[-1]) + tl.zeros($.shape, tl.int32), -1)"
_GATHERED_ROWS = (
    "tl.gather($, tl.arange(0, $.numel).reshape($.shape) // ($.numel // $.shape[0]), 0)"
)
_SUM_LANES = 8192


@dataclass(frozen=True)
class Rewrite:
    what: str  # as an order, such as "apply the mask again"
    same_if: str  # the condition under which it keeps the meaning; empty for always
    apply: Callable[[KernelText, ast.expr], bool]


def _load(kernel: KernelText, node: ast.AST) -> dict[str, ast.expr]:
    """Return the arguments of a masked load that has an `other`."""
    given = kernel.arguments(node, "load", "pointer mask other")
    return given if {"pointer", "mask", "other"} <= given.keys() else {}


def _select_other(kernel: KernelText, node: ast.expr) -> bool:
    if not (load := _load(kernel, node)):
        return False
    mask, other = kernel.bare(load["mask"]), kernel.bare(load["other"])
    template = f"tl.where({mask}, $, tl.cast({other}, $.dtype))"
    kernel.wrap(node, template, kernel.edits.written(node, {load["other"]: "0"}))
    return True


def _load_once(kernel: KernelText, node: ast.expr) -> bool:
    """With equal `other`, it does no harm if the compiler merges two loads."""

    def place(each: ast.AST) -> list[str]:
        return [
            ast.unparse(value) for name, value in _load(kernel, each).items() if name != "other"
        ]

    twins = [each for each in kernel.expressions() if place(node) and place(each) == place(node)]
    if (
        len({ast.unparse(_load(kernel, each)["other"]) for each in twins}) < 2
        or node is not twins[0]
    ):
        return False
    for each in twins:
        _select_other(kernel, each)
    return True


def _other(*, by_lane: bool) -> Callable[[KernelText, ast.expr], bool]:
    def apply(kernel: KernelText, node: ast.expr) -> bool:
        other = _load(kernel, node).get("other")
        is_zero = isinstance(other, ast.Constant) and not other.value
        fits = other is not None and not is_zero and kernel.has_lanes(other) == by_lane
        return fits and _select_other(kernel, node)

    return apply


def _mask_again(kernel: KernelText, node: ast.expr) -> bool:
    if load := _load(kernel, node):
        mask, other = kernel.bare(load["mask"]), kernel.bare(load["other"])
        kernel.wrap(node, f"tl.where({mask}, $, tl.cast({other}, $.dtype))")
    return bool(load)


def _plain_range(kernel: KernelText, node: ast.expr) -> bool:
    if not (isinstance(node, ast.Call) and called(node) == "range" and node.keywords):
        return False
    kernel.replace(node, f"range({', '.join(map(kernel.bare, node.args))})")
    return True


def _hide_dividend(operator: type[ast.operator]) -> Callable[[KernelText, ast.expr], bool]:
    def apply(kernel: KernelText, node: ast.expr) -> bool:
        fits = isinstance(node, ast.BinOp) and isinstance(node.op, operator)
        return fits and _wrap(kernel, vars(node)["left"], _HIDDEN)

    return apply


def _hide_sum_in_loop(kernel: KernelText, node: ast.expr) -> bool:
    fits = called(node) in _REDUCTIONS.split() and kernel.is_in_loop(node)
    return fits and _wrap(kernel, node, _HIDDEN)


def _hide_result(kernel: KernelText, node: ast.expr) -> bool:
    is_whole = node is getattr(kernel.statement_of[node], "value", None)
    fits = called(node) != "store" and (is_whole or called(node) in ("load", "dot"))
    return fits and not isinstance(node, ast.Tuple) and _wrap(kernel, node, _HIDDEN)


def _hide_address(kernel: KernelText, node: ast.expr) -> bool:
    pointer = kernel.arguments(node, "load store", "pointer").get("pointer")
    return pointer is not None and _wrap(kernel, pointer, "$ + tl.program_id(0) // 2147483647")


def _gather_reshaped(kernel: KernelText, node: ast.expr) -> bool:
    tile = kernel.arguments(node, _REDUCTIONS, "input").get("input")
    if tile is None or not {called(each) for each in kernel.sources(tile)} & {*_RESHAPES.split()}:
        return False
    return _wrap(kernel, tile, _GATHERED)


def _gather_scanned(kernel: KernelText, node: ast.expr) -> bool:
    if not (scan := kernel.arguments(node, _SCANS, "input axis")):
        return False
    is_first_axis = ast.unparse(scan.get("axis", ast.Constant(0))) == "0"
    return _wrap(kernel, node, _GATHERED_ROWS if is_first_axis else _GATHERED)


def _gather_result(kernel: KernelText, node: ast.expr) -> bool:
    fits = called(node) in f"{_RESHAPES} load where dot".split()
    return fits and _wrap(kernel, node, _GATHERED)


def _sum_in_parts(kernel: KernelText, node: ast.expr) -> bool:
    total = kernel.arguments(node, "sum", "input axis")
    if "input" not in total or ast.unparse(total.get("axis", ast.Constant(0))) != "0":
        return False
    # In older Tritons, `min` of two constants is no constant.
    parts = f"(($.shape[0] + {_SUM_LANES - 1}) // {_SUM_LANES})"
    return _wrap(
        kernel, total["input"], f"tl.sum(tl.reshape($, ({parts}, $.shape[0] // {parts})), 1)"
    )


def _where_for_abs(kernel: KernelText, node: ast.expr) -> bool:
    if x := kernel.arguments(node, "abs", "x").get("x"):
        name = kernel.named(x)
        kernel.replace(node, f"tl.where({name} < 0, -{name}, {name} + 0).to({name}.dtype)")
    return x is not None


def _and_for_where(kernel: KernelText, node: ast.expr) -> bool:
    where = kernel.arguments(node, "where", "condition x y")
    if fits := len(where) == 3 and ast.unparse(where["y"]) == "False":
        kernel.replace(node, f"({kernel.text(where['condition'])} & {kernel.text(where['x'])})")
    return fits


def _exp_for_exp2(kernel: KernelText, node: ast.expr) -> bool:
    if x := kernel.arguments(node, "exp2", "x").get("x"):
        kernel.replace(node, f"tl.exp({kernel.text(x)} * 0.6931471805599453)")
    return x is not None


def _offsets_first(kernel: KernelText, node: ast.expr) -> bool:
    match kernel.arguments(node, "load store", "pointer").get("pointer"):
        case ast.BinOp(ast.BinOp(base, ast.Add(), first), ast.Add(), second) as pointer:
            offsets = f"{kernel.text(first)} + {kernel.text(second)}"
            kernel.replace(pointer, f"{kernel.bare(base)} + ({offsets})")
            return True
    return False


def _barrier(kernel: KernelText, node: ast.expr) -> bool:
    if fits := called(node) in ("store", "dot", *_REDUCTIONS.split()):
        kernel.add_line(node, "tl.debug_barrier()")
    return fits


def _wrap(kernel: KernelText, node: ast.expr, template: str) -> bool:
    if fits := kernel.has_lanes(node):
        kernel.wrap(node, template)
    return fits


_OTHER = "load with `other=0`, and put the real `other` in with `tl.where`"
_UNSEEN = "hide {} from the compiler, behind a `tl.where` that is always true"
_ANEW = "lay {} out anew, with a `tl.gather` that changes nothing"

LOAD_ONCE = Rewrite(
    "give both loads `other=0`, and put each real `other` in with `tl.where`", "", _load_once
)
CONSTANT_OTHER = Rewrite(_OTHER, "", _other(by_lane=False))
OTHER_BY_LANE = Rewrite(_OTHER, "", _other(by_lane=True))
MASK_AGAIN = Rewrite("apply the load's mask again, with `tl.where`", "", _mask_again)
SUM_IN_LOOP = Rewrite(_UNSEEN.format("the reduction in the loop"), "", _hide_sum_in_loop)
QUOTIENT = Rewrite(_UNSEEN.format("the dividend of `//`"), "", _hide_dividend(ast.FloorDiv))
REMAINDER = Rewrite(_UNSEEN.format("the dividend of `%`"), "", _hide_dividend(ast.Mod))
RESHAPED = Rewrite(_ANEW.format("the reshaped tile"), "", _gather_reshaped)
SCANNED = Rewrite(_ANEW.format("the scan's result"), "", _gather_scanned)
SUM_IN_PARTS = Rewrite(
    f"sum in parts of {_SUM_LANES:,} lanes",
    "the tile has one axis, and the order of the additions does not matter",
    _sum_in_parts,
)
ADDRESS = Rewrite(
    "add a zero that the compiler cannot see through to the address",
    "the grid has fewer than `2**31 - 1` programs",
    _hide_address,
)
SPECIFIC = [
    LOAD_ONCE,
    CONSTANT_OTHER,
    OTHER_BY_LANE,
    MASK_AGAIN,
    Rewrite("use a plain `range`", "", _plain_range),
    Rewrite("write `abs` as a `tl.where`", "", _where_for_abs),
    Rewrite("write `&` for the `tl.where`", "both values are booleans", _and_for_where),
    Rewrite("write `exp2` with `exp`", "the last bits may differ", _exp_for_exp2),
    SUM_IN_LOOP,
    QUOTIENT,
    REMAINDER,
    RESHAPED,
    SCANNED,
]
GENERAL = [
    SUM_IN_PARTS,
    ADDRESS,
    Rewrite("add up the offsets first", "their sum fits in their dtype", _offsets_first),
    Rewrite(_UNSEEN.format("a value"), "", _hide_result),
    Rewrite(_ANEW.format("a tile"), "", _gather_result),
    Rewrite("wait at a barrier", "", _barrier),
]
