"""Describe where and how an output is wrong, in a bounded size.

An output may have 10**8 wrong values, so nothing here lists all their indices at once.
"""

from __future__ import annotations

import itertools
import math

import torch

from xnb.model.lanes import (
    MANY,
    LaneDigest,
    Number,
    Overview,
    Patterns,
    Window,
    index_in,
    row_length,
)
from xnb.worker.backends.watch import Store
from xnb.worker.compare import CHUNK, Difference, chunks
from xnb.worker.tensors import as_number

_WINDOW_SIDE, _WINDOW_LENGTH, _WINDOW_LEAD = 12, 48, 4
_OVERVIEW_ROWS, _OVERVIEW_COLUMNS, _OVERVIEW_LENGTH = 32, 64, 256
_DIGITS = {8: 17, 4: 9}  # that identify a float of so many bytes; 5 do for a smaller one
MAP_ROWS, MAP_COLUMNS = 24, 64
MAX_RUNS, MAX_SAMPLES = 32, 6
_MAX_EXAMINED = 1_000_000  # wrong values, evenly spread, from which a pattern is judged
_MAX_COLUMNS_FOR_PERIOD = 1 << 20
_PERIODS = sorted({*range(2, 65), *(2**k for k in range(7, 19))})
_LAST_PLACES = 2
_MOSTLY = 0.9  # a wrong value can equal the right one by chance


def digest(difference: Difference, tile: int | None, others: set[float]) -> LaneDigest:
    """Describe one output. `tile` is the cell's tile size, and `others` its loads' `other=`."""
    shape, count = difference.shape, difference.count
    length = row_length(shape)
    wrong = difference.wrong.view(-1, length)
    tile = min(tile or 1024, length)
    ranks = torch.linspace(0, count - 1, min(count, MAX_SAMPLES), dtype=float).long()
    picks = _nth_true(difference.wrong, ranks)
    got, want = (values.tolist() for values in difference.values_at(picks))
    tiles, picture, first_lane = _map(wrong, tile)
    first = _nth_true(difference.wrong, torch.arange(min(count, MAX_SAMPLES)))
    found: LaneDigest = {
        "output": difference.name,
        "dtype": str(difference.dtype).removeprefix("torch."),
        "shape": list(shape),
        "count": count,
        "total": wrong.numel(),
        "rtol": difference.rtol,
        "atol": difference.atol,
        "tile": tile,
        "runs": _first_runs(difference.wrong),
        "samples": list(zip(picks.tolist(), map(as_number, got), map(as_number, want))),
        "tiles": tiles,
        "map": picture,
        "patterns": _how(difference, others) | _where(wrong, count, tile, first_lane),
        "first": list(zip(first.tolist(), *values_at(difference, first))),
    }
    if wrong.numel() > 1:
        found["bounds"] = _bounds(difference, int(picks[0]), int(picks[-1]))
        found["window"] = window(difference, int(first[0]))
        found["overview"] = overview(difference)
    return found


def mark(bad: int, every: int) -> str:
    if not every:
        return " "
    return "9" if bad == every else str(math.ceil(8 * bad / every))


def values_at(
    found: Difference, at: torch.Tensor, digits: int = 17
) -> tuple[list[Number | None], list[Number]]:
    """Return the result, with None where it was never written, and the reference."""

    def short(value: float) -> Number:
        return value if isinstance(value, int) else as_number(float(f"{value:.{digits}g}"))

    got, want = (list(map(short, values.tolist())) for values in found.values_at(at))
    unwritten = [False] * len(at) if found.unwritten is None else found.unwritten[at].tolist()
    return [None if missing else value for value, missing in zip(got, unwritten)], want


def window(found: Difference, first: int) -> Window:
    """Return the values around a flat index, along the last two dimensions longer than 1."""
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
            return mark(count, band.numel()) * math.ceil(columns / across)
        parts = band.split(across, dim=1)
        return "".join(mark(int(part.count_nonzero()), part.numel()) for part in parts)

    return {"step": (down, across), "map": [marks(band) for band in wrong.split(down)]}


