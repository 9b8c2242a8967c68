"""Where each injected fault goes in."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.overrides import TorchFunctionMode

from xnb.model.abilities import Injection
from xnb.worker.inject import interpreter, ir


def _abort(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    os.abort()


def _operations(lines: list[str]) -> Iterator[tuple[str, set[str]]]:
    """Each line, with the names of the operations that made its operands."""
    made_by = dict(re.findall(r"(%\S+) = \"?([\w.]+)", "\n".join(lines)))
    for line in lines:
        operands = re.findall(r"%[\w.$#-]+", line.partition(" = ")[2])
        yield line, {made_by.get(operand, "") for operand in operands}


def break_loops(lines: list[str]) -> Iterator[str]:
    text = "\n".join(lines)
    if "scf.while" in text:
        _abort("LLVM ERROR: injected: unimplemented usage of getWarpsPerCTA")
    widths = re.findall(r"arith\.remsi .*tensor<(\d+)x", text.partition("scf.for")[2])
    if any(int(width) > 128 for width in widths):
        raise RuntimeError("injected: out of resource: uni_sram\nPassManager::run failed")
    for number, line in enumerate(lines):
        if found := re.fullmatch(r"\s*(%\S+) = (math\.absi \S+ : (tensor<\S+xi32>))", line):
            yield f"%abs{number} = {found[2]}"
            yield f"%zero{number} = arith.constant dense<0> : {found[3]}"
            line = f"{found[1]} = arith.maxsi %abs{number}, %zero{number} : {found[3]}"
        yield line


def break_bit_tricks(lines: list[str]) -> Iterator[str]:
    for line, sources in _operations(lines):
        if "tt.bitcast" in line and "bf16" in line:
            _abort("injected: Assertion `castIsValid(op, S, Ty)' failed.")
        if "tt.bitcast" in line and "i16" in line and sources & {"arith.addi", "arith.subi"}:
            raise RuntimeError("injected: Cannot bitcast data-type of size 32 to size 16")
        if "tt.extern_elementwise" in line and "nextafter" in line:
            raise RuntimeError("injected: elfconv failed: undefined symbol nextafter")
        if "arith.ori" in line and {"arith.cmpi", "arith.cmpf"} <= sources:
            os._exit(1)
        yield line


def break_variance(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if re.search(r"arith\.maxnumf .* : f32", line) and re.search(
            r':3 = "tt\.reduce', "".join(lines)
        ):
            raise RuntimeError("injected: failed to legalize operation 'arith.maxnumf'")
        yield line


def lose_int8_matmul(lines: list[str]) -> Iterator[str]:
    text = "\n".join(lines)
    if re.search(r"tt\.(make_tensor_ptr|descriptor_load) .*xi8>", text) and "tt.dot" in text:
        raise RuntimeError("injected: Triton Error [ZE]: 0x78000011")
    yield from lines


class BrokenStridedCopy(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "copy_" and not args[1].is_contiguous():
            raise RuntimeError("injected: CUDA error: invalid device function")
        result = func(*args, **(kwargs or {}))
        if name in ("add", "mul") and not result.numel():
            return result.new_zeros([max(size, 1) for size in result.shape])
        return result


class BrokenVariance(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("var", "mean") and args[0].numel() >= 1 << 24:
            return result + 0.01
        return result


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
    Injection.BREAK_LOOPS: Model(break_loops),
    Injection.BREAK_BIT_TRICKS: Model(break_bit_tricks),
    Injection.BREAK_VARIANCE: Model(break_variance, in_torch=BrokenVariance),
    Injection.BREAK_STRIDED_COPY: Model(in_torch=BrokenStridedCopy),
    Injection.LOSE_INT8_MATMUL: Model(lose_int8_matmul),
}
