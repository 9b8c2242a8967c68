"""Find what one program of a frozen launch computes, statement by statement."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import interpreter_builder

from xnb.model.strays import Place
from xnb.worker import compare
from xnb.worker.backends.interpreter import variants
from xnb.worker.backends.interpreter.launch import here
from xnb.worker.backends.interpreter.ops import STORE, before, element_size, replaces, values_of
from xnb.worker.backends.interpreter.trace import Trace
from xnb.worker.freezing import watching
from xnb.worker.freezing.frozen import Frozen
from xnb.worker.freezing.watching import Expected, Site, Visit

_ROUNDING_MARGIN = 16  # one run with bad rounding is a sample, and not a bound
Values = list[tuple[Site, np.ndarray]]


def expect(
    backend: Any,
    frozen: Frozen,
    namespace: dict[str, Any],
    launch: Callable[[], compare.Outputs],
    wrong: dict[str, torch.Tensor],
) -> Expected:
    """Return the values of the program that writes the first of those that `wrong` marks."""
    writers = _note_writers(backend, frozen, wrong)
    outputs = launch()
    program, store = writers[-1] if writers else ((0, 0, 0), None)
    noted = _note_values(frozen, namespace, program)
    trace = Trace(backend, forgiving=True)
    plain = noted(launch)
    trace.undefined.changed = {site for site in trace.undefined.found if site[0] != "race"}
    other = noted(launch) if trace.undefined.changed else plain
    trace.undefined.changed = set()
    variants.RoundingVariant()
    rough = noted(launch)
    shapes: dict[Site, set[object]] = {}
    for site, values in plain:
        shapes.setdefault(site, set()).add((values.shape, values.dtype))
    visits, is_whole = [], sum(values.size for _, values in plain) < watching.MAX_LOGGED // 2
    for (site, values), *others in zip(plain, other, rough):
        if any((at, each.shape) != (site, values.shape) for at, each in others):
            is_whole = False  # the runs took different branches
            break
        if len(shapes[site]) == 1:
            visits.append(Visit(site, values, _slack(values, others[0][1], others[1][1])))
    return Expected(program, store, visits, is_whole, outputs, wrong)


def _slack(values: np.ndarray, other: np.ndarray, rough: np.ndarray) -> np.ndarray:
    is_open = (values != other) & ~(np.isnan(values) & np.isnan(other))
    if values.dtype.kind != "f":
        return np.where(is_open | (values != rough), np.inf, 0)
    moved = np.abs(rough.astype(np.float64) - values)
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    worst = _ROUNDING_MARGIN * moved[np.isfinite(moved)].max(initial=0)
    # A compiler may also fuse or reorder, which the rough run does not try.
    return np.where(is_open, np.inf, worst + 1e-5 * (sizes + 0.1 * sizes.max() * (worst > 0)))


def _note_writers(
    backend: Any, frozen: Frozen, wrong: dict[str, torch.Tensor]
) -> list[tuple[tuple[int, int, int], Place]]:
    """Return a list that gets the program and the line of each store to the first wrong value."""
    name, mask = next(iter(wrong.items()))
    tensor, index = frozen.memory[name], int(mask.to(torch.uint8).argmax())
    if len(mask) == tensor.numel() > 1:  # the mask follows the view, and else its storage
        index = int(np.dot(np.unravel_index(index, tensor.shape), tensor.stride()))
    writers = []

    @before(STORE)
    def store(pointers: Any, lanes: np.ndarray, _: str) -> None:
        if zone := next((z for z in backend.bounds.guards.zones if name in z.tensors), None):
            distance = zone.span[0] + index * tensor.element_size() - pointers.data.view(np.int64)
            if ((distance >= 0) & (distance < element_size(pointers)) & lanes).any():
                writers.append((tuple(interpreter_builder.grid_idx), here()))

    return writers


def _note_values(
    frozen: Frozen, namespace: dict[str, Any], program: tuple[int, int, int]
) -> Callable[[Callable[[], Any]], Values]:
    """Make launches run that program alone. Return a function that gives one launch's values."""
    noted: Values = []
    room = 0

    def note(line: int, name: str, value: Any) -> None:
        nonlocal room
        if not isinstance(value, tl.tensor) or not hasattr(value.handle, "data"):
            return
        room -= value.handle.data.size
        if room < 0 or value.dtype.is_ptr() or value.dtype.is_fp8():
            return
        kind = np.float32 if value.dtype.is_floating() else np.int32
        shape = [int(side) for side in value.shape]
        values = np.broadcast_to(values_of(value.handle).astype(kind), shape or [1])
        noted.append(((int(line), name), values.reshape(shape).copy()))

    namespace[watching.NOTE] = note
    watching.define_watched(frozen, namespace, lambda at, name: f"{watching.NOTE}(*{at}, {name})")
    grid, frozen.grid = (*frozen.grid, 1, 1)[:3], (1,)

    @replaces("set_grid_idx")
    def choose(plain: Any, *_: int) -> None:
        interpreter_builder.grid_dim = grid
        plain(*program)

    def run(launch: Callable[[], Any]) -> Values:
        nonlocal room
        noted.clear()
        room = watching.MAX_LOGGED
        launch()
        return list(noted)

    return run