def _step(length: int, most: int) -> int:
    """Return the length of one mark: a power of two, so that no mark straddles two tiles."""
    return 1 << (math.ceil(length / most) - 1).bit_length()


def stored_block(output: torch.Tensor, stores: set[Store]) -> list[int]:
    """Return the tile in which the output was stored, along its last dimensions, if it is clear."""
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


def _bounds(difference: Difference, first: int, last: int) -> list[tuple[int, int]]:
    shape = difference.shape
    bounds = [(index_in(shape, first)[0], index_in(shape, last)[0])]
    marks = difference.wrong.view(torch.uint8).view(shape)
    for dim in range(1, len(shape)):
        along = marks.amax([other for other in range(len(shape)) if other != dim])
        ends = _nth_true(along, torch.tensor([0, int(along.count_nonzero()) - 1]))
        bounds.append((int(ends[0]), int(ends[1])))
    return bounds


def _nth_true(mask: torch.Tensor, ranks: torch.Tensor) -> torch.Tensor:
    """Return `mask.nonzero()[ranks]`, for ascending ranks."""
    found = torch.empty_like(ranks)  # small tensors kept between large ones would fragment the heap
    before = 0
    for part in chunks(len(mask)):
        count = int(mask[part].count_nonzero())
        first, last = torch.searchsorted(ranks, torch.tensor([before, before + count])).tolist()
        if first < last:
            indices = mask[part].nonzero().flatten()
            found[first:last] = part.start + indices[ranks[first:last] - before]
        if last == len(ranks):
            break
        before += count
    return found


def _first_runs(wrong: torch.Tensor) -> list[tuple[int, int]]:
    """Return the first and last index of each stretch of wrong values."""
    changes = [0] if wrong[0] else []  # indices whose value differs from the one before
    for part in chunks(len(wrong) - 1):
        differs = wrong[part] ^ wrong[part.start + 1 : part.stop + 1]
        if differs.count_nonzero():
            changes += (part.start + 1 + differs.nonzero().flatten()[: 2 * MAX_RUNS]).tolist()
        if len(changes) >= 2 * MAX_RUNS:
            break
    changes.append(len(wrong))
    return [(start, end - 1) for start, end in zip(changes[::2], changes[1::2])][:MAX_RUNS]


