"""Loads through a host TensorDescriptor, which Triton has had since 3.4.

Each form follows a fault that was reported in 2026. Negative numbers lie beside the described part.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "form": ["odd_shape", "reshaped_3d"],
    "BLOCK": [16, 32],
    "num_warps": [4],
    "num_stages": [1, 3],
}
SIZES = [13]  # columns, of 7 rows
TOL = {"rtol": 0.0, "atol": 0.0}
GRIDS = {"BLOCK": [16, 32]}
CHECKUP = {"BLOCK": [16], "num_stages": [3]}
COVERS = {
    "a descriptor of odd shape": {"form": "odd_shape"},
    "a reshaped 3D load in a loop": {"form": "reshaped_3d", "needs": "num_stages > 1"},
    "unmapped memory behind the tensor, where xnb has its guards": None,
}


@triton.jit
def odd_shape(source, dst, BLOCK: tl.constexpr):
    at = tl.arange(0, 8)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(dst + at, source.load([0, 0]))


@triton.jit
def reshaped_3d(source, dst, layers, BLOCK: tl.constexpr):
    total = tl.zeros((8, BLOCK), tl.int32)
    for layer in range(layers):
        total += source.load([layer, 0, 0]).reshape(8, BLOCK)
    tl.store(dst + tl.arange(0, 8)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :], total)


def make_inputs(n, device, form, BLOCK):
    if form not in ("odd_shape", "reshaped_3d") or not 0 < n <= BLOCK:
        raise ValueError("form is odd_shape or reshaped_3d, and n is at most BLOCK")
    memory = torch.full((3, 8, BLOCK), -1, dtype=torch.int32)
    memory[:, :7, :n] = torch.randint(1, 100, (3, 7, n))
    return {"memory": memory.to(device), "n": n, "form": form}


def launch(inputs, BLOCK, **options):
    from triton.tools.tensor_descriptor import TensorDescriptor

    memory, n = inputs["memory"], inputs["n"]
    dst = torch.empty_like(memory[0])
    if inputs["form"] == "odd_shape":
        source = TensorDescriptor(memory, [7, n], [BLOCK, 1], [8, BLOCK])
        odd_shape[(1,)](source, dst, BLOCK, **options)
    else:
        source = TensorDescriptor(memory, [3, 7, n], [8 * BLOCK, BLOCK, 1], [1, 8, BLOCK])
        reshaped_3d[(1,)](source, dst, 3, BLOCK, **options)
    return dst


def reference(inputs):
    layers = inputs["memory"].clamp(min=0)
    return layers[0] if inputs["form"] == "odd_shape" else layers.sum(0).int()
