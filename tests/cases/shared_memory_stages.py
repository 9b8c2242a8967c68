"""Square fp16 matmul whose pipeline buffers outgrow shared memory.

Kind: resource limit, raised when the kernel is loaded (OutOfResources).
Same kind as: pytorch/pytorch#132075, pytorch/pytorch#180278, triton-lang/triton#8182.

Expected on an H100 (232448 bytes per block): the two operand tiles are kept
num_stages times, so the kernel needs num_stages * 2 * TILE * DEPTH * 2 bytes.
It fails where that is over the limit and passes elsewhere. The border is a
product of three parameters: no single one of them explains it.
n must be a multiple of 256. The inputs are small integers, so results are exact.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "TILE": [64, 128],
    "DEPTH": [64, 128, 256],
    "num_stages": [2, 3, 4, 5],
    "num_warps": [4, 8],
}
SIZES = [1024]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def tile_product(lhs, rhs, dst, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    down = tl.program_id(0) * TILE + tl.arange(0, TILE)
    across = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inner = tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, DEPTH):
        left = tl.load(lhs + down[:, None] * n + (start + inner)[None, :])
        right = tl.load(rhs + (start + inner)[:, None] * n + across[None, :])
        total = tl.dot(left, right, total)
    tl.store(dst + down[:, None] * n + across[None, :], total)


def make_inputs(n, device):
    if n % 256:
        raise ValueError("n must be a multiple of 256")
    gen = torch.Generator().manual_seed(1)
    lhs, rhs = torch.randint(-2, 3, (2, n, n), generator=gen).half()
    return {"lhs": lhs.clone().to(device), "rhs": rhs.clone().to(device)}


def launch(inputs, **config):
    lhs, rhs = inputs["lhs"], inputs["rhs"]
    n = lhs.shape[0]
    dst = torch.full((n, n), float("nan"), device=lhs.device)
    side = n // config["TILE"]
    tile_product[(side, side)](lhs, rhs, dst, n, **config)
    return dst


def reference(inputs):
    return (
        (inputs["lhs"].cpu().double() @ inputs["rhs"].cpu().double())
        .float()
        .to(inputs["lhs"].device)
    )


def expected(n, TILE, DEPTH, num_stages, **_):
    return "out_of_resources" if num_stages * 4 * TILE * DEPTH > 232448 else "pass"
