"""Register spills of torch's own block-sparse softmax kernel, over TILE and num_warps.

torch launches it with 4 warps and TILE = min(2**17, next power of two of n); the value
"torch" of TILE does the same. On Intel GPUs, rows of over 131,072 then overflow scratch.
"""

import torch
import triton
from torch.sparse._triton_ops import _bsr_softmax_kernel

SPACE = {
    "TILE": [2**k for k in (10, 12, 13, 14, 15, 17)],  # 2**16 takes minutes to fail
    "num_warps": [4, 16, 32],
    "grf_mode": ["default"],
    "dtype": ["float32"],
}
SIZES = [150_000]
METRIC = "spill_bytes"
CHECKUP = {"TILE": [1024, 4096, 32768], "num_warps": [4]}
FAULTS = [
    {
        "id": "A",
        "title": "spills overflow scratch memory",
        "workaround": "a smaller tile, or more warps",
        "signs": ["scratch_overflow", "invalid_kernel_name", "module_build_failure"],
        "targets": ["xpu", "intel-gpu"],
        "shows_at_build": True,
    }
]
SIDE = 2  # of a block of the sparse matrix, which is one full row of blocks


def make_inputs(n, device, dtype):
    # Triton specialises on a stride's divisibility, so pad it: n then changes one thing only.
    values = torch.full((1, SIDE, triton.cdiv(n, 16) * 16), -torch.inf)
    values[..., :n] = torch.rand(1, SIDE, n)
    row_starts = torch.tensor([[0, triton.cdiv(n, SIDE)]])
    values = values.to(getattr(torch, dtype))
    return {"values": values.to(device), "row_starts": row_starts.to(device), "n": n}


def launch(inputs, TILE, grf_mode="default", **options):
    values, row_starts = inputs["values"], inputs["row_starts"]
    longest = triton.next_power_of_2(inputs["n"])
    if grf_mode != "default":  # only Intel's Triton has the option
        options["grf_mode"] = grf_mode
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
    values = inputs["values"][..., : inputs["n"]]
    return values.double().softmax(-1).to(values.dtype)
