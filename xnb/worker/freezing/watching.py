"""Find the first statement of a frozen launch whose value on the target is not the interpreter's.

The interpreter notes each value that one program computes. On the target, the kernel is rewritten
to append those values to a log, in the same order.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xnb.model.launches import WrongLine
from xnb.model.program import Piece
from xnb.model.source import assigned_by
from xnb.model.strays import Place
from xnb.worker import compare, tensors
from xnb.worker.freezing.frozen import Frozen, padded, run_piece
from xnb.worker.lanes import digest

MAX_LOGGED = 1 << 22  # values
NOTE = "xnb_note"  # the function that the interpreted kernel calls with each value
Site = tuple[int, str]  # a statement's line, and the name that it assigns


@dataclass
class Visit:
    """One value, as the interpreter computed it."""

    site: Site
    values: np.ndarray  # float32 or int32, as in the log
    slack: np.ndarray  # by how much a right value may differ; infinite where it is undefined


@dataclass
class Expected:
    program: tuple[int, int, int]  # the one that writes the first wrong output
    store: Place | None  # where it does so
    visits: list[Visit]
    is_whole: bool  # they reach the end of the program
    outputs: compare.Outputs  # of the whole launch
    wrong: dict[str, torch.Tensor]  # which of them the target gets wrong

    @property
    def sites(self) -> list[Site]:
        return list(dict.fromkeys(visit.site for visit in self.visits))


def kernel_piece(frozen: Frozen) -> Piece:
    return next(p for p in frozen.definitions if f"\ndef {frozen.alias}(" in p["source"])


def define_watched(
    frozen: Frozen,
    namespace: dict[str, Any],
    after: Callable[[Site, str], str],
    start: str = "",
    parameter: str = "",
) -> None:
    """Define the kernel anew, with the code that `after` gives for each site and its variable."""
    piece = kernel_piece(frozen)
    kernel: Any = ast.parse(padded(piece)).body[0]
    for node in list(ast.walk(kernel)):
        for name in ("body", "orelse"):
            if isinstance(block := getattr(node, name, None), list):
                block[:] = _with_watches(block, after)
    kernel.body[:0] = _parsed(start)
    if parameter:
        kernel.args.defaults = []  # every argument is given
        kernel.args.args.append(ast.arg(parameter))
    run_piece(piece | {"source": ast.unparse(kernel), "line": 1}, namespace)


def _parsed(code: str) -> list[ast.stmt]:
    return ast.parse(code).body


def _with_watches(block: list[ast.stmt], after: Callable[[Site, str], str]) -> list[ast.stmt]:
    """Values wait for the next loop or branch: a store between two loads can hide a fault."""
    watched: list[ast.stmt] = []
    waiting: list[ast.stmt] = []
    for statement in block:
        if hasattr(statement, "body") or isinstance(statement, ast.Return):
            watched, waiting = [*watched, *waiting, statement], []
            continue
        line, kept = statement.lineno, f"xnb_{statement.lineno}_{statement.col_offset}_"
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="store"), [_, value, *_]) as call):
                if code := after((line, ""), kept):  # its value has no name yet
                    watched += _parsed(f"{kept} = {ast.unparse(value)}")
                    waiting += _parsed(code)
                    call.args[1] = ast.Name(kept)
        watched.append(statement)
        # The result of an atomic depends on the order of the programs.
        for name in [] if "atomic" in ast.unparse(statement) else sorted(assigned_by(statement)):
            is_constant = "constexpr" in ast.unparse(getattr(statement, "annotation", ast.Pass()))
            if not is_constant and (code := after((line, name), kept + name)):
                watched += _parsed(f"{kept}{name} = {name}")
                waiting += _parsed(code)
    return watched + waiting


class ValueLog:
    """The target's side. It watches only `sites`."""

    def __init__(self, expected: Expected, sites: Collection[Site], device: str) -> None:
        self._expected = expected
        self._visits = [visit for visit in expected.visits if visit.site in sites]
        self._size = sum(visit.values.size for visit in self._visits)
        self.tensor = torch.zeros(self._size + 1, dtype=torch.int32, device=device)

    def define(self, frozen: Frozen, namespace: dict[str, Any]) -> None:
        examples = {visit.site: visit.values for visit in self._visits}

        def append(site: Site, name: str) -> str:
            if site not in examples:
                return ""
            values, shape = examples[site], examples[site].shape
            bits = f"{name}.to(xnb_tl.int32)"
            if values.dtype.kind == "f":
                bits = f"{name}.to(xnb_tl.float32).to(xnb_tl.int32, bitcast=True)"
            lanes = "".join(
                f" + xnb_tl.arange(0, {side})[{_along(at, len(shape))}] * {math.prod(shape[at + 1 :])}"
                for at, side in enumerate(shape)
            )
            return (
                f"xnb_tl.store(xnb_log + xnb_at{lanes}, {bits}, "
                f"mask=xnb_at <= {self._size - values.size})\n"
                f"xnb_at = xnb_tl.minimum(xnb_at + {values.size}, {self._size})"
            )

        ids = (f"(xnb_tl.program_id({at}) == {v})" for at, v in enumerate(self._expected.program))
        start = (
            f"xnb_at = xnb_tl.where({' & '.join(ids)}, 0, {self._size})"  # the others log nothing
        )
        exec("import triton.language as xnb_tl", namespace)
        define_watched(frozen, namespace, append, start, "xnb_log")

    def still_fails(self, got: compare.Outputs, tol: dict[str, float]) -> bool:
        """Whether a value that was wrong is wrong again. Watching can hide a fault."""
        wrong = self._expected.wrong
        found = compare.differences(got, self._expected.outputs, tol)
        return any((each.wrong & wrong[each.name]).any() for each in found if each.name in wrong)

    def first_wrong(self, piece: Piece) -> tuple[Site, WrongLine] | None:
        logged, at = tensors.to_host(self.tensor).numpy(), 0
        for visit in self._visits:
            want = visit.values
            got = logged[at : at + want.size].view(want.dtype).reshape(want.shape)
            at += want.size
            with np.errstate(all="ignore"):
                error = np.abs(got.astype(np.float64) - want)
            right = (got == want) | (error <= visit.slack) | (np.isnan(got) & np.isnan(want))
            right |= np.isinf(visit.slack)
            if right.all():
                continue
            line, name = visit.site
            one, other = (
                {name or "output": torch.tensor(v)} for v in (np.where(right, want, got), want)
            )
            (difference,) = compare.differences(one, other, {"rtol": 0, "atol": 0})
            lanes = digest(difference, None, set()) | {"against": "interpreter"}
            return visit.site, {"place": place_in(piece, line), "lanes": lanes}
        return None


def _along(axis: int, rank: int) -> str:
    return ", ".join(":" if at == axis else "None" for at in range(rank))


def place_in(piece: Piece, line: int) -> Place:
    source = padded(piece).split("\n")[line - 1].strip()[:200]
    return {"file": piece["file"], "line": line, "source": source}
