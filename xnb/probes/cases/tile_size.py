"""Correctness and run time of everyday kernels, over the tile size and num_warps.

Each works on an n x n matrix, and TILE counts elements. The 2D kernels also take two axes:
shape is square, or fixes the rows or the columns of a tile, as 4xN and Mx16 do;
transposed names the operands that are turned: neither, a, b or both.
"""

import re

import torch
import triton
import triton.language as tl

SPACE = {
    "TILE": [256, 512, 1024, 2048, 4096],
    "num_warps": [2, 4, 8],
    "kernel": ["softmax", "reduction", "pointwise_2d", "matmul", "matmul_int8"],
}
SIZES = [264]  # a multiple of no tile, so every mask matters
# fmt: off
# Beside the first, each grid changes one thing. Loads are pipelined only if 16 divides n.
GRIDS = [
    {"kernel": ["softmax", "reduction", "pointwise_2d", "matmul", "matmul_int8"],
     "shape": ["square"], "transposed": ["neither"], "num_stages": [2],
     "TILE": [256, 1024, 4096], "num_warps": [4, 8]},
    {"kernel": ["matmul_descriptors"],
     "shape": ["square"], "transposed": ["neither"], "num_stages": [2],
     "TILE": [1024], "num_warps": [4], "n": [272]},
    {"kernel": ["softmax", "reduction", "pointwise_2d", "matmul", "matmul_int8"],
     "shape": ["square"], "transposed": ["neither"], "num_stages": [2],
     "TILE": [512], "num_warps": [4], "n": [263]},
    {"kernel": ["pointwise_2d"],
     "shape": ["1xN", "Mx1"], "transposed": ["neither"], "num_stages": [2],
     "TILE": [1024], "num_warps": [4]},
    {"kernel": ["matmul", "matmul_int8"],
     "shape": ["8xN", "16xN", "Mx16"], "transposed": ["neither"], "num_stages": [2],
     "TILE": [1024], "num_warps": [4]},
    {"kernel": ["pointwise_2d", "matmul", "matmul_int8"],
     "shape": ["square"], "transposed": ["a", "b"], "num_stages": [2],
     "TILE": [512], "num_warps": [4]},
    {"kernel": ["matmul", "matmul_int8"],
     "shape": ["square"], "transposed": ["neither"], "num_stages": [1, 4],
     "TILE": [512], "num_warps": [4], "n": [272]},
]
FULL = [
    {"kernel": ["softmax", "reduction", "pointwise_2d", "matmul", "matmul_int8"],
     "shape": ["square"], "transposed": ["neither"], "num_stages": [2], "n": [263, 264, 272]},
    {"kernel": ["pointwise_2d"],
     "shape": ["square", "1xN", "Mx1", "8xN", "Mx16"], "transposed": ["neither", "a", "b", "both"],
     "num_stages": [2], "TILE": [512, 2048], "num_warps": [2, 8], "n": [263, 272]},
    {"kernel": ["matmul", "matmul_int8"],
     "shape": ["square", "8xN", "16xN", "Mx16"], "transposed": ["neither", "a", "b", "both"],
     "num_stages": [2], "TILE": [512, 2048], "num_warps": [2, 8], "n": [263, 272]},
    {"kernel": ["matmul", "matmul_int8"],
     "shape": ["square", "16xN", "Mx16"], "transposed": ["neither", "b"],
     "num_stages": [1, 3, 4], "TILE": [1024, 4096], "num_warps": [4], "n": [272]},
    {"kernel": ["matmul_descriptors"],
     "shape": ["square"], "transposed": ["neither"],
     "num_stages": [1, 3], "TILE": [1024, 4096], "num_warps": [4], "n": [272]},
]
# fmt: on
COVERS = {
    "1D tiles": {"kernel": ["softmax", "reduction"]},
    "square 2D tiles": {"kernel": ["pointwise_2d", "matmul", "matmul_int8"], "shape": "square"},
    "thin tiles": {"shape": ["1xN", "Mx1", "8xN", "16xN", "Mx16"]},
    "transposed operands": {"transposed": ["a", "b"]},
    "odd and aligned edges": {"n": [263, 272]},
    "fewer and more stages": {"num_stages": [1, 4]},
    "tensor descriptors": {"kernel": "matmul_descriptors"},
}
METRIC = "run_ms"
CHECKUP = {
    "TILE": [256, 1024],
    "num_warps": [4],
    "kernel": ["matmul_int8", "matmul_descriptors"],
    "n": [80],
}
FAULTS = [
    {
        "id": "C",
        "title": "an int8 matmul with block IO does not build",
        "workaround": "another driver",
        "where": {"kernel": ["matmul_int8", "matmul_descriptors"]},
        "in_ttir": "make_tensor_ptr|descriptor_load",
        "signs": ["invalid_kernel_name", "module_build_failure", "build_failure"],
        "targets": ["xpu", "intel-gpu", "lose-int8-matmul"],
        "shows_at_build": True,
        "injection": "lose-int8-matmul",
    }
]
ROWS = 4  # softmax and the reduction see the matrix as this many long rows
DEPTH = tl.constexpr(32)
TOO_THIN = r"(Input shapes should have|All non-batch values in) .*"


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
def load_tile(matrix, rows, columns, n, TRANSPOSED: tl.constexpr):
    if TRANSPOSED:
        rows, columns = columns, rows
    live = (rows[:, None] < n) & (columns[None, :] < n)
    tile = tl.load(matrix + rows[:, None] * n + columns[None, :], mask=live, other=0.0)
    if TRANSPOSED:
        tile = tl.trans(tile)
    return tile


