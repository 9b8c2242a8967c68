"""Decide how one kernel is launched: its arguments, its axes and its grid."""

from __future__ import annotations

import ast
import builtins
import math
import re
from dataclasses import dataclass, field
from typing import Any

from xnb.importers.inductor.dump import Kernel
from xnb.importers.inductor.ranges import Ranges, Span
from xnb.importers.inductor.wrapper import GUESSED_SIZE, View
from xnb.model.errors import XnbError

DTYPES = {
    **{f"*i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"*u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"*fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"*i1": "bool", "*u1": "bool", "*bf16": "bfloat16"},
    **{"*fp8e4nv": "float8_e4m3fn", "*fp8e5": "float8_e5m2"},
}
MAX_ARGUMENTS = 1000
_HEURISTICS = ("", "pointwise", "reduction", "persistent_reduction", "fixed_config", "template")
_PREFIXES = ("z", "y", "x", "r", "r0_", "r1_")  # outermost first
_WHOLE_FILE = "Import the whole output_code.py."
_CAPTURE = "Use `xnb capture` on the script instead."


@dataclass
class Plan:
    function: ast.FunctionDef
    helpers: list[ast.FunctionDef]
    meta: dict[str, Any]
    types: dict[str, str]  # of the run-time parameters, in Triton's spelling
    values: dict[str, Any] = field(default_factory=dict)  # a View or a number for each
    index_limits: dict[str, int] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    size: int = 1
    space: dict[str, list[int]] = field(default_factory=dict)
    must_divide: dict[str, int] = field(default_factory=dict)
    grid: list[str] = field(default_factory=list)  # expressions over `config`
    notes: list[str] = field(default_factory=list)


def plan_launch(kernel: Kernel) -> Plan:
    """Raises XnbError, with the reason, for a kernel that cannot be launched soundly."""
    plan = _check(kernel)
    ranges = _bind(plan, kernel)
    if "xnumel" in plan.types:
        _tile(plan, ranges)
    else:
        _tile_template(plan, ranges, kernel)
    return plan


def _check(kernel: Kernel) -> Plan:
    function, signature = kernel.function, kernel.meta.get("signature")
    if kernel.heuristic not in _HEURISTICS:
        raise XnbError(f"It is not a pointwise, reduction or template kernel. {_CAPTURE}")
    if function is None or not isinstance(signature, dict):
        raise XnbError(f"Its code or its decorator is cut off or re-wrapped. {_WHOLE_FILE}")
    found = [function]
    unused = dict(kernel.helpers) if len(kernel.helpers) <= MAX_ARGUMENTS else {}
    for caller in found:
        for node in ast.walk(caller):
            if isinstance(node, ast.Name) and node.id in unused:
                found.append(unused.pop(node.id))
    nodes = [node for each in found for node in ast.walk(each)]
    needed = {n.func.id for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)}
    needed |= {n.id for n in nodes if isinstance(n, ast.Name) and n.id.startswith("_triton_helper")}
    if missing := needed - {each.name for each in found} - vars(builtins).keys():
        raise XnbError(f"It calls {min(missing)}, which the paste lacks. {_WHOLE_FILE}")
    if len(function.args.args) > MAX_ARGUMENTS:
        raise XnbError(f"It has over {MAX_ARGUMENTS} parameters, the limit. {_CAPTURE}")
    types = {}
    for position, parameter in enumerate(function.args.args):
        name, kind = parameter.arg, str(signature.get(parameter.arg, signature.get(position)))
        if parameter.annotation and name in map(_block_name, _PREFIXES):
            continue
        if parameter.annotation or not (
            kind in DTYPES or f"*{kind}" in DTYPES or kind == "constexpr"
        ):
            raise XnbError(f"xnb cannot make a value for its parameter {name}. {_CAPTURE}")
        types[name] = kind
    return Plan(function, found[1:], kernel.meta, types)


