"""Write a planned launch as a case file.

Of the paste, only function bodies, identifiers and numbers reach the file.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xnb.importers.inductor.body import DTYPES
from xnb.importers.inductor.wrapper import View
from xnb.model.errors import XnbError
from xnb.pysource import trees
from xnb.pysource.writing import CaseFile, function_text, tuple_text

PREFIXES = ("z", "y", "x", "r", "r0_", "r1_")  # outermost first
WHOLE_FILE = "Import the whole output_code.py."
CAPTURE = "Use `xnb capture` on the script instead."


def block_name(prefix: str) -> str:
    return f"{prefix.upper()}BLOCK"


def is_constexpr(parameter: ast.arg) -> bool:
    return bool(parameter.annotation and "constexpr" in ast.unparse(parameter.annotation))


@dataclass
class LaunchPlan:
    function: ast.FunctionDef
    helpers: list[ast.FunctionDef]
    meta: dict[str, Any]
    types: dict[str, str] = field(default_factory=dict)  # of run-time parameters, as in Triton
    values: dict[str, Any] = field(default_factory=dict)  # a View or a number for each
    unspecialised: list[str] = field(default_factory=list)
    index_limits: dict[str, int] = field(default_factory=dict)
    uniform: list[str] = field(default_factory=list)  # inputs whose elements must all be equal
    outputs: list[str] = field(default_factory=list)
    size: int = 1
    space: dict[str, list[int]] = field(default_factory=dict)
    failing: dict[str, int] = field(default_factory=dict)
    must_divide: dict[str, int] = field(default_factory=dict)
    least_blocks: dict[str, int] = field(default_factory=dict)
    grid: list[str] = field(default_factory=list)  # expressions over `config` and `inputs`
    # A large kernel is launched only in part by default.
    part_size: int | None = None
    part_numels: dict[str, int] = field(default_factory=dict)
    part_reach: dict[str, int] = field(default_factory=dict)  # the elements that it needs
    notes: list[str] = field(default_factory=list)

    @property
    def prefixes(self) -> list[str]:
        return [prefix for prefix in PREFIXES if f"{prefix}numel" in self.types]

    @property
    def code(self) -> str:
        return ast.unparse(self.function)


_IMPORTS = {
    "triton_helpers.": "from torch._inductor.runtime import triton_helpers",
    "tl_math.": "from triton.language import math as tl_math",
    "libdevice.": "from triton.language.extra import libdevice",
}
_RESERVED = {"make_inputs", "launch", "reference", "values", "indices", "SPACE", "SIZES", "TOL"}
_RESERVED |= {"os", "torch", "triton", "tl", "on_host", "wide_dot", "FAILING", "FULL_SIZE"}
_LARGE_BUFFER = 1 << 22  # elements; a launch in part gets only what it needs of a larger one
# Functions that torch names otherwise than libdevice.
_IN_TORCH = {
    **{name: f"special.bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{"erfcx": "special.erfcx", "cyl_bessel_i0": "i0", "cyl_bessel_i1": "special.i1"},
    **{"nearbyint": "round", "llrint": "round", "mul_rn": "mul", "fast_tanhf": "tanh"},
}
# xnb's interpreter needs neither shim. But repro.py compares with Triton's own, as a script.
_IN_A_SCRIPT = 'if __name__ == "__main__" and os.environ.get("TRITON_INTERPRET") == "1":'
_LIBDEVICE = f'''\
def on_host(op):
    """Triton's interpreter has no libdevice, so torch computes for it."""

    def call(*args):
        tensors = [a for a in args if isinstance(a, tl.tensor)]
        data = [a.handle.data if isinstance(a, tl.tensor) else getattr(a, "value", a) for a in args]
        result = op(*map(torch.tensor, data))
        shape = list(result.shape) if any(len(a.shape) for a in tensors) else []
        out = tl.full(shape, 0, tl.int1 if result.dtype == torch.bool else tensors[0].dtype)
        out.handle.data = result.numpy().astype(out.handle.data.dtype)
        return out

    return call