def _map(wrong: torch.Tensor, tile: int) -> tuple[int, list[str], int]:
    """Return the number of tiles, the digest's `map`, and the first lane that is wrong in any."""
    length = wrong.shape[1]
    per_row = math.ceil(length / tile)
    missing = per_row * tile - length  # the lanes that each row's last tile lacks
    tiles = (torch.nn.functional.pad(wrong, (0, missing)) if missing else wrong).view(-1, tile)
    width = min(tile, MAP_COLUMNS)
    column_of_lane = torch.arange(tile) * width // tile
    picture, first_lane = [], tile
    height = min(len(tiles), MAP_ROWS)
    starts = [math.ceil(band * len(tiles) / height) for band in range(height + 1)]
    for first, end in itertools.pairwise(starts):
        bad = torch.zeros(tile, dtype=torch.int64)
        for piece in tiles[first:end].split(max(1, CHUNK // tile)):
            bad += piece.view(torch.uint8).sum(0, dtype=torch.int32)
        every = torch.full((tile,), end - first)
        every[tile - missing :] -= end // per_row - first // per_row
        first_lane = min([first_lane, *bad.nonzero().flatten()[:1].tolist()])
        by_column = torch.zeros(2, width, dtype=torch.int64)
        by_column.index_add_(1, column_of_lane, torch.stack([bad, every]))
        picture.append("".join(map(mark, *by_column.tolist())))
    return len(tiles), picture, first_lane


def _where(wrong: torch.Tensor, count: int, tile: int, first_lane: int) -> Patterns:
    rows, length = wrong.shape
    if count >= 0.95 * wrong.numel():
        return {"everywhere": {}} if count > 1 else {}
    last_tile = (length - 1) // tile * tile
    if last_tile and wrong[:, last_tile:].count_nonzero() == count:
        return {"tail_tile": {"start": last_tile}}
    from_lane = length // tile * (tile - first_lane) + max(0, length % tile - first_lane)
    if first_lane and count > 1 and count >= _MOSTLY * rows * from_lane:
        return {"lanes_from": {"lane": first_lane}}
    return _period(wrong[:, :_MAX_COLUMNS_FOR_PERIOD])


def _period(wrong: torch.Tensor) -> Patterns:
    rows, length = wrong.shape
    count = int(wrong.count_nonzero())
    by_column = wrong.view(torch.uint8).amax(0)
    for period in _PERIODS:
        if period * 4 > length or count < 4:
            break
        padded = torch.nn.functional.pad(by_column, (0, -length % period))
        phases = padded.view(-1, period).amax(0).nonzero().flatten()
        if len(phases) < period and count >= _MOSTLY * rows * (length // period) * len(phases):
            first = phases[:8].tolist()
            return {"periodic": {"period": period, "phases": first, "of": len(phases)}}
    return {}


def _how(difference: Difference, others: set[float]) -> Patterns:
    found: Patterns = {}
    written = difference.wrong
    if difference.unwritten is not None:
        found["never_written"] = {"count": difference.unwritten_count}
        written = written ^ difference.unwritten
    count = difference.count - difference.unwritten_count
    if not count:
        return found
    at = _nth_true(written, torch.arange(0, count, count // _MAX_EXAMINED + 1))
    return found | _how_values_differ(difference, at, others)


def _how_values_differ(difference: Difference, at: torch.Tensor, others: set[float]) -> Patterns:
    got, want = difference.values_at(at)
    excess = (got - want).double()  # before the cast, which would round large integers
    got, want = got.double(), want.double()
    first = got[0].item()
    constant = bool((got == first).all())
    if constant and first in others:
        return {"other_leak": {"value": as_number(first)}}
    if not got.isfinite().all():
        return {"not_finite": {"nan": bool(got.isnan().any())}}
    if not want.isfinite().all():
        return {}
    if constant and (len(at) > 1 or first == 0) and not (want == want[0]).all():
        return {"constant": {"value": first}}
    steady = bool(excess.max() - excess.min() <= 1e-3 * excess.abs().max())
    scattered = len(at) >= 4 and not steady
    moved = _misplaced(difference, at) if scattered else {}
    if difference.dtype.is_floating_point:
        size = (excess.abs() / want.abs().clamp(min=difference.typical)).max().item()
        widespread = scattered and difference.unequal >= 0.5 * len(difference.wrong)
        if size <= _LAST_PLACES * torch.finfo(difference.dtype).eps:
            return {"rounding": {"relative": size}}
        if widespread and not moved and size <= 0.02:  # up to what tf32 or bf16 operations lose
            return {"small_error": {"relative": size}}
    found: Patterns = {}
    if steady:
        found["constant_excess"] = {"excess": excess.mean().item()}
    ratio = got / want
    is_share = ratio.isfinite().all() and ratio.max() - ratio.min() <= 0.02
    is_chance = steady and abs(excess.mean()) < MANY
    if is_share and 0 <= ratio.mean() <= 0.98 and not is_chance:
        found["fraction_lost"] = {"fraction": 1 - ratio.mean().item()}
    return found | moved


def _misplaced(difference: Difference, at: torch.Tensor) -> Patterns:
    total = len(difference.wrong)
    step = total // 4_000_000 + 1
    enough = max(16, total / 4)  # with fewer distinct values, a match says nothing of position
    if math.ceil(total / step) < enough:
        return {}
    _, want = difference.values_at(slice(None))
    values = want[::step].unique()
    if len(values) < enough:
        return {}
    got, _ = difference.values_at(at)
    nearest = values[torch.searchsorted(values, got).clamp(max=len(values) - 1)]
    if (nearest == got).double().mean() < _MOSTLY:
        return {}
    source = (want == got[0]).nonzero().flatten()
    offset = int(source[0] - at[0]) if len(source) else None
    return {"misplaced": {"index": int(at[0]), "offset": offset}}
