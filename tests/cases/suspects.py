"""Wrong answers that look like a miscompile, and are not. CULPRITS says what each is."""

import torch
import triton
import triton.language as tl

CULPRITS = {
    "no_barrier": "race",
    "shared_total": "race",
    "half_accumulator": "precision",
    "poor_reference": "precision",
    "off_by_one": "kernel",
    "undefined_lanes": "kernel",
}
SPACE = {"kind": list(CULPRITS), "num_warps": [1, 8]}
SIZES = [1024]


@triton.jit
def no_barrier(src, dst, spare):
    at = tl.arange(0, 1024)
    tl.store(spare + at, tl.load(src + at))
    tl.store(dst + at, tl.load(spare + (at + 32) % 1024))


@triton.jit
def shared_total(src, dst, spare):
    at = tl.arange(0, 1024)
    tl.store(dst + at, tl.load(src + at) + tl.program_id(0))


@triton.jit
def half_accumulator(src, dst, spare):
    at = tl.arange(0, 1024)
    total = tl.zeros((1024,), tl.float16) + 2040
    for _ in range(64):
        total += (tl.load(src + at) > 0).to(tl.float16)
    tl.store(dst + at, total.to(tl.float32) - 2040)


@triton.jit
def poor_reference(src, dst, spare):
    at = tl.arange(0, 1024)
    tl.store(dst + at, tl.load(src + at))


@triton.jit
def off_by_one(src, dst, spare):
    at = tl.arange(0, 1024)
    tl.store(dst + at, tl.load(src + at), mask=at < 1023)


@triton.jit
def undefined_lanes(src, dst, spare):
    at = tl.arange(0, 1024)
    tl.store(dst + at, tl.load(src + at) + tl.sum(tl.load(spare + at, mask=at < 4), 0))


def make_inputs(n, device, kind):
    return {"src": 1 + torch.rand(1024).to(device), "kind": kind}


def launch(inputs, **options):
    src, kind = inputs["src"], inputs["kind"]
    dst, programs = torch.empty_like(src), 4 if kind == "shared_total" else 1
    globals()[kind][(programs,)](src, dst, torch.zeros_like(src), **options)
    return dst


def reference(inputs):
    src, kind = inputs["src"], inputs["kind"]
    if kind == "no_barrier":
        return src.roll(-32)
    if kind == "half_accumulator":
        return torch.full_like(src, 64)
    if kind == "shared_total":
        return src + 6
    return src + 1e5 - 1e5 if kind == "poor_reference" else src
