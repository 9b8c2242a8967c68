"""Give a kernel's parameters types and values: the paste's, or else safe guesses."""

from __future__ import annotations

import ast
import builtins
import re
from typing import Any

from xnb.importers.inductor.body import (
    DTYPES,
    POINTER_TO,
    Ranges,
    Span,
    TypeGuesses,
    stores_collide,
)
from xnb.importers.inductor.case import (
    CAPTURE,
    PREFIXES,
    WHOLE_FILE,
    LaunchPlan,
    block_name,
    is_constexpr,
)
from xnb.importers.inductor.dump import PastedKernel
from xnb.importers.inductor.wrapper import GUESSED_SIZE, View
from xnb.model.errors import XnbError
from xnb.pysource.reading import names_in

MAX_ARGUMENTS = 1000
_HEURISTICS = ("", "pointwise", "reduction", "persistent_reduction", "fixed_config", "template")
_OTHER_KINDS = re.compile(r"\b(RSPLIT|RSPLIT_SIZE|sem_ptr|pid_offset|exclusive_scan_\w+)\b")
# A log leaves out a scan's combiner, whose name tells what it does.
_COMBINERS = {"_triton_helper_fn_add0": "+", "_triton_helper_fn_mul0": "*"}


def typed_plan(kernel: PastedKernel) -> LaunchPlan:
    """Start a plan with the parameters' types. Raise XnbError if no sound launch is possible."""
    function = kernel.function
    other_kind = function and not kernel.heuristic and _OTHER_KINDS.search(ast.unparse(function))
    if kernel.heuristic not in _HEURISTICS or other_kind:
        raise XnbError(f"It is not a pointwise, reduction or template kernel. {CAPTURE}")
    if function is None:
        raise XnbError(f"Its code is missing, cut off or re-wrapped. {WHOLE_FILE}")
    if len(function.args.args) > MAX_ARGUMENTS:
        raise XnbError(f"It has over {MAX_ARGUMENTS} parameters, the limit. {CAPTURE}")
    plan = LaunchPlan(function, _helpers(function, kernel.helpers), kernel.meta)
    signature, given = kernel.meta.get("signature"), _given(kernel, function)
    guesses = None if isinstance(signature, dict) else TypeGuesses(function)
    guessed = []
    for position, parameter in enumerate(function.args.args):
        name, value = parameter.arg, given.get(parameter.arg)
        if name in map(block_name, PREFIXES):
            continue
        if isinstance(signature, dict):
            # Before torch 2.7, a signature has no entry for some constants.
            absent = "constexpr" if type(value) is int else None
            kind = str(signature.get(name, signature.get(position, absent)))
        elif isinstance(value, View) and value.dtype in POINTER_TO:
            kind = POINTER_TO[value.dtype]
        elif isinstance(value, int | float):
            kind = "fp32" if isinstance(value, float) else "i32" if value < 2**31 else "i64"
        else:
            kind = guesses.of(name) if guesses else ""
            guessed += [f"{name} is {DTYPES[kind]}"] if kind in DTYPES else []
        is_known = kind in DTYPES or f"*{kind}" in DTYPES or kind == "constexpr"
        if is_constexpr(parameter) or not is_known:
            raise XnbError(f"xnb cannot make a value for its parameter {name}. {CAPTURE}")
        plan.types[name] = kind
    if guessed:
        plan.notes.append(
            f"The paste gives no dtypes, so they are guessed from the code: {', '.join(guessed)}. "
            "A fault may depend on them, so ask for the kernel's decorator."
        )
    return plan