@triton.jit
def pointwise_2d(
    a, b, dst, n, M: tl.constexpr, N: tl.constexpr, A_T: tl.constexpr, B_T: tl.constexpr
):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    down, across = rows[:, None], columns[None, :]
    live = (down < n) & (across < n)
    first = load_tile(a, rows, columns, n, A_T)
    if B_T:  # b is always turned: by tl.trans, or else by its addresses
        second = load_tile(b, rows, columns, n, True)
    else:
        second = tl.load(b + across * n + down, mask=live, other=0.0)
    tl.store(dst + down * n + across, 2 * first + second, mask=live)


@triton.jit
def matmul(a, b, dst, n, M: tl.constexpr, N: tl.constexpr, A_T: tl.constexpr, B_T: tl.constexpr):
    rows, columns = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, DEPTH):
        k = start + tl.arange(0, DEPTH)
        total += tl.dot(load_tile(a, rows, k, n, A_T), load_tile(b, k, columns, n, B_T))
    down, across = rows[:, None], columns[None, :]
    tl.store(dst + down * n + across, total, mask=(down < n) & (across < n))


@triton.jit
def matmul_int8(
    a, b, dst, n, scales, M: tl.constexpr, N: tl.constexpr, A_T: tl.constexpr, B_T: tl.constexpr
):
    top, side = tl.program_id(0) * M, tl.program_id(1) * N
    if A_T:
        left = tl.make_block_ptr(a, (n, n), (1, n), (top, 0), (M, DEPTH), (0, 1))
    else:
        left = tl.make_block_ptr(a, (n, n), (n, 1), (top, 0), (M, DEPTH), (1, 0))
    if B_T:
        right = tl.make_block_ptr(b, (n, n), (1, n), (0, side), (DEPTH, N), (0, 1))
    else:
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


@triton.jit
def matmul_descriptors(a, b, dst, n, M: tl.constexpr, N: tl.constexpr):
    top, side = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.int32)
    for start in range(0, n, DEPTH):
        total += tl.dot(a.load([top, start]), b.load([start, side]))
    down, across = top + tl.arange(0, M)[:, None], side + tl.arange(0, N)[None, :]
    tl.store(dst + down * n + across, total.to(tl.float32), mask=(down < n) & (across < n))


KERNELS = {
    "softmax": (softmax, torch.float32),
    "reduction": (reduction, torch.float32),
    "pointwise_2d": (pointwise_2d, torch.float32),
    "matmul": (matmul, torch.float16),
    "matmul_int8": (matmul_int8, torch.int8),
    "matmul_descriptors": (matmul_descriptors, torch.int8),
}
TRANSPOSED = {
    "neither": (False, False),
    "a": (True, False),
    "b": (False, True),
    "both": (True, True),
}


