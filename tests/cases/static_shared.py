"""A sum across warps, whose shared memory is laid out as Intel's Triton does after 3.8.0.

It is then a variable of the module, and the kernel's last argument is a scratch pointer.
"""

import re

import torch
import triton
import triton.language as tl

SIZES = [512]
_backend = triton.backends.backends["intel"].compiler
_make_spv = _backend.make_spv


def _with_static_memory(llir, metadata, options):
    parameter = re.search(r"define spir_kernel .*(ptr addrspace\(3\)[^%]*(%\d+))\)", llir)
    head, body = llir[: parameter.start()], llir[parameter.end() :]
    variable = (
        f"@shared = internal addrspace(3) global [{metadata['shared']} x i8] undef, align 16\n"
    )
    signature = parameter[0].replace(parameter[1], f"ptr addrspace(1) {parameter[2]}")
    body, end, rest = body.partition("\n}\n")
    body = re.sub(rf"{parameter[2]}\b", "@shared", body)
    return _make_spv(head + variable + signature + body + end + rest, metadata, options)


_backend.make_spv = staticmethod(_with_static_memory)


@triton.jit
def total(x, out, BLOCK: tl.constexpr):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, BLOCK))))


def make_inputs(n, device):
    return torch.arange(n, dtype=torch.int32, device=device)


def launch(x):
    out = x.new_empty(1)
    total[(1,)](x, out, len(x), num_warps=4)
    return out


def reference(x):
    return x.sum().to(x.dtype).reshape(1)
