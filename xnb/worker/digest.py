"""A bounded description of where and how an output is wrong."""

from __future__ import annotations

import math

import torch

from xnb.records import Json
from xnb.worker.compare import Difference

MAP_ROWS, MAP_COLUMNS = 24, 64
MAX_RUNS, MAX_SAMPLES = 32, 6
_MOSTLY = 0.9  # a wrong value can equal the right one by chance


def digest(difference: Difference, tile: int | None, others: set[float]) -> Json:
    """`tile` is the cell's tile size, and `others` the `other=` values of its loads."""
    d = difference
    at = d.wrong.nonzero().flatten()
    # Tiles run along the last dimension.
    length = d.shape[-1] if len(d.shape) > 1 and d.shape[-1] > 2 else d.wrong.numel()
    tile = min(tile or 1024, length)
    starts = at[torch.cat([torch.tensor([True]), at.diff() > 1])][:MAX_RUNS]
    ends = at[torch.cat([at.diff() > 1, torch.tensor([True])])][:MAX_RUNS]
    picks = at[torch.linspace(0, len(at) - 1, min(len(at), MAX_SAMPLES), dtype=float).long()]
    return {
        "output": d.name,
        "dtype": str(d.dtype).removeprefix("torch."),
        "shape": list(d.shape),
        "count": len(at),
        "total": d.wrong.numel(),
        "rtol": d.rtol,
        "atol": d.atol,
        "tile": tile,
        "runs": torch.stack([starts, ends], 1).tolist(),
        "samples": [[i, number(d.got[i].item()), number(d.want[i].item())] for i in picks.tolist()],
        **_map(at, d.wrong.numel() // length, length, tile),
        "patterns": {**_how(d, at, others), **_where(d.wrong.view(-1, length), tile)},
    }


def number(value: float) -> float | str:
    """JSON has no NaN or infinity."""
    return value if math.isfinite(value) else str(value)


def _map(at: torch.Tensor, rows: int, length: int, tile: int) -> Json:
    """One string for each band of tiles: 0 is right, 9 all wrong, a blank no element."""
    per_row = -(-length // tile)
    tiles = rows * per_row
    height, width = min(tiles, MAP_ROWS), min(tile, MAP_COLUMNS)

    def counts(index: torch.Tensor) -> torch.Tensor:
        column = index % length
        band = (index // length * per_row + column // tile) * height // tiles
        return (band * width + column % tile * width // tile).bincount(minlength=height * width)

    total = rows * length
    step = 1 << 22
    size = sum(counts(torch.arange(i, min(i + step, total))) for i in range(0, total, step))
    marks = [
        " " if not every else "9" if bad == every else str(math.ceil(8 * bad / every))
        for bad, every in zip(counts(at).tolist(), torch.as_tensor(size).tolist())
    ]
    return {
        "tiles": tiles,
        "map": ["".join(marks[row * width : (row + 1) * width]) for row in range(height)],
    }


def _where(wrong: torch.Tensor, tile: int) -> Json:
    rows, length = wrong.shape
    by_column = wrong.sum(0)
    count = int(by_column.sum())
    if count >= 0.95 * wrong.numel():
        return {"everywhere": {}} if count > 1 else {}
    columns = by_column.nonzero().flatten()
    last_tile = (length - 1) // tile * tile
    if last_tile and columns[0] >= last_tile:
        return {"tail_tile": {"start": last_tile}}
    lane = int((columns % tile).min())
    from_lane = length // tile * (tile - lane) + max(0, length % tile - lane)
    if lane and count > 1 and count >= _MOSTLY * rows * from_lane:
        return {"lanes_from": {"lane": lane}}
    window = min(length, 1 << 20)
    columns, count = columns[columns < window], int(by_column[:window].sum())
    for period in sorted({*range(2, 65), *(2**k for k in range(7, 19))}):
        if period * 4 > window or count < 4:
            break
        phases = (columns % period).bincount().nonzero().flatten()
        if len(phases) < period and count >= _MOSTLY * rows * (window // period) * len(phases):
            return {
                "periodic": {"period": period, "phases": phases[:8].tolist(), "of": len(phases)}
            }
    return {}


def _how(d: Difference, at: torch.Tensor, others: set[float]) -> Json:
    found: Json = {}
    if d.unwritten.any():
        found["never_written"] = {"count": int(d.unwritten.sum())}
        at = at[~d.unwritten[at]]
    if not len(at):
        return found
    at = at[:: len(at) // 1_000_000 + 1]
    got, want = d.got[at].double(), d.want[at].double()
    first = got[0].item()
    if (got == first).all() and first in others:
        return found | {"other_leak": {"value": number(first)}}
    if not got.isfinite().all():
        return found | {"not_finite": {"nan": bool(got.isnan().any())}}
    if not want.isfinite().all():
        return found
    if (got == first).all() and (len(at) > 1 or first == 0) and not (want == want[0]).all():
        return found | {"constant": {"value": first}}
    excess = (d.got[at] - d.want[at]).double()
    steady = bool(excess.max() - excess.min() <= 1e-3 * excess.abs().max())
    moved = _misplaced(d, at) if len(at) >= 4 and not steady else {}
    if d.dtype.is_floating_point:
        size = (excess.abs() / want.abs().clamp(min=d.typical)).max().item()
        widespread = len(at) >= 4 and not steady and (d.got != d.want).double().mean() >= 0.5
        # Up to what a few tf32 or bf16 operations lose, if it is all over the output.
        if size <= 16 * torch.finfo(d.dtype).eps or (widespread and not moved and size <= 0.02):
            return found | {"rounding": {"relative": size}}
    if steady:
        found["constant_excess"] = {"excess": excess.mean().item()}
    ratio = got / want
    if ratio.isfinite().all() and ratio.max() - ratio.min() <= 0.02 and 0 <= ratio.mean() <= 0.98:
        found["fraction_lost"] = {"fraction": 1 - ratio.mean().item()}
    return found | moved


def _misplaced(d: Difference, at: torch.Tensor) -> Json:
    values = d.want[:: d.want.numel() // 4_000_000 + 1].unique()
    if len(values) < max(16, d.want.numel() / 4):  # a match would say nothing about position
        return {}
    nearest = values[torch.searchsorted(values, d.got[at]).clamp(max=len(values) - 1)]
    if (nearest == d.got[at]).double().mean() < _MOSTLY:
        return {}
    source = (d.want == d.got[at[0]]).nonzero().flatten()
    offset = int(source[0] - at[0]) if len(source) else None
    return {"misplaced": {"index": int(at[0]), "offset": offset}}
