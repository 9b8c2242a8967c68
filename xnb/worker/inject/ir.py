"""Known compiler faults, put into any kernel by rewriting its Triton IR."""

from __future__ import annotations

import itertools
import math
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir

from xnb.ir.mlir import without_locations

MASK_GROUP = 1024
SUM_LANES = 8192
_VALUE = r"%[\w.$#-]+"
_LOAD = re.compile(
    rf"\s*(?P<result>{_VALUE}) = tt\.load (?P<pointer>{_VALUE}), (?P<mask>{_VALUE})"
    rf"(?:, (?P<other>{_VALUE}))?(?P<rest>.* : (?:tensor<(?P<dims>(?:\d+x)+))?!tt\.ptr<(?P<kind>\w+)>>?)"
)
_fresh = (f"%xnb{number}" for number in itertools.count())


def rewrite(module: Any, fault: Callable[[list[str]], Iterator[str]]) -> Any:
    lines = without_locations(str(module)).splitlines()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernel.ttir")
        file.write_text("\n".join(fault(lines)))
        changed = ir.parse_mlir_module(str(file), module.context)
    changed.context = module.context
    return changed


class _Ops(list[str]):
    def add(self, operation: str) -> str:
        name = next(_fresh)
        self.append(f"{name} = {operation}")
        return name

    def fill(self, value: int, dims: str, kind: str) -> str:
        literal = float(value) if "f" in kind else value
        return self.add(f"arith.constant dense<{literal}> : tensor<{dims}{kind}>")

    def index_below(self, limit: int, shape: list[int], axis: int) -> str:
        """Return a mask that is true where the position along the axis is below the limit."""
        total, dims = math.prod(shape), "".join(f"{size}x" for size in shape)
        flat = f"tensor<{total}xi32>"
        index = self.add(f"tt.make_range {{end = {total} : i32, start = 0 : i32}} : {flat}")
        stride = math.prod(shape[axis + 1 :])
        for operation, by in (("divsi", stride), ("remsi", shape[axis]), ("cmpi slt,", limit)):
            constant = self.fill(by, f"{total}x", "i32")
            index = self.add(f"arith.{operation} {index}, {constant} : {flat}")
        return self.add(f"tt.reshape {index} : tensor<{total}xi1> -> tensor<{dims}i1>")

    def select(self, mask: str, yes: str, no: str, dims: str, kind: str) -> str:
        return self.add(
            f"arith.select {mask}, {yes}, {no} : tensor<{dims}i1>, tensor<{dims}{kind}>"
        )


def merge_masked_loads(lines: list[str]) -> Iterator[str]:
    first_other: dict[tuple[str, str], str] = {}
    for line in lines:
        if re.search(r"tt\.(store|atomic)|\{$|^\s*[}^]", line):  # a write, or another block
            first_other.clear()
        load = _LOAD.fullmatch(line)
        if load and load["other"]:
            other = first_other.setdefault((load["pointer"], load["mask"]), load["other"])
            line = line[: load.start("other")] + other + load["rest"]
        yield line


def coarse_tail_mask(lines: list[str]) -> Iterator[str]:
    for line in lines:
        load = _LOAD.fullmatch(line)
        size = re.fullmatch(r"(\d+)x", load["dims"] or "") if load else None  # of one dimension
        if not (load and size and int(size[1]) >= 2 * MASK_GROUP):
            yield line
            continue
        dims, kind, groups = load["dims"], load["kind"], int(size[1]) // MASK_GROUP
        ops, folded = _Ops(), f"{groups}x{MASK_GROUP}x"
        flat, square = f"tensor<{dims}{kind}>", f"tensor<{folded}{kind}>"
        row, one_row = f"tensor<{MASK_GROUP}x{kind}>", f"tensor<1x{MASK_GROUP}x{kind}>"
        loaded = ops.add(line.partition(" = ")[2])
        rows = ops.add(f"tt.reshape {loaded} : {flat} -> {square}")
        is_first = ops.index_below(1, [groups, MASK_GROUP], 0)
        rows = ops.select(is_first, rows, ops.fill(0, folded, kind), folded, kind)
        a, b, total = itertools.islice(_fresh, 3)
        first = ops.add(
            f'"tt.reduce"({rows}) <{{axis = 0 : i32}}> ({{ ^bb0({a}: {kind}, {b}: {kind}):\n'
            f"{total} = arith.add{'f' if 'f' in kind else 'i'} {a}, {b} : {kind}\n"
            f"tt.reduce.return {total} : {kind} }}) : ({square}) -> {row}"
        )
        first = ops.add(f"tt.expand_dims {first} {{axis = 0 : i32}} : {row} -> {one_row}")
        first = ops.add(f"tt.broadcast {first} : {one_row} -> {square}")
        first = ops.add(f"tt.reshape {first} : {square} -> {flat}")
        last = ops.select(load["mask"], loaded, first, dims, kind)
        yield from ops[:-1]
        yield ops[-1].replace(last, load["result"], 1)


