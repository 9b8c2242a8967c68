"""Find kernels and their launches in a paste, which as a whole is seldom valid Python."""

from __future__ import annotations

import ast
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

from xnb.importers.inductor.wrapper import Call, evaluate, find_calls

_OPENING = re.compile(r"(\w+) = async_compile\.triton\(", re.ASCII)
_DECORATOR = re.compile(r"@(?:triton_heuristics\.(\w+)|triton\.jit)", re.ASCII)
_DEF = re.compile(r"def (\w+)\(", re.ASCII)
_STATEMENT = re.compile(r"\w+ = |assert_size_stride\(|\w+\.run\(")
_FIELD = re.compile(
    r"""\b(signature|size_hints|num_warps|num_stages|enable_fp_fusion)(?:=|['"]: )"""
    r"(\{[^{}]*\}|\[[^\[\]]*\]|\w+)"
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@dataclass
class Kernel:
    name: str
    heuristic: str  # the name of its decorator, or "" in a compile error's log
    function: ast.FunctionDef | None  # None if the text is damaged
    helpers: dict[str, ast.FunctionDef]
    meta: dict[str, Any] = field(default_factory=dict)
    call: Call | None = None


def find_kernels(text: str) -> list[Kernel]:
    kernels: list[Kernel] = []
    for module, statements in _modules(text.translate(_TYPOGRAPHY).expandtabs(4).split("\n")):
        calls = find_calls(statements)
        for kernel in reversed(module):
            kernel.call = calls.pop(kernel.name, None)
        kernels += module
    # A traceback repeats a kernel of the dump, and knows less about it.
    called = {kernel.name for kernel in kernels if kernel.call}
    return [kernel for kernel in kernels if kernel.heuristic or kernel.name not in called]


def _modules(lines: list[str]) -> list[tuple[list[Kernel], list[ast.stmt]]]:
    """Each generated file's kernels and other statements. Every graph reuses the same names."""
    kernels: list[Kernel] = []
    statements: list[ast.stmt] = []
    modules = [(kernels, statements)]
    helpers: dict[str, ast.FunctionDef] = {}
    name, heuristic, decorator = "", "", None
    launched = False
    at = 0
    while at < len(lines):
        line, end = lines[at].strip(), at + 1
        opening, mark, defined = _OPENING.match(line), _DECORATOR.match(line), _DEF.match(line)
        if opening:
            name, helpers, decorator = opening[1], {}, None
        elif mark and mark[1]:
            heuristic, decorator = mark[1], at
        elif defined and (decorator is not None or _is_jit(lines, at)):
            end = _block_end(lines, at)
            parsed = _parse(lines[at:end])
            function = parsed[0] if parsed and isinstance(parsed[0], ast.FunctionDef) else None
            if decorator is not None or defined[1].startswith("triton_"):
                if launched:
                    kernels, statements, launched = [], [], False
                    modules.append((kernels, statements))
                kernels.append(Kernel(name or defined[1], heuristic, function, helpers))
                if decorator is not None:
                    kernels[-1].meta = _meta(" ".join(lines[decorator:at]))
                name, heuristic, decorator = "", "", None
            elif function:
                helpers[function.name] = function
        elif line.startswith("metadata: {") and kernels and not kernels[-1].meta:
            kernels[-1].meta = _meta(line)  # a compile error's log has this for a decorator
        elif decorator is None and _STATEMENT.match(line):
            end = _block_end(lines, at) if line.endswith(("(", ",", "[")) else end
            statements += _parse(lines[at:end])
            launched |= ".run(" in line and "*args" not in line
        at = end
    return modules


def _is_jit(lines: list[str], at: int) -> bool:
    """A compile error's log prints a kernel with no decorator at all."""
    above = "".join(lines[max(at - 2, 0) : at])
    return "@triton.jit" in above or lines[at].lstrip().startswith("def triton_")


def _block_end(lines: list[str], start: int) -> int:
    """Past the lines that are indented under `start`, or that close its bracket."""
    inside = " " * (len(lines[start]) - len(lines[start].lstrip()) + 1)
    for at in range(start + 1, len(lines)):
        if not lines[at].startswith(inside) and lines[at].strip()[:1] not in ("", ")", "#"):
            return at
    return len(lines)


def _parse(lines: list[str]) -> list[ast.stmt]:
    code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    try:
        return ast.parse(textwrap.dedent(code)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _meta(text: str) -> dict[str, Any]:
    """Field by field, since people shorten and redact the rest of these long lines."""
    meta: dict[str, Any] = {}
    for name, value in _FIELD.findall(text):
        match _parse([value]):
            case [ast.Expr(node)]:
                meta.setdefault(name, evaluate(node, {}))
    return meta
