"""Reductions and scans: along each axis, after a change of shape, in loops and in narrow dtypes.

SPACE replays a reported fault, the lanes that tl.sum loses (K3). It sums ones, so the answer is
exact and its shortfall is the number of lanes lost. If a tile is wrong, the same kernel then sums
ones in chosen lanes, to see how often each is counted.

GRIDS adds the family, in which R3, R4 and R5 are real. Its tiles are `rows` by BLOCK, and hold
whole numbers so small that a sum is exact in any order.
"""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [2**k for k in range(10, 17)], "num_warps": [8, 32]}
SIZES = [1_000, 100_000, 1_000_000]
TOL = {"rtol": 0.0, "atol": 0.0}
REPLAY = ["ones", "int32", "float32"]
# Scans are kept small: intel-cpu's runtime can hang on one of 8 by 32 in a single warp.
# fmt: off
GRIDS = [
    {"form": "ones", "op": "sum", "along": 0, "dtype": "int32", "rows": 1},
    {"form": ["reshape", "loaded_in_shape"], "op": "sum", "along": 0, "dtype": "int32", "rows": 4,
     "BLOCK": [32, 64, 128], "num_warps": [1, 8], "n": 1024},
    {"form": ["running_sum", "running_tile"], "op": "sum", "along": 1, "dtype": "float32", "rows": 1,
     "BLOCK": [32, 64, 128], "num_warps": [1, 8], "n": 1024},
    {"form": ["scan_then_broadcast", "broadcast_then_scan"], "op": "cumsum", "along": 0,
     "dtype": "float32", "rows": 4, "BLOCK": [8, 32], "num_warps": [1, 8], "n": 1024},
    {"form": ["2d", "transpose", "broadcast", "loop"], "op": "sum", "along": [0, 1], "dtype": "int32",
     "rows": 4, "BLOCK": 64, "num_warps": [1, 8], "n": 1024},
    {"form": ["3d", "join"], "op": "sum", "along": [0, 1, 2], "dtype": "int32", "rows": 4,
     "BLOCK": 64, "num_warps": [1, 8], "n": 1024},
    {"form": "2d", "op": ["min", "max", "argmax", "cumsum"], "along": [0, 1], "dtype": "int32",
     "rows": 4, "BLOCK": 64, "num_warps": [1, 8], "n": 1024},
    {"form": "2d", "op": ["sum", "max"], "along": 1,
     "dtype": ["int8", "uint8", "int16", "float16", "bfloat16"], "rows": 4,
     "BLOCK": 64, "num_warps": [1, 8], "n": 1024},
]
FULL = [
    {"form": "ones", "op": "sum", "along": 0, "dtype": ["int32", "float32"], "rows": 1},
    {"form": ["reshape", "loaded_in_shape"], "op": ["sum", "max"], "along": [0, 1], "dtype": "int32",
     "rows": [2, 4, 8], "BLOCK": [32, 64, 128], "num_warps": [1, 8], "n": 1024},
    {"form": ["running_sum", "running_tile"], "op": "sum", "along": 1, "dtype": ["int32", "float32"],
     "rows": [1, 4], "BLOCK": [32, 64, 128], "num_warps": [1, 8], "n": 1024},
    {"form": ["scan_then_broadcast", "broadcast_then_scan"], "op": "cumsum", "along": 0,
     "dtype": "float32", "rows": [4, 8], "BLOCK": [8, 32], "num_warps": [2, 4, 8], "n": 1024},
    {"form": ["2d", "transpose", "broadcast"], "op": ["sum", "min", "max", "argmin", "argmax", "cumsum"],
     "along": [0, 1], "dtype": "float32", "rows": 16, "BLOCK": [8, 128], "num_warps": [1, 8], "n": 1024},
    {"form": ["3d", "join"], "op": ["sum", "argmax", "cumsum"], "along": [0, 1, 2], "dtype": "int32",
     "rows": 4, "BLOCK": [8, 128], "num_warps": [1, 8], "n": 1024},
    {"form": "loop", "op": "sum", "along": [0, 1], "dtype": ["int32", "float32"], "rows": [1, 16],
     "BLOCK": [8, 128], "num_warps": [1, 8], "n": 1024},
    {"form": "2d", "op": ["sum", "max", "argmax", "cumsum"], "along": [0, 1],
     "dtype": ["int8", "uint8", "int16", "float16", "bfloat16"], "rows": 4,
     "BLOCK": 64, "num_warps": [1, 8], "n": 1024},
]
CHECKUP = [
    {"form": "ones", "op": "sum", "along": 0, "dtype": "int32", "rows": 1,
     "BLOCK": [1024, 8192, 32768], "num_warps": 32, "n": 65_536},
    {"form": ["reshape", "loaded_in_shape"], "op": "sum", "along": 0, "dtype": "int32", "rows": 4,
     "BLOCK": 64, "num_warps": 8, "n": 1024},
    {"form": ["running_sum", "running_tile"], "op": "sum", "along": 1, "dtype": "float32", "rows": 1,
     "BLOCK": 128, "num_warps": 1, "n": 1024},
    {"form": ["scan_then_broadcast", "broadcast_then_scan"], "op": "cumsum", "along": 0,
     "dtype": "float32", "rows": 4, "BLOCK": 32, "num_warps": 1, "n": 1024},
]
COVERS = {
    "wide 1D sums": {"form": "ones", "needs": "BLOCK > 8192 and n > 8192"},
    "2D tiles along each axis": {"form": "2d", "op": "sum", "along": [0, 1]},
    "3D tiles along each axis": {"form": "3d", "along": [0, 1, 2]},
    "after a reshape": {"form": "reshape"},
    "after a transpose, join or broadcast": {"form": ["transpose", "join", "broadcast"]},
    "in loops": {"form": ["loop", "running_sum"]},
    "min, max and argmax": {"op": ["min", "max", "argmax"]},
    "scans": {"form": ["2d", "scan_then_broadcast"], "op": "cumsum"},
    "narrow dtypes": {"dtype": ["int8", "uint8", "int16", "float16", "bfloat16"]},
    "16-bit sums with a tail, which the probe tail-sums has": None,
    "combiners of your own, sorts, NaN and rounding": None,
}
# fmt: on
FAULTS = [
    {
        "id": "K3",
        "title": "tl.sum loses lanes",
        "workaround": "cap BLOCK at 8192",
        "where": {"form": "ones"},
        "signs": ["lost_lanes"],
        "needs": "BLOCK > 8192 and n > 8192",
        "injection": "drop-sum-lanes",
    },
    {
        "id": "R3",
        "title": "a reduction of a reshaped tile is wrong at some num_warps",
        "workaround": "load the tile in its final shape",
        "where": {"form": "reshape"},
        "control": {"form": "loaded_in_shape"},
        "signs": ["wrong", "flaky"],
        "needs": "(op, rows, along, num_warps) == ('sum', 4, 0, 8) and BLOCK in (64, 128)",
    },
    {
        "id": "R4",
        "title": "a sum in a loop is moved out of it",
        "workaround": "add up tiles, and sum the total",
        "where": {"form": "running_sum"},
        "control": {"form": "running_tile"},
        "signs": ["stayed_at_0"],
        "needs": "rows == 1 and BLOCK / num_warps > 32",
    },
    {
        "id": "R5",
        "title": "a broadcast scan aborts the compiler or is wrong",
        "workaround": "broadcast first, then scan",
        "where": {"form": "scan_then_broadcast"},
        "control": {"form": "broadcast_then_scan"},
        "signs": ["wrong", "flaky", "compiler_assertion"],
        "needs": "rows > 1 and (BLOCK == 8 or BLOCK == 32 and num_warps == 1)",
    },
]


