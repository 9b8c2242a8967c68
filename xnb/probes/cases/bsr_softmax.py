"""Register spills of torch's block-sparse softmax, a matmul and attention, over TILE and num_warps.

torch launches bsr_softmax with 4 warps and TILE = min(2**17, next power of two of n); the value
"torch" of TILE does the same. On Intel GPUs, rows of over 131,072 then overflow scratch.
In matmul and attention, TILE counts the elements of the product or of the scores, so 16,384 is
128 x 128, and n is about the number of elements in each operand.
"""

import math

import torch
import triton
import triton.language as tl
from torch.sparse._triton_ops import _bsr_softmax_kernel

SPACE = {
    "TILE": [2**k for k in (10, 12, 13, 14, 15, 17)],  # 2**16 takes minutes to fail
    "num_warps": [4, 16, 32],
    "grf_mode": ["default"],
    "dtype": ["float32"],
}
SIZES = [150_000]
GRIDS = [
    {"kernel": ["bsr_softmax"], "TILE": [1024, 4096, 8192, 16384, 32768]},
    {
        "kernel": ["matmul", "attention"],
        "TILE": [1024, 4096, 16384],
        "num_warps": [4, 16],
        "dtype": ["float16"],
    },
]
FULL = [
    {"kernel": ["bsr_softmax"], "dtype": ["float32", "float16"]},
    {
        "kernel": ["matmul", "attention"],
        "TILE": [1024, 4096, 8192, 16384, 32768],
        "num_warps": [4, 8, 16],
        "dtype": ["float32", "float16"],
    },
]
# The CPU's runtime takes minutes over a tile that would spill, and that would read as a timeout.
GRIDS_ON = {
    "intel-cpu": [
        {"kernel": ["bsr_softmax"], "TILE": [1024, 4096, 8192]},
        {"kernel": ["matmul"], "TILE": [1024, 4096], "num_warps": [4, 16], "dtype": ["float16"]},
        {"kernel": ["attention"], "TILE": [256, 1024], "num_warps": [4, 16], "dtype": ["float16"]},
    ]
}
REPLAY = ["bsr_softmax", "float16"]
COVERS = {
    "torch's bsr_softmax": {"kernel": "bsr_softmax"},
    "a matmul": {"kernel": "matmul"},
    "attention, forward": {"kernel": "attention"},
    "backward kernels": None,
}
METRIC = "spill_bytes"
CHECKUP = {"TILE": [1024, 4096, 32768], "num_warps": [4]}
FAULTS = [
    {
        "id": "A",
        "title": "spills overflow scratch memory",
        "workaround": "a smaller tile, or more warps",
        "where": {"kernel": "bsr_softmax"},
        "signs": ["scratch_overflow", "invalid_kernel_name", "module_build_failure"],
        "targets": ["xpu", "intel-gpu"],
        "shows_at_build": True,
        "needs": "n > 131072 and (TILE == 'torch' or TILE / num_warps > 4096)",
    }
]
SIDE = 2  # of a block of the sparse matrix, which is one full row of blocks
DEPTH = tl.constexpr(32)
HEAD = tl.constexpr(64)


@triton.jit
def matmul(a, b, dst, side, M: tl.constexpr, N: tl.constexpr):
    down = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    across = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, side, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + down % side * side + k[None, :], mask=k[None, :] < side, other=0.0)
        right = tl.load(b + k[:, None] * side + across % side, mask=k[:, None] < side, other=0.0)
        total = tl.dot(left, right, total)
    tl.store(dst + down * side + across, total, mask=(down < side) & (across < side))


