"""One cell in twenty crashes, hangs or floods its output. n is the cell's number."""

import ctypes
import os
import time

import torch

SIZES = range(10_000)


def expected(n):
    return {1: "crash", 21: "crash", 41: "crash", 61: "timeout"}.get(n % 100, "pass")


def make_inputs(n, device):
    return torch.tensor([n])


def launch(number):
    turn = int(number) % 100
    if turn == 1:
        ctypes.string_at(0)
    elif turn == 21:
        os.abort()
    elif turn == 41:
        os._exit(1)
    elif turn == 61:
        time.sleep(3600)
    elif turn == 81:
        os.write(1, b"x" * 20_000_000)
    return number + 1


def reference(number):
    return number + 1
