"""What one program of a frozen launch computes, statement by statement."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl

from xnb.model.strays import Place
from xnb.worker import compare
from xnb.worker.backends.interpreter import floats, places, variants
from xnb.worker.backends.interpreter.bounds import element_size
from xnb.worker.backends.interpreter.ops import around, as_handle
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
    """`wrong` has a flat mask for each output that the target gets wrong."""
    writer = _Writer(backend, frozen, wrong)
    outputs = launch()
    program, store = writer.found or ((0, 0, 0), None)
    writer.address = None
    noted = _note_values(frozen, namespace, program)
    trace = Trace(backend)
    trace.forgiving = True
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


class _Writer:
    """Finds the program and the line that last write the first wrong value."""

    def __init__(self, backend: Any, frozen: Frozen, wrong: dict[str, torch.Tensor]) -> None:
        self.found: tuple[tuple[int, int, int], Place] | None = None
        self.address: int | None = None
        name, mask = next(iter(wrong.items()))
        tensor, index = frozen.memory[name], int(mask.to(torch.uint8).argmax())
        if len(mask) == tensor.numel() > 1:  # the mask follows the view, and else its storage
            at = np.unravel_index(index, tensor.shape)
            index = int(np.dot(at, tensor.stride()))
        plain_guard = backend.guard

        def guard(kernel: str, arguments: dict[str, Any]) -> Any:
            guards = plain_guard(kernel, arguments)
            zones = (z for z in guards.zones if name in z.tensors)
            if not self.found and (zone := next(zones, None)):
                self.address = zone.span[0] + index * tensor.element_size()
            return guards

        backend.guard = guard

        @around("create_masked_store")
        def store(plain: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
            if self.address is not None:
                distance = self.address - pointers.data.view(np.int64)
                hits = (distance >= 0) & (distance < element_size(pointers))
                if (hits & as_handle(mask).data).any():
                    self.found = tuple(plain.args[0].grid_idx), places.here()
            return plain(pointers, value, mask, *rest, **more)


def _note_values(
    frozen: Frozen, namespace: dict[str, Any], program: tuple[int, int, int]
) -> Callable[[Callable[[], Any]], Values]:
    """From here on, a launch runs that program alone. The result runs one and returns its values."""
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
        values = np.broadcast_to(floats.values_of(value.handle).astype(kind), shape or [1])
        noted.append(((int(line), name), values.reshape(shape).copy()))

    namespace[watching.NOTE] = note
    watching.define_watched(
        frozen, namespace, lambda site, name: f"{watching.NOTE}(*{site}, {name})"
    )
    grid, frozen.grid = (*frozen.grid, 1, 1)[:3], (1,)

    @around("set_grid_idx")
    def choose(plain: Any, *_: int) -> None:
        plain.args[0].grid_dim = grid
        plain(*program)

    def run(launch: Callable[[], Any]) -> Values:
        nonlocal room
        noted.clear()
        room = watching.MAX_LOGGED
        launch()
        return list(noted)

    return run