def make_inputs(n, device, kernel, transposed="neither"):
    if kernel not in KERNELS:
        raise ValueError(f"kernel must be one of {list(KERNELS)}")
    if transposed not in TRANSPOSED:
        raise ValueError(f"transposed must be one of {list(TRANSPOSED)}")
    # Small whole numbers, so that every result but the softmax is exact.
    a, b = (torch.randint(-2, 4, (n, n)).to(KERNELS[kernel][1]).to(device) for _ in range(2))
    return {
        "a": a,
        "b": b,
        "scales": (2.0 ** torch.randint(-2, 3, (n,))).to(device),
        "name": kernel,
        "transposed": TRANSPOSED[transposed],
    }


def sides(TILE, shape):
    if shape == "square":
        rows = 1 << (TILE.bit_length() - 1) // 2
        return rows, TILE // rows
    fixed = re.fullmatch(r"([1-9]\d*)xN|Mx([1-9]\d*)", str(shape))
    if not fixed:
        raise NotImplementedError("shape must be square, or fix one side, as 4xN and Mx16 do")
    side = int(fixed[1] or fixed[2])
    if TILE % side:
        raise NotImplementedError(f"A side of {side} does not divide a TILE of {TILE}")
    return (side, TILE // side) if fixed[1] else (TILE // side, side)


def launch(inputs, TILE, shape="square", **options):
    a, b, name = inputs["a"], inputs["b"], inputs["name"]
    kernel, n = KERNELS[name][0], len(a)
    if name in ("softmax", "reduction"):
        if shape != "square" or any(inputs["transposed"]):
            raise NotImplementedError(f"The tile of {name} is 1D: it has no shape to set or turn")
        length = n * n // ROWS
        dst = torch.empty((ROWS,) if name == "reduction" else (ROWS, length), device=a.device)
        kernel[(ROWS,)](a, dst, length, TILE, **options)
        return dst
    M, N = sides(TILE, shape)
    if shape == "square" and M < 16 and name != "pointwise_2d":
        raise NotImplementedError("Square tiles for tl.dot start at 16 x 16. Try shape=4xN")
    dst = torch.empty((n, n), device=a.device)
    scales = [inputs["scales"]] * (name == "matmul_int8")
    grid = (triton.cdiv(n, M), triton.cdiv(n, N))
    if name == "matmul_descriptors":
        from triton.tools.tensor_descriptor import TensorDescriptor

        if n % 16 or shape != "square" or any(inputs["transposed"]):
            raise NotImplementedError("descriptors take square tiles, not turned, and n % 16 == 0")
        left = TensorDescriptor.from_tensor(a, [M, DEPTH.value])
        right = TensorDescriptor.from_tensor(b, [DEPTH.value, N])
        kernel[grid](left, right, dst, n, M, N, **options)
        return dst
    try:
        kernel[grid](a, b, dst, n, *scales, M, N, *inputs["transposed"], **options)
    except triton.CompilationError as error:
        # How thin a tl.dot may be depends on the version and the back end, so let Triton say.
        if rule := re.search(TOO_THIN, f"{error}\n{error.__cause__}"):
            raise NotImplementedError(f"tl.dot refuses a tile of {M} x {N}. {rule[0]}") from None
        raise
    return dst


def reference(inputs):
    a, b = inputs["a"].double(), inputs["b"].double()
    long_rows = a.flatten()[: a.numel() // ROWS * ROWS].view(ROWS, -1)
    left, right = (x.T if turned else x for x, turned in zip((a, b), inputs["transposed"]))
    return {
        "softmax": lambda: long_rows.softmax(1),
        "reduction": lambda: long_rows.sum(1),
        "pointwise_2d": lambda: 2 * left + b.T,
        "matmul": lambda: left @ right,
        "matmul_descriptors": lambda: left @ right,
        "matmul_int8": lambda: left @ right * inputs["scales"][:, None],
    }[inputs["name"]]().float()