@triton.jit
def tile_sums(src, sums, n, src_step, lane_step, BLOCK: tl.constexpr):
    tile, lane = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(src + tile * src_step + lane, mask=tile * lane_step + lane < n, other=0)
    tl.store(sums + tile, tl.sum(values, 0))


@triton.jit
def offsets(tile, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return (tile * ROWS + tl.arange(0, ROWS)[:, None]) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def offsets_3d(tile, LAYERS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    layer = tile * LAYERS + tl.arange(0, LAYERS)[:, None, None]
    row, column = tl.arange(0, ROWS)[None, :, None], tl.arange(0, COLUMNS)[None, None, :]
    return (layer * ROWS + row) * COLUMNS + column


@triton.jit
def store_reduced(dst, tile, OP: tl.constexpr, ALONG: tl.constexpr):
    if OP == "sum":
        out = tl.sum(tile, ALONG)
    elif OP == "min":
        out = tl.min(tile, ALONG)
    elif OP == "max":
        out = tl.max(tile, ALONG)
    elif OP == "argmin":
        out = tl.argmin(tile, ALONG)
    elif OP == "argmax":
        out = tl.argmax(tile, ALONG)
    else:
        out = tl.cumsum(tile, ALONG)
    if len(out.shape) == 1:
        at = tl.program_id(0) * out.shape[0] + tl.arange(0, out.shape[0])
    elif len(out.shape) == 2:
        at = offsets(tl.program_id(0), out.shape[0], out.shape[1])
    else:
        at = offsets_3d(tl.program_id(0), out.shape[0], out.shape[1], out.shape[2])
    tl.store(dst + at, out)


@triton.jit
def plain(src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr):
    store_reduced(dst, tl.load(src + offsets(tl.program_id(0), ROWS, BLOCK)), OP, ALONG)


@triton.jit
def cube(src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr):
    store_reduced(dst, tl.load(src + offsets_3d(tl.program_id(0), 2, ROWS, BLOCK)), OP, ALONG)


@triton.jit
def transposed(
    src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr
):
    store_reduced(dst, tl.trans(tl.load(src + offsets(tl.program_id(0), ROWS, BLOCK))), OP, ALONG)


@triton.jit
def joined(
    src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr
):
    at = offsets(2 * tl.program_id(0), ROWS, BLOCK)
    store_reduced(dst, tl.join(tl.load(src + at), tl.load(src + at + ROWS * BLOCK)), OP, ALONG)


@triton.jit
def spread(
    src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr
):
    row = tl.load(src + tl.program_id(0) * ROWS * BLOCK + tl.arange(0, BLOCK))
    store_reduced(dst, tl.broadcast_to(row[None, :], (ROWS, BLOCK)), OP, ALONG)


@triton.jit
def reshaped(
    src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr
):
    at = tl.arange(0, ROWS)[:, None] + tl.arange(0, BLOCK)[None, :] * ROWS
    tile = tl.load(src + tl.program_id(0) * ROWS * BLOCK + at)
    store_reduced(dst, tl.reshape(tile, (BLOCK, ROWS)), OP, ALONG)


@triton.jit
def loaded_in_shape(
    src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr, OP: tl.constexpr, ALONG: tl.constexpr
):
    lane = offsets(0, BLOCK, ROWS)
    at = lane // BLOCK + lane % BLOCK * ROWS
    store_reduced(dst, tl.load(src + tl.program_id(0) * ROWS * BLOCK + at), OP, ALONG)


@triton.jit
def loop(src, dst, tiles, ROWS: tl.constexpr, BLOCK: tl.constexpr, ALONG: tl.constexpr):
    KEPT: tl.constexpr = ROWS if ALONG == 1 else BLOCK
    total = tl.zeros((KEPT,), src.dtype.element_ty)
    for tile in range(tiles):
        total += tl.sum(tl.load(src + offsets(tile, ROWS, BLOCK)), ALONG)
    tl.store(dst + tl.arange(0, KEPT), total)


@triton.jit
def running_sum(src, dst, tiles, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros((ROWS,), src.dtype.element_ty)
    for tile in range(tiles):
        tl.store(dst + tile * ROWS + tl.arange(0, ROWS), total)
        total += tl.sum(tl.load(src + offsets(tile, ROWS, BLOCK)), 1)
    tl.store(dst + tiles * ROWS + tl.arange(0, ROWS), total)


@triton.jit
def running_tile(src, dst, tiles, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros((ROWS, BLOCK), src.dtype.element_ty)
    for tile in range(tiles):
        tl.store(dst + tile * ROWS + tl.arange(0, ROWS), tl.sum(total, 1))
        total += tl.load(src + offsets(tile, ROWS, BLOCK))
    tl.store(dst + tiles * ROWS + tl.arange(0, ROWS), tl.sum(total, 1))


@triton.jit
def scan_then_broadcast(src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at = offsets(tl.program_id(0), ROWS, BLOCK)
    rank = tl.cumsum(tl.full((ROWS, 1), 1, src.dtype.element_ty), 0)
    tl.store(dst + at, rank * tl.load(src + at))


@triton.jit
def broadcast_then_scan(src, dst, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at = offsets(tl.program_id(0), ROWS, BLOCK)
    rank = tl.cumsum(tl.full((ROWS, BLOCK), 1, src.dtype.element_ty), 0)
    tl.store(dst + at, rank * tl.load(src + at))


SHAPED = {
    "2d": plain,
    "3d": cube,
    "transpose": transposed,
    "join": joined,
    "broadcast": spread,
    "reshape": reshaped,
    "loaded_in_shape": loaded_in_shape,
}
RUNNING = {"running_sum": running_sum, "running_tile": running_tile}
RANKED = {"scan_then_broadcast": scan_then_broadcast, "broadcast_then_scan": broadcast_then_scan}
OPS = {
    "sum": torch.sum,
    "min": torch.amin,
    "max": torch.amax,
    "argmin": torch.argmin,  # of equal values, both torch and Triton take the first
    "argmax": torch.argmax,
    "cumsum": torch.cumsum,
}
EXACT_UP_TO = {"int8": 127, "uint8": 255, "int16": 2**15 - 1, "float16": 2048, "bfloat16": 256}
WIDE = ("int32", "float32")


def make_inputs(n, device, BLOCK, dtype="int32", form="ones", op="sum", along=0, rows=1):
    if form != "ones":
        return family_inputs(n, device, BLOCK, dtype, form, op, along, rows)
    if (op, along, rows) != ("sum", 0, 1):
        raise ValueError("the form ones is a 1D sum. For op, along or rows, choose another form")
    if dtype not in WIDE or not 16 <= BLOCK <= 2**20:
        raise ValueError("sums are exact for int32 and float32, with BLOCK from 16 to 2**20")
    src = torch.ones(n, dtype=getattr(torch, dtype)).to(device)
    return {"src": src, "BLOCK": BLOCK, "form": form}


def family_inputs(n, device, BLOCK, dtype, form, op, along, rows):
    if form in SHAPED:
        takes = OPS, range(3 if form in ("3d", "join") else 2), (*WIDE, *EXACT_UP_TO)
    elif form in RANKED:
        takes = ["cumsum"], [0], WIDE
    elif form in RUNNING or form == "loop":
        takes = ["sum"], [1] if form in RUNNING else [0, 1], WIDE
    else:
        raise ValueError(f"form is one of {['ones', *SHAPED, 'loop', *RUNNING, *RANKED]}")
    for name, value, values in zip(("op", "along", "dtype"), (op, along, dtype), takes):
        if value not in values:
            raise ValueError(f"for the form {form}, {name} is one of {list(values)}")
    if not all(1 <= side <= 8192 and side & (side - 1) == 0 for side in (rows, BLOCK)):
        raise ValueError("rows and BLOCK are powers of two, up to 8192. The form ones sums more")
    tiles = 2 * max(1, triton.cdiv(n, 2 * rows * BLOCK))
    terms = max(rows, BLOCK, 2) * (1 if form in SHAPED else tiles)
    most = min(100, EXACT_UP_TO.get(dtype, 2**24) // terms) if op.endswith("sum") else 100
    if not most:
        raise ValueError(f"a sum of {terms} values would not be exact in {dtype}")
    src = torch.randint(0 if dtype == "uint8" else -most, most + 1, (tiles, rows, BLOCK))
    src = src.to(getattr(torch, dtype)).to(device)
    return {"src": src, "form": form, "op": op, "along": along}


def times_counted(src, live, BLOCK, options):
    """For each lane of a tile with `live` elements.

    One launch sums 16 tiles, each with ones in one part of a range. A part whose lanes
    cannot all have been counted equally often is split again.
    """
    times, ranges = torch.zeros(BLOCK, dtype=torch.int64), [(0, BLOCK)]
    while ranges:
        first, size = ranges.pop()
        width = max(1, size // 16)
        starts = range(first, first + size, width)
        ones, sums = torch.zeros(16, BLOCK, dtype=src.dtype), src.new_empty(16)
        for tile, start in enumerate(starts):
            ones[tile, start : start + width] = 1
        tile_sums[(16,)](ones.to(src.device), sums, live, BLOCK, 0, BLOCK, **options)
        for start, count in zip(starts, sums.cpu().long().tolist()):
            lanes = min(max(live - start, 0), width) or width
            if count % lanes == 0 or not 0 <= count <= BLOCK * width:  # or it is garbage
                times[start : start + lanes] = count // lanes
            else:
                ranges.append((start, width))
    return times


def sum_ones(inputs, options):
    src, BLOCK = inputs["src"], inputs["BLOCK"]
    n, tiles = len(src), triton.cdiv(len(src), BLOCK)
    sums = src.new_empty(tiles)
    tile_sums[(tiles,)](src, sums, n, BLOCK, BLOCK, BLOCK, **options)
    sums, live = sums.cpu().long(), (n - BLOCK * torch.arange(tiles)).clamp(max=BLOCK)
    miscount = torch.zeros(BLOCK, dtype=torch.int64)  # -1 for a lost lane, +1 for a doubled one
    if (sums != live).any():
        size = int(live[sums != live][0])
        miscount = times_counted(src, size, BLOCK, options) - (torch.arange(BLOCK) < size).long()
    metrics = {
        "lost_lanes": (live - sums).clamp(min=0).sum(),
        "counted_twice": (sums - live).clamp(min=0).sum(),
    }
    return {"total": sums.sum(), "lane_miscount": miscount, "metrics": metrics}


def launch(inputs, **options):
    src, form = inputs["src"], inputs["form"]
    if form == "ones":
        return sum_ones(inputs, options)
    want, (tiles, rows, BLOCK) = reference(inputs)["dst"], src.shape
    dst, metrics = src.new_empty(want.shape, dtype=want.dtype), {}
    if form in SHAPED:
        SHAPED[form][(len(dst),)](src, dst, rows, BLOCK, inputs["op"], inputs["along"], **options)
    elif form in RANKED:
        RANKED[form][(tiles,)](src, dst, rows, BLOCK, **options)
    elif form == "loop":
        loop[(1,)](src, dst, tiles, rows, BLOCK, inputs["along"], **options)
    else:
        RUNNING[form][(1,)](src, dst, tiles, rows, BLOCK, **options)
        inside = dst.cpu()[:-1]
        metrics["stayed_at_0"] = 0 if inside.any() else want[:-1].count_nonzero()
    return {"dst": dst, "metrics": metrics}


def reference(inputs):
    src, form = inputs["src"], inputs["form"]
    if form == "ones":
        zeros = torch.zeros(inputs["BLOCK"], dtype=torch.int64)
        return {"total": torch.tensor(len(src)), "lane_miscount": zeros}
    x, rows = src.cpu().long(), src.shape[1]
    if form in RANKED:
        out = x * torch.arange(1, rows + 1)[:, None]
    elif form in RUNNING:
        out = torch.cat([x.new_zeros(1, rows), x.sum(2).cumsum(0)])
    elif form == "loop":
        out = x.sum((0, 1 + inputs["along"]))
    else:
        out = OPS[inputs["op"]](in_shape(x, form), 1 + inputs["along"])
    return {"dst": out.to(torch.int32 if "arg" in inputs["op"] else src.dtype).contiguous()}


def in_shape(x, form):
    """The tiles as the kernel reduces them."""
    tiles, rows, BLOCK = x.shape
    if form == "3d":
        return x.reshape(-1, 2, rows, BLOCK)
    if form == "join":
        return torch.stack([x[0::2], x[1::2]], -1)
    if form == "transpose":
        return x.transpose(1, 2)
    if form == "broadcast":
        return x[:, :1].expand(x.shape)
    if form in ("reshape", "loaded_in_shape"):
        return x.reshape(tiles, BLOCK, rows).transpose(1, 2).reshape(tiles, BLOCK, rows)
    return x
