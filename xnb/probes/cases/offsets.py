"""Index arithmetic: quotients, remainders and falling offsets.

xnb's hunts found R6 to R8, and the other forms follow faults that were reported in 2026. A form
that ends in _hidden is the workaround of the one before it: it adds a zero that is loaded.
"""

import torch
import triton
import triton.language as tl

SPACE = {"form": ["quotient", "quotient_hidden"], "BLOCK": [64, 4096], "num_warps": [1, 8]}
SIZES = [20_000]
TOL = {"rtol": 0.0, "atol": 0.0}
# fmt: off
GRIDS = {"form": ["quotient", "quotient_hidden", "remainder", "remainder_hidden",
                  "wrapped_gather", "row_gaps", "falling", "windows"]}
CHECKUP = {"form": ["quotient", "quotient_hidden", "remainder", "remainder_hidden", "falling",
                    "windows"], "BLOCK": 128, "num_warps": 1}
# fmt: on
RISKY = {"falling": (), "windows": ()}  # on NVIDIA their fault ends only the process
COVERS = {
    "quotients and remainders of negative offsets": {"form": ["quotient", "remainder"]},
    "a gather whose index wraps round": {"form": "wrapped_gather"},
    "rows with gaps, by % and //": {"form": "row_gaps"},
    "offsets that only look aligned": {"form": ["falling", "windows"]},
}
FAULTS = [
    {
        "id": "R6",
        "title": "a remainder is taken to be aligned",
        "where": {"form": "windows"},
        "signs": ["misaligned_address"],
        "targets": ["live"],
        "needs": "BLOCK / num_warps > 32",
    },
    {
        "id": "R7",
        "title": "a quotient of offsets that start below zero is wrong",
        "workaround": "add a zero that the compiler cannot see through",
        "where": {"form": "quotient"},
        "control": {"form": "quotient_hidden"},
        "signs": ["wrong"],
        "needs": "BLOCK / num_warps > 32",
    },
    {
        "id": "R8",
        "title": "a load at a remainder of such offsets reads the wrong elements",
        "workaround": "add a zero that the compiler cannot see through",
        "where": {"form": "remainder"},
        "control": {"form": "remainder_hidden"},
        "signs": ["wrong"],
        "needs": "BLOCK / num_warps > 32",
    },
]


@triton.jit
def quotient(src, dst, n, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    tl.store(dst + lane, ((lane - 32) // 16).to(tl.float16))


@triton.jit
def quotient_hidden(src, dst, n, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    zero = tl.load(src + lane).to(tl.int32) >> 12
    tl.store(dst + lane, ((lane - 32 + zero) // 16).to(tl.float16))


@triton.jit
def at_remainder(src, dst, n, BLOCK: tl.constexpr):
    row, column = tl.arange(0, 2)[:, None], tl.arange(0, BLOCK // 2)[None, :]
    values = tl.load(src + (((row - 32) % 16 + 16) + column * 2))
    tl.store(dst + row * (BLOCK // 2) + column, values)


@triton.jit
def remainder_hidden(src, dst, n, BLOCK: tl.constexpr):
    row, column = tl.arange(0, 2)[:, None], tl.arange(0, BLOCK // 2)[None, :]
    zero = tl.load(src + row).to(tl.int32) >> 12
    values = tl.load(src + (((row - 32 + zero) % 16 + 16) + column * 2))
    tl.store(dst + row * (BLOCK // 2) + column, values)


@triton.jit
def wrapped_gather(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at % 9_000 // 3, mask=at < n, other=0.0))


@triton.jit
def row_gaps(src, dst, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dst + at, tl.load(src + at % 32 + at // 32 * 96, mask=at < n, other=0.0))


@triton.jit
def falling(src, dst, n, BLOCK: tl.constexpr):
    row, column = tl.arange(0, BLOCK // 16)[:, None], tl.arange(0, 16)
    at = row + (BLOCK - column)[None, :]
    values = tl.load(src + at, mask=(column < n)[None, :], other=at.to(tl.float16))
    tl.store(dst + row * 16 + column[None, :], values)


@triton.jit
def windows(src, dst, n, BLOCK: tl.constexpr):
    row, column = tl.arange(0, 32), tl.arange(0, BLOCK // 32)[None, :]
    first = row % (4 << (row // 16))
    tl.store(dst + row[:, None] * (BLOCK // 32) + column, tl.load(src + (first[:, None] + column)))


KERNELS = {
    "quotient": quotient,
    "quotient_hidden": quotient_hidden,
    "remainder": at_remainder,  # a kernel named as a function of libm aborts Intel's compiler
    "remainder_hidden": remainder_hidden,
    "wrapped_gather": wrapped_gather,
    "row_gaps": row_gaps,
    "falling": falling,
    "windows": windows,
}


def make_inputs(n, device, form, BLOCK):
    if form not in KERNELS or not 32 <= BLOCK <= 16384 or n < 16:
        raise ValueError(f"form is one of {list(KERNELS)}, BLOCK is 32 to 16384, and n 16 or more")
    size = triton.cdiv(n, BLOCK) * BLOCK if form in ("wrapped_gather", "row_gaps") else BLOCK
    src = (1 + torch.arange(3 * size + 96) % 2047).half()  # float16 holds each exactly
    return {"src": src.to(device), "form": form, "n": n, "size": size}


def launch(inputs, BLOCK, **options):
    src, size = inputs["src"], inputs["size"]
    dst = src.new_empty(size)
    KERNELS[inputs["form"]][(size // BLOCK,)](src, dst, inputs["n"], BLOCK, **options)
    return dst


def reference(inputs):
    src, form, size = inputs["src"], inputs["form"], inputs["size"]
    at = torch.arange(size)
    if form in ("quotient", "quotient_hidden"):
        return (at - 32).div(16, rounding_mode="trunc").half()  # Triton rounds towards zero
    if form in ("remainder", "remainder_hidden"):
        return src[(at // (size // 2) - 32).fmod(16) + 16 + at % (size // 2) * 2]
    if form == "wrapped_gather":
        return src[at % 9_000 // 3] * (at < inputs["n"])
    if form == "row_gaps":
        return src[at % 32 + at // 32 * 96] * (at < inputs["n"])
    if form == "falling":
        return src[at // 16 + size - at % 16]
    row, column = at // (size // 32), at % (size // 32)
    return src[row % (4 << (row // 16)) + column]
