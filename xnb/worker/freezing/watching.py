"""Find the first statement of a frozen launch whose value on the target is not the interpreter's.

The interpreter notes each value that one program computes. On the target, the kernel is rewritten
to append those values to a log, in the same order.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from xnb.model.launches import WrongLine
from xnb.model.program import Piece
from xnb.model.strays import Place
from xnb.pysource.reading import assigned_by
from xnb.pysource.trees import called
from xnb.pysource.writing import lane_offsets
from xnb.worker import compare, tensors
from xnb.worker.freezing.frozen import Frozen, padded, piece_file, place_in, run_piece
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


def _kernel_piece(frozen: Frozen) -> Piece:
    return next(p for p in frozen.definitions if f"\ndef {frozen.alias}(" in p["source"])


def place_at(frozen: Frozen, line: int) -> Place:
    return place_in(piece_file(_kernel_piece(frozen)), line)


def define_watched(
    frozen: Frozen,
    namespace: dict[str, Any],
    after: Callable[[Site, str], str],
    start: str = "",
    parameter: str = "",
) -> None:
    """Define the kernel anew, with the code that `after` gives for each site and its variable."""
    piece = _kernel_piece(frozen)
    kernel: Any = ast.parse(padded(piece)).body[0]
    for node in list(ast.walk(kernel)):
        for name in ("body", "orelse"):
            if isinstance(block := getattr(node, name, None), list):
                block[:] = _with_watches(block, after)
    kernel.body[:0] = ast.parse(start).body
    if parameter:
        kernel.args.defaults = []  # every argument is given
        kernel.args.args.append(ast.arg(parameter))
    run_piece(piece | {"source": ast.unparse(kernel), "line": 1}, namespace)


def _with_watches(block: list[ast.stmt], after: Callable[[Site, str], str]) -> list[ast.stmt]:
    """Add the code at the next loop or branch, since a store between two loads can hide a fault."""
    watched: list[ast.stmt] = []
    waiting: list[ast.stmt] = []
    for statement in block:
        if hasattr(statement, "body") or isinstance(statement, ast.Return):
            watched, waiting = [*watched, *waiting, statement], []
            continue
        line, kept = statement.lineno, f"xnb_{statement.lineno}_{statement.col_offset}_"
        match statement:
            case ast.Expr(ast.Call(_, [_, value, *_]) as call) if called(call) == "store":
                if code := after((line, ""), kept):  # its value has no name yet
                    watched += ast.parse(f"{kept} = {ast.unparse(value)}").body
                    waiting += ast.parse(code).body
                    call.args[1] = ast.Name(kept)
        watched.append(statement)
        # The result of an atomic depends on the order of the programs.
        for name in [] if "atomic" in ast.unparse(statement) else sorted(assigned_by(statement)):
            is_constant = "constexpr" in ast.unparse(getattr(statement, "annotation", ast.Pass()))
            if not is_constant and (code := after((line, name), kept + name)):
                watched += ast.parse(f"{kept}{name} = {name}").body
                waiting += ast.parse(code).body
    return watched + waiting


class ValueLog:
    """Logs the values of some sites on the target, and compares them with the interpreter's."""

    def __init__(self, expected: Expected, sites: Iterable[Any], device: str) -> None:
        self._expected, chosen = expected, set(map(tuple, sites))  # JSON has made lists of them
        self._visits = [visit for visit in expected.visits if visit.site in chosen]
        self._size = sum(visit.values.size for visit in self._visits)
        self.tensor = torch.zeros(self._size + 1, dtype=torch.int32, device=device)

    def define(self, frozen: Frozen, namespace: dict[str, Any]) -> None:
        examples = {visit.site: visit.values for visit in self._visits}

        def append(site: Site, name: str) -> str:
            if site not in examples:
                return ""
            values, bits = examples[site], f"{name}.to(xnb_tl.int32)"
            if values.dtype.kind == "f":
                bits = f"{name}.to(xnb_tl.float32).to(xnb_tl.int32, bitcast=True)"
            return (
                f"xnb_tl.store(xnb_log + xnb_at{lane_offsets(values.shape, 'xnb_tl')}, {bits}, "
                f"mask=xnb_at <= {self._size - values.size})\n"
                f"xnb_at = xnb_tl.minimum(xnb_at + {values.size}, {self._size})"
            )

        ids = (f"(xnb_tl.program_id({at}) == {v})" for at, v in enumerate(self._expected.program))
        # The other programs start at the end of the log, and so add nothing to it.
        start = f"xnb_at = xnb_tl.where({' & '.join(ids)}, 0, {self._size})"
        exec("import triton.language as xnb_tl", namespace)
        define_watched(frozen, namespace, append, start, "xnb_log")

    def still_fails(self, got: compare.Outputs, tol: dict[str, float]) -> bool:
        """Return whether a value that was wrong is wrong again. Watching can hide a fault."""
        wrong = self._expected.wrong
        found = compare.differences(got, self._expected.outputs, tol)
        return any((each.wrong & wrong[each.name]).any() for each in found if each.name in wrong)

    def first_wrong(self, frozen: Frozen) -> tuple[Site, WrongLine] | None:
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
            ours = {name or "output": torch.tensor(np.where(right, want, got))}
            theirs = {name or "output": torch.tensor(want)}
            (difference,) = compare.differences(ours, theirs, {"rtol": 0, "atol": 0})
            lanes = digest(difference, None, set()) | {"against": "interpreter"}
            return visit.site, {"place": place_at(frozen, line), "lanes": lanes}
        return None
