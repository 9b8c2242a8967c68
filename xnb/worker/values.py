"""A bounded view of a wrong output in its own shape, for the picture."""

from __future__ import annotations

import math

import torch

from xnb.model.lanes import Number, Overview, Window, index_in
from xnb.worker.backends.watch import Store
from xnb.worker.compare import Difference
from xnb.worker.tensors import as_number

_WINDOW_SIDE, _WINDOW_LENGTH, _WINDOW_LEAD = 12, 48, 4
_OVERVIEW_ROWS, _OVERVIEW_COLUMNS, _OVERVIEW_LENGTH = 32, 64, 256
_DIGITS = {8: 17, 4: 9}  # that identify a float of so many bytes; 5 do for a smaller one


def mark(bad: int, every: int) -> str:
    if not every:
        return " "
    return "9" if bad == every else str(math.ceil(8 * bad / every))


def values_at(
    found: Difference, at: torch.Tensor, digits: int = 17
) -> tuple[list[Number | None], list[Number]]:
    """The result, with None where it was never written, and the reference."""

    def short(value: float) -> Number:
        return value if isinstance(value, int) else as_number(float(f"{value:.{digits}g}"))

    got, want = (list(map(short, values.tolist())) for values in found.values_at(at))
    unwritten = [False] * len(at) if found.unwritten is None else found.unwritten[at].tolist()
    return [None if missing else value for value, missing in zip(got, unwritten)], want


def window(found: Difference, first: int) -> Window:
    """The values around a flat index, along the last two dimensions that are longer than 1."""
    long = [dim for dim, size in enumerate(found.shape) if size > 1][-2:]
    side = _WINDOW_SIDE if len(long) == 2 else _WINDOW_LENGTH
    start, shape = index_in(found.shape, first), [1] * len(found.shape)
    for dim in long:
        shape[dim] = min(side, found.shape[dim])
        start[dim] = max(0, min(start[dim] - _WINDOW_LEAD, found.shape[dim] - shape[dim]))
    at = torch.zeros(1, dtype=torch.int64)
    for size, begin, count in zip(found.shape, start, shape):
        at = (at[:, None] * size + torch.arange(begin, begin + count)).flatten()
    got, want = values_at(found, at, _DIGITS.get(found.got.element_size(), 5))
    marks = "".join("9" if wrong else "0" for wrong in found.wrong[at].tolist())
    return {"start": start, "shape": shape, "got": got, "want": want, "map": marks}


def overview(found: Difference) -> Overview:
    wrong = found.wrong.view(-1, found.shape[-1])
    rows, columns = wrong.shape
    down = _step(rows, _OVERVIEW_ROWS)
    across = _step(columns, _OVERVIEW_COLUMNS if rows > 1 else _OVERVIEW_LENGTH)

    def marks(band: torch.Tensor) -> str:
        count = int(band.count_nonzero())
        if count in (0, band.numel()):
            return mark(count, band.numel()) * -(-columns // across)
        parts = band.split(across, dim=1)
        return "".join(mark(int(part.count_nonzero()), part.numel()) for part in parts)

    return {"step": (down, across), "map": [marks(band) for band in wrong.split(down)]}


def _step(length: int, most: int) -> int:
    """A power of two, so that a mark does not straddle two tiles."""
    return 1 << (-(-length // most) - 1).bit_length()


def stored_block(output: torch.Tensor, stores: set[Store]) -> list[int]:
    """The tile in which the output was stored, along its last dimensions. Empty if in doubt."""
    shapes = {shape for bits, shape in stores if max(bits, 8) == 8 * output.element_size()}
    if len(shapes) != 1 or output.storage_offset() or not output.is_contiguous():
        return []
    block = list(shapes.pop())
    if len(block) > output.dim():
        block = [size for size in block if size > 1]
    if len(block) > output.dim() or math.prod(block) == 1 or output.is_complex():
        return []
    # A flat tile may run on into the next row, or start afresh there.
    if len(block) == 1 and output.dim() > 1 and output.shape[-1] % block[0]:
        return []
    return block