def _helpers(
    function: ast.FunctionDef, at_hand: dict[str, ast.FunctionDef]
) -> list[ast.FunctionDef]:
    found = [function]
    unused: dict[str, Any] = {
        name: ast.parse(f"def {name}(a, b): return a {sign} b").body[0]
        for name, sign in _COMBINERS.items()
    }
    unused |= at_hand if len(at_hand) <= MAX_ARGUMENTS else {}
    for caller in found:
        for node in ast.walk(caller):
            if isinstance(node, ast.Name) and node.id in unused:
                found.append(unused.pop(node.id))
    nodes = [node for each in found for node in ast.walk(each)]
    needed = {n.func.id for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)}
    needed |= {name for name in names_in(*found) if name.startswith("_triton_helper")}
    if missing := needed - {each.name for each in found} - vars(builtins).keys():
        raise XnbError(f"It calls {min(missing)}, which the paste lacks. {WHOLE_FILE}")
    return found[1:]


def by_parameter(function: ast.FunctionDef, values: object) -> dict[str, Any]:
    """Return the values by parameter name. Up to torch 2.5, they are given by position."""
    known = values if isinstance(values, dict) else {}
    pairs = ((p.arg, known.get(p.arg, known.get(at))) for at, p in enumerate(function.args.args))
    return {name: value for name, value in pairs if value is not None}


def _given(kernel: PastedKernel, function: ast.FunctionDef) -> dict[str, Any]:
    given = by_parameter(function, kernel.meta.get("constants"))
    if kernel.call:
        given |= by_parameter(function, dict(enumerate(kernel.call.args)) | kernel.call.keywords)
    return given


