"""256 configurations of an ordinary fp16 matmul, as an autotuner would try them."""

import torch
import triton
import triton.language as tl

SPACE = {
    "M": [16, 32, 64, 128],
    "N": [16, 32, 64, 128],
    "K": [16, 32, 64, 128],
    "num_warps": [4, 8],
    "num_stages": [2, 3],
}
SIZES = [512]


@triton.jit
def product(a, b, c, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    down = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    across = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, n, K):
        k = start + tl.arange(0, K)
        total += tl.dot(tl.load(a + down * n + k[None, :]), tl.load(b + k[:, None] * n + across))
    tl.store(c + down * n + across, total)


def make_inputs(n, device):
    return [torch.randint(-2, 3, (n, n)).half().to(device) for _ in range(2)]


def launch(inputs, **config):
    a, b = inputs
    n, c = len(a), torch.empty_like(a, dtype=torch.float32)
    product[(n // config["M"], n // config["N"])](a, b, c, n, **config)
    return c


def reference(inputs):
    return inputs[0].float() @ inputs[1].float()
