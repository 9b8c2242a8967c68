"""Find kernels and their launches in a paste, which as a whole is seldom valid Python."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xnb.importers.inductor.wrapper import PastedLaunch, evaluate, find_calls
from xnb.pysource.reading import parse_quietly

_OPENING = re.compile(r"(\w+) = async_compile\.triton\(", re.ASCII)
_DECORATOR = re.compile(
    r"@(?:triton_heuristics\.|(?=(?:pointwise|(?:persistent_)?reduction)\())(\w+)", re.ASCII
)
_DEF = re.compile(r"def (\w+)\(", re.ASCII)
# People rename these kernels, and give their own kernels names that begin with triton_.
_GENERATED = re.compile(
    r"def triton_[a-z]{3}_fused|.*\bxnumel\b.*\bXBLOCK\b|def triton_.*\b(xnumel|arg_[A-Z]+|in_ptr0)\b"
)
_LAUNCH = re.compile(r"(?:\w+ = )?\w+(?:\.run\((?P<star>\*args)?|\[.{1,300}\]\()")
_STATEMENT = re.compile(
    r"\w+(, \w+)* = |assert_size_stride(_grouped)?\(|return \w+,|for \w+ in .*:$"
)
_NOT_COMPILED = re.compile(r"Triton compilation failed: ([\w.]+)", re.ASCII)
_NOT_LAUNCHED = re.compile(r"Failed during launch (\w+) with config: ", re.ASCII)
_FIELD = re.compile(
    r"\b(signature|size_hints|constants|kwargs|num_warps|num_stages|enable_fp_fusion|kernel_name)"
    r"""(?:=|['"]: )(\{[^{}]*\}|\[[^\[\]]*\]|\w+|'\w+')"""
)
_DIVISIBLE = re.compile(
    r"\((\d{1,4}),\): \[\['tt.divisibility'|(?:divisible_by_16=|'tt.divisibility': )\(([\d, ]*)\)"
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_MOST_WRAPS = 40  # lines into which a terminal may have broken one


@dataclass
class PastedKernel:
    name: str
    heuristic: str  # the name of its decorator, or "" if it has none
    function: ast.FunctionDef | None  # None if the text is damaged
    helpers: dict[str, ast.FunctionDef]
    meta: dict[str, Any] = field(default_factory=dict)
    call: PastedLaunch | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)  # metadata, as a log gives it


def find_kernels(text: str) -> list[PastedKernel]:
    lines = text.translate(_TYPOGRAPHY).expandtabs(4).split("\n")
    kernels: list[PastedKernel] = []
    for module, statements in _modules(lines):
        calls = find_calls(statements)
        for kernel in reversed(module):
            if kernel.function:
                kernel.call = calls.pop(kernel.name, None) or calls.pop(kernel.function.name, None)
        kernels += module
    return _without_repeats(kernels + list(_failures_by_name(lines)))


def _modules(lines: list[str]) -> list[tuple[list[PastedKernel], list[ast.stmt]]]:
    """Return each generated file's kernels and other statements. Every graph reuses the names."""
    kernels: list[PastedKernel] = []
    statements: list[ast.stmt] = []
    modules = [(kernels, statements)]
    helpers: dict[str, ast.FunctionDef] = {}
    name, heuristic, decorator = "", "", None
    launched = in_graph = False
    above: PastedKernel | None = None  # what a log's metadata would describe
    at = 0
    while at < len(lines):
        line, end = lines[at].strip(), at + 1
        if opening := _OPENING.match(line):
            name, helpers, decorator, in_graph = opening[1], {}, None, True
        elif mark := _DECORATOR.match(line):
            heuristic, decorator = mark[1], at
        elif logged := _NOT_COMPILED.search(line):
            name, heuristic, decorator = "", "", None
            above = PastedKernel(logged[1], "", None, {})
        elif defined := _DEF.match(line):
            header, body = _unwrapped(lines, at, "()")
            is_kernel = decorator is not None or _GENERATED.match(header.lstrip()[:1000])
            if is_kernel or "@triton.jit" in "".join(lines[max(at - 2, 0) : at]):
                end = _block_end(lines, at, body)
                parsed = _parse([header, *lines[body:end]])
                function = parsed[0] if parsed and isinstance(parsed[0], ast.FunctionDef) else None
                if is_kernel:
                    if launched:
                        kernels, statements, launched = [], [], False
                        modules.append((kernels, statements))
                    meta = {} if decorator is None else _meta(" ".join(lines[decorator:at]))
                    # Up to torch 2.5, every function is called triton_.
                    known = above.name if above and not above.function else meta.get("kernel_name")
                    own = known if defined[1] == "triton_" and _is_name(known) else defined[1]
                    in_graph = bool(name)
                    above = PastedKernel(name or str(own), heuristic, function, helpers, meta)
                    kernels.append(above)
                    name, heuristic, decorator = "", "", None
                elif function:
                    helpers[function.name] = function
            above = above if is_kernel else None
        elif line.startswith("metadata: {"):
            if above and not above.heuristic:
                above.meta = _meta(_unwrapped(lines, at, "{}")[0])
                above.failures = [above.meta]
                kernels += [] if kernels and kernels[-1] is above else [above]
            above = None
        elif decorator is None and ((launch := _LAUNCH.match(line)) or _STATEMENT.match(line)):
            end = _block_end(lines, at, end) if line.endswith(("(", ",", "[")) else end
            statements += _parse([f"{line} pass"] if line.endswith(":") else lines[at:end])
            # In a graph, *args is only the benchmark that comes with a kernel.
            launched |= bool(launch and ".run(" in line and not (launch["star"] and in_graph))
        at = end
    return modules


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def _failures_by_name(lines: list[str]) -> Iterator[PastedKernel]:
    for line in lines:
        if failed := _NOT_LAUNCHED.search(line):
            meta = _meta(line)
            failure = meta | {"constants": meta.get("kwargs"), "at_launch": True}
            yield PastedKernel(failed[1], "", None, {}, failures=[failure])


def _without_repeats(kernels: list[PastedKernel]) -> list[PastedKernel]:
    """Drop the copies of a kernel in a log or a comment, which know less than its dump does."""
    by_code: dict[str, list[PastedKernel]] = {}
    by_name: dict[str, list[PastedKernel]] = {}
    repeats = set()
    for kernel in sorted(kernels, key=_knowledge, reverse=True):
        code = _code(kernel)
        namesakes = by_name.setdefault(kernel.name, [])
        alike = by_code.setdefault(code, [])
        # An error quotes a kernel only as far as the line at fault.
        whole = alike or [other for other in namesakes[:20] if _code(other).startswith(code)]
        signature = kernel.meta.get("signature")
        same = [other for other in whole[:20] if signature in (None, other.meta.get("signature"))]
        same = [other for other in same if other.name == kernel.name] or same
        if same and not (kernel.call and kernel.call.is_graphs):
            same[0].failures += kernel.failures
            repeats.add(id(kernel))
        elif kernel.function:
            namesakes.append(kernel)
            alike.append(kernel)
    return [kernel for kernel in kernels if id(kernel) not in repeats]


def _knowledge(kernel: PastedKernel) -> tuple[bool, ...]:
    call = kernel.call
    facts = kernel.function, call and call.is_graphs, kernel.meta, call, kernel.heuristic
    return tuple(map(bool, facts))


def _code(kernel: PastedKernel) -> str:
    if not kernel.function:
        return ""
    try:
        return "\n".join(map(ast.unparse, [kernel.function.args, *kernel.function.body]))
    except (RecursionError, ValueError):
        return str(id(kernel))


def _unwrapped(lines: list[str], start: int, brackets: str) -> tuple[str, int]:
    """Return a line joined with those that close its brackets, and the number of the next."""
    depth = 0
    for end, line in enumerate(lines[start : start + _MOST_WRAPS], start + 1):
        depth += line.count(brackets[0]) - line.count(brackets[1])
        if depth <= 0:
            return "".join(line.partition("  #")[0] for line in lines[start:end]), end
        if end > start + 1 and _DEF.match(line.lstrip()):
            break
    return lines[start], start + 1


def _block_end(lines: list[str], start: int, first: int) -> int:
    """Return the first line from `first` on that is not inside the block that `start` opens."""
    inside = " " * (len(lines[start]) - len(lines[start].lstrip()) + 1)
    for at in range(first, len(lines)):
        if not lines[at].startswith(inside) and lines[at].strip()[:1] not in ("", ")", "#"):
            return at
    return len(lines)


def _parse(lines: list[str]) -> list[ast.stmt]:
    code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    tree = parse_quietly(textwrap.dedent(code))
    return tree.body if tree else []


def _meta(text: str) -> dict[str, Any]:
    """Read the metadata field by field, since people shorten and redact these long lines."""
    meta: dict[str, Any] = {}
    for name, value in _FIELD.findall(text):
        match _parse([value]):
            case [ast.Expr(node)]:
                meta.setdefault(name, evaluate(node, {}))
    if "'configs'" in text:  # the positions of the arguments that are multiples of 16
        positions = " ".join(map(" ".join, _DIVISIBLE.findall(text)))
        meta["divisible"] = set(map(int, re.findall(r"\d{1,4}", positions)))
    return meta
