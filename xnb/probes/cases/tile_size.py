"""Correctness and run time of everyday kernels, over the tile size and num_warps.

Each works on an n x n matrix. TILE counts elements: a 2D kernel makes it as square as it can.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "TILE": [256, 512, 1024, 2048, 4096],
    "num_warps": [2, 4, 8],
    "kernel": ["softmax", "reduction", "pointwise_2d", "matmul", "matmul_int8"],
}
SIZES = [264]  # a multiple of no tile, so every mask matters
METRIC = "run_ms"
CHECKUP = {"TILE": [256, 1024], "num_warps": [4], "kernel": ["matmul_int8"], "n": [80]}
FAULTS = [
    {
        "id": "C",
        "title": "an int8 matmul with block pointers does not build",
        "workaround": "another driver",
        "where": {"kernel": "matmul_int8"},
        "signs": ["invalid_kernel_name", "module_build_failure", "build_failure"],
        "targets": ["xpu", "intel-gpu", "lose-int8-matmul"],
        "shows_at_build": True,
    }
]
ROWS = 4  # softmax and the reduction see the matrix as this many long rows
DEPTH = tl.constexpr(32)


@triton.jit
def softmax(src, dst, length, TILE: tl.constexpr):
    row, lane = tl.program_id(0) * length, tl.arange(0, TILE)
    peak = -float("inf")
    total = 0.0
    for start in range(0, length, TILE):
        x = tl.load(src + row + start + lane, mask=start + lane < length, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(x, 0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(x - new_peak), 0)
        peak = new_peak
    for start in range(0, length, TILE):
        live = start + lane < length
        x = tl.load(src + row + start + lane, mask=live, other=0.0)
        tl.store(dst + row + start + lane, tl.exp(x - peak) / total, mask=live)


@triton.jit
def reduction(src, dst, length, TILE: tl.constexpr):
    row, lane = tl.program_id(0) * length, tl.arange(0, TILE)
    total = tl.zeros((TILE,), tl.float32)
    for start in range(0, length, TILE):
        total += tl.load(src + row + start + lane, mask=start + lane < length, other=0.0)
    tl.store(dst + tl.program_id(0), tl.sum(total, 0))


@triton.jit
def pointwise_2d(a, b, dst, n, M: tl.constexpr, N: tl.constexpr):
    down = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    across = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    live = (down < n) & (across < n)
    straight = tl.load(a + down * n + across, mask=live, other=0.0)
    transposed = tl.load(b + across * n + down, mask=live, other=0.0)
    tl.store(dst + down * n + across, 2 * straight + transposed, mask=live)


@triton.jit
def matmul(a, b, dst, n, M: tl.constexpr, N: tl.constexpr):
    down = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    across = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + down * n + k[None, :], mask=(down < n) & (k[None, :] < n), other=0.0)
        right = tl.load(
            b + k[:, None] * n + across, mask=(k[:, None] < n) & (across < n), other=0.0
        )
        total += tl.dot(left, right)
    tl.store(dst + down * n + across, total, mask=(down < n) & (across < n))


@triton.jit
def matmul_int8(a, b, dst, n, scales, M: tl.constexpr, N: tl.constexpr):
    top, side = tl.program_id(0) * M, tl.program_id(1) * N
    left = tl.make_block_ptr(a, (n, n), (n, 1), (top, 0), (M, DEPTH), (1, 0))
    right = tl.make_block_ptr(b, (n, n), (n, 1), (0, side), (DEPTH, N), (1, 0))
    total = tl.zeros((M, N), tl.int32)
    for _ in range(0, n, DEPTH):
        total += tl.dot(
            tl.load(left, boundary_check=(0, 1), padding_option="zero"),
            tl.load(right, boundary_check=(0, 1), padding_option="zero"),
        )
        left, right = tl.advance(left, (0, DEPTH)), tl.advance(right, (DEPTH, 0))
    down, across = top + tl.arange(0, M)[:, None], side + tl.arange(0, N)[None, :]
    scaled = total.to(tl.float32) * tl.load(scales + down, mask=down < n, other=0.0)
    tl.store(dst + down * n + across, scaled, mask=(down < n) & (across < n))


KERNELS = {
    "softmax": (softmax, torch.float32),
    "reduction": (reduction, torch.float32),
    "pointwise_2d": (pointwise_2d, torch.float32),
    "matmul": (matmul, torch.float16),
    "matmul_int8": (matmul_int8, torch.int8),
}


def make_inputs(n, device, kernel):
    if kernel not in KERNELS or n % 2:
        raise ValueError(f"n must be even, and kernel one of {list(KERNELS)}")
    # Small whole numbers, so that every result but the softmax is exact.
    a, b = (torch.randint(-2, 4, (n, n)).to(KERNELS[kernel][1]).to(device) for _ in range(2))
    return {
        "a": a,
        "b": b,
        "scales": (2.0 ** torch.randint(-2, 3, (n,))).to(device),
        "name": kernel,
    }


def launch(inputs, TILE, **options):
    a, b, name = inputs["a"], inputs["b"], inputs["name"]
    kernel, n = KERNELS[name][0], len(a)
    dst = torch.empty((ROWS,) if name == "reduction" else (n, n), device=a.device)
    if name in ("softmax", "reduction"):
        kernel[(ROWS,)](a, dst, n * n // ROWS, TILE, **options)
        return dst
    M = 1 << (TILE.bit_length() - 1) // 2
    if M < 16 and name != "pointwise_2d":
        raise NotImplementedError("tl.dot needs a tile of 16 x 16 or more")
    scales = [inputs["scales"]] * (name == "matmul_int8")
    grid = (triton.cdiv(n, M), triton.cdiv(n, TILE // M))
    kernel[grid](a, b, dst, n, *scales, M, TILE // M, **options)
    return dst


def reference(inputs):
    a, b = inputs["a"].double(), inputs["b"].double()
    return {
        "softmax": lambda: a.view(ROWS, -1).softmax(1).view_as(a),
        "reduction": lambda: a.view(ROWS, -1).sum(1),
        "pointwise_2d": lambda: 2 * a + b.T,
        "matmul": lambda: a @ b,
        "matmul_int8": lambda: a @ b * inputs["scales"][:, None],
    }[inputs["name"]]().float()
