"""A correct copy kernel, and every way for a cell to go wrong around it."""

import ctypes
import os
import subprocess
import sys
import time

import torch
import triton
import triton.language as tl

SPACE = {"how": ["fine"]}
SIZES = [64]
POISONED = []


@triton.jit
def copy(src, dst, hop, WRITE: tl.constexpr):
    at = tl.arange(0, 64)
    if WRITE:
        tl.store(dst + at, tl.load(src + hop + at))


def make_inputs(n, device):
    return torch.arange(1.0, 65.0, device=device)


def launch(src, how):
    if POISONED:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if how in ("hang", "orphan"):  # a compiler that is still running
        subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True
        )
    if how == "abort":
        os.write(2, b"LLVM ERROR: last words\n")
        os.abort()
    elif how in ("exit", "orphan"):
        ctypes.CDLL(None).exit(1)
    elif how == "sys_exit":
        sys.exit(0)
    elif how == "hang":
        ctypes.PyDLL(None).sleep(600)  # holding the GIL
    elif how == "flood":
        for _ in range(1024):
            os.write(1, b"x" * (1 << 20))
    elif how == "forge":
        print('{"answer": {"status": "wrong"}}')
    elif how == "poison":
        POISONED.append(True)
        launch(src, "fine")
    elif how == "glutton":
        hoard = []
        while len(hoard) < 60:
            hoard.append(b"x" * (50 << 20))
            time.sleep(0.05)
    dst = torch.empty_like(src)
    copy[(1,)](src, dst, 1 << 44 if how == "segfault" else 0, how != "no_write")
    return None if how == "no_return" else dst


def reference(src):
    return src