def _bind(plan: Plan, kernel: Kernel) -> Ranges:
    """Give every parameter a value: the launch's where there is one, and else a safe guess."""
    passed = kernel.call.args if kernel.call else []
    if kernel.call and len(passed) - len(plan.types) not in (0, 3):  # 3 is a template's grid
        raise XnbError(f"Its launch does not match its parameters. {_WHOLE_FILE}")
    if kernel.call and kernel.call.guessed_sizes:
        plan.notes.append(f"Dynamic sizes with no value in the paste are taken as {GUESSED_SIZE}.")
    given = dict(zip(plan.types, passed))
    pointers = [name for name, kind in plan.types.items() if kind in DTYPES]
    arguments = {name: Span(0, 0, pointer=name) for name in pointers}
    static = Ranges(plan.function, {}, {})
    guessed = []
    for name in (name for name in plan.types if name not in arguments):
        floating = plan.types[name].startswith(("fp", "bf"))
        value: Any = static.constant(name) or given.get(name)
        if not isinstance(value, int | float if floating else int):
            value = 0.5 if floating else _guess(plan, static, name)
            guessed.append(f"{name}={value}")
        plan.values[name] = float(value) if floating else value
        arguments[name] = Span() if floating else Span(value, value)

    # The first pass finds what the kernel asserts of its indices, the second whether that is met.
    integers = [name for name in pointers if "int" in DTYPES[plan.types[name]]]
    contents = {name: Span(sources=frozenset({name})) for name in integers}
    bounds = Ranges(plan.function, arguments, contents).bounds
    for name in contents.keys() & bounds.keys():
        contents[name] = Span(0, max(bounds[name], 1) - 1, frozenset({name}))
    ranges = Ranges(plan.function, arguments, contents)
    plan.outputs = [name for name in pointers if "out_ptr" in name or name in ranges.stored]
    if not ranges.stored and "store" not in "".join(
        map(ast.unparse, [plan.function, *plan.helpers])
    ):
        raise XnbError(f"Its body stores nothing, so it is cut off. {_WHOLE_FILE}")
    zeros = []
    for name in integers:
        # Helpers are not followed, and a template's tables also set the length of its loops.
        hidden = name not in ranges.reach or name.startswith("arg_")
        wide = plan.types[name] in ("*i32", "*i64") and name not in plan.outputs
        if name in ranges.unsafe or (hidden and wide):
            zeros.append(name)
        elif name in bounds:
            plan.index_limits[name] = contents[name].high + 1
    if zeros:
        plan.index_limits |= dict.fromkeys(zeros, 1)
        plan.notes.append(f"Indices of unknown range are all zero: {', '.join(zeros)}.")
        contents |= {name: Span(0, 0, frozenset({name})) for name in zeros}
        ranges = Ranges(plan.function, arguments, contents)
    if ranges.scatters and plan.index_limits:
        plan.notes.append("It stores through indices. Where they repeat, `wrong` may be a race.")

    for name in pointers:
        view = given.get(name)
        if not isinstance(view, View):
            reach = ranges.reach.get(name, Span())
            if reach.high - reach.low >= 1 << 31:
                raise XnbError(f"The paste does not show the size of {name}. {_WHOLE_FILE}")
            view = View(name, (reach.high + 1,), (1,), -(reach.low // 16) * 16)
            guessed.append(name)
        plan.values[name] = view
    if guessed:
        why = "Not given in the paste" if kernel.call else "The paste has no launch of it"
        plan.notes.append(f"{why}, so guessed from its size hints and code: {', '.join(guessed)}.")
    return ranges


def _guess(plan: Plan, static: Ranges, name: str) -> int:
    hints = plan.meta.get("size_hints")
    numels = [p for p in _PREFIXES if f"{p}numel" in plan.types]
    listed = list(hints.values()) if isinstance(hints, dict) else hints
    sizes = dict(zip(numels, listed)) if isinstance(listed, list | tuple) else {}
    if not (name.endswith("numel") or name.startswith("ks")):
        return 0  # the offset of a random seed
    # With several dimensions, a dynamic stride as long as the innermost keeps rows apart.
    prefix = name.removesuffix("numel") if name.endswith("numel") else "".join(numels[1:][-1:])
    size = static.constant(f"{prefix}numel") or sizes.get(prefix)
    return size if isinstance(size, int) else GUESSED_SIZE


def _block_name(prefix: str) -> str:
    return f"{prefix.upper()}BLOCK"


def _ceil_pow2(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _tile(plan: Plan, ranges: Ranges) -> None:
    """Axes and grid of a pointwise or reduction kernel. The body tells them in every version."""
    code = ast.unparse(plan.function)
    parameters = {parameter.arg for parameter in plan.function.args.args}
    numels = {p: plan.values[f"{p}numel"] for p in _PREFIXES if f"{p}numel" in plan.types}
    if any(type(numel) is not int or numel < 0 for numel in numels.values()):
        raise XnbError(f"One of its sizes is not a whole number. {_WHOLE_FILE}")
    plan.size = math.prod(numels.values())
    plan.grid = ["1"] * 3
    tops, room = {}, 1 << 14  # larger tiles take minutes to compile
    for prefix, numel in numels.items():
        block = _block_name(prefix)
        if block in parameters:
            tops[block] = min(_ceil_pow2(numel), {"x": 4096, "y": 64, "z": 16}.get(prefix, 2048))
            # Inductor drops a mask when every block that it would try divides the size.
            if f"{prefix}index < {prefix}numel" not in code or code.count(f"{prefix}mask") < 2:
                plan.must_divide[block] = numel
                tops[block] = math.gcd(tops[block], numel)
            step = f'config["{block}"]'
        else:
            fixed = max(ranges.constant(block) or 1, 1)
            step = str(fixed)
            room //= fixed
        if prefix in "xyz":
            axis = re.search(rf"\b{prefix}offset = \(?tl\.program_id\(([012])\)", code)
            if not axis:
                raise XnbError(f"Its grid is of a kind that xnb does not know. {_CAPTURE}")
            plan.grid[int(axis[1])] = f"triton.cdiv({numel}, {step})"
    if "tl.num_programs(1)" not in code:  # else y overflows into z
        plan.grid = plan.grid[: 3 if "z" in numels else 2 if "y" in numels else 1]
    while math.prod(tops.values()) > max(room, 1):
        tops[max(tops, key=lambda b: (tops[b] > 1 and b[0] != "R", tops[b]))] //= 2
    for block in sorted(tops, key=lambda name: (name[0] == "R", name)):
        least = 16 if "tl.dot(" in code and block != "ZBLOCK" else 1
        shifts = range(6) if len(tops) == 1 else range(0, 8, 2)
        plan.space[block] = sorted({max(tops[block] >> shift, least) for shift in shifts})
    plan.space["num_warps"] = [2, 4, 8]


def _tile_template(plan: Plan, ranges: Ranges, kernel: Kernel) -> None:
    """A template's tile is fixed in its body. A matmul's is lifted out, as its grid is known."""
    m, n, block_m, block_n = (ranges.constant(c) or 0 for c in ("M", "N", "BLOCK_M", "BLOCK_N"))
    is_matmul = min(m, n, block_m, block_n) > 0 and {"grid_m", "grid_n"} <= ranges.names.keys()
    tiles = -(m // -block_m) * -(n // -block_n) if is_matmul else None
    grid: list[Any] = [tiles, 1, 1]
    match kernel.call and kernel.call.grid:
        case None if kernel.call:
            grid = kernel.call.args[len(plan.types) :]
        case "bmm_grid", [batch, *_]:
            grid[1] = batch
        case str(function), _ if function != "mm_grid":
            raise XnbError(f"Its grid is of a kind that xnb does not know. {_CAPTURE}")
    if len(grid) != 3 or any(type(count) is not int for count in grid):
        raise XnbError(f"The paste does not show its grid. {_WHOLE_FILE}")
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
    plan.space["num_warps"] = sorted({4, 8, warps if type(warps) is int else 4})
    plan.space["num_stages"] = [stages if type(stages) is int else 1]
