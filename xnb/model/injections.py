"""The faults that can be simulated. `worker/inject/` has their models."""

from __future__ import annotations

from enum import Enum


class Injection(Enum):
    MERGE_MASKED_LOADS = "merge-masked-loads"
    COARSE_TAIL_MASK = "coarse-tail-mask"
    IGNORE_LOAD_MASK = "ignore-load-mask"
    IGNORE_STORE_MASK = "ignore-store-mask"
    DROP_SUM_LANES = "drop-sum-lanes"
    MISPLACE_FOLDED_STORE = "misplace-folded-store"
    DOWNCAST_FP64 = "downcast-fp64"
    BREAK_LOOPS = "break-loops"
    BREAK_BIT_TRICKS = "break-bit-tricks"
    BREAK_VARIANCE = "break-variance"
    BREAK_STRIDED_COPY = "break-strided-copy"
    LOSE_INT8_MATMUL = "lose-int8-matmul"


INJECTIONS = [injection.value for injection in Injection]
