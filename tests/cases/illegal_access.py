"""Gather through a lane table that was sized for at most 1024 lanes.

Kind: illegal memory access, which ruins the device context. RUN IN A CHILD PROCESS.
Same symptom as: triton-lang/triton#11148, intel/torch-xpu-ops#2757.

Past its 1024 entries the table holds 2**44, so wider tiles read from an
address 64 TiB away. The stray access is a read: nothing is overwritten.

Expected on CUDA: BLOCK <= 1024 passes. BLOCK >= 2048 (with n > 1024) reports
an illegal memory access at the next synchronisation, not at the launch, and
every later call in that process fails too. SPACE puts good values after bad
ones on purpose: a sweep in one process would mark 512 and 1024 as failing.
In the interpreter the bad configs end the process with SIGSEGV.
"""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [256, 2048, 512, 4096, 1024], "num_warps": [4]}
SIZES = [8192]
TOL = {"rtol": 0.0, "atol": 0.0}


@triton.jit
def table_copy(src, table, dst, n, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    first = tl.program_id(0) * BLOCK
    live = first + lane < n
    hop = tl.load(table + lane)
    tl.store(dst + first + lane, tl.load(src + first + hop, mask=live), mask=live)


def make_inputs(n, device):
    table = torch.full((65536,), 1 << 44, dtype=torch.int64)
    table[:1024] = torch.arange(1024)
    return {"src": torch.arange(n, dtype=torch.float32).to(device), "table": table.to(device)}


def launch(inputs, **config):
    src = inputs["src"]
    dst = torch.full_like(src, float("nan"))
    table_copy[(triton.cdiv(src.numel(), config["BLOCK"]),)](
        src, inputs["table"], dst, src.numel(), **config
    )
    return dst


def reference(inputs):
    return inputs["src"].clone()


def expected(n, BLOCK, **_):
    return "runtime_error" if min(n, BLOCK) > 1024 else "pass"
