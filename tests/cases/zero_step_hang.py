"""Loop whose step rounds down to zero for one tile size.

Kind: hang on the device. RUN IN A CHILD PROCESS WITH A TIME LIMIT.
Same symptom as: triton-lang/triton#6354 (hangs at one BLOCK_SIZE of an autotune list).

The step is 512 // BLOCK, which is 0 for BLOCK=1024. The launch returns at once
and the wait happens in the next synchronisation, where Ctrl-C does not work.

So that a shared GPU is never left spinning, the loop has a fuse of FUSE turns,
each with a volatile load: an estimated one to two minutes on an H100 (not
measured), hours in the interpreter. When the fuse ends it, the output is -1.

Expected: BLOCK=1024 runs into any time limit under 30 s; the rest pass.
"""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [128, 256, 1024, 512], "num_warps": [4]}
SIZES = [4096]
TOL = {"rtol": 0.0, "atol": 0.0}
FUSE = 1 << 29


@triton.jit
def wait_then_double(src, unit, dst, n, fuse, BLOCK: tl.constexpr):
    progress = 0
    turns = 0
    while (progress < 8) & (turns < fuse):
        one = tl.load(unit, volatile=True)
        progress += one * (512 // BLOCK)
        turns += one
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    doubled = 2 * tl.load(src + at, mask=at < n)
    tl.store(dst + at, tl.where(progress >= 8, doubled, -1.0), mask=at < n)


def make_inputs(n, device):
    return {
        "src": torch.arange(n, dtype=torch.float32).to(device),
        "unit": torch.ones(1, dtype=torch.int32, device=device),
    }


def launch(inputs, **config):
    src = inputs["src"]
    dst = torch.full_like(src, float("nan"))
    wait_then_double[(triton.cdiv(src.numel(), config["BLOCK"]),)](
        src, inputs["unit"], dst, src.numel(), FUSE, **config
    )
    return dst


def reference(inputs):
    return 2 * inputs["src"]


def expected(n, BLOCK, **_):
    return "timeout" if BLOCK > 512 else "pass"