@triton.jit
def attention(q, k, v, dst, length, M: tl.constexpr, N: tl.constexpr):
    """One head, forward, with a running softmax. It is in base 2, so the scale is ln 2."""
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    head = tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + rows * HEAD + head, mask=rows < length, other=0.0)
    peak = tl.full((M,), -float("inf"), tl.float32)
    total = tl.zeros((M,), tl.float32)
    mixed = tl.zeros((M, HEAD), tl.float32)
    for start in range(0, length, N):
        seen = start + tl.arange(0, N)
        at, live = seen[:, None] * HEAD + head, seen[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + at, mask=live, other=0.0)))
        scores = tl.where(seen[None, :] < length, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        values = tl.load(v + at, mask=live, other=0.0)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None])
        peak = new_peak
    tl.store(dst + rows * HEAD + head, mixed / total[:, None], mask=rows < length)


def make_inputs(n, device, dtype, kernel="bsr_softmax"):
    def whole_numbers(low, high, *shape):  # so that a dot is exact, in TF32 too
        return torch.randint(low, high + 1, shape).to(getattr(torch, dtype)).to(device)

    # Triton specialises on divisibility by 16, so pad to it: n then changes one thing only.
    if kernel == "matmul":
        side = triton.cdiv(math.isqrt(n), 16) * 16
        return {"kernel": kernel, "operands": [whole_numbers(-2, 2, side, side) for _ in "ab"]}
    if kernel == "attention":
        shape = (triton.cdiv(n, 16 * HEAD.value) * 16, HEAD.value)
        q, k = (whole_numbers(-1, 1, *shape) for _ in "qk")
        return {"kernel": kernel, "operands": [q, k, whole_numbers(1, 7, *shape)]}
    if kernel != "bsr_softmax":
        raise ValueError("kernel must be bsr_softmax, matmul or attention")
    values = torch.full((1, SIDE, triton.cdiv(n, 16) * 16), -torch.inf)
    values[..., :n] = torch.rand(1, SIDE, n)
    row_starts = torch.tensor([[0, triton.cdiv(n, SIDE)]])
    values = values.to(getattr(torch, dtype))
    return {
        "kernel": kernel,
        "values": values.to(device),
        "row_starts": row_starts.to(device),
        "n": n,
    }


def launch(inputs, TILE, grf_mode="default", **options):
    if grf_mode != "default":  # only Intel's Triton has the option
        options["grf_mode"] = grf_mode
    if inputs["kernel"] == "bsr_softmax":
        return launch_softmax(inputs, TILE, options)
    if TILE == "torch" or TILE < 256:
        raise NotImplementedError("matmul and attention take a TILE of 256 (16 x 16) or more")
    N = 1 << (TILE.bit_length() - 1) // 2
    M, operands = TILE // N, inputs["operands"]
    rows = len(operands[0])
    if inputs["kernel"] == "matmul":
        dst = torch.empty_like(operands[0])
        matmul[(triton.cdiv(rows, M), triton.cdiv(rows, N))](*operands, dst, rows, M, N, **options)
    else:  # TF32 keeps only as many digits of a weight as float16 has
        dst = torch.empty_like(operands[0], dtype=torch.float16)
        attention[(triton.cdiv(rows, M),)](*operands, dst, rows, M, N, **options)
    return dst


def launch_softmax(inputs, TILE, options):
    values, row_starts = inputs["values"], inputs["row_starts"]
    longest = triton.next_power_of_2(inputs["n"])
    _bsr_softmax_kernel[(1, SIDE, 1)](
        row_starts,
        *row_starts.stride(),
        values,
        *values.stride(),
        SIDE,
        SIDE,
        MAX_ROW_NNZ=longest,
        TILE=min(2**17, longest) if TILE == "torch" else TILE,
        **options,
    )
    return values[..., : inputs["n"]]


def reference(inputs):
    if inputs["kernel"] == "matmul":
        a, b = inputs["operands"]
        return (a.double() @ b.double()).to(a.dtype)
    if inputs["kernel"] == "attention":
        q, k, v = (operand.double() for operand in inputs["operands"])
        return ((q @ k.T * math.log(2)).softmax(1) @ v).half()
    values = inputs["values"][..., : inputs["n"]]
    return values.double().softmax(-1).to(values.dtype)
