"""Choose a kernel's axes and its grid. The body tells them in every version of torch."""

from __future__ import annotations

import math
import re
from typing import Any

from xnb.importers.inductor.arguments import by_parameter
from xnb.importers.inductor.body import Ranges, least_blocks, may_overrun
from xnb.importers.inductor.case import CAPTURE, WHOLE_FILE, LaunchPlan, block_name
from xnb.importers.inductor.dump import PastedKernel
from xnb.importers.inductor.wrapper import choices
from xnb.model.axes import is_pow2
from xnb.model.errors import XnbError

_LARGEST_TILE = 1 << 14  # larger ones take minutes to compile
_MOST_STEPS = 256  # programs times trips of their loop; the interpreter takes them one by one
_UNKNOWN_GRID = f"Its grid is of a kind that xnb does not know. {CAPTURE}"


def choose_tiles(plan: LaunchPlan, ranges: Ranges, kernel: PastedKernel) -> None:
    if "xnumel" not in plan.types:
        _template_axes(plan, ranges, kernel)
        _add_named_configurations(plan, ranges, kernel)
        return
    _axes(plan, ranges)
    _add_named_configurations(plan, ranges, kernel)
    if not any(failure.get("at_launch") for failure in kernel.failures):  # size may matter there
        _launch_in_part(plan, ranges)
    _grid(plan, ranges)