def ignore_load_mask(lines: list[str]) -> Iterator[str]:
    return (re.sub(rf"(tt\.load {_VALUE})(, {_VALUE})+", r"\1", line) for line in lines)


def ignore_store_mask(lines: list[str]) -> Iterator[str]:
    return (re.sub(rf"(tt\.store {_VALUE}, {_VALUE}), {_VALUE}", r"\1", line) for line in lines)


def drop_sum_lanes(lines: list[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        head = re.search(rf'"tt\.reduce"\(({_VALUE})\) <{{axis = (\d+)', line)
        # The region of a plain sum: its arguments, one addition, the return, the type.
        body = "\n".join(lines[number + 2 : number + 5]) if head else ""
        tail = re.fullmatch(r".*arith\.add[fi] .*\n.*\n.*: \(tensor<((?:\d+x)+)(\w+)>\).*", body)
        if head and tail:
            (dims, kind), axis = tail.groups(), int(head[2])
            shape = [int(size) for size in dims.split("x")[:-1]]
            if shape[axis] > SUM_LANES:
                ops = _Ops()
                kept = ops.index_below(SUM_LANES, shape, axis)
                kept = ops.select(kept, head[1], ops.fill(0, dims, kind), dims, kind)
                yield from ops
                line = line[: head.start(1)] + kept + line[head.end(1) :]
        yield line


def misplace_folded_store(lines: list[str]) -> Iterator[str]:
    defined: dict[str, str] = {}
    carriers = r"tt\.(addptr|broadcast|expand_dims)|arith\.(addi|extsi)"

    def slipped(value: str, ops: _Ops) -> str:
        """Return the value, computed again with each constant stride one too small."""
        operation = defined.get(value, "")
        if product := re.match(rf"arith\.muli ({_VALUE}), ({_VALUE}).* (: tensor<.*)", operation):
            for index, stride in (product.group(1, 2), product.group(2, 1)):
                if defined.get(stride, "").startswith("arith.constant"):
                    return ops.add(f"arith.subi {value}, {index} {product[3]}")
        if re.match(carriers, operation):
            changed = re.sub(_VALUE, lambda operand: slipped(operand[0], ops), operation)
            return ops.add(changed) if changed != operation else value
        return value

    for line in lines:
        name, _, operation = line.strip().partition(" = ")
        defined[name] = operation
        if store := re.match(rf"\s*tt\.store ({_VALUE}), {_VALUE}, {_VALUE}", line):
            ops = _Ops()
            line = line[: store.start(1)] + slipped(store[1], ops) + line[store.end(1) :]
            yield from ops
        yield line


def downcast_fp64(lines: list[str]) -> Iterator[str]:
    arithmetic = r"arith\.(?:add|sub|mul|div)f|math\.\w+|tt\.precise_\w+"
    for line in lines:
        match = re.fullmatch(rf"\s*({_VALUE}) = ((?:{arithmetic}) .* : (\S*\bf64|\S*xf64>))", line)
        if match:
            result, operation, wide = match.groups()
            # On the bits, since the compiler would fold a cast down and up again.
            ops, bits, mask = _Ops(), wide.replace("f64", "i64"), -(1 << 29)
            keep = ops.add(f"arith.constant {f'dense<{mask}>' if '<' in bits else mask} : {bits}")
            exact = ops.add(f"tt.bitcast {ops.add(operation)} : {wide} -> {bits}")
            cut = ops.add(f"arith.andi {exact}, {keep} : {bits}")
            yield from ops
            line = f"{result} = tt.bitcast {cut} : {bits} -> {wide}"
        yield line


def _abort(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    os.abort()


def _operations(lines: list[str]) -> Iterator[tuple[str, set[str]]]:
    """Yield each line, with the names of the operations that made its operands."""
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
    text = "\n".join(lines)
    if re.search(r"arith\.maxnumf .* : f32", text) and ':3 = "tt.reduce' in text:
        raise RuntimeError("injected: failed to legalize operation 'arith.maxnumf'")
    yield from lines


def lose_int8_matmul(lines: list[str]) -> Iterator[str]:
    text = "\n".join(lines)
    if re.search(r"tt\.(make_tensor_ptr|descriptor_load) .*xi8>", text) and "tt.dot" in text:
        raise RuntimeError("injected: Triton Error [ZE]: 0x78000011")
    yield from lines
