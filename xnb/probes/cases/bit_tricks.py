"""Bit-level work on floats that trips the compiler (K6): four ways to write nextafter.

Each form steps every value to the next float, and has a workaround that does the same.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

SPACE = {
    "BLOCK": [128, 1024],
    "num_warps": [4],
    "form": [
        "uint16_add",
        "int32_add",
        "libdevice",
        "integer_step",
        "or_booleans",
        "nested_where",
        "bf16_bitcast",
        "bf16_as_fp16",
    ],
}
SIZES = [1000]
TOL = {"rtol": 0.0, "atol": 0.0}
CHECKUP = {"BLOCK": [128]}
FAULTS = [
    {
        "id": "K6a",
        "title": "uint16 arithmetic breaks a bitcast",
        "workaround": "work in int32",
        "where": {"form": "uint16_add"},
        "control": {"form": "int32_add"},
        "injection": "break-bit-tricks",
    },
    {
        "id": "K6b",
        "title": "libdevice nextafter does not link",
        "workaround": "step the bits as an integer",
        "where": {"form": "libdevice"},
        "control": {"form": "integer_step"},
        "injection": "break-bit-tricks",
    },
    {
        "id": "K6c",
        "title": "OR of integer and float comparisons exits the compiler",
        "workaround": "nest tl.where",
        "where": {"form": "or_booleans"},
        "control": {"form": "nested_where"},
        "injection": "break-bit-tricks",
    },
    {
        "id": "K6d",
        "title": "a bfloat16 bitcast trips an assertion",
        "workaround": "view bfloat16 as float16",
        "where": {"form": "bf16_bitcast"},
        "control": {"form": "bf16_as_fp16"},
        "injection": "break-bit-tricks",
    },
]
DTYPES = {
    **dict.fromkeys(("uint16_add", "int32_add"), torch.float16),
    **dict.fromkeys(("libdevice", "integer_step", "or_booleans", "nested_where"), torch.float32),
    **dict.fromkeys(("bf16_bitcast", "bf16_as_fp16"), torch.bfloat16),
}


@triton.jit
def next_up(src, dst, n, FORM: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + at, mask=at < n)
    if FORM == "uint16_add":
        bits = x.to(tl.uint16, bitcast=True)
        y = (bits + tl.full((BLOCK,), 1, tl.uint16)).to(x.dtype, bitcast=True)
    elif FORM == "libdevice":
        y = libdevice.nextafter(x, x + x)
    elif src.dtype.element_ty != tl.float32:
        wide = x.to(tl.int16, bitcast=True).to(tl.int32)
        y = tl.minimum(wide + 1, 0x7FFF).to(tl.int16).to(x.dtype, bitcast=True)
    else:
        bits = x.to(tl.int32, bitcast=True)
        y = (bits + 1).to(tl.float32, bitcast=True)
        if FORM == "or_booleans":
            y = tl.where((bits == 0x7F800000) | (x != x), x, y)
        elif FORM == "nested_where":
            y = tl.where(bits == 0x7F800000, x, tl.where(x != x, x, y))
    tl.store(dst + at, y, mask=at < n)


def make_inputs(n, device, form):
    if form not in DTYPES:
        raise ValueError(f"form is one of {list(DTYPES)}")
    x = (1 + torch.rand(n)).to(DTYPES[form])
    if form in ("or_booleans", "nested_where"):
        x[::5], x[::7] = torch.inf, torch.nan
    return {"x": x.to(device), "form": form}


def launch(inputs, BLOCK, **options):
    x, form = inputs["x"], inputs["form"]
    src = x.view(torch.float16) if form == "bf16_as_fp16" else x
    dst = torch.empty_like(src)
    next_up[(triton.cdiv(len(x), BLOCK),)](src, dst, len(x), form, BLOCK, **options)
    return dst.view(x.dtype)


def reference(inputs):
    return inputs["x"].nextafter(torch.full_like(inputs["x"], torch.inf))
