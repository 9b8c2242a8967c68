"""Masked loads and stores: each dtype, each kind of `other`, and each shape of mask.

SPACE replays reported faults: loads that are merged (K1), masked too coarsely (K2) or not at all (K10).
GRIDS adds the family, in which R1 and R2 are real. Each fault has its workaround beside it.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK": [512, 1024, 2048, 4096, 8192, 16384],
    "num_warps": [4, 16],
    "form": ["two_loads", "load_once", "masked_tail", "where_tail"],
}
SIZES = [23_552, 32_768]  # the first leaves 9,216 dead lanes at BLOCK 16384, the second none
TOL = {"rtol": 0.0, "atol": 0.0}
REPLAY = ["clamped_tail"]  # a workaround for K2 that can fault a Kunlunxin card, so in no grid
RISKY = {"clamped_tail": ["kunlunxin"]}
# fmt: off
GRIDS = [
    {"form": ["two_loads", "load_once", "masked_tail", "where_tail"], "dtype": "float32"},
    {"form": ["negative_other", "negative_where"], "dtype": ["int8", "int16"],
     "BLOCK": [32, 128, 512], "num_warps": [1, 4], "n": 1008},
    {"form": ["per_lane_other", "per_lane_where"], "dtype": "int32",
     "BLOCK": [32, 128, 512], "num_warps": [1, 4], "n": 1008},
    {"form": "negative_other", "dtype": ["int32", "int64", "float16", "bfloat16", "float32"],
     "BLOCK": 512, "num_warps": 1, "n": 1008},
    {"form": "infinite_other", "dtype": ["float16", "bfloat16", "float32"],
     "BLOCK": 512, "num_warps": 1, "n": 1008},
    {"form": "tail",
     "dtype": ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
               "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"],
     "BLOCK": 512, "num_warps": 1, "n": 1008},
    {"form": ["tensor_other", "head", "holed", "rectangle", "unaligned",
              "store_tail", "store_holed", "store_rectangle"], "dtype": ["int8", "float32"],
     "BLOCK": 512, "num_warps": [1, 4], "n": 1008},
]
FULL = [
    {"form": ["two_loads", "load_once", "masked_tail", "where_tail"], "dtype": "float32"},
    {"form": ["negative_other", "negative_where"],
     "dtype": ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"],
     "BLOCK": [32, 128, 512], "num_warps": [1, 4], "n": [1001, 1008]},
    {"form": ["per_lane_other", "per_lane_where"], "dtype": ["int32", "int64", "float32"],
     "BLOCK": [32, 128, 512], "num_warps": [1, 4], "n": [1001, 1008]},
    {"form": "infinite_other", "dtype": ["float16", "bfloat16", "float32", "float64"],
     "BLOCK": [64, 2048], "num_warps": [1, 8], "n": 5008},
    {"form": ["tail", "store_tail"],
     "dtype": ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
               "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"],
     "BLOCK": [64, 2048], "num_warps": [1, 8], "n": 5008},
    {"form": ["tensor_other", "head", "holed", "rectangle", "unaligned", "store_holed",
              "store_rectangle"], "dtype": ["int8", "int16", "int64", "float16", "float32"],
     "BLOCK": [64, 2048], "num_warps": [1, 8], "n": 5008},
]
CHECKUP = [
    {"form": ["two_loads", "load_once", "masked_tail", "where_tail"], "dtype": "float32",
     "BLOCK": [1024, 2048], "num_warps": 4, "n": 5008},
    {"form": ["negative_other", "negative_where"], "dtype": "int8",
     "BLOCK": 512, "num_warps": 4, "n": 1008},
    {"form": ["per_lane_other", "per_lane_where"], "dtype": "int32",
     "BLOCK": 512, "num_warps": 4, "n": 1008},
]
COVERS = {
    "two loads of one address": {"form": "two_loads", "needs": "n % BLOCK != 0"},
    "the tail of a wide tile": {"form": "masked_tail", "needs": "BLOCK > 1024 and n % BLOCK != 0"},
    "each dtype": {"form": "tail", "dtype": [
        "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
        "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]},
    "a negative other": {"form": "negative_other"},
    "an infinite other": {"form": "infinite_other"},
    "a tensor as other": {"form": ["per_lane_other", "tensor_other"]},
    "head, tail, holed and 2D masks": {"form": ["head", "tail", "holed", "rectangle"]},
    "unaligned addresses": {"form": "unaligned"},
    "masked stores": {"form": ["store_tail", "store_holed", "store_rectangle"]},
    "masks from data or loops, and descriptors, which the probes masks and descriptors have": None,
}
# fmt: on
FAULTS = [
    {
        "id": "K1",
        "title": "two masked loads are merged",
        "workaround": "load once, then tl.where",
        "where": {"form": "two_loads"},
        "control": {"form": "load_once"},
        "signs": ["other_leak"],
        "needs": "n % BLOCK != 0",
        "injection": "merge-masked-loads",
    },
    {
        "id": "K2",
        "title": "the tail mask counts elements twice",
        "workaround": "apply the mask again, with tl.where",
        "where": {"form": "masked_tail"},
        "control": {"form": "where_tail"},
        "signs": ["counted_twice"],
        "needs": "BLOCK > 1024 and n % BLOCK != 0",
        "injection": "coarse-tail-mask",
    },
    {
        "id": "K10",
        "title": "a load's mask is ignored",
        "workaround": "apply the mask again, with tl.where",
        "where": {"form": "masked_tail"},
        "control": {"form": "where_tail"},
        "signs": ["read_behind"],
        "needs": "n % BLOCK != 0",
        "injection": "ignore-load-mask",
    },
    {
        "id": "R1",
        "title": "a negative other of int8 or int16 becomes -1",
        "workaround": "load with other=0, then tl.where",
        "where": {"form": "negative_other", "dtype": ["int8", "int16"]},
        "control": {"form": "negative_where"},
        "signs": ["became_minus_1"],
        "needs": "BLOCK / num_warps > 32 and n % 16 == 0",
    },
    {
        "id": "R2",
        "title": "a per-lane other is taken for one value",
        "workaround": "load with other=0, then tl.where",
        "where": {"form": "per_lane_other"},
        "control": {"form": "per_lane_where"},
        "signs": ["took_a_neighbours"],
        "needs": "BLOCK / num_warps > 32 and BLOCK <= n",
    },
]


@triton.jit
def two_loads(src, lows, highs, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for_min = tl.load(src + at, mask=at < n, other=float("inf"))
    for_max = tl.load(src + at, mask=at < n, other=-float("inf"))
    tl.store(lows + tl.program_id(0), tl.min(for_min, 0))
    tl.store(highs + tl.program_id(0), tl.max(for_max, 0))


@triton.jit
def load_once(src, lows, highs, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(lows + tl.program_id(0), tl.min(tl.where(at < n, values, float("inf")), 0))
    tl.store(highs + tl.program_id(0), tl.max(tl.where(at < n, values, -float("inf")), 0))


@triton.jit
def masked_tail(src, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(src + at, mask=at < n, other=0.0)
    tl.store(counts + tl.program_id(0), tl.sum(values.to(tl.int32), 0))


@triton.jit
def where_tail(src, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.where(at < n, tl.load(src + at, mask=at < n, other=0.0), 0.0)
    tl.store(counts + tl.program_id(0), tl.sum(values.to(tl.int32), 0))


@triton.jit
def clamped_tail(src, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.where(at < n, tl.load(src + tl.minimum(at, n - 1)), 0.0)
    tl.store(counts + tl.program_id(0), tl.sum(values.to(tl.int32), 0))


@triton.jit
def pad(src, dst, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask=at < n, other=OTHER))


@triton.jit
def pad_by_where(src, dst, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.where(at < n, tl.load(src + at, mask=at < n, other=0), OTHER))


@triton.jit
def per_lane_other(src, others, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.full((BLOCK,), 0, tl.int32) + tl.program_id(0)  # one address and mask for all lanes
    value = tl.load(src + tile, mask=tile < n // BLOCK, other=tl.load(others + at))
    tl.store(dst + at, value + 1)


@triton.jit
def per_lane_where(src, others, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.full((BLOCK,), 0, tl.int32) + tl.program_id(0)
    value = tl.load(src + tile, mask=tile < n // BLOCK, other=0)
    tl.store(dst + at, tl.where(at < n // BLOCK * BLOCK, value, tl.load(others + at)) + 1)


@triton.jit
def tensor_other(src, others, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask=at < n, other=tl.load(others + at)))


@triton.jit
def head(src, dst, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask=at >= n, other=OTHER))


@triton.jit
def holed(src, dst, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at, mask=(at < n) & (at % 3 != 1), other=OTHER))


@triton.jit
def rectangle(src, dst, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * (BLOCK // 32) + tl.arange(0, BLOCK // 32)[:, None]
    column = tl.arange(0, 32)[None, :]
    at = row * 32 + column
    tl.store(dst + at, tl.load(src + at, mask=(row < n // 32) & (column < 20), other=OTHER))


@triton.jit
def store_tail(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at), mask=at < n)


@triton.jit
def store_holed(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at), mask=(at < n) & (at % 3 != 1))


@triton.jit
def store_rectangle(src, dst, n, BLOCK: tl.constexpr):
    row = tl.program_id(0) * (BLOCK // 32) + tl.arange(0, BLOCK // 32)[:, None]
    column = tl.arange(0, 32)[None, :]
    at = row * 32 + column
    tl.store(dst + at, tl.load(src + at), mask=(row < n // 32) & (column < 20))


EXTREMES = {"two_loads": two_loads, "load_once": load_once}
COUNTS = {"masked_tail": masked_tail, "where_tail": where_tail, "clamped_tail": clamped_tail}
LOADS = {  # each with its `other`
    "tail": (pad, 8),
    "unaligned": (pad, 8),
    "negative_other": (pad, -2),
    "negative_where": (pad_by_where, -2),
    "infinite_other": (pad, -float("inf")),
    "head": (head, 8),
    "holed": (holed, 8),
    "rectangle": (rectangle, 8),
}
TENSOR_OTHERS = {
    "per_lane_other": per_lane_other,
    "per_lane_where": per_lane_where,
    "tensor_other": tensor_other,
}
STORES = {"store_tail": store_tail, "store_holed": store_holed, "store_rectangle": store_rectangle}


def make_inputs(n, device, form, BLOCK, dtype="float32"):
    forms = [*EXTREMES, *COUNTS, *LOADS, *TENSOR_OTHERS, *STORES]
    if form not in forms:
        raise ValueError(f"form is one of {forms}")
    if form not in EXTREMES | COUNTS:
        return inputs_to_copy(n, device, form, BLOCK, dtype)
    if dtype != "float32":
        raise ValueError(f"{form} is for float32")
    # As a whole number each element is 1, and what lies behind them is -1.
    backing = torch.cat([1 + 0.9 * torch.rand(n), torch.full((1 << 16,), -1.0)]).to(device)
    return {"src": backing[:n], "form": form}


def inputs_to_copy(n, device, form, BLOCK, dtype):
    kind = getattr(torch, dtype, None)
    if not isinstance(kind, torch.dtype) or kind.is_complex:
        raise ValueError(f"this torch has no real dtype {dtype}")
    if form in LOADS and LOADS[form][1] < 0 and not kind.is_signed:
        raise ValueError(f"{dtype} has no negative other")
    if form == "infinite_other" and not (kind.is_floating_point and kind.itemsize > 1):
        raise ValueError(f"{form} is for floats of 16 bits or more")
    if form.startswith("per_lane") and dtype not in ("int32", "int64", "float32"):
        raise ValueError(f"{form} is for int32, int64 and float32, which can number the lanes")
    if form.endswith("rectangle") and BLOCK < 32:
        raise ValueError("a row of the rectangle has 32 lanes")
    # Data fills the dead lanes too, and a whole dead tile. Every dtype holds 1 to 8 exactly.
    at = torch.arange((triton.cdiv(n, BLOCK) + 1) * BLOCK + 1)
    values = at % 3 == 0 if dtype == "bool" else 1 + at % 7
    others = 100 + at % 4096 if form.startswith("per_lane") else 8 + 2 * (at % 3)
    try:
        src, others = values.to(kind).to(device), others.to(kind).to(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"torch has no {dtype} on this device: {error}") from None
    if src.dtype != kind:
        raise ValueError(f"on this device, torch turns {dtype} into {src.dtype}")
    src = src[1:] if form == "unaligned" else src[:-1]
    n -= form == "unaligned" and n > 0
    return {"src": src, "others": others[:-1], "form": form, "n": n, "BLOCK": BLOCK}


def launch(inputs, BLOCK, **options):
    src, form = inputs["src"], inputs["form"]
    n, tiles = len(src), triton.cdiv(len(src), BLOCK)
    if form in EXTREMES:
        lows, highs = src.new_empty(tiles), src.new_empty(tiles)
        EXTREMES[form][(tiles,)](src, lows, highs, n, BLOCK, **options)
        return {"min": lows.cpu().min(), "max": highs.cpu().max()}
    if form in COUNTS:
        counts = src.new_empty(tiles, dtype=torch.int32)
        COUNTS[form][(tiles,)](src, counts, n, BLOCK, **options)
        count, dead = counts.cpu().sum(), tiles * BLOCK - n
        read_behind = dead if int(count) == n - dead else 0
        metrics = {"counted_twice": max(0, int(count) - n), "read_behind": read_behind}
        return {"count": count, "metrics": metrics}
    dst = torch.zeros(n).to(src.dtype).to(src.device)
    if form in STORES:
        STORES[form][(tiles,)](src, dst, inputs["n"], BLOCK, **options)
    elif form in TENSOR_OTHERS:
        TENSOR_OTHERS[form][(tiles,)](src, inputs["others"], dst, inputs["n"], BLOCK, **options)
    else:
        kernel, other = LOADS[form]
        other = float(other) if src.is_floating_point() else other
        other = True if src.dtype == torch.bool else other
        kernel[(tiles,)](src, dst, inputs["n"], other, BLOCK, **options)
    return {"dst": dst, "metrics": signs(inputs, dst)}


def signs(inputs, dst):
    """How many values are wrong, if all are wrong in the way of R1 or of R2."""
    if inputs["form"] not in ("negative_other", "per_lane_other"):
        return {}
    got, want = dst.cpu().float(), reference(inputs)["dst"].float()
    got, want = got[got != want], want[got != want]
    if inputs["form"] == "negative_other":
        return {"became_minus_1": len(got) * bool(((got == -1) & (want == -2)).all())}
    return {"took_a_neighbours": len(got) * bool((((got - want).abs() < 16) & (want > 100)).all())}


def reference(inputs):
    src, form = inputs["src"], inputs["form"]
    if form in EXTREMES:
        return {"min": src.min(), "max": src.max()}
    if form in COUNTS:
        return {"count": src.count_nonzero()}
    n, at, values = inputs["n"], torch.arange(len(src)), src.cpu().float()
    other = inputs["others"].cpu().float() if form in TENSOR_OTHERS else 0
    other, live = LOADS[form][1] if form in LOADS else other, at < n
    if form == "head":
        live = at >= n
    elif form.endswith("holed"):
        live &= at % 3 != 1
    elif form.endswith("rectangle"):
        live = (at // 32 < n // 32) & (at % 32 < 20)
    elif form.startswith("per_lane"):
        tile = at // inputs["BLOCK"]
        live, values, other = tile < n // inputs["BLOCK"], values[tile] + 1, other + 1
    return {"dst": torch.where(live, values, other).to(src.dtype)}