def _ceil_pow2(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _fixed_block(ranges: Ranges, prefix: str) -> int:
    return max(ranges.constant(block_name(prefix)) or 1, 1)


def _axes(plan: LaunchPlan, ranges: Ranges) -> None:
    parameters = {parameter.arg for parameter in plan.function.args.args}
    plan.size = math.prod(plan.values[f"{prefix}numel"] for prefix in plan.prefixes)
    tops, room = {}, _LARGEST_TILE
    for prefix in plan.prefixes:
        block, numel = block_name(prefix), plan.values[f"{prefix}numel"]
        if block in parameters:
            tops[block] = min(_ceil_pow2(numel), {"x": 4096, "y": 64, "z": 16}.get(prefix, 2048))
            if may_overrun(plan.function, prefix):
                plan.must_divide[block] = numel
                tops[block] = math.gcd(tops[block], numel)
        else:
            room //= _fixed_block(ranges, prefix)
    while math.prod(tops.values()) > max(room, 1):
        tops[max(tops, key=lambda b: (tops[b] > 1 and b[0] != "R", tops[b]))] //= 2
    plan.least_blocks = least_blocks(plan.function, plan.types, list(tops))
    has_dot = "tl.dot(" in plan.code
    for block in sorted(tops, key=lambda name: (name[0] == "R", name)):
        least = 16 if has_dot and block != "ZBLOCK" else plan.least_blocks.get(block, 1)
        shifts = range(6) if len(tops) == 1 else range(0, 6, 2)
        plan.space[block] = sorted({max(tops[block] >> shift, least) for shift in shifts})
    plan.space["num_warps"] = [2, 4, 8]


def _add_named_configurations(plan: LaunchPlan, ranges: Ranges, kernel: PastedKernel) -> None:
    """Add the configurations that a log says failed, and those of a launch by hand."""
    named: list[tuple[str, int]] = []
    for failure in kernel.failures:
        values = {axis: ranges.constant(axis) for axis in ("BLOCK_M", "BLOCK_N")}
        values |= by_parameter(plan.function, failure.get("constants"))
        values["num_warps"] = failure.get("num_warps")
        config: dict[str, Any] = {a: values[a] for a in plan.space if is_pow2(values.get(a))}
        stages = failure.get("num_stages")
        if type(stages) is int and (stages != 1 or "num_stages" in plan.space):
            config["num_stages"] = stages
        named += config.items()
        plan.failing = plan.failing or config
    if (call := kernel.call) and not call.is_graphs:
        given = by_parameter(plan.function, dict(enumerate(call.args))) | call.keywords
        named += [(axis, value) for axis in plan.space for value in choices(given.get(axis))]
    for axis, value in named:
        plan.space[axis] = sorted({*plan.space.get(axis, [1]), value})  # num_stages is 1 as a rule


def _launch_in_part(plan: LaunchPlan, ranges: Ranges) -> None:
    """Launch fewer programs of a large kernel. Its sizes are in its code, and cannot change."""
    numels = {prefix: plan.values[f"{prefix}numel"] for prefix in plan.prefixes}
    blocks = {p: plan.space.get(block_name(p), [_fixed_block(ranges, p)]) for p in numels}
    part = dict(numels)

    def steps() -> int:
        return math.prod(-(part[p] // -blocks[p][0]) for p in part)

    while steps() > _MOST_STEPS:
        halves = {p: _ceil_pow2(part[p]) // 2 for p in part if p in "xyz"}
        free = [p for p, half in halves.items() if half >= max(blocks[p][-1], 2)]
        if not free:
            break
        prefix = max(free, key=lambda p: part[p] / blocks[p][-1])
        part[prefix] = halves[prefix]
    if math.prod(part.values()) * 4 > plan.size or not plan.size:  # too little is gained
        return
    plan.part_size = math.prod(part.values())
    plan.part_numels = {f"{p}numel": part[p] for p in part if part[p] < numels[p]}
    for name in plan.part_numels.keys() - plan.unspecialised:
        if plan.values[name] % 16:
            plan.unspecialised.append(name)
    plan.unspecialised.sort()
    reach = Ranges(plan.function, ranges.arguments, ranges.contents, plan.part_numels).reach
    plan.part_reach = {name: span.high + 1 for name, span in reach.items()}
    plan.notes.append(
        f"To be judged in seconds, only its first {plan.part_size:,} of {plan.size:,} elements "
        "are computed. The kernel's code is the same, but a fault in the last tile or at a large "
        f"offset would not show. `--axis n={plan.size}` computes them all."
    )


def _grid(plan: LaunchPlan, ranges: Ranges) -> None:
    plan.grid = ["1"] * 3
    for prefix in (prefix for prefix in plan.prefixes if prefix in "xyz"):
        block, numel = block_name(prefix), f"{prefix}numel"
        pattern = rf"\b{prefix}(?:offset|index) = \(?tl\.program_id\((?:axis=)?([012])\)"
        axis = re.search(pattern, plan.code)
        if not axis:
            raise XnbError(_UNKNOWN_GRID)
        step = f'config["{block}"]' if block in plan.space else _fixed_block(ranges, prefix)
        count = f'inputs["{numel}"]' if numel in plan.part_numels else plan.values[numel]
        plan.grid[int(axis[1])] = f"triton.cdiv({count}, {step})"
    if "tl.num_programs(1)" not in plan.code:  # else y overflows into z
        while plan.grid[-1] == "1":
            plan.grid.pop()


def _template_axes(plan: LaunchPlan, ranges: Ranges, kernel: PastedKernel) -> None:
    """Choose a template's axes. Its tile is fixed, but for a matmul, whose grid is known."""
    m, n, block_m, block_n = (ranges.constant(c) or 0 for c in ("M", "N", "BLOCK_M", "BLOCK_N"))
    is_matmul = min(m, n, block_m, block_n) > 0 and {"grid_m", "grid_n"} <= ranges.names.keys()
    tiles = -(m // -block_m) * -(n // -block_n) if is_matmul else None
    grid: list[Any] = [tiles, 1, 1]
    match kernel.call and kernel.call.grid:
        case None if kernel.call and (kernel.call.is_graphs or kernel.call.args[len(plan.types) :]):
            grid = kernel.call.args[len(plan.types) :]
        case "", counts if None not in counts:
            grid = counts
        case "bmm_grid", [batch, *_]:
            grid[1] = batch
        case str(function), _ if function not in ("", "mm_grid"):
            raise XnbError(_UNKNOWN_GRID)
    if len(grid) != 3 or any(type(count) is not int for count in grid):
        raise XnbError(f"The paste does not show its grid. {WHOLE_FILE}")
    plan.grid = list(map(str, grid))
    plan.size = math.prod(plan.values[plan.outputs[-1]].size) if plan.outputs else 1
    if grid[0] == tiles and "NUM_SMS" not in ranges.names:
        sides = {"BLOCK_M": (m, block_m), "BLOCK_N": (n, block_n)}
        for block, (side, own) in sides.items():
            near = {size for size in (own // 2, own * 2) if 16 <= size <= _ceil_pow2(side)}
            plan.space[block] = sorted({own, *near})
        plan.grid[0] = " * ".join(f'triton.cdiv({s}, config["{b}"])' for b, (s, _) in sides.items())
    else:
        plan.notes.append("Its tile stays fixed, since the grid of another is not known.")
    warps, stages = (plan.meta.get(option) for option in ("num_warps", "num_stages"))
    plan.space["num_warps"] = sorted({4, 8, *choices(warps)})
    plan.space["num_stages"] = [stages if type(stages) is int else 1]
