"""Where each injected fault goes in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch.overrides import TorchFunctionMode

from xnb.model.injections import Injection
from xnb.worker.inject import failures, interpreter, ir


@dataclass(frozen=True)
class Model:
    in_ir: Callable[[list[str]], Iterator[str]] | None = None  # rewrites the lines of TTIR
    in_interpreter: Callable[[], None] | None = None  # replaces its operations
    in_torch: type[TorchFunctionMode] | None = None  # active while the case launches

    @property
    def needs_compiler(self) -> bool:
        return self.in_ir is not None and self.in_interpreter is None


MODELS = {
    Injection.MERGE_MASKED_LOADS: Model(ir.merge_masked_loads, interpreter.merge_masked_loads),
    Injection.COARSE_TAIL_MASK: Model(ir.coarse_tail_mask, interpreter.coarse_tail_mask),
    Injection.IGNORE_LOAD_MASK: Model(ir.ignore_load_mask, interpreter.ignore_load_mask),
    Injection.IGNORE_STORE_MASK: Model(ir.ignore_store_mask, interpreter.ignore_store_mask),
    Injection.DROP_SUM_LANES: Model(ir.drop_sum_lanes, interpreter.drop_sum_lanes),
    Injection.MISPLACE_FOLDED_STORE: Model(
        ir.misplace_folded_store, interpreter.misplace_folded_store
    ),
    Injection.DOWNCAST_FP64: Model(ir.downcast_fp64, interpreter.downcast_fp64),
    Injection.BREAK_LOOPS: Model(failures.break_loops),
    Injection.BREAK_BIT_TRICKS: Model(failures.break_bit_tricks),
    Injection.BREAK_VARIANCE: Model(failures.break_variance, in_torch=failures.BrokenVariance),
    Injection.BREAK_STRIDED_COPY: Model(in_torch=failures.BrokenStridedCopy),
    Injection.LOSE_INT8_MATMUL: Model(failures.lose_int8_matmul),
}