def bind(plan: LaunchPlan, kernel: PastedKernel) -> Ranges:
    call, given = kernel.call, _given(kernel, plan.function)
    if call and call.is_graphs and len(call.args) - len(plan.types) not in (0, 3):  # 3: a grid
        raise XnbError(f"Its launch does not match its parameters. {WHOLE_FILE}")
    if call and call.guessed_sizes:
        plan.notes.append(f"Dynamic sizes with no value in the paste are taken as {GUESSED_SIZE}.")
    guessed = [f"{name}={plan.values[name]}" for name in _bind_scalars(plan, given)]
    ranges = _bind_indices(plan)
    used = names_in(plan.function)
    for name in (name for name, kind in plan.types.items() if kind in DTYPES):
        view = given.get(name)
        reach = ranges.reach.get(name, Span() if name in used else Span(0, 0))
        bounded = reach.high - reach.low < 1 << 31
        if isinstance(view, View) and (view.by_hand or not (call and call.is_graphs)):
            too_small = bounded and (
                reach.low < -view.offset or view.offset + reach.high >= view.end
            )
            view = None if too_small else view
        if not isinstance(view, View):
            if "out_ptr" in name and name not in used:
                raise XnbError(f"It never uses {name}, so it is cut off. {WHOLE_FILE}")
            if not bounded:
                raise XnbError(f"The paste does not show the size of {name}. {WHOLE_FILE}")
            view = View(name, (reach.high + 1,), (1,), -(reach.low // 16) * 16)
            guessed.append(name)
        plan.values[name] = view
    if guessed:
        why = "The paste shows no safe size" if call else "The paste has no launch of it"
        plan.notes.append(f"{why}, so guessed from its size hints and code: {', '.join(guessed)}.")
    return ranges


def _bind_scalars(plan: LaunchPlan, given: dict[str, Any]) -> list[str]:
    """Give each scalar parameter a value, and return the names of those that were guessed."""
    static = Ranges(plan.function, {}, {})
    guessed = []
    for position, parameter in enumerate(plan.function.args.args):
        name, kind = parameter.arg, plan.types.get(parameter.arg)
        if kind is None or kind in DTYPES:
            continue
        floating = kind.startswith(("fp", "bf"))
        value: Any = static.constant(name) or given.get(name)
        if not isinstance(value, int | float if floating else int):
            value = 0.5 if floating else _guess(plan, static, name)
            guessed.append(name)
        plan.values[name] = float(value) if floating else value
        # Triton would compile for this very value, where Inductor compiled for any.
        odd = name in guessed and position not in plan.meta.get("divisible", [position])
        if re.fullmatch(r"ks\d+", name) or (odd and name.endswith("numel")):
            plan.unspecialised.append(name)
    if any(type(n := plan.values[f"{p}numel"]) is not int or n < 0 for p in plan.prefixes):
        raise XnbError(f"One of its sizes is not a whole number. {WHOLE_FILE}")
    if any(re.fullmatch(r"ks\d+|\w+numel", name) for name in guessed):
        _keep_stores_apart(plan, guessed)
    return guessed


def _guess(plan: LaunchPlan, static: Ranges, name: str) -> int:
    hints, numels = plan.meta.get("size_hints"), plan.prefixes
    listed = list(hints.values()) if isinstance(hints, dict) else hints
    sizes = dict(zip(numels, listed)) if isinstance(listed, list | tuple) else {}
    if not (name.endswith("numel") or name.startswith("ks")):
        return 0  # the offset of a random seed
    # With several dimensions, a dynamic stride as long as the innermost keeps rows apart.
    prefix = name.removesuffix("numel") if name.endswith("numel") else "".join(numels[1:][-1:])
    size = static.constant(f"{prefix}numel") or sizes.get(prefix)
    if not isinstance(size, int):
        tile = by_parameter(plan.function, plan.meta.get("constants")).get(block_name(prefix))
        size = max(2 * tile, GUESSED_SIZE) if isinstance(tile, int) else GUESSED_SIZE
    fixed = static.constant(block_name(prefix)) if prefix.startswith("r") else None
    return min(size, fixed or size)  # a persistent reduction has one block


def _keep_stores_apart(plan: LaunchPlan, guessed: list[str]) -> None:
    """Change the guessed sizes until no two elements are stored at one address.

    Dynamic sizes depend on each other in ways that a kernel does not show. With values that do not
    fit, two elements race for one address, and any result is right.
    """
    first = dict(plan.values)
    sizes = [name for name in guessed if name.startswith("ks")]
    numels = {name: min(first[name], GUESSED_SIZE) for name in guessed if name.endswith("numel")}
    larger = (dict.fromkeys(sizes, GUESSED_SIZE << shift) for shift in range(10))
    for change in ({}, *(numels | each for each in larger)):
        if not stores_collide(plan.function, first | change, plan.prefixes):
            plan.values |= change
            return
    raise XnbError(f"The paste does not show its dynamic sizes. {WHOLE_FILE}")


def _bind_indices(plan: LaunchPlan) -> Ranges:
    pointers = [name for name, kind in plan.types.items() if kind in DTYPES]
    arguments = {name: Span(0, 0, pointer=name) for name in pointers}
    for name, value in plan.values.items():
        arguments[name] = Span() if isinstance(value, float) else Span(value, value)

    # The first pass finds what the kernel asserts of its indices, the second whether that is met.
    integers = [name for name in pointers if "int" in DTYPES[plan.types[name]]]
    contents = {name: Span(sources=frozenset({name})) for name in integers}
    bounds = Ranges(plan.function, arguments, contents).bounds
    for name in contents.keys() & bounds.keys():
        contents[name] = Span(0, max(bounds[name], 1) - 1, frozenset({name}))
    ranges = Ranges(plan.function, arguments, contents)
    plan.outputs = [name for name in pointers if "out_ptr" in name or name in ranges.stored]
    code = "".join(map(ast.unparse, [plan.function, *plan.helpers]))
    if not ranges.stored and "store" not in code:
        raise XnbError(f"Its body stores nothing, so it is cut off. {WHOLE_FILE}")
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
    counts = {name: ranges.reach.get(name, Span()).high + 1 for name in plan.index_limits}
    if ranges.scatters and any(counts[name] > plan.index_limits[name] for name in counts):
        plan.uniform = [name for name in pointers if name not in (*counts, *plan.outputs)]
        plan.notes.append(
            "It stores through indices that repeat, so each other input holds one value, "
            "and the order of the stores does not matter. If what it stores depends on "
            "the position, `wrong` may still be a race."
        )
    return ranges