{_IN_A_SCRIPT}'''
_BF16_DOT = f"""\
{_IN_A_SCRIPT}
    # Triton's interpreter would multiply bfloat16 as integers.
    from triton.runtime.interpreter import InterpreterBuilder

    def wide_dot(self, a, b, *rest, plain=InterpreterBuilder.create_dot):
        a, b = (self.cast_impl(x, tl.float32) if x.dtype == tl.bfloat16 else x for x in (a, b))
        return plain(self, a, b, *rest)

    InterpreterBuilder.create_dot = wide_dot"""
_VALUES = '''\
def values(count, dtype, device):
    """Small, never zero, and exact in bfloat16, so that sums do not depend on their order."""
    data = torch.randint(1, 64, (count,), dtype=torch.int8){signs}
    if dtype == torch.bool:
        return (data % 2 == 0).to(device)
    return (data / 64 if dtype.is_floating_point else data).to(dtype).to(device)'''
_SIGNS = "\n    if dtype.is_floating_point:\n        data[torch.rand(count) < 0.5] *= -1"
_INDICES = '''\
def indices(count, limit, dtype, device):
    """Below `limit`, and distinct as far as they can be."""
    return (torch.randperm(max(count, min(limit, 1 << 20)))[:count] % limit).to(dtype).to(device)'''


def case_text(plan: LaunchPlan) -> str:
    if clash := _RESERVED & {function.name for function in (plan.function, *plan.helpers)}:
        raise XnbError(f"A case needs the name {min(clash)} for itself. Rename that function.")
    code = "\n\n\n".join([*map(_helper, plan.helpers), _kernel(plan)])
    calls = set(re.findall(r"\blibdevice\.([a-z]\w*)\(", code, re.ASCII))
    calls |= {"exp"} if "online_softmax" in code else set()  # triton_helpers calls it
    bf16_dot = "tl.dot(" in code and ("*bf16" in plan.types.values() or "bfloat16" in code)
    imports = ["import os\n"] if calls or bf16_dot else []
    imports += ["import torch", "import triton", "import triton.language as tl"]
    used = f"{code} libdevice." if calls else code
    imports += [line for use, line in _IMPORTS.items() if use in used]
    settings = [f"SPACE = {json.dumps(plan.space)}", f"SIZES = [{plan.part_size or plan.size}]"]
    settings += [f"FULL_SIZE = {plan.size}"] if plan.part_size else []
    settings += [f"FAILING = {json.dumps(plan.failing)}"] if plan.failing else []
    blocks = [
        code,
        "\n    ".join([_LIBDEVICE, *map(_stand_in, sorted(calls))]) if calls else "",
        _BF16_DOT if bf16_dot else "",
        # Logarithms and roots of negative numbers would leave little but NaN to compare.
        _VALUES.format(signs="" if re.search(r"\.(log|r?sqrt|pow)", code) else _SIGNS),
        _INDICES if plan.index_limits else "",
        _make_inputs(plan),
        _launch(plan),
    ]
    about = ["A kernel that Inductor generated, imported by `xnb import`.", *plan.notes]
    text = CaseFile(about, imports, settings, blocks).text()
    try:
        compile(text, "case", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, MemoryError):
        raise XnbError("Its code is damaged. Import the whole output_code.py.") from None
    return text


def _stand_in(name: str) -> str:
    if name == "fma":
        return "libdevice.fma = on_host(lambda a, b, c: a.double() * b + c)"
    return f"libdevice.{name} = on_host(torch.{_IN_TORCH.get(name, name)})"


def _function(node: ast.FunctionDef, parameters: list[str], body: list[ast.stmt]) -> str:
    """Write a function with a new header, since Python runs annotations and defaults on import."""
    kept = body[1:] if ast.get_docstring(node) else body
    return function_text(f"{node.name}({', '.join(parameters)})", map(ast.unparse, kept))


def _helper(node: ast.FunctionDef) -> str:
    parameters = []
    defaults = trees.parameters(node)
    for parameter in node.args.args:
        default = defaults[parameter.arg]
        value = f"={default.value!r}" if isinstance(default, ast.Constant) else ""
        annotation = ": tl.constexpr" if is_constexpr(parameter) else ""
        parameters.append(f"{parameter.arg}{annotation}{value}")
    return "@triton.jit\n" + _function(node, parameters, node.body)


def _kernel(plan: LaunchPlan) -> str:
    node = plan.function
    blocks = [name for name in plan.space if "BLOCK" in name]
    parameters = [
        f"{name}: tl.int64" if kind == "i64" else name for name, kind in plan.types.items()
    ]
    parameters += [f"{name}: tl.constexpr" for name in blocks]
    body = [s for s in node.body if getattr(getattr(s, "target", None), "id", "") not in blocks]
    dynamic = plan.unspecialised
    options = f"(do_not_specialize={json.dumps(dynamic)})" if dynamic else ""
    return f"@triton.jit{options}\n" + _function(node, parameters, body)


def _make_inputs(plan: LaunchPlan) -> str:
    sharing: dict[tuple[object, str], list[str]] = {}
    entries = {name: repr(plan.values[name]) for name in plan.types}
    for name, kind in plan.types.items():
        if isinstance(plan.values[name], View):
            sharing.setdefault((plan.values[name].storage, kind), []).append(name)
    for name, part in plan.part_numels.items():
        entries[name] += f" if n == FULL_SIZE else {part}"
    test, also = f"n != {plan.size}", ""
    if plan.part_size:
        test, also = f"n not in ({plan.part_size}, FULL_SIZE)", f"; {plan.part_size} is a part"
    problem = f"the kernel was generated for n = {plan.size}{also}"
    lines = [f"if {test}:", f'    raise ValueError("{problem}")']
    for number, ((_, kind), names) in enumerate(sharing.items()):
        whole = max(plan.values[name].end for name in names)
        part = max(plan.values[name].offset + plan.part_reach.get(name, whole) for name in names)
        is_cut = whole > max(part, _LARGE_BUFFER)
        count = f"{whole} if n == FULL_SIZE else {part}" if is_cut else whole
        limits = [plan.index_limits[name] for name in names if name in plan.index_limits]
        fill = f"indices({count}, {min(limits)}" if limits else f"values({count}"
        lines.append(f"buffer{number} = {fill}, torch.{DTYPES[kind]}, device)")
        if set(names) <= set(plan.uniform):
            lines.append(f"buffer{number}.fill_(1)")
        for name in names:
            view = plan.values[name]
            entries[name] = f"buffer{number}.as_strided({view.size}, {view.stride}, {view.offset})"
            if is_cut:
                entries[name] += f" if n == FULL_SIZE else buffer{number}[{view.offset}:]"
    lines += ["return {", *(f'    "{name}": {value},' for name, value in entries.items()), "}"]
    return function_text("make_inputs(n, device)", lines)


def _ruled_out(plan: LaunchPlan) -> Iterator[tuple[str, str]]:
    """Yield tests for the launches whose failure would be nobody's fault, each with its reason."""
    if "tl.make_tensor_descriptor" in plan.code:
        reason = "this Triton is too old for tensor descriptors; use --triton 3.4 or newer"
        yield 'not hasattr(tl, "make_tensor_descriptor")', reason
    for block, size in plan.must_divide.items():
        yield f'{size} % config["{block}"]', f"{block} must divide {size}: the kernel has no mask"
    for block, least in plan.least_blocks.items():
        reason = f"{block} must be at least {least}: a descriptor's rows need 16 bytes"
        yield f'config["{block}"] < {least}', reason
    for numel, part in plan.part_numels.items():
        if (block := block_name(numel[0])) in plan.space:
            reason = f"{block} is larger than the part that is launched; use n={plan.size}"
            yield f'inputs["{numel}"] == {part} < config["{block}"]', reason


def _launch(plan: LaunchPlan) -> str:
    lines = []
    for test, reason in _ruled_out(plan):
        lines += [f"if {test}:", f'    raise NotImplementedError("{reason}")']
    if "make_tensor_descriptor" in plan.code and plan.outputs:
        scratch = f'inputs["{plan.outputs[0]}"].new_empty(size, dtype=torch.int8)'
        lines.append(f"triton.set_allocator(lambda size, *_: {scratch})")
    if len(plan.grid) == 3 and plan.grid[2] == "1" and "YBLOCK" in plan.space:
        lines += [
            f"rows = {plan.grid[1]}",
            "layers = triton.next_power_of_2(triton.cdiv(rows, 65535))  # y overflows into z",
            f"grid = ({plan.grid[0]}, triton.cdiv(rows, layers), layers)",
        ]
    else:
        lines.append(f"grid = {tuple_text(plan.grid)}")
    options = {} if "num_stages" in plan.space else {"num_stages": 1}
    if plan.meta.get("enable_fp_fusion") is False:
        options["enable_fp_fusion"] = False
    if "device_assert" in plan.code:
        options |= {"debug": True, "sanitize_overflow": False}
    if options:
        lines.append(f"config = {options} | config  # as Inductor compiles it".replace("'", '"'))
    lines += [
        f"{plan.function.name}[grid](**inputs, **config)",
        f"return {{name: inputs[name] for name in {json.dumps(plan.outputs)}}}",
    ]
    return function_text("launch(inputs, **config)", lines)
